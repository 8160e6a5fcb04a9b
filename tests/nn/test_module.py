import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import backpass as bp
from backpass import nn

ONES = np.ones((1, 3), np.float32)
SHIFT = 0.0


@pytest.fixture
def layer():
    return nn.Dense(3, 2).initialize(0)


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = [nn.Dense(3, 3), {"gate": nn.Dense(3, 3, bias=False)}]
        self.gains = [nn.Parameter([1, 2, 3])]
        self.again = self.blocks[0]


def test_parameters_are_found_by_path_and_tied_ones_appear_once():
    paths = ["blocks.0.weight", "blocks.0.bias", "blocks.1.gate.weight", "gains.0"]
    assert list(Nested().parameters()) == paths


def test_freezing_by_pattern():
    model = nn.Sequential(nn.Dense(3, 3), Nested())

    def frozen():
        return [path for path, each in model.parameters().items() if not each.trainable]

    model.freeze("0")
    assert frozen() == ["0.weight", "0.bias"]
    model.unfreeze().freeze("bias", "*.gate")
    assert frozen() == ["0.bias", "1.blocks.0.bias", "1.blocks.1.gate.weight"]


def test_the_seed_decides_the_weights_and_given_values_stay():
    first, again, other = (Nested().initialize(seed) for seed in (1, 1, 2))
    assert_array_equal(first.again.weight, again.again.weight)
    assert not np.array_equal(first.again.weight, other.again.weight)
    assert not np.array_equal(first.again.weight, first.blocks[1]["gate"].weight)
    assert first.gains[0].value.tolist() == [1, 2, 3]


def test_any_array_like_input_is_computed_in_float32(layer):
    x = np.arange(12.0).reshape(4, 3) * 20
    expected = (x @ layer.weight).astype(np.float32)
    swapped, strided = x.astype(">f4"), np.repeat(x.astype(np.float32), 2, axis=1)[:, ::2]
    for given in (x, x.tolist(), pd.DataFrame(x), x.astype(np.uint8), swapped, strided):
        assert_allclose(layer(given), expected, rtol=1e-5, strict=True)
    assert_allclose(layer(x[1]), expected[1], rtol=1e-5, strict=True)
    assert layer(x[:0]).shape == (0, 2)


def test_few_programs_serve_every_row_count(layer, compiles, rng):
    x = rng.normal(size=(64, 3))
    layer(x)
    compiles.clear()
    for rows in range(17, 64):
        assert_allclose(layer(x[:rows]), x[:rows] @ layer.weight, atol=1e-5)
    assert not compiles


def test_rows_that_affect_each_other_are_never_split_into_blocks():
    x = np.arange(5000, dtype=np.float32)[:, None]
    assert_array_equal(nn.Sequential(lambda x: x - x.max(0))(x), x - 4999)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_independent(layer, clone):
    before = layer(ONES)
    twin = clone(layer)
    layer.weight[...] = 0
    assert_array_equal(twin(ONES), before)


def test_options_and_arrays_by_keyword():
    class Masked(nn.Module):
        def forward(self, x, mask=None, *, columns=(0, 1, 2), gain=1.0):
            return gain * (x if mask is None else x * mask)[:, columns]

    model = Masked()
    assert model(ONES, None).tolist() == [[1, 1, 1]]
    assert model(ONES, gain=2.0).tolist() == [[2, 2, 2]]
    assert model(ONES, mask=3 * ONES, columns=[0]).tolist() == [[3]]
    assert model(ONES, mask=4 * ONES, columns=[0]).tolist() == [[4]]


