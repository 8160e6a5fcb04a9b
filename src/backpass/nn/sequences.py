"""Sequences of unequal length: arrays of (n, time, ...) with one length for each row.

A layer takes part by having a `lengths` argument. If it changes the time axis, it also has
`output_lengths(lengths)`, which gives the new lengths, or None where no time axis is left.
A layer that takes `lengths` but is right without them says so with `mixes_steps = False`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from backpass.errors import DataError, SettingError, ShapeError
from backpass.graph.context import current_trace
from backpass.graph.elementwise import where
from backpass.graph.indexing import iota, strays
from backpass.graph.tensor import Array, NDArray
from backpass.graph.trace import INT32, as_tensor, operation
from backpass.nn.module import Module

CHANNELS_FIRST = "That looks channels-first. Move the axis last with np.moveaxis(x, 1, -1)."


def pad_sequences(sequences: Sequence[Any]) -> tuple[NDArray, NDArray]:
    """One array, filled up with zeros at the ends of the rows, and the length of each row."""
    rows = [np.asarray(each) for each in sequences]
    if not all(row.ndim and len(row) for row in rows) or len({row.shape[1:] for row in rows}) != 1:
        raise ShapeError(
            "pad_sequences needs a list of arrays that each have at least one step, and that "
            "differ only in the length of their first axis."
        )
    lengths = np.array([len(row) for row in rows], INT32)
    steps = np.concatenate(rows)
    padded = np.zeros((len(rows), lengths.max(), *steps.shape[1:]), steps.dtype)
    padded[np.arange(lengths.max()) < lengths[:, None]] = steps
    return padded, lengths


def check_lengths(lengths: NDArray, steps: int) -> None:
    wrong = strays(lengths, 1, steps)
    if wrong.any():
        raise DataError(
            f"The length in row {np.argmax(wrong)} is {lengths[wrong][0]:g}, but the sequences "
            f"have {steps} steps, so each length must be a whole number from 1 to {steps}."
        )


def steps_left(x: Array, lengths: Array) -> Array:
    """How many real steps follow each step of `x`; negative in the padding. It broadcasts."""
    lengths, trace = as_tensor(lengths), current_trace()
    if x.ndim < 2 or lengths.shape != x.shape[:1]:
        raise ShapeError(
            f"Sequences of shape {x.shape} do not fit lengths of shape {lengths.shape}. They must "
            "be (n, time, ...) and (n,)."
        )
    trace.expect(lengths, lambda values: check_lengths(values, x.shape[1]))
    left = lengths.astype(INT32)[:, None] - 1 - iota(x.shape[:2], 1)
    return left.reshape(*x.shape[:2], *[1] * (x.ndim - 2))


@operation()
def fill_padding(x: Array, lengths: Array, value: float = 0) -> Array:
    """`x` with `value` at every step past its row's length. Lengths of None change nothing."""
    x = as_tensor(x)
    return x if lengths is None else where(steps_left(x, lengths) >= 0, x, value)


def expect_room(layer: Any, lengths: Array) -> None:
    """Have the data checked for a sequence that `layer` would shorten to nothing."""
    trace = current_trace()
    trace.expect(as_tensor(lengths), layer.output_lengths)


def takes_lengths(layer: Callable[..., Any]) -> bool:
    function = layer.forward if isinstance(layer, Module) else layer
    return inspect.isroutine(function) and "lengths" in inspect.signature(function).parameters


def lengths_among(model: Module, inputs: Sequence[Array]) -> Array:
    """The one of `inputs` that the model's `forward` calls `lengths`, or None."""
    names = inspect.signature(model.forward).parameters
    return dict(zip(names, inputs, strict=False)).get("lengths")


def apply_layer(layer: Callable[..., Any], x: Array, lengths: Array) -> Array:
    if lengths is None:
        return layer(x)
    if takes_lengths(layer):
        return layer(x, lengths=lengths)
    for inner in layer.modules().values() if isinstance(layer, Module) else ():
        if getattr(inner, "mixes_steps", takes_lengths(inner)):
            raise SettingError(
                f"The {type(inner).__name__} in {type(layer).__name__} would take the padding for "
                "data. Write forward(self, x, lengths=None), and pass lengths on to it."
            )
    return layer(x)


def lengths_after(layer: Any, lengths: Array) -> Array:
    changes = lengths is not None and hasattr(layer, "output_lengths")
    return layer.output_lengths(lengths) if changes else lengths


def check_layout(layer: Module, x: Array, axes: Sequence[str], channels: int | None = None) -> None:
    """Refuse an input that is not (n, *axes), or whose last axis is not `channels` long."""
    if x.ndim == len(axes) + 1 and channels in (None, x.shape[-1]):
        return
    if x.ndim == len(axes) + 1 and x.shape[1] == channels:
        advice = CHANNELS_FIRST
    elif x.ndim == len(axes) and channels == 1:
        advice = "Add the last axis with x[..., None]."
    elif x.ndim == len(axes) and x.shape[-1] == channels:
        advice = "For a single sample, write x[None]."
    else:
        advice = "Make each layer's inputs equal the outputs of the one before."
    count = "" if channels is None else f" with {axes[-1]}={channels}"
    raise ShapeError(
        f"{type(layer).__name__} expects (n, {', '.join(axes)}){count}, but its input has shape "
        f"{x.shape}. {advice}"
    )


class LastStep(Module):
    """The last real step of each sequence: (n, time, features) becomes (n, features).

    Put `LastStep(bidirectional=True)` after a bidirectional layer. It takes the second half of the
    features from the first step, which is where the backward direction ends.
    """

    def __init__(self, *, bidirectional: bool = False) -> None:
        self.bidirectional = bidirectional

    def forward(self, x: Array, lengths: Array = None) -> Array:
        check_layout(self, x, ("time", "features"))
        last = x[:, -1] if lengths is None else where(steps_left(x, lengths) == 0, x, 0).sum(1)
        if not self.bidirectional:
            return last
        return where(iota(last.shape, 1) < x.shape[2] // 2, last, x[:, 0])

    def output_lengths(self, lengths: Array) -> None:
        return None
