"""One expression gives the same result on traced values as on NumPy arrays."""

import numpy as np
import pytest
from scipy import special

import backpass as bp
from backpass.graph.trace import FLOAT64, as_tensor, evaluate_now

s = np.s_
PAIR = np.array([[0, -1], [2, 1]])


def traced(function, x):
    return evaluate_now(lambda: function(as_tensor(x)), FLOAT64)


@pytest.fixture
def x(rng):
    return rng.normal(size=(3, 4, 5))


@pytest.mark.parametrize(
    "key",
    [
        *(s[1], s[-1, -4, 2], s[1:], s[::-1, 3:0:-2], s[:, 9:], s[:, -9:2], s[..., 0], s[()]),
        *(s[None, ..., None, 1], s[np.int64(1), None], s[[2, 0, 2]], s[:, PAIR], s[PAIR, PAIR]),
        *(s[PAIR, :, PAIR], s[1, :, [0, 4]], s[:, 1, [0, 4]], s[[0, 1], None, [1, 2]]),
        *(s[..., [-1]], s[1:, [[0], [3]], [1, 2]], s[:, [0, 1], ..., [1, 2]]),
    ],
    ids=str,
)
def test_indexing(key, x):
    np.testing.assert_array_equal(traced(lambda t: t[key], x), x[key], strict=True)


EXPRESSIONS = [
    lambda x: 2 - (+x) / 3 + 1 / (x * x + 1) * -x,
    lambda x: x**3 + abs(x) ** 0.5 + 2**x + x**-2 + x**0,
    lambda x: (x > 0) & ~(x >= 1) | (x <= -1) ^ (x != x[0]),
    lambda x: (x > 0) * x + (x < 0) * 2,
    lambda x: (x > 0).sum(1),
    lambda x: (x > 0).mean(),
    lambda x: (3 * x).astype(np.int32) / 2,
    lambda x: np.arange(5) * x - np.ones((4, 1)),
    lambda x: x @ x[0].T,
    lambda x: x[0, 0] @ x.swapaxes(1, 2),
    lambda x: x[:, None] @ x.transpose(0, 2, 1),
    lambda x: np.ones(4) @ x @ x[0, 0],
    lambda x: np.dot(x[0], x[1, 1]),
    lambda x: np.outer(x[0], x[1, 1]),
    lambda x: np.einsum("abc,dbc,ab->da", x, x, x[..., 0]),
    lambda x: np.einsum("abc->ca", x),
    lambda x: x.sum((0, -1), keepdims=True) + np.mean(x, axis=0) + x.var(0) + np.std(x),
    lambda x: x.max(-1) - np.min(x, axis=2),
    lambda x: x.argmax(1) + np.argmax(x),
    lambda x: np.where(x > 1, np.nan, x).argmax(2),
    lambda x: np.maximum(np.where(x > 1, np.nan, x), 0).max(0),
    lambda x: np.clip(x, -1, 0.5) + x.clip(None, 0) + np.sign(x) + np.floor(x) + np.square(x),
    lambda x: np.stack([x, np.zeros_like(x), np.ones_like(x)], -1),
    lambda x: np.concatenate([x, np.ones((3, 1, 5))], axis=-2),
    lambda x: np.pad(x, 1),
    lambda x: np.expand_dims(x, -1).squeeze().reshape(-1, 2).ravel(),
    lambda x: sum(row for row in x),
    lambda x: np.tan(x) + np.sinh(x) + np.cosh(x) + np.log2(x * x) + np.log10(abs(x)),
    lambda x: np.logaddexp(0, 1e3 * x) + np.logaddexp(x, x[0]),
    lambda x: np.linalg.norm(x) + np.linalg.norm(x, axis=1) + np.linalg.norm(x[0, 0], 2),
    lambda x: np.linalg.norm(x, 1, -1, True) + np.linalg.norm(x[0, 0], np.inf),
    lambda x: np.argmin(x, 1) + np.argmin(x),
    lambda x: np.diff(np.diff(x), 2, axis=1),
    lambda x: np.hstack([np.hstack([x, x]).ravel(), 1.0, x.sum()]),
    lambda x: np.vstack([x[0], x[1, 0], np.ones(5)]),
    lambda x: np.argmin((x > 0).astype(np.uint8), 1) + (x > 0).argmin(1),
    lambda x: x.var(1, ddof=1) + np.std(x, ddof=2),
    lambda x: np.arctanh(x / 9) + np.ceil(x) + np.round(np.floor(4 * x) / 2) + x.round(),
    lambda x: np.isfinite(np.where(x > 1, np.nan, x)) ^ np.isinf(np.where(x < 0, -np.inf, x)),
    lambda x: np.logical_or(np.logical_and(x > 0, x[0]), np.logical_not(x > -1)),
    lambda x: (x > 1).any(1) ^ np.all(x > -1, 1) ^ np.any(x),
    lambda x: x.cumsum(1) + np.cumprod(x, -1) + np.cumsum(x).reshape(x.shape),
    lambda x: np.prod(x, (0, 2), keepdims=True) + x.prod(0) + x.prod(),
    lambda x: (x > 0).cumsum(0).round(),
    lambda x: np.concatenate([*np.split(x, 2, 1)[::-1], *np.split(x, [1, -1], -2)[::2]], 1),
    lambda x: np.moveaxis(x, 0, -1).mT.copy(),
    lambda x: np.flip(x) + np.flip(x, 1) + np.roll(x, 7) + np.roll(x, -2, 1) + np.roll(x, 5, 2),
    lambda x: np.repeat(x, 2, 1) + np.tile(x, (2, 1)) + x.repeat(2).reshape(3, 8, 5),
    lambda x: np.tile(x[0, 0], (2, 1, 3)),
    lambda x: np.tril(x) + np.triu(x, 2) + np.tril(x[0, 0], -1)[:4],
    lambda x: np.column_stack([x[0], x[1, :, 0]]),
]


