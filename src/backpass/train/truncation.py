"""Truncated backpropagation through time: long sequences, trained on a window at a time."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from backpass.errors import ShapeError
from backpass.graph.tensor import NDArray, Tensor
from backpass.nn.carrying import Carry
from backpass.nn.module import Module
from backpass.nn.sequences import check_lengths, lengths_among
from backpass.train.dataset import Dataset
from backpass.train.order import Shuffle, row_order


@dataclass(frozen=True)
class Windows(Dataset):
    """Rows that are the windows of sequences. `counts` says how many each sequence has.

    An epoch lays the sequences end to end and cuts them into as many streams as a batch has rows.
    Its order gives, for each row of each batch, a window and whether it continues the one before.
    """

    counts: NDArray

    @property
    def kind(self) -> Hashable:
        return super().kind, "windows"

    @property
    def samples(self) -> int:
        return len(self.counts)

    @property
    def order_shape(self) -> tuple[int, ...]:
        return (2,)

    def order(self, shuffle: Shuffle, batch: int, seed: int, first: int, epochs: int) -> NDArray:
        turns, streams = np.divmod(np.arange(len(self)), batch)
        sizes = np.bincount(streams)
        places = (sizes.cumsum() - sizes)[streams] + turns
        starts, orders = self.counts.cumsum() - self.counts, []
        for sequences in row_order(shuffle, self.samples, seed, first, epochs).reshape(epochs, -1):
            counts = self.counts[sequences]
            # A user's shuffle may repeat sequences, and so change the number of windows.
            offsets = _counting_up(counts).take(places, mode="wrap")
            windows = starts[sequences].repeat(counts).take(places, mode="wrap") + offsets
            orders.append(np.stack([windows, (offsets > 0) & (turns > 0)], 1))
        return np.concatenate(orders).astype(np.int32)

    def rows_in(self, order: Tensor) -> Sequence[Tensor]:
        return [order[:, 0]] * len(self.arrays)

    def carry(self, order: Tensor, capacity: int) -> Carry:
        return Carry(order[:, 1] > 0, capacity)


def _counting_up(counts: NDArray) -> NDArray:
    """0 to count - 1 for each count, end to end."""
    return np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)  # type: ignore[no-any-return]


def cut_into_windows(data: Dataset, steps: int, model: Module) -> Windows:
    lengths = lengths_among(model, data.arrays[: data.inputs])
    weights = data.arrays[-1] if data.weighted else None
    time = data.arrays[0].shape[1:2]
    for name, array in zip(data.names, data.arrays, strict=True):
        if array is not lengths and array is not weights and (not time or array.shape[1:2] != time):
            raise ShapeError(
                f"truncate needs inputs and targets of shape (n, time, ...), with a target for "
                f"each step, but {name} has shape {array.shape}."
            )
    (total,) = time
    steps = min(steps, total)
    if lengths is not None:
        check_lengths(lengths, total)
    elif total % steps:
        raise ShapeError(
            f"truncate={steps} does not divide sequences of {total} steps. Cut them to "
            f"{total - total % steps}, or give their lengths as in train((x, lengths), y)."
        )
    real = np.full(len(data), total) if lengths is None else lengths.astype(np.int64)
    counts = -(-real // steps)
    rows, firsts = np.arange(len(data)).repeat(counts), _counting_up(counts) * steps

    def cut(array: NDArray) -> NDArray:
        if array is weights:
            return array[rows]
        if array is lengths:
            return np.minimum(real[rows] - firsts, steps)  # type: ignore[no-any-return]
        if lengths is None:
            return array.reshape(-1, steps, *array.shape[2:])
        return array[rows[:, None], np.minimum(firsts[:, None] + np.arange(steps), total - 1)]  # type: ignore[no-any-return]

    return Windows(tuple(map(cut, data.arrays)), data.names, data.inputs, data.weighted, counts)
