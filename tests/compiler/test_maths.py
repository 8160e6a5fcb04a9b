import math

import numpy as np
import pytest

import backpass as bp
from backpass.compiler.cpu import operations
from backpass.graph.primitive import PRIMITIVES

SPECIAL = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 1e30, -1e30, 1e-30]
REFERENCES = {
    bp.exp: (np.exp, -80, 88),
    bp.expm1: (np.expm1, -80, 88),
    bp.log: (np.log, 0, 1e4),
    bp.log1p: (np.log1p, -1, 1e4),
    bp.tanh: (np.tanh, -30, 30),
    bp.erf: (np.vectorize(math.erf), -7, 7),
    bp.sin: (np.sin, -1e4, 1e4),
    bp.cos: (np.cos, -1e4, 1e4),
    bp.floor: (np.floor, -1e9, 1e9),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("function", REFERENCES, ids=lambda f: f.__name__)
def test_accuracy_and_special_values(function, dtype, rng):
    reference, low, high = REFERENCES[function]
    shrunk = rng.uniform(low, high, 4000) * 10.0 ** rng.uniform(-8, 0, 4000)
    special = SPECIAL[:7] if function in (bp.sin, bp.cos) else SPECIAL
    x = np.r_[rng.uniform(low, high, 4000), shrunk, special].astype(dtype)
    with np.errstate(all="ignore"):
        expected = reference(x.astype(np.float64)).astype(dtype)
    np.testing.assert_allclose(bp.jit(function)(x), expected, rtol=8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("function", [bp.power, bp.maximum, bp.minimum], ids=lambda f: f.__name__)
def test_special_values_in_pairs(function):
    a, b = np.meshgrid(*[[*SPECIAL, 2.0, -2.0, 3.0, -3.0, 0.5, -0.5]] * 2)
    np.testing.assert_allclose(bp.jit(function)(a, b), function(a, b), rtol=1e-13)


@pytest.mark.parametrize("position", [0, 17, 36])
def test_nan_passes_through_relu_and_max(position):
    x = np.ones(37, np.float32)
    x[position] = np.nan
    assert np.isnan(bp.jit(lambda x: bp.relu(x).max())(x))


def test_every_elementwise_primitive_has_instructions():
    lowered = {*operations.PLAIN, *operations.BY_KIND, "cast", "stop_gradient"}
    assert {name for name, op in PRIMITIVES.items() if op.elementwise} == lowered


def test_the_callers_floating_point_mode_is_restored():
    bp.jit(bp.exp)(np.ones(3))
    assert np.float32(1e-30) * np.float32(1e-10) > 0
