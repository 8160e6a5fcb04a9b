"""A table's encoded rows on disk, and going through them in an order shuffled across the whole."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from backpass.data.scratch import DiskArray, Scratch
from backpass.graph.tensor import NDArray
from backpass.tasks.splits import Cases
from backpass.tasks.table.fit import Encoded
from backpass.train.ranks import Ranks

_RUN = 128
"""So many neighbours are read at once. They are a random draw from their chunk."""
_SHARE_WORTH_READING_THROUGH = 1 / 32


@dataclass(frozen=True)
class Part:
    """Some of the stored rows: those whose key has an odd number of `edges` at or below it."""

    store: Store
    edges: tuple[float, ...] = (-math.inf,)

    def holds(self, keys: NDArray) -> NDArray:
        return functools.reduce(np.logical_xor, (keys >= edge for edge in self.edges))

    def __len__(self) -> int:
        return self._size

    @functools.cached_property
    def _size(self) -> int:
        return self.store.count(self)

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
    def as_one_run(self) -> tuple[NDArray, NDArray]:
        return np.array([0]), np.array([self.length])


class Store:
    """Each rank stores the chunks that it has read. Their rows are shuffled as they are written.

    A row's key decides which parts it is in, so that a split takes no memory.
    """

    def __init__(self, example: Encoded, file: Scratch, seed: int, ranks: Ranks) -> None:
        self._seed, self._ranks = seed, ranks
        fields = [(f"f{at}", x.dtype, x.shape[1:]) for at, x in enumerate(_fields(example))]
        self._rows = DiskArray(np.dtype(fields, align=True), file)
        self._keys = DiskArray(np.dtype(np.float64), file)
        self._blocks: list[_Block] = []

    @property
    def row_bytes(self) -> int:
        return self._rows.dtype.itemsize

    def add(self, number: int, data: Encoded, keys: NDArray) -> None:
        places = np.random.default_rng([self._seed, number]).permutation(len(keys))
        rows, shuffled = np.empty(len(keys), self._rows.dtype), np.empty(len(keys))
        for at, values in enumerate(_fields(data)):
            rows[f"f{at}"][places] = values
        shuffled[places] = keys
        addresses = self._rows.write(rows), self._keys.write(shuffled)
        self._blocks.append(_Block(number, len(keys), *addresses))

    def count(self, part: Part) -> int:
        return sum(self._ranks.gather(sum(len(rows) for _, rows in self._find(part))))

    def scan(self, part: Part) -> Iterator[tuple[int, Encoded]]:
        """This rank's rows of a part, by chunk."""
        for block, rows in self._find(part):
            if len(rows) > _SHARE_WORTH_READING_THROUGH * block.length:
                yield block.number, self._read(block.rows_at, *block.as_one_run, rows)
            elif len(rows):
                each = np.arange(len(rows))
                yield block.number, self._read(block.rows_at, rows, np.ones_like(rows), each)

    def _find(self, part: Part) -> Iterator[tuple[_Block, NDArray]]:
        for block in self._blocks:
            keys = self._keys.read(block.keys_at, *block.as_one_run)
            yield block, np.flatnonzero(part.holds(keys))

    def epoch(self, part: Part, rows_at_once: int, rng: np.random.Generator) -> Iterator[Draw]:
        """Every row of a part once, in rounds that each draw evenly on the whole table.

        The runs are cut into stretches, and a round takes one at random from each stretch. So a
        table sorted by its target gives every round the same mix of answers.
        """
        count = len(self._runs)
        rounds = -(-count // max(rows_at_once // _RUN, 1))
        stretches = np.arange(-(-count // rounds) * rounds).reshape(-1, rounds)
        for column in rng.permuted(stretches, axis=1).T:
            draw = self._draw(part, self._runs[column[column < count]])
            if draw.total:
                yield draw

    @functools.cached_property
    def _runs(self) -> NDArray:
        """For each run in the table's order: its rank, block's addresses, first row and length."""
        runs, everyone = [], enumerate(self._ranks.gather(self._blocks))
        for block, rank in sorted((block, rank) for rank, own in everyone for block in own):
            firsts = np.arange(0, block.length, _RUN)
            lengths = np.minimum(block.length - firsts, _RUN)
            columns = np.broadcast_arrays(rank, block.rows_at, block.keys_at, firsts, lengths)
            runs.append(np.stack(columns, 1))
        return np.concatenate(runs)

    def _draw(self, part: Part, runs: NDArray) -> Draw:
        own, all_lengths = runs[:, 0] == self._ranks.rank, runs[:, -1]
        _, rows_at, keys_at, firsts, lengths = runs[own].T
        is_held = part.holds(self._keys.read(keys_at, firsts, lengths))
        places = np.flatnonzero(own.repeat(all_lengths))[is_held]
        held_anywhere = np.zeros(all_lengths.sum(), np.int32)
        held_anywhere[places] = 1
        self._ranks.add_up(held_anywhere)
        numbers = held_anywhere.cumsum()
        read = functools.partial(self._read, rows_at, firsts, lengths, np.flatnonzero(is_held))
        return Draw(int(numbers[-1]), numbers[places] - 1, read)

    def _read(self, blocks: Any, firsts: NDArray, lengths: NDArray, chosen: NDArray) -> Encoded:
        rows = self._rows.read(blocks, firsts, lengths)
        return _from_fields([rows[name][chosen] for name in rows.dtype.names or ()])


def _fields(data: Encoded) -> list[NDArray]:
    return [*data.inputs, data.cases.answers, data.cases.weights]


def _from_fields(fields: Sequence[NDArray]) -> Encoded:
    *inputs, answers, weights = fields
    return Encoded(inputs, Cases(answers, weights, np.arange(len(weights))))


def end_to_end(parts: Sequence[Encoded]) -> Encoded:
    return _from_fields([np.concatenate(each) for each in zip(*map(_fields, parts), strict=True)])
