"""Cutting epochs into stretches: the steps that native code takes before it returns to Python."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from backpass.graph.tensor import NDArray

_MOST_STEPS_AT_ONCE = 1 << 15
_MOST_ROWS_SHUFFLED_AHEAD = 1 << 17


@dataclass(frozen=True)
class Stretch:
    """Several whole epochs, so that short ones cost little Python, or else a part of one.

    Attributes:
        order: The row numbers, from those of its first step on.
        first: How many steps of its epoch come before it.
        epochs: How many epochs end in it.
    """

    order: NDArray
    batch: int
    steps_an_epoch: int
    first: int
    steps: int
    epochs: int


def cut_epochs(
    rows: int, batch: int, epochs: int, first: int, most_steps: int, order: Callable[[int], NDArray]
) -> Iterator[Stretch]:
    """Start `first` steps into the first epoch. `order(count)` gives the next epochs' rows."""
    steps_an_epoch = -(-rows // batch)
    most_steps = min(most_steps, _MOST_STEPS_AT_ONCE)
    group = max(min(_MOST_ROWS_SHUFFLED_AHEAD // rows, most_steps // steps_an_epoch), 1)
    while epochs:
        count = 1 if first else min(group, epochs)
        shuffled, end = order(count), count * steps_an_epoch
        for start in range(first, end, most_steps):
            steps = min(most_steps, end - start)
            ended = count if start + steps == end else 0
            yield Stretch(shuffled[start * batch :], batch, steps_an_epoch, start, steps, ended)
        epochs, first = epochs - count, 0
