"""A table's encoded rows on disk, and going through them in an order shuffled across the whole."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from backpass.data.scratch import DiskArray, Scratch
from backpass.graph.tensor import NDArray
from backpass.tasks.splits import Cases
from backpass.tasks.table.features import quantiles
from backpass.tasks.table.fit import Encoded
from backpass.train.ranks import Ranks

_RUN = 128
"""So many neighbours are read at once. They are a random draw from their chunk."""
_SHARE_WORTH_READING_THROUGH = 1 / 32
_FLOAT32_RANGE = 1e30


@dataclass(frozen=True)
class Part:
    """Some of the stored rows: those whose key has an odd number of `edges` at or below it."""

    store: Store
    edges: tuple[float, ...] = (-math.inf,)

    def holds(self, keys: NDArray) -> NDArray:
        return functools.reduce(np.logical_xor, (keys >= edge for edge in self.edges))

    def __len__(self) -> int:
        return int(self.rows_by_run.sum())

    @functools.cached_property
    def rows_by_run(self) -> NDArray:
        return self.store.count_by_run(self)

    def split_at(self, key: float) -> tuple[Part, Part]:
        """The rows below a key that this part holds, and the others."""
        below = (*(edge for edge in self.edges if edge <= key), key)
        above = (key, *(edge for edge in self.edges if edge > key))
        return Part(self.store, below), Part(self.store, above)


@dataclass(frozen=True)
class Draw:
    """A round's rows: how many on all ranks, which of them this rank has, and how to read those."""

    total: int
    numbers: NDArray
    read: Callable[[], Encoded]


class _Block(NamedTuple):
    """A chunk's number and row count, and the addresses of its rows and of their keys."""

    number: int
    length: int
    rows_at: int
    keys_at: int

    @property
    def firsts(self) -> NDArray:
        """The row with which each of its runs starts."""
        return np.arange(0, self.length, _RUN)

    @property
    def as_one_run(self) -> tuple[NDArray, NDArray]:
        return np.array([0]), np.array([self.length])


class _Narrowing:
    """Keeps numbers as float32 distances from their median, which is all that a network sees."""

    def __init__(self, example: NDArray) -> None:
        self._wide = self._narrow = example.dtype
        self._centre = np.zeros(example.shape[1], example.dtype)
        if example.dtype == np.float64:
            weights, middle = np.ones(len(example)), np.array([0.5])
            centre = np.concatenate([quantiles(column, weights, middle) for column in example.T])
            distances = np.abs(example - centre)
            if not (
                (distances > _FLOAT32_RANGE) | ((distances > 0) & (distances < 1 / _FLOAT32_RANGE))
            ).any():
                self._narrow, self._centre = np.dtype(np.float32), centre

    def narrow(self, values: NDArray) -> NDArray:
        with np.errstate(over="ignore"):  # Scaling treats infinity like any other far outlier.
            return np.subtract(values, self._centre, out=np.empty(values.shape, self._narrow))

    def widen(self, values: NDArray) -> NDArray:
        wide = values.astype(self._wide)
        wide += self._centre
        return wide


