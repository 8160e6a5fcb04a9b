import numpy as np
import pytest

import backpass as bp
from backpass.compiler.batched import trace_function


def cell(w, b, h, x):
    return bp.sigmoid(h @ w + b) * bp.tanh(x + h)


def recurrent(w, b, h, xs, reverse=False):
    def step(h, x):
        h = cell(w, b, h, x)
        return h, h * x

    last, ys = bp.scan(step, h, xs, reverse=reverse)
    return (last**2).sum() + bp.sin(ys).sum()


def unrolled(w, b, h, xs, reverse=False):
    total = 0.0
    for x in xs[::-1] if reverse else xs:
        h = cell(w, b, h, x)
        total = total + bp.sin(h * x).sum()
    return (h**2).sum() + total


@pytest.fixture
def arguments(rng):
    return [rng.normal(size=shape) for shape in [(3, 3), (3,), (2, 3), (5, 2, 3)]]


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("wrap", [lambda f: f, bp.jit], ids=["evaluated", "compiled"])
def test_scan_equals_the_unrolled_loop(arguments, reverse, wrap):
    value, gradients = wrap(bp.value_and_grad(recurrent, range(4)))(*arguments, reverse=reverse)
    expected, wanted = bp.value_and_grad(unrolled, range(4))(*arguments, reverse=reverse)
    assert value == pytest.approx(expected)
    for got, want in zip(gradients, wanted, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-12)


def test_scan_has_a_second_derivative(arguments):
    bp.check_gradient(bp.grad(recurrent), *arguments, argnums=0)


def test_the_graph_does_not_grow_with_the_length():
    def nodes(length):
        specs = [(shape, np.dtype(float)) for shape in [(3, 3), (3,), (2, 3), (length, 2, 3)]]
        return len(trace_function(bp.grad(recurrent), specs, np.dtype(float))[0].nodes)

    assert nodes(5) == nodes(5000)


def test_scan_takes_nested_states_a_time_axis_and_a_bare_length():
    def step(state, x):
        return {"total": state["total"] + x, "count": state["count"] + 1}, state["total"]

    xs = np.arange(6.0).reshape(2, 3)
    last, ys = bp.jit(lambda xs: bp.scan(step, {"total": xs[:, 0] * 0, "count": 0}, xs, axis=1))(xs)
    assert (last["total"].tolist(), last["count"]) == ([3, 12], 3)
    assert ys.tolist() == [[0, 0, 1], [0, 3, 7]]
    assert bp.scan(lambda x, _: (2 * x, None), 1.0, length=10) == (1024, None)


def test_a_bad_index_inside_a_compiled_scan_raises():
    look_up = bp.jit(
        lambda table, ids: bp.scan(lambda s, i: (s + bp.take(table, i), None), 0.0, ids)[0]
    )
    assert look_up(np.arange(3.0), np.array([2, 1])) == 3
    with pytest.raises(IndexError):
        look_up(np.arange(3.0), np.array([3, 1]))


def test_a_state_that_changes_shape_is_refused():
    with pytest.raises(bp.ShapeError, match="full shape"):
        bp.scan(lambda h, x: (h + x, None), 0.0, np.ones((3, 2)))


@pytest.mark.parametrize("wrap", [lambda f: f, bp.jit], ids=["evaluated", "compiled"])
def test_the_gradient_of_a_fixed_point_matches_a_direct_solve(rng, wrap):
    w, x, g = 0.2 * rng.normal(size=(6, 6)), rng.normal(size=6), rng.normal(size=6)

    def settle(w, x):
        return bp.fixed_point(lambda h: bp.tanh(h @ w + x), bp.zeros_like(x))

    h = wrap(settle)(w, x)
    np.testing.assert_allclose(h, np.tanh(h @ w + x), atol=1e-10)
    slopes = 1 - h**2
    by_x = slopes * np.linalg.solve(np.eye(6) - w * slopes, g)
    got_w, got_x = wrap(bp.grad(lambda w, x: settle(w, x) @ g, (0, 1)))(w, x)
    np.testing.assert_allclose(got_x, by_x, atol=1e-9)
    np.testing.assert_allclose(got_w, np.outer(h, by_x), atol=1e-9)


@pytest.mark.parametrize("wrap", [lambda f: f, bp.jit], ids=["evaluated", "compiled"])
@pytest.mark.parametrize("factor", [-1.0, 3.0, np.nan])
def test_failure_to_converge_raises(wrap, factor):
    with pytest.raises(bp.ConvergenceError, match="did not settle within 1000"):
        wrap(lambda a: bp.fixed_point(lambda h: a * h + 1, bp.full(3, 0.0)))(factor)


def test_a_gradient_that_cannot_converge_raises():
    # Zero is a fixed point of h = a h, but for a > 1 it repels.
    with pytest.raises(bp.ConvergenceError, match="gradient of a fixed point"):
        bp.jit(bp.grad(lambda a: bp.fixed_point(lambda h: a * h, bp.full(3, 0.0)).sum()))(2.0)
