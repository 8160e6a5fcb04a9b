"""Which rows may be held out together: by class, by group, by time, and never half a duplicate."""

from __future__ import annotations

import heapq
from dataclasses import dataclass

import numpy as np
import polars as pl

from backpass.errors import DataError
from backpass.graph.tensor import NDArray

KEPT = -1
"""The fold of a row that is never held out."""


@dataclass(frozen=True)
class Cases:
    """What is known of each sample apart from its inputs.

    Attributes:
        answers: (rows, targets) of class numbers or of numbers.
        weights: How much each row counts. All are above 0.
        twins: Whole numbers that are equal for rows that are copies of each other.
        groups: Whole numbers that are equal for the rows of one speaker, patient or shop.
        times: Numbers that rise with time.
    """

    answers: NDArray
    weights: NDArray
    twins: NDArray
    groups: NDArray | None = None
    times: NDArray | None = None

    def __len__(self) -> int:
        return len(self.answers)

    def take(self, rows: NDArray) -> Cases:
        return Cases(*(None if each is None else each[rows] for each in vars(self).values()))  # type: ignore[arg-type]

    @property
    def units(self) -> NDArray:
        """Rows with the same value here cannot be parted."""
        return next(each for each in (self.times, self.groups, self.twins) if each is not None)

    def count_units(self) -> int:
        return len(np.unique(self.units))

    def folds(self, count: int, seed: int) -> NDArray:
        """Each row's fold, from 0. Split by time, the folds are stretches from first to last."""
        _, firsts, units, sizes = np.unique(self.units, True, True, True)
        if len(sizes) < count:
            kind = "groups" if self.groups is not None else "rows"
            kind = "times" if self.times is not None else kind
            raise DataError(f"{len(sizes)} different {kind} cannot be split into {count} parts.")
        if self.times is not None:
            return _stretches(sizes, count)[units]
        order = np.random.default_rng(seed).permutation(len(sizes))
        if self.groups is not None:
            return _balanced(sizes, order, count)[units]
        # Dealing in order of the answer gives each fold its share of every class or range.
        order = order[np.argsort(self.answers[firsts[order], 0], kind="stable")]
        return _dealt(order, count, seed)[units]


def _dealt(order: NDArray, count: int, seed: int) -> NDArray:
    """Each run of `count` units goes one to a fold, at random, so no fold gets the low ones."""
    hands = np.tile(np.arange(count, dtype=np.int32), (-(-len(order) // count), 1))
    folds = np.empty(len(order), np.int32)
    folds[order] = np.random.default_rng([seed, 1]).permuted(hands, axis=1).ravel()[: len(order)]
    return folds


def _stretches(sizes: NDArray, count: int) -> NDArray:
    """Runs of units with about equally many rows, and at least one unit each."""
    middles = (sizes.cumsum() - sizes / 2) / sizes.sum()
    starts = np.searchsorted(middles, np.arange(1, count) / count)
    earlier = np.arange(1, count)
    starts = earlier + np.maximum.accumulate(np.clip(starts - earlier, 0, len(sizes) - count))
    return np.searchsorted(starts, np.arange(len(sizes)), side="right").astype(np.int32)


def _balanced(sizes: NDArray, order: NDArray, count: int) -> NDArray:
    """Each unit, in this order, joins the fold that has fewest rows so far."""
    folds = np.empty(len(sizes), np.int32)
    loads = [(0, fold) for fold in range(count)]
    for unit in order.tolist():
        load, fold = loads[0]
        folds[unit] = fold
        heapq.heapreplace(loads, (load + int(sizes[unit]), fold))
    return folds


def rank_rows(*blocks: NDArray) -> NDArray:
    """Each row's place, from 0, in the sorted list of the distinct rows of blocks side by side."""
    columns = [column for block in blocks for column in block.reshape(len(block), -1).T]
    frame = pl.DataFrame({str(position): column for position, column in enumerate(columns)})
    return frame.to_struct().rank("dense").to_numpy().astype(np.int64) - 1
