"""SciPy's L-BFGS over the compiled gradient."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import optimize, sparse

import backpass as bp
from backpass.graph.tensor import Array, NDArray
from backpass.graph.trace import FLOAT64
from backpass.sklearn.mlp.network import (
    ACTIVATIONS,
    Cost,
    Samples,
    Weights,
    propagate,
    sample_losses,
)

# Rows are padded to one of these counts, so that a new number of rows seldom needs a compile.
_BLOCK_ROWS = (64, 256, 1024)
_LARGE_BLOCK_ROWS = 4096


@bp.jit
@bp.value_and_grad
def _block_loss(
    arrays: list[Array], block: list[Array], activation: str, last: str, ceiling: float
) -> Array:
    """The weighted sum of losses. A block with no `x` has `x @ coefs[0]` in place of `coefs[0]`."""
    weights = _as_weights(arrays)
    y, sample_weight, *x = block
    product = x[0] @ arrays[0] if x else arrays[0]
    raw = propagate(product, weights, ACTIVATIONS[activation].traced)
    return (sample_losses(raw, y, last, ceiling) * sample_weight).sum()


def _as_weights(arrays: list[Any]) -> Weights:
    layers = len(arrays) // 2
    return Weights(arrays[:layers], arrays[layers:])


def _blocks(samples: Samples) -> Iterator[Samples]:
    """Equal blocks. The last is filled up with copies of a row, which are given no weight."""
    rows = len(samples.y)
    size = next((size for size in _BLOCK_ROWS if size >= rows), _BLOCK_ROWS[-1])
    if rows >= 4 * _LARGE_BLOCK_ROWS:  # Fewer calls, once the padding is a small share.
        size = _LARGE_BLOCK_ROWS
    whole = rows - rows % size
    yield from (samples.take(slice(start, start + size)) for start in range(0, whole, size))
    if whole < rows:
        positions = np.arange(whole, whole + size)
        last = samples.take(np.minimum(positions, rows - 1))
        yield last._replace(weight=last.weight * (positions < rows))  # type: ignore[operator]


class _FullBatchCost:
    """The cost of all samples and its gradient, as functions of one flat vector of weights."""

    def __init__(self, start: Weights, samples: Samples, activation: str, cost: Cost) -> None:
        self._shapes = [np.shape(array) for array in start.coefs + start.intercepts]
        self._ends = np.cumsum([np.prod(shape) for shape in self._shapes]).tolist()
        self._penalised = self._ends[len(start.coefs) - 1]
        weight = np.ones(len(samples.y)) if samples.weight is None else samples.weight
        self._total_weight = weight.sum(dtype=FLOAT64)
        # Line searches compare nearly equal costs, which float32 could not tell apart.
        self._blocks = list(_blocks(samples._replace(weight=weight).astype(FLOAT64)))
        self._options, self._alpha = (activation, cost.last, cost.ceiling), cost.alpha

    def views(self, flat: NDArray) -> list[NDArray]:
        spans = zip([0, *self._ends], self._ends, self._shapes, strict=False)
        return [flat[start:end].reshape(shape) for start, end, shape in spans]

    def __call__(self, flat: NDArray) -> tuple[float, NDArray]:
        gradient = self._alpha * flat
        gradient[self._penalised :] = 0
        total = 0.5 * (gradient * flat).sum()
        arrays, sums = self.views(flat), self.views(gradient)
        for x, y, weight in self._blocks:
            if sparse.issparse(x):
                loss, parts = _block_loss([x @ arrays[0], *arrays[1:]], [y, weight], *self._options)
                parts[0] = x.T @ parts[0]
            else:
                loss, parts = _block_loss(arrays, [y, weight, x], *self._options)
            total += loss
            for running, part in zip(sums, parts, strict=True):
                running += part
        return total / self._total_weight, gradient / self._total_weight


def minimize(
    start: Weights, samples: Samples, activation: str, cost: Cost, **options: float
) -> tuple[Weights, Any]:
    """The weights that L-BFGS ends with, and SciPy's account of the run."""
    function = _FullBatchCost(start, samples, activation, cost)
    flat = np.concatenate(start.coefs + start.intercepts, axis=None, dtype=FLOAT64)
    result = optimize.minimize(function, flat, method="L-BFGS-B", jac=True, options=options)
    return _as_weights(function.views(result.x)), result
