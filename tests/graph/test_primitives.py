"""Every primitive's derivative against finite differences, once and twice over."""

import numpy as np
import pytest

import backpass as bp
from backpass.graph import elementwise
from backpass.graph.calls import inline_calls
from backpass.graph.graph import Graph
from backpass.graph.primitive import PRIMITIVES

INDICES = np.array([2, 0, 2])

# Each is given three (3, 4) arrays of numbers from 0.5 to 1.5.
CASES = {
    "add": lambda a, b, c: a + b,
    "subtract": lambda a, b, c: a - b,
    "multiply": lambda a, b, c: a * b,
    "multiply_add": elementwise.multiply_add,
    "divide": lambda a, b, c: a / b,
    "negative": lambda a, b, c: -a,
    "absolute": lambda a, b, c: abs(a - 1),
    "maximum": lambda a, b, c: bp.maximum(a, b),
    "minimum": lambda a, b, c: bp.minimum(a, b),
    "general_power": lambda a, b, c: a**b,
    "sqrt": lambda a, b, c: bp.sqrt(a),
    "exp": lambda a, b, c: bp.exp(a),
    "expm1": lambda a, b, c: bp.expm1(a),
    "log": lambda a, b, c: bp.log(a),
    "log1p": lambda a, b, c: bp.log1p(a),
    "tanh": lambda a, b, c: bp.tanh(a),
    "sin": lambda a, b, c: bp.sin(a),
    "cos": lambda a, b, c: bp.cos(a),
    "erf": lambda a, b, c: bp.erf(a),
    "identity": lambda a, b, c: a,
    "where": lambda a, b, c: bp.where(c > 1, a, b),
    "reshape": lambda a, b, c: a.reshape(2, -1),
    "transpose": lambda a, b, c: a.reshape(3, 2, 2).transpose(1, 2, 0),
    "broadcast": lambda a, b, c: bp.broadcast_to(a[:, None], (2, 3, 5, 4)),
    "slice": lambda a, b, c: a[1:, ::-2],
    "pad": lambda a, b, c: bp.pad(a, [(1, 0), (2, 3)]),
    "concatenate": lambda a, b, c: bp.concatenate([a, b[:, :1], a], axis=1),
    "sum": lambda a, b, c: a.sum(0),
    "max": lambda a, b, c: a.max(1),
    "contract": lambda a, b, c: bp.einsum("bi,bo->bio", a, b).reshape(4, -1) @ c.reshape(12),
    "take": lambda a, b, c: bp.take(a, INDICES, axis=1),
    "scatter_add": lambda a, b, c: bp.scatter_add(a, INDICES, 4),
    "call": lambda a, b, c: bp.softmax(a),
    "windows": lambda a, b, c: bp.windows(a[..., None], [2]),
    "overlap_add": lambda a, b, c: bp.grad(lambda x: (bp.windows(x, [2]) ** 3).sum())(a) / 9,
    "scan": lambda a, b, c: bp.scan(lambda h, x: (bp.tanh(h * x), h), b[0], a)[1],
    "settled": lambda a, b, c: bp.fixed_point(lambda h: bp.tanh(0.1 * h * b + a), c),
}
TOO_COARSE_FOR_DIFFERENCES = {"cast"}


@pytest.fixture
def arrays(rng):
    return tuple(rng.uniform(0.5, 1.5, (3, 3, 4)))


def test_every_differentiable_primitive_has_a_case():
    differentiable = {name for name, op in PRIMITIVES.items() if op.derivative}
    assert differentiable == set(CASES) | TOO_COARSE_FOR_DIFFERENCES


@pytest.mark.parametrize("name", CASES)
def test_first_and_second_derivatives(name, arrays):
    used = set()

    def cost(*values):
        out = CASES[name](*values)
        graph = Graph([], [out])
        used.update(node.op.name for node in [*graph.nodes, *inline_calls(graph).nodes])
        return bp.sin(out).sum()

    bp.check_gradient(cost, *arrays, argnums=(0, 1, 2) if name == "multiply_add" else (0, 1))
    assert name in used
    bp.check_gradient(lambda a: sum(bp.grad(cost, (0, 1))(a, *arrays[1:])), arrays[0])


def test_a_cast_passes_the_delta_back_in_the_input_dtype():
    gradient = bp.grad(lambda x: (3 * x.astype(np.float32)).sum())(np.ones(2))
    assert gradient.dtype == np.float64
    assert gradient.tolist() == [3, 3]


@pytest.mark.parametrize(
    ("function", "slopes"),
    [
        (abs, [0, 0]),
        (bp.relu, [0, 0]),
        (lambda x: bp.maximum(x, 0), [0.5, 0.5]),
        (bp.max, [0.5, 0.5]),
        (bp.min, [0.5, 0.5]),
        (lambda x: x**0, [0, 0]),
        (lambda x: 0 ** (x + 1), [0, 0]),
        (bp.floor, [0, 0]),
        (bp.sign, [0, 0]),
        (bp.stop_gradient, [0, 0]),
    ],
)
def test_slopes_at_kinks_and_ties(function, slopes):
    assert bp.grad(lambda x: function(x).sum())(np.zeros(2)).tolist() == slopes
