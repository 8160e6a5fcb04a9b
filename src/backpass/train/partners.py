"""Training on rows together with the partners that a sampler draws for them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from backpass.errors import SettingError
from backpass.graph.tensor import NDArray, Tensor
from backpass.train.dataset import Dataset
from backpass.train.order import Shuffle

Sampler: TypeAlias = Callable[["np.random.Generator", Any], Any]


@dataclass(frozen=True)
class Partnered(Dataset):
    """Each array, but for the weights, is there once for the row and once for each partner.

    The order has a column for each of those, and `columns` says which one an array follows.
    """

    columns: tuple[int, ...]
    draw: Callable[[int, int], NDArray]

    @property
    def kind(self) -> Hashable:
        return super().kind, self.columns

    @property
    def order_shape(self) -> tuple[int, ...]:
        return (max(self.columns) + 1,)

    def order(self, shuffle: Shuffle, batch: int, seed: int, first: int, epochs: int) -> NDArray:
        shuffled = super().order(shuffle, batch, seed, first, epochs).reshape(epochs, -1)
        drawn = [self.draw(seed, first + epoch)[rows] for epoch, rows in enumerate(shuffled)]
        if any(each.shape[1:] != self.order_shape for each in drawn):
            raise SettingError("A sampler must give the same number of partners every time.")
        return np.concatenate(drawn)

    def rows_in(self, order: Any) -> Sequence[Tensor]:
        return [order[:, column] for column in self.columns]


def with_partners(data: Dataset, sampler: Sampler, seed: int) -> Partnered:
    rows, shared = len(data), len(data.arrays) - data.weighted
    y = data.arrays[data.inputs : shared]

    def draw(seed: int, epoch: int) -> NDArray:
        """Each row's number, then those of its partners. Native code trusts them to be in range."""
        rng = np.random.default_rng([seed, epoch])
        partners = np.asarray(sampler(rng, y[0] if len(y) == 1 else y))
        fits = partners.ndim == 2 and len(partners) == rows and partners.dtype.kind in "iu"
        if not (fits and partners.size and partners.min() >= 0 and partners.max() < rows):
            raise SettingError(
                f"A sampler must give integers from 0 to {rows - 1} in the shape ({rows}, "
                f"partners), but this one gave {partners.dtype} of shape {partners.shape}."
            )
        return np.column_stack([np.arange(rows), partners]).astype(np.int32, order="C")

    width = draw(seed, 0).shape[1]
    sources = [(position, column) for position in range(shared) for column in range(width)]
    positions, columns = zip(*sources, *[(shared, 0)] * data.weighted, strict=True)
    arrays = tuple(data.arrays[position] for position in positions)
    names = tuple(data.names[position] for position in positions)
    return Partnered(arrays, names, data.inputs * width, data.weighted, columns, draw)
