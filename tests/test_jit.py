import collections
import dataclasses
import functools
import random
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose

import backpass as bp
from backpass import nn

ONE = np.ones(1)
GAIN = 2.0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_compiled_gradient_matches_the_plain_one_and_keeps_the_dtype(dtype, rng):
    both = bp.value_and_grad(lambda w, x: bp.sum(bp.tanh(x @ w) ** 2))
    w, x = rng.normal(size=(7, 3)).astype(dtype), rng.normal(size=(7, 5)).astype(dtype).T
    for compiled, plain in zip(bp.jit(both)(w, x), both(w, x), strict=True):
        assert compiled.dtype == dtype
        assert_allclose(compiled, plain, atol=200 * np.finfo(dtype).eps, strict=True)


def test_nested_arguments_and_results():
    pair = collections.namedtuple("pair", "left right")

    @bp.jit
    def function(p, *, times, name):
        return {name: pair(p["a"].left * times, None), "same": p["a"].right}

    given = {"a": pair(ONE, 3 * ONE)}
    result = function(given, times=2, name="x")
    assert result == {"x": pair(2, None), "same": 3}
    assert not np.shares_memory(result["same"], given["a"].right)
    assert function(given, times=3, name="y")["y"].left == 3


def test_new_floats_and_arrays_are_not_traced_again(monkeypatch):
    traces = []
    close = bp.graph.trace.Trace.close
    monkeypatch.setattr(bp.graph.trace.Trace, "close", lambda *a: traces.append(1) or close(*a))
    function = bp.jit(lambda x, gain: gain * bp.relu(x) / np.sqrt(4.0))
    assert [function(ONE * value, value)[0] for value in (2.0, 4.0)] == [2, 8]
    assert len(traces) == 1


def test_jit_and_grad_nest_either_way():
    assert bp.grad(bp.jit(lambda x: x**3))(2.0) == 12
    assert bp.jit(bp.grad(bp.jit(lambda x: x**3)))(2.0) == 12


def test_a_training_loop_written_by_hand_sees_each_new_weight():
    model = nn.Dense(1, 1, bias=False)
    model.weight = 8
    gradient = bp.jit(bp.grad(lambda model, x: (model(x) ** 2).sum()))
    for _ in range(3):
        model.weight -= 0.25 * gradient(model, np.ones((1, 1), np.float32))["weight"]
    assert model.weight == 1


def test_an_index_out_of_range_raises_and_the_function_still_works():
    pick = bp.jit(lambda table, index: table[index])
    with pytest.raises(IndexError):
        pick(np.arange(3.0), np.array([3]))
    assert pick(np.arange(3.0), np.array([-1])) == 2


def test_branching_on_a_value_says_what_to_write():
    with pytest.raises(bp.TraceError, match=r"bp\.where"):
        bp.jit(lambda x: x if x > 0 else -x)(1.0)


def assert_follows(function, change, *arguments):
    """`function` doubles its argument until `change()`, and then triples it."""
    compiled = bp.jit(function)
    assert compiled(ONE, *arguments) == 2
    change()
    assert compiled(ONE, *arguments) == 3


class TestNeverStale:
    def test_array_changed_in_place_without_a_compile(self, compiles):
        gain = np.array([2.0])
        assert_follows(lambda x: x * gain, lambda: (gain.fill(3), compiles.clear()))
        assert not compiles

    @pytest.mark.parametrize("kind", [np.array, list, collections.deque, bytearray])
    def test_number_read_from_a_container(self, kind):
        gains = kind([2])
        assert_follows(lambda x: x * float(gains[0]), lambda: gains.__setitem__(0, 3))

    def test_dict_key(self):
        gains = {2.0: None}
        assert_follows(lambda x: x * max(gains), lambda: gains.update({3.0: gains.pop(2.0)}))

    def test_closure(self):
        gain = np.float64(2)

        def change():
            nonlocal gain
            gain = np.float64(3)

        assert_follows(lambda x: x * gain, change)

    @pytest.mark.parametrize("route", ["helper", "method", "property", "partial", "rule"])
    def test_global(self, route, monkeypatch):
        class Helper:
            gain = property(lambda self: GAIN)

            def scale(self, x):
                return x * GAIN

        helper = Helper()
        custom = bp.custom_gradient(lambda delta, out, x: delta * GAIN)(lambda x: x)
        functions = {
            "helper": lambda x: Helper.scale(None, x),
            "method": helper.scale,
            "property": lambda x: x * helper.gain,
            "partial": functools.partial(Helper.scale, None),
            "rule": bp.grad(lambda x: custom(x).sum()),
        }
        assert_follows(functions[route], lambda: monkeypatch.setitem(globals(), "GAIN", 3.0))

    @pytest.mark.parametrize(
        "make",
        [
            types.SimpleNamespace,
            lambda: type("Config", (), {}),
            lambda: types.ModuleType("config"),
            dataclasses.make_dataclass("Config", [("gain", float, 0.0)], slots=True),
        ],
        ids=["object", "class", "module", "slots"],
    )
    @pytest.mark.parametrize("passed", [False, True])
    def test_attribute(self, make, passed):
        config = make()
        config.gain = 2.0
        function = (lambda x, given: x * given.gain) if passed else lambda x: x * config.gain
        assert_follows(function, lambda: setattr(config, "gain", 3.0), *[config] * passed)

    def test_weight_of_a_captured_model(self):
        model = nn.Dense(1, 1, bias=False)
        model.weight = 2
        assert_follows(lambda x: model(x), lambda: setattr(model, "weight", 3))

    @pytest.mark.parametrize("make", [np.random.default_rng, random.Random])
    def test_draw_from_a_generator(self, make):
        generator, twin = make(0), make(0)
        noisy = bp.jit(lambda x: x * generator.random())
        assert [noisy(ONE), noisy(ONE)] == [twin.random(), twin.random()]


def test_a_compiled_lookup_names_its_bad_index():
    with pytest.raises(bp.IndexRangeError, match="Index 7"):
        bp.nn.Embedding(5, 3).initialize(0)(np.array([1, 7]))


def test_lengths_are_checked_also_when_rows_affect_each_other():
    model = bp.nn.Sequential(bp.nn.GRU(2, 2), bp.nn.LastStep(), lambda h: h - h.mean(0))
    with pytest.raises(bp.DataError, match="ength"):
        model.initialize(0)(np.ones((2, 3, 2)), np.array([0, 9]))
