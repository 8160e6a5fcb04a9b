"""Matching targets to outputs, and refusing targets that a loss cannot use."""

from __future__ import annotations

import math
from typing import NoReturn

import numpy as np

from backpass.errors import DataError, ShapeError
from backpass.graph.context import current_trace
from backpass.graph.elementwise import FLOATS, astype, promote
from backpass.graph.indexing import strays
from backpass.graph.tensor import Array, Dim, NDArray, Tensor
from backpass.graph.trace import as_tensor


def paired(
    outputs: Array, targets: Array, low: float = -math.inf, high: float = math.inf
) -> tuple[Tensor, Tensor]:
    """Outputs and targets in one shape and dtype. Targets must lie from `low` to `high`."""
    (outputs,) = promote([outputs], FLOATS)
    targets = as_tensor(targets, outputs.dtype)
    if math.isfinite(low):
        current_trace().expect(targets, lambda values: _check_range(values, low, high))
    if outputs.shape == (*targets.shape, 1) or targets.shape == (*outputs.shape, 1):
        targets = targets.reshape(outputs.shape)
    if targets.shape != outputs.shape:
        hint = ""
        if targets.shape == outputs.shape[:-1]:
            hint = (
                f" For class labels, pass bp.one_hot(labels, {outputs.shape[-1]}) or use "
                "losses.softmax_cross_entropy."
            )
        elif outputs.ndim == 3 and targets.ndim < 3:
            hint = " For one answer a sequence, put nn.LastStep() after the recurrent layer."
        raise ShapeError(
            f"The outputs have shape {outputs.shape}, but the targets {targets.shape}.{hint}"
        )
    return outputs, astype(targets, outputs.dtype)


def expect_labels(targets: Tensor, classes: Dim) -> None:
    if isinstance(classes, int):  # Otherwise the classes are the rows of the batch.
        current_trace().expect(targets, lambda values: _check_labels(values, classes))


def per_sample(terms: Tensor) -> Array:
    """The sum over everything but the sample axis."""
    return terms.sum(range(1, terms.ndim))


def _refuse(values: NDArray, wrong: NDArray, need: str) -> NoReturn:
    where = np.unravel_index(np.argmax(wrong), wrong.shape) or (0,)
    raise DataError(f"The target in row {where[0]} is {values[wrong][0]:g}, but {need}")


def _check_range(values: NDArray, low: float, high: float) -> None:
    if values.size and not low <= values.min() <= values.max() <= high:
        span = (
            f"from 0 to {high:g}" if math.isfinite(high) else "above 0" if low else "of 0 or more"
        )
        _refuse(values, ~((values >= low) & (values <= high)), f"this loss needs targets {span}.")


def _check_labels(values: NDArray, classes: int) -> None:
    wrong = strays(values, 0, classes - 1)
    if wrong.any():
        _refuse(
            values,
            wrong,
            f"the network has {classes} outputs, so labels must be whole numbers from 0 to "
            f"{classes - 1}. Renumber them with np.unique(y, return_inverse=True), or widen the "
            "last layer.",
        )
