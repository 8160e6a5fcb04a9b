import datetime
import json
import sys

import numpy as np
import onnx
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_graphs import RandomGraph

import backpass as bp
from backpass import nn
from backpass.cli import main
from backpass.data.dates import PARTS, date_features
from backpass.formats.node_rules import FORMS
from backpass.formats.onnx import arithmetic, arrays
from backpass.formats.onnx.builder import Builder
from backpass.formats.onnx.translate import translate
from backpass.graph.tensor import ROWS
from backpass.tasks.table.onnx import _date_parts
from benchmarks.trust.exports import largest_difference, run, session
from benchmarks.trust.specimens import KINDS, table


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


@pytest.mark.parametrize("kind", KINDS)
def test_onnx_runtime_matches_each_kind_of_model(kind, specimen, path):
    assert largest_difference(specimen(kind).model, specimen(kind).data, path) < 1e-4


@pytest.mark.parametrize("rows", [0, 1, 1000])
def test_any_number_of_rows(specimen, path, rows):
    model = specimen("table_classifier").model
    bp.export_onnx(model, path)
    data = table(1000, 2, strangers=True)
    labels, shares = run(session(path), model, data[:rows])
    assert_allclose(shares, model.predict_proba(data)[:rows], atol=1e-4)
    assert labels.shape == (rows,)


def test_names_and_classes(specimen, path):
    bp.export_onnx(specimen("table_targets").model, path)
    runtime = session(path)
    assert [x.name for x in runtime.get_inputs()] == ["size", "count", "colour", "town", "when"]
    assert [x.name for x in runtime.get_outputs()][2:] == ["odd: prediction", "odd: probabilities"]
    metadata = runtime.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["grade: classes"]) == ["fair", "high", "low"]


def test_an_array_keeps_the_place_of_a_column_that_is_not_used(path, rng):
    x = np.c_[np.ones(60), rng.normal(size=(60, 2))].astype(object)
    model = bp.Classifier(layers=(), epochs=1).fit(x, x[:, 1] > 0)
    bp.export_onnx(model, path)
    labels, shares = session(path).run(None, {"x": x.astype(float)})
    assert_array_equal(labels, model.predict(x))
    assert_allclose(shares, model.predict_proba(x), atol=1e-4)


def test_the_command_keeps_convolutions_whole_through_two_saves(specimen, path, tmp_path):
    found = specimen("convolutional")
    bp.save(found.model, tmp_path / "first")
    bp.save(bp.load(tmp_path / "first"), tmp_path / "second")
    with pytest.raises(SystemExit, match="0"):
        main(["export", str(tmp_path / "second"), "-o", str(path)])
    assert [operators(path).count(kind) for kind in ("Conv", "MaxPool", "Relu")] == [2, 2, 1]
    assert_allclose(
        run(session(path), found.model, found.data)[0], found.model(*found.data), atol=1e-4
    )


def test_a_loop_stays_a_loop(path):
    sizes = []
    for steps in (3, 300):
        bp.export_onnx(nn.LSTM(2, 3).initialize(0), path, example=np.ones((1, steps, 2)))
        sizes.append(len(operators(path)))
    assert sizes[0] == sizes[1]
    assert operators(path).count("Loop") == 1


def test_nested_results_are_named(path):
    model = nn.Sequential(lambda x: {"total": x.sum(1), "parts": [x > 0, x.argmax(1)]})
    x = np.array([[1, -2, 3]], np.float32)
    bp.export_onnx(model, path, example=x)
    runtime = session(path)
    results = dict(
        zip((y.name for y in runtime.get_outputs()), runtime.run(None, {"x": x}), strict=True)
    )
    assert {name: y.tolist() for name, y in results.items()} == {
        "output['total']": [2],
        "output['parts'][0]": [[True, False, True]],
        "output['parts'][1]": [2],
    }


def test_what_cannot_be_exported_is_named(path):
    model = nn.Sequential(lambda x: x.astype(np.int32) ^ 5)
    with pytest.raises(bp.ExportError, match="bitwise_xor on int32"):
        bp.export_onnx(model, path, example=np.ones((1, 2)))
    assert not path.exists()


def test_without_the_extra(specimen, path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(bp.ExportError, match=r"\[onnx\]"):
        bp.export_onnx(specimen("dense").model, path)


def test_every_primitive_has_a_translation():
    structural = {"constant", "broadcast", "pick", "call", "scan", "while"}
    assert structural | arithmetic.NAMES | set(arrays.RULES) == set(FORMS)


def test_dates_by_arithmetic_match_the_calendar():
    first, last = datetime.datetime(1599, 12, 1), datetime.datetime(2401, 3, 9)
    moments = pl.datetime_range(first, last, "23h7m", eager=True)
    computed = _date_parts(moments.dt.epoch("s").to_numpy() / 86_400)
    assert set(computed) == set(PARTS)
    for part in date_features(moments, list(PARTS)):
        assert_allclose(computed[part.name], part.to_numpy(), atol=1e-8)


SEEDS_WITH_EMPTY_AXES = (428, 464, 606, 641, 809, 828)


@pytest.mark.parametrize("seed", [*range(40), *SEEDS_WITH_EMPTY_AXES])
def test_random_graphs_and_their_gradients(seed):
    dtype, empty = (np.float32, np.float64)[seed % 2], seed in SEEDS_WITH_EMPTY_AXES
    random = RandomGraph(seed, dtype, symbolic=seed % 4 > 1, empty=empty)
    graph, builder = random.graph, Builder()
    builder.input("rows", (ROWS,), np.dtype(float))
    names = [builder.input("x", node.shape, node.dtype) for node in graph.inputs]
    for node, result in zip(graph.outputs, translate(builder, graph, names), strict=True):
        builder.output("y", result, node.shape, node.dtype)
    feed = {"rows": np.zeros(random.rows), **dict(zip(names, random.arrays, strict=True))}
    results = session(builder.serialize({})).run(None, feed)
    for got, wanted in zip(results, graph.evaluate(random.arrays), strict=True):
        assert_allclose(got, wanted, rtol=0, atol=2e-4 * abs(wanted).max(initial=1e-3), strict=True)