@pytest.mark.parametrize("expression", EXPRESSIONS, ids=lambda f: f.__code__.co_firstlineno)
def test_operators_and_numpy_functions(expression, x):
    result, expected = traced(expression, x), expression(x)
    assert (result.shape, result.dtype.kind) == (expected.shape, expected.dtype.kind)
    np.testing.assert_allclose(result, expected, rtol=1e-11)


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_softmax_family_is_stable(name, x):
    x[0] *= 1e4
    x[1, :, 0] = -np.inf
    expected = getattr(special, name)(x, axis=-1)
    np.testing.assert_allclose(getattr(bp, name)(x, axis=-1), expected, atol=1e-12)


def test_functions_on_plain_arrays_keep_the_dtype():
    assert bp.tanh(np.ones(2, np.float32)).dtype == np.float32
    assert bp.tanh([1, 2]).dtype == np.float64
    assert bp.one_hot([2, 0], 3).tolist() == [[0, 0, 1], [1, 0, 0]]


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, bp.TraceError, "bp.where"),
        (lambda x: float(x.sum()), bp.TraceError, "no number yet"),
        (lambda x: np.array([x, x]), bp.TraceError, "bp.stack"),
        (lambda x: np.linalg.inv(x), bp.TraceError, "numpy.inv"),
        (lambda x: np.linalg.norm(x[0], 2), bp.TraceError, "ord=2"),
        (lambda x: x.__setitem__(0, 1), bp.TraceError, "in place"),
        (lambda x: np.ones(5).__iadd__(x[0, 0]), bp.TraceError, "a = a \\+ b"),
        (lambda x: x[x > 0], bp.TraceError, "mask"),
        (lambda x: x[np.ones(2)], bp.TraceError, "integers"),
        (lambda x: x[3], IndexError, "Index 3 .* length 3"),
        (lambda x: x[[0], [4]], IndexError, "out of range"),
        (lambda x: x[0, 0, 0, 0], bp.ShapeError, "Too many"),
        (lambda x: x + x.T, bp.ShapeError, r"\(3, 4, 5\) and \(5, 4, 3\)"),
        (lambda x: x @ x, bp.ShapeError, "cannot be multiplied"),
        (lambda x: x.reshape(7, -1), bp.ShapeError, "cannot be reshaped"),
        (lambda x: x.sum(3), bp.ShapeError, "no axis 3"),
        (lambda x: bp.concatenate([x, x.T]), bp.ShapeError, "must agree"),
        (lambda x: bp.einsum("abc,abc", x, x), bp.ShapeError, "->"),
        (lambda x: x * np.array(["a"]), bp.DataError, "numbers"),
        (lambda x: bp.one_hot([1, 2, 3], 3), bp.DataError, "0 to 2, but was given 3"),
        (lambda x: bp.random_uniform(x.shape), bp.TraceError, "training step"),
        (lambda x: np.split(x, 2), bp.ShapeError, "no 2 equal parts"),
        (lambda x: np.repeat(x, [1, 2, 3], 0), bp.TraceError, "one count"),
        (lambda x: np.ones(3)[x.argmax()], bp.TraceError, "bp.take"),
        (lambda x: x.unsqueeze(0), AttributeError, "bp.expand_dims"),
        (lambda x: bp.cat([x, x]), AttributeError, "bp.concatenate"),
        (lambda x: bp.cumsum(x), AttributeError, "NumPy's cumsum"),
        (lambda x: bp.nn.Linear, AttributeError, "nn.Dense"),
    ],
)
def test_mistakes_are_named(expression, error, message, x):
    with pytest.raises(error, match=message):
        traced(expression, x)
