import numpy as np
import polars as pl
import pytest
from random_graphs import RandomGraph

import backpass as bp
from backpass import nn
from backpass.formats.graph_json import graph_from_json, graph_to_json
from backpass.formats.model_file import read_model_file, write_model_file
from backpass.formats.node_rules import FORMS
from backpass.graph.primitive import PRIMITIVES
from benchmarks.trust import damage
from benchmarks.trust.__main__ import FIXTURES

N = {"rows": 1}
X = [[N, 3], "float32"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


def test_a_thousand_damaged_files_give_a_thousand_refusals(path):
    assert damage.count_refusals(sorted(FIXTURES.glob("*.safetensors")), 1000, path) == 1000


@pytest.mark.parametrize(
    ("kind", "part"),
    [
        *((kind, "network") for kind in ("dense", "convolutional", "equilibrium")),
        *(
            (kind, "model")
            for kind in ("table_targets", "array_regressor", "embedding", "sound", "series")
        ),
    ],
)
def test_changes_under_a_valid_checksum_are_refused_or_harmless(specimen, path, kind, part):
    endings = damage.fuzz(specimen(kind), part, range(80), path)
    assert endings["refused on loading"] > 40
    assert endings["ran"] > 0


def test_every_primitive_has_a_form():
    assert set(FORMS) == set(PRIMITIVES) - {"input"}


@pytest.mark.parametrize("seed", range(3))
def test_whatever_tracing_makes_is_accepted(seed):
    for each in range(seed * 20, seed * 20 + 20):
        described = graph_to_json(RandomGraph(each, np.float32, each % 2, empty=seed == 0).graph)
        assert graph_to_json(graph_from_json(described)) == described


def loop(kind="scan", inner=(), **changes):
    """A loop that carries the input through `inner`, and its result."""
    body = {"inputs": [X], "nodes": list(inner), "outputs": [len(inner)]}
    attrs = {"body": {"graph": body}, "carries": 1, "sequences": 0, "length": 2, "reverse": False}
    return [[kind, [0], attrs | changes], ["pick", [1], {"index": 0, "shape": [N, 3]}]]


def nested(depth, length):
    return loop(inner=nested(depth - 1, length), length=length) if depth else []


def filled(shape, value=1.0, dtype="float32"):
    return ["constant", [], {"shape": shape, "dtype": dtype, "value": value}]


HOSTILE = {
    "a result larger than its source": [loop()[0], ["pick", [1], {"index": 0, "shape": [N, 99]}]],
    "a loop as an array": [loop()[0], ["identity", [1], {}]],
    "a loop as the output": loop()[:1],
    "a negative index": [loop()[0], ["pick", [1], {"index": -1, "shape": [N, 3]}]],
    "a while with no mask": loop("while"),
    "more state than operands": loop(carries=2),
    "a call that does not fit": [
        filled([N, 1]),
        ["call", [1], {"name": "f", "body": loop()[0][2]["body"]}],
        ["pick", [2], {"index": 0, "shape": [N, 3]}],
    ],
    "a table whose indices are trusted": [
        filled([2**62]),
        filled([N], 5, "int32"),
        ["take", [1, 2], {}],
    ],
    "negative lengths": [["reshape", [0], {"shape": [N, -1, -3]}]],
    "a length that is no integer": [["reshape", [0], {"shape": [N, 3.0]}]],
    "a slice past the end": [["slice", [0], {"shape": [N, 3], "starts": [0, 1], "steps": [1, 1]}]],
    "an axis that is not there": [["iota", [], {"shape": [N], "dtype": "int32", "axis": 1}]],
    "a constant outside its dtype": [filled([N], 1.5, "int32")],
    "objects": [["cast", [0], {"dtype": "object"}]],
    "a missing operand": [["add", [0], {}]],
    "an operand from the end": [["tanh", [-1], {}]],
    "an input among the nodes": [["input", [], {"shape": [N], "dtype": "float32"}]],
    "a huge result": [filled([N, 2**20, 2**10])],
    "a huge sum": [filled([N, 2**20, 2**20]), ["sum", [1], {"axes": [1, 2]}]],
    "a power of the row count": [filled([N] * 8), ["sum", [1], {"axes": [1, 2, 3, 4, 5, 6, 7]}]],
    "too many axes": [["reshape", [0], {"shape": [N, 3] + [1] * 20}]],
    "endless loops": nested(3, 10_000),
    "deep loops": nested(20, 1),
    "too many nodes": [["tanh", [number], {}] for number in range(30_001)],
}


def write_graph(path, nodes):
    graph = {"inputs": [X], "nodes": nodes, "outputs": [len(nodes)]}
    network = {"graph": graph, "arrays": [], "trainable": {}, "result": 0}
    write_model_file(path, {"network": network}, {})


@pytest.mark.parametrize("name", HOSTILE)
def test_graphs_that_would_crash_or_hang_are_refused(name, path):
    write_graph(path, HOSTILE[name])
    with pytest.raises(bp.ModelFileError, match="does not describe a valid model"):
        bp.load(path)


def test_their_harmless_relative_runs(path):
    write_graph(path, nested(3, 5))
    assert bp.load(path)(np.ones((2, 3))).tolist() == [[1, 1, 1]] * 2


def test_a_network_that_could_not_be_loaded_is_not_saved(path):
    model = nn.Sequential(lambda x: bp.scan(lambda h, _: (h + 1, None), x, length=2**30)[0])
    with pytest.raises(bp.ModelFileError, match=r"could not be loaded again.*limit"):
        bp.save(model, path, example=np.ones((1, 3)))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda model: model["target"]["columns"][0].update(dtype="U999999999"),
        lambda model: model["target"]["columns"][0]["classes"].append("more"),
        lambda model: model["input"]["schema"]["columns"][2].update(categories=["\ud800"]),
        lambda model: model["input"]["schema"]["columns"][4].update(parts=["moon"]),
        lambda model: model["input"]["schema"]["columns"].pop(0),
        lambda model: model.update(baseline=[0, 7]),
    ],
)
def test_columns_that_make_no_sense_are_refused(specimen, path, spoil):
    bp.save(specimen("table_targets").model, path)
    description, arrays = read_model_file(path)
    spoil(description["model"])
    write_model_file(path, description, arrays)
    with pytest.raises(bp.ModelFileError):
        bp.load(path)


def test_the_file_holds_no_rows_and_no_paths(tmp_path, path, rng):
    secrets = [f"person-{number}@example.org" for number in range(100)]
    frame = pl.DataFrame({"email": secrets, "x": rng.normal(size=100)})
    frame.write_csv(tmp_path / "private.csv")
    bp.save(bp.Regressor(layers=(), epochs=1).fit(tmp_path / "private.csv", frame["x"]), path)
    for text in ("example.org", "private", tmp_path.name):
        assert text.encode() not in path.read_bytes()
