"""Data of which each rank holds a part, and that is trained on as if it were one array."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from backpass.compiler.cpu.runtime import MOST_ROWS
from backpass.errors import DataError, SettingError
from backpass.graph.tensor import DType, NDArray
from backpass.train.dataset import Dataset, normalised_weights
from backpass.train.ranks import Ranks

_ELSEWHERE = -1


@dataclass(frozen=True)
class Shard(Dataset):
    """Its length and its orders are those of all ranks' rows. Its arrays are this rank's.

    Attributes:
        places: For each of all the rows, where it is in `arrays`, or -1 if another rank has it.
    """

    ranks: Ranks
    places: NDArray

    def __len__(self) -> int:
        return len(self.places)

    @property
    def kind(self) -> Hashable:
        return super().kind, "shard"

    @property
    def own(self) -> Dataset:
        return Dataset(self.arrays, self.names, self.inputs, self.weighted)

    def holds(self, rows: NDArray) -> NDArray:
        return self.places[rows] != _ELSEWHERE  # type: ignore[no-any-return]

    def own_rows(self, rows: NDArray) -> NDArray:
        """Where in `arrays` to find those of the rows that this rank has."""
        return self.places[rows[self.holds(rows)]]

    def take(self, rows: NDArray) -> Shard:
        own, places = self.own_rows(rows), self.places[rows]
        places[places != _ELSEWHERE] = np.arange(len(own))
        arrays = tuple(array[own] for array in self.arrays)
        return replace(self, arrays=arrays, places=places).evenly_weighted()

    def evenly_weighted(self) -> Shard:
        """With weights whose mean over all the ranks is 1."""
        if not self.weighted:
            return self
        *others, weights = self.arrays
        mean = sum(self.ranks.gather(weights.sum(dtype=np.float64))) / len(self)
        return replace(self, arrays=(*others, normalised_weights(weights, weights.dtype, mean)))


def shard_of(
    ranks: Ranks,
    x: Any,
    y: Any,
    sample_weight: Any,
    dtype: DType,
    label: str = "",
    row_numbers: Any = None,
) -> Dataset:
    """Like `Dataset.of`. Without `row_numbers` the shards stand end to end, from rank 0 on."""
    if ranks.size == 1:
        return Dataset.of(x, y, sample_weight, dtype, label)
    own = Dataset.of(x, y, sample_weight, dtype, label, is_part=True)
    ranks.agree(f"shapes and types of {label}rows", own.kind)
    counts = ranks.gather(len(own))
    if not 0 < sum(counts) <= MOST_ROWS:
        raise DataError(f"The ranks have {sum(counts):,} rows. Give from 1 to {MOST_ROWS:,}.")
    if row_numbers is None:
        row_numbers = sum(counts[: ranks.rank]) + np.arange(len(own))
    places = _places(np.asarray(row_numbers), len(own), sum(counts), ranks)
    return Shard(own.arrays, own.names, own.inputs, own.weighted, ranks, places).evenly_weighted()


def _places(numbers: NDArray, own: int, total: int, ranks: Ranks) -> NDArray:
    places = np.full(total, _ELSEWHERE, np.int32)
    are_whole = numbers.shape == (own,) and numbers.dtype.kind in "iu"
    if are_whole and ((numbers >= 0) & (numbers < total)).all():
        places[numbers] = np.arange(own)
    holders = (places != _ELSEWHERE).astype(np.int32)
    ranks.add_up(holders)
    if (holders != 1).any():
        raise SettingError(
            f"row_numbers needs an integer for each of a rank's rows. Over all ranks, each from 0 "
            f"to {total - 1} must come once."
        )
    return places