class Store:
    """Each rank stores the chunks that it has read. Their rows are shuffled as they are written.

    A row's key decides which parts it is in, so that a split takes no memory.
    """

    def __init__(self, example: Encoded, file: Scratch, seed: int, ranks: Ranks) -> None:
        self._seed, self._ranks = seed, ranks
        self._narrowing = _Narrowing(example.inputs[0])
        narrow = self._narrow_fields(example)
        fields = [(f"f{at}", x.dtype, x.shape[1:]) for at, x in enumerate(narrow)]
        self._rows = DiskArray(np.dtype([*fields, ("key", np.float64)], align=True), file)
        self._keys = DiskArray(np.dtype(np.float64), file)
        """A second copy, by which a part is counted without reading the rows."""
        self._blocks: list[_Block] = []

    @property
    def row_bytes(self) -> int:
        return self._rows.dtype.itemsize

    def _narrow_fields(self, data: Encoded) -> list[NDArray]:
        first, *others = _fields(data)
        return [self._narrowing.narrow(first), *others]

    def add(self, number: int, data: Encoded, keys: NDArray) -> None:
        rows = np.empty(len(keys), self._rows.dtype)
        for name, values in zip(
            rows.dtype.names or (), [*self._narrow_fields(data), keys], strict=True
        ):
            rows[name] = values
        rows = rows.take(np.random.default_rng([self._seed, number]).permutation(len(rows)))
        addresses = self._rows.write(rows), self._keys.write(rows["key"])
        self._blocks.append(_Block(number, len(keys), *addresses))

    def count_by_run(self, part: Part) -> NDArray:
        """How many rows of each run, on any rank, are in a part."""
        own = [
            (block.number, np.add.reduceat(is_held, block.firsts, dtype=np.int32))
            for block, is_held in self._find(part)
        ]
        everyone = dict(itertools.chain(*self._ranks.gather(own)))
        return np.concatenate([everyone[number] for number in sorted(everyone)])

    def scan(self, part: Part) -> Iterator[tuple[int, Encoded]]:
        """This rank's rows of a part, by chunk."""
        for block, is_held in self._find(part):
            rows = np.flatnonzero(is_held)
            if len(rows) > _SHARE_WORTH_READING_THROUGH * block.length:
                yield block.number, self._read(part, block.rows_at, *block.as_one_run)
            elif len(rows):
                yield block.number, self._read(part, block.rows_at, rows, np.ones_like(rows))

    def _find(self, part: Part) -> Iterator[tuple[_Block, NDArray]]:
        for block in self._blocks:
            yield block, part.holds(self._keys.read(block.keys_at, *block.as_one_run))

    def epoch(self, part: Part, rows_at_once: int, rng: np.random.Generator) -> Iterator[Draw]:
        """Every row of a part once, in rounds that each draw evenly on the whole table.

        The runs are cut into stretches, and a round takes one at random from each stretch. So a
        table sorted by its target gives every round the same mix of answers.
        """
        count = len(self._runs)
        rounds = -(-count // max(rows_at_once // _RUN, 1))
        stretches = np.arange(-(-count // rounds) * rounds).reshape(-1, rounds)
        for column in rng.permuted(stretches, axis=1).T:
            chosen = column[column < count]
            if len(chosen := chosen[part.rows_by_run[chosen] > 0]):
                yield self._draw(part, self._runs[chosen], part.rows_by_run[chosen])

    @functools.cached_property
    def _runs(self) -> NDArray:
        """For each run in the table's order: its rank, block's address, first row and length."""
        runs, everyone = [], enumerate(self._ranks.gather(self._blocks))
        for block, rank in sorted((block, rank) for rank, own in everyone for block in own):
            lengths = np.diff(block.firsts, append=block.length)
            runs.append(
                np.stack(np.broadcast_arrays(rank, block.rows_at, block.firsts, lengths), 1)
            )
        return np.concatenate(runs)

    def _draw(self, part: Part, runs: NDArray, held: NDArray) -> Draw:
        own = runs[:, 0] == self._ranks.rank
        read = functools.partial(self._read, part, *runs[own, 1:].T)
        return Draw(int(held.sum()), np.flatnonzero(own.repeat(held)), read)

    def _read(self, part: Part, blocks: Any, firsts: NDArray, lengths: NDArray) -> Encoded:
        rows = self._rows.read(blocks, firsts, lengths)
        rows = rows.take(np.flatnonzero(part.holds(rows["key"])))
        first, *others, _ = (rows[name] for name in rows.dtype.names or ())
        return _from_fields([self._narrowing.widen(first), *map(np.ascontiguousarray, others)])


def _fields(data: Encoded) -> list[NDArray]:
    return [*data.inputs, data.cases.answers, data.cases.weights]


def _from_fields(fields: Sequence[NDArray]) -> Encoded:
    *inputs, answers, weights = fields
    return Encoded(inputs, Cases(answers, weights, np.arange(len(weights))))


def end_to_end(parts: Sequence[Encoded]) -> Encoded:
    return _from_fields([np.concatenate(each) for each in zip(*map(_fields, parts), strict=True)])