class TestNeverStale:
    def test_after_weights_change(self, layer):
        layer(ONES)
        layer.weight = np.ones((3, 2))
        layer.weight[0, 0] = 5
        layer.bias += 1
        assert layer(ONES).tolist() == [[8, 4]]

    def test_after_layers_change(self, layer):
        layer.weight = 1
        model = nn.Sequential(layer, nn.Identity())
        model(ONES)
        layer.bias = None
        model[1] = lambda x: -x
        assert model(ONES).tolist() == [[-3, -3]]

    def test_after_attributes_and_globals_change(self, monkeypatch):
        class Shifted(nn.Module):
            shared = 0.0

            def __init__(self):
                self.own, self.listed = 0.0, [0.0]

            def forward(self, x):
                return x + (self.own + self.shared + sum(self.listed) + SHIFT)

        model = Shifted()
        changes = [
            lambda: None,
            lambda: setattr(model, "own", 1.0),
            lambda: setattr(Shifted, "shared", 1.0),
            lambda: model.listed.append(1.0),
            lambda: monkeypatch.setitem(globals(), "SHIFT", 1.0),
            lambda: setattr(model, "listed", np.array([2.0])),
            lambda: model.listed.fill(3),
            lambda: setattr(Shifted, "forward", lambda self, x: x + 7.0),
        ]
        for count, change in enumerate(changes):
            change()
            assert model(ONES)[0, 0] == 1 + count


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda layer: layer(np.ones((5, 4))), bp.ShapeError, r"3 features.*\(5, 4\)"),
        (lambda layer: nn.Dense(1, 2)(np.ones(5)), bp.ShapeError, r"x\[..., None\]"),
        (lambda layer: layer([["a", "b", "c"]]), bp.DataError, "numbers"),
        (lambda layer: setattr(layer, "weight", np.ones((2, 3))), bp.ShapeError, "inputs, outputs"),
        (lambda layer: setattr(layer, "bias", "ab"), bp.DataError, "numbers"),
        (lambda layer: nn.Module()(ONES), bp.TraceError, "must define forward"),
        (lambda layer: nn.Dense(3, 2)(ONES), bp.SettingError, "initialize"),
    ],
)
def test_mistakes_are_named(layer, use, error, message):
    with pytest.raises(error, match=message):
        use(layer)


@pytest.mark.parametrize(
    ("name", "advice"), [("eval", "no mode"), ("fit", "bp.Trainer"), ("training", "is_training")]
)
def test_the_methods_of_other_libraries_point_to_ours(name, advice):
    with pytest.raises(AttributeError, match=advice):
        getattr(nn.Dense(1, 1), name)


def test_a_long_network_prints_a_layer_a_line():
    model = nn.Sequential(nn.Conv1d(1, 2, 3), Nested(), nn.ReLU())
    lines = repr(model).splitlines()
    assert lines[1].startswith("    Conv1d(inputs=1, outputs=2, size=(3,), stride=(1,)")
    assert "blocks=[Dense(inputs=3, outputs=3), {'gate'" in repr(model)
    assert lines[-2:] == ["    ReLU(),", ")"]


def test_a_class_attribute_cannot_hide_a_parameter():
    class Scaled(nn.Module):
        gain = 1.0

    with pytest.raises(bp.SettingError, match="already has a gain"):
        Scaled().gain = nn.Parameter(1.0)


def test_arrays_nested_in_a_keyword_cost_no_new_trace(capsys):
    class Shifted(nn.Module):
        def forward(self, x, state):
            print("traced")
            return x + state[0] - state[1]

    model = Shifted()
    for shift in (1, 2):
        assert model(ONES, state=(shift * ONES, 0 * ONES))[0, 0] == 1 + shift
    assert capsys.readouterr().out == "traced\n"


def test_a_call_that_skips_an_argument_does_not_shape_the_file(tmp_path):
    class Affine(nn.Module):
        def forward(self, x, scale=1, shift=0):
            return x * scale + shift

    model = Affine()
    model(ONES, shift=ONES)
    with pytest.raises(bp.SettingError, match="example="):
        bp.save(model, tmp_path / "m")
    model(ONES, scale=ONES)
    bp.save(model, tmp_path / "m")
    assert_array_equal(bp.load(tmp_path / "m")(ONES, 3 * ONES), 3 * ONES)
