"""Keeping the padding of unequal sequences out of the loss, and out of the checks on data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from backpass.errors import ShapeError
from backpass.graph import tree
from backpass.graph.context import current_trace
from backpass.graph.tensor import Array, NDArray, Tensor
from backpass.graph.trace import as_tensor
from backpass.nn.module import Module
from backpass.nn.sequences import fill_padding, lengths_after, lengths_among


def model_loss(model: Module, loss: Callable[..., Any], x: Sequence[Tensor], y: Any) -> Array:
    """`loss(model(*x), y)`, over just the real steps if the outputs are padded sequences."""
    outputs = model(*x)
    if isinstance(outputs, Tensor) and outputs.ndim > 2:
        lengths = lengths_after(model, lengths_among(model, x))
        if lengths is not None:
            return over_steps(loss, outputs, y, lengths)
    return loss(outputs, y)


def over_steps(loss: Callable[..., Any], outputs: Array, targets: Any, lengths: Array) -> Array:
    """Each sequence's `loss`, summed over its first `lengths` steps."""
    outputs = as_tensor(outputs)
    rows, steps = outputs.shape[:2]

    def as_samples(x: Array) -> Array:
        x = as_tensor(x)
        if x.shape[:2] != (rows, steps):
            raise ShapeError(
                f"The outputs have shape {outputs.shape}, but the targets {x.shape}. Give a target "
                "for each step, or end the sequences with nn.LastStep()."
            )
        return fill_padding(x, lengths).reshape(rows * steps, *x.shape[2:])

    flat = tree.map_leaves(as_samples, targets)
    losses = loss(as_samples(outputs), flat)
    if not as_tensor(losses).shape:
        raise ShapeError(
            "Padded sequences need one loss for each step, so that the padding can be left out, "
            "but this loss gave one for the whole batch. Leave out its last sum or mean."
        )
    for given, used in zip(tree.flatten(targets)[0], tree.flatten(flat)[0], strict=True):
        _check_real_steps(as_tensor(given), used, as_tensor(lengths))
    return fill_padding(losses.reshape(rows, steps), lengths).sum(1)


def _check_real_steps(targets: Tensor, used: Tensor, lengths: Tensor) -> None:
    """Pass the checks that a loss asked for on `used` to the data that it came from."""
    trace = current_trace()
    checks = [check for tensor, check in trace.checks if tensor is used]
    # A check sees one array, and checks run in order, so the first hands the lengths to the second.
    known_lengths: list[NDArray] = []

    def check_all(values: NDArray) -> None:
        if known_lengths:
            padding = np.arange(values.shape[1]) >= known_lengths.pop()[:, None]
            padding = np.expand_dims(padding, tuple(range(2, values.ndim)))
            for check in checks:
                check(np.where(padding, values[:, :1], values))  # The first step is always real.

    if checks:
        trace.expect(lengths, known_lengths.append)
        trace.expect(targets, check_all)


def gaps_are_padding(array: NDArray, inputs: Sequence[NDArray]) -> bool:
    """Whether `inputs` hold lengths past which lies every value of `array` that is not finite."""
    if array.ndim < 2:
        return False
    finite: Any = np.isfinite(array).all(tuple(range(2, array.ndim)))
    first_gaps = np.where(finite.all(1), array.shape[1], finite.argmin(1))
    return any(
        x.ndim == 1 and x.dtype.kind in "iu" and ((x >= 1) & (x <= first_gaps)).all()
        for x in inputs[1:]
    )
