"""The perceptron and its cost, on weights laid out as `coefs_` and `intercepts_`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

import backpass as bp
from backpass import losses, nn
from backpass.graph.tensor import Array, DType, NDArray

_ROWS_PREDICTED_AT_ONCE = 256
_SPARSE_ROWS_AT_ONCE = 10_000
_ROWS_WORTH_COMPILING = 100_000


class Activation(NamedTuple):
    traced: Callable[[Array], Array]
    numpy: Callable[[Any], Any]


ACTIVATIONS = {
    "identity": Activation(lambda x: x, lambda x: x),
    "logistic": Activation(bp.sigmoid, special.expit),
    "tanh": Activation(bp.tanh, np.tanh),
    "relu": Activation(bp.relu, lambda x: np.maximum(x, 0, out=x)),
    "exp": Activation(bp.exp, np.exp),
    "softmax": Activation(bp.softmax, lambda x: special.softmax(x, axis=1)),
}


class Weights(NamedTuple):
    coefs: list[Any]
    intercepts: list[Any]

    def astype(self, dtype: DType) -> Weights:
        """A copy."""
        return Weights(*([np.array(array, dtype) for array in arrays] for arrays in self))


def draw_weights(widths: Sequence[int], activation: str, random: np.random.RandomState) -> Weights:
    """Glorot's uniform weights, drawn in the order that gives scikit-learn's for the same seed."""
    weights = Weights([], [])
    for inputs, outputs in pairwise(widths):
        limit = math.sqrt((2 if activation == "logistic" else 6) / (inputs + outputs))
        layer = random.uniform(-limit, limit, (inputs + 1, outputs))
        weights.coefs.append(layer[:-1])
        weights.intercepts.append(layer[-1])
    return weights


def propagate(product: Array, weights: Weights, activate: Callable[[Any], Any]) -> Array:
    """The last layer's raw outputs, from `x @ coefs[0]`, which SciPy works out for a sparse `x`."""
    x = product + weights.intercepts[0]
    for coef, intercept in zip(weights.coefs[1:], weights.intercepts[1:], strict=True):
        x = activate(x) @ coef + intercept
    return x


class Perceptron(nn.Module):
    def __init__(self, weights: Weights, activation: str, dtype: DType, last: str = "identity"):
        self.layers = tuple(nn.Dense(*np.shape(coef), dtype=dtype) for coef in weights.coefs)
        self.activation, self.last = activation, last
        self.load(weights)

    def load(self, weights: Weights) -> None:
        for layer, coef, intercept in zip(self.layers, *weights, strict=True):
            layer.weight, layer.bias = coef, intercept

    def weights(self) -> Weights:
        return Weights([each.weight for each in self.layers], [each.bias for each in self.layers])

    def forward(self, x: Array) -> Array:
        return self.from_product(x @ self.layers[0].weight)

    def from_product(self, product: Array) -> Array:
        raw = propagate(product, self.weights(), ACTIVATIONS[self.activation].traced)
        return ACTIVATIONS[self.last].traced(raw)


def predict(x: Any, weights: Weights, activation: str, last: str) -> NDArray:
    """The network's outputs. NumPy has finished fewer rows before compiled code would be loaded."""
    rows, first = x.shape[0], np.asarray(weights.coefs[0])
    if rows >= _ROWS_WORTH_COMPILING and not sparse.issparse(x):
        dtype = np.dtype(np.float32 if np.result_type(x, first) == np.float32 else np.float64)
        return np.asarray(Perceptron(weights, activation, dtype, last)(x.astype(dtype, copy=False)))
    # Blocks keep the hidden layers in the cache. Sparse rows cost more to slice than that saves.
    step = _SPARSE_ROWS_AT_ONCE if sparse.issparse(x) else _ROWS_PREDICTED_AT_ONCE
    blocks = [x] if rows <= step else (x[start : start + step] for start in range(0, rows, step))
    raw = [propagate(block @ first, weights, ACTIVATIONS[activation].numpy) for block in blocks]
    return np.asarray(ACTIVATIONS[last].numpy(np.concatenate(raw)))


@bp.custom_gradient(lambda delta, out, descended, reported: (delta, None))
def reported_as(descended: Array, reported: Array) -> Array:
    return reported


def sample_losses(raw: Array, y: Array, last: str, ceiling: float) -> Array:
    """Each sample's loss, for a network whose output activation is `last`.

    As in scikit-learn, the value is not quite the function whose gradient is followed: a squared
    error is averaged over the outputs, and a log loss goes no higher than `ceiling` a label.
    """
    if last == "identity":
        loss = losses.quadratic(raw, y)
        return reported_as(loss, loss / raw.shape[1])
    if last == "exp":
        half_deviance = y * (bp.log(bp.where(y > 0, y, 1)) - raw) - y + bp.exp(raw)
        return half_deviance.sum(1)
    if last == "softmax":
        loss = losses.softmax_cross_entropy(raw, y)
        return reported_as(loss, bp.minimum(loss, ceiling))
    by_label = bp.minimum(bp.softplus(bp.where(y > 0, -raw, raw)), ceiling)
    return reported_as(losses.sigmoid_cross_entropy(raw, y), by_label.sum(1))


@dataclass(frozen=True)
class Cost:
    """A batch's mean loss, plus an L2 penalty that is divided by the batch's total weight too."""

    last: str
    alpha: float
    ceiling: float

    def __call__(self, model: Perceptron, batch: Sequence[Array]) -> Array:
        x, y, *sample_weight = batch
        return self.of(model, model(x), y, *sample_weight)

    def of(self, model: Perceptron, raw: Array, y: Array, sample_weight: Array = None) -> Array:
        loss = sample_losses(raw, y, self.last, self.ceiling)
        penalty = bp.setting(self.alpha) * sum(map(_half_square, model.weights().coefs))
        if sample_weight is None:
            return (loss.sum() + penalty) / raw.shape[0]
        count = sample_weight.sum()
        # A batch in which every weight is zero has nothing to teach.
        return ((loss * sample_weight).sum() + penalty) * bp.where(count == 0, 0, 1 / count)


@bp.custom_gradient(lambda delta, out, coef: delta * coef)
def _half_square(coef: Array) -> Array:
    return 0.5 * (coef * coef).sum()


class Samples(NamedTuple):
    """Checked rows. `y` holds class numbers for a softmax, and else a column for each output."""

    x: Any
    y: NDArray
    weight: NDArray | None

    def take(self, rows: Any) -> Samples:
        weight = None if self.weight is None else self.weight[rows]
        return Samples(self.x[rows], self.y[rows], weight)

    def astype(self, dtype: DType) -> Samples:
        def convert(array: Any) -> Any:
            return array.astype(dtype, order="C", copy=False)

        return Samples(
            self.x.astype(dtype, copy=False) if sparse.issparse(self.x) else convert(self.x),
            self.y if self.y.ndim == 1 else convert(self.y),
            None if self.weight is None else convert(self.weight),
        )
