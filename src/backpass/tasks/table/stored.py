"""A table's encoded rows on disk, and going through them in an order shuffled across the whole."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from backpass.data.scratch import DiskArray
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
        return functools.reduce(np.logical_xor, (keys >= edge for edge in self.edges))  # type: ignore[no-any-return]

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


class Store:
    """Each rank stores the chunks that it has read. Their rows are shuffled as they are written.

    A row's key decides which parts it is in, so that a split takes no memory.
    """

    def __init__(self, example: Encoded, seed: int, ranks: Ranks) -> None:
        self._seed, self._ranks = seed, ranks
        fields = [(f"f{at}", x.dtype, x.shape[1:]) for at, x in enumerate(_fields(example))]
        self._rows = DiskArray(np.dtype(fields, align=True))
        self._keys = DiskArray(np.dtype(np.float64))
        self._blocks: list[tuple[int, int, int]] = []
        """For each chunk here: its number, and the start and count of its rows."""

    @property
    def row_bytes(self) -> int:
        return self._rows.dtype.itemsize

    def add(self, number: int, data: Encoded, keys: NDArray) -> None:
        places = np.random.default_rng([self._seed, number]).permutation(len(keys))
        rows, shuffled = np.zeros(len(keys), self._rows.dtype), np.empty(len(keys))
        for at, values in enumerate(_fields(data)):
            rows[f"f{at}"][places] = values
        shuffled[places] = keys
        self._keys.append(shuffled)
        self._blocks.append((number, self._rows.append(rows), len(keys)))

    def count(self, part: Part) -> int:
        return sum(self._ranks.gather(sum(len(rows) for _, _, rows in self._find(part))))

    def scan(self, part: Part) -> Iterator[tuple[int, Encoded]]:
        """This rank's rows of a part, by chunk."""
        for number, (start, count), rows in self._find(part):
            if len(rows) > _SHARE_WORTH_READING_THROUGH * count:
                yield number, self._read(np.array([start]), np.array([count]), rows)
            elif len(rows):
                yield number, self._read(start + rows, np.ones_like(rows), np.arange(len(rows)))

    def _find(self, part: Part) -> Iterator[tuple[int, tuple[int, int], NDArray]]:
        for number, start, count in self._blocks:
            keys = self._keys.read(np.array([start]), np.array([count]))
            yield number, (start, count), np.flatnonzero(part.holds(keys))

    def epoch(self, part: Part, rows_at_once: int, rng: np.random.Generator) -> Iterator[Draw]:
        """Every row of a part once, in rounds that each draw evenly on the whole table.

        The runs are cut into stretches, and a round takes one at random from each stretch. So a
        table sorted by its target gives every round the same mix of answers.
        """
        starts, lengths = self._runs
        rounds = -(-len(starts) // max(rows_at_once // _RUN, 1))
        stretches = np.arange(-(-len(starts) // rounds) * rounds).reshape(-1, rounds)
        for column in rng.permuted(stretches, axis=1).T:
            runs = column[column < len(starts)]
            draw = self._draw(part, starts[runs], lengths[runs])
            if draw.total:
                yield draw

    @functools.cached_property
    def _runs(self) -> tuple[NDArray, NDArray]:
        """The start, or -1 if another rank has it, and length of each run in the table's order."""
        starts, lengths = [], []
        everyone = enumerate(self._ranks.gather(self._blocks))
        for (_, start, count), rank in sorted((x, rank) for rank, own in everyone for x in own):
            offsets = np.arange(0, count, _RUN)
            starts.append(start + offsets if rank == self._ranks.rank else np.full_like(offsets, -1))
            lengths.append(np.minimum(count - offsets, _RUN))
        return np.concatenate(starts), np.concatenate(lengths)

    def _draw(self, part: Part, starts: NDArray, lengths: NDArray) -> Draw:
        own = starts >= 0
        is_held = part.holds(self._keys.read(starts[own], lengths[own]))
        places = np.flatnonzero(own.repeat(lengths))[is_held]
        held_anywhere = np.zeros(lengths.sum(), np.int32)
        held_anywhere[places] = 1
        self._ranks.add_up(held_anywhere)
        numbers = held_anywhere.cumsum()
        read = functools.partial(self._read, starts[own], lengths[own], np.flatnonzero(is_held))
        return Draw(int(numbers[-1]), numbers[places] - 1, read)

    def _read(self, starts: NDArray, lengths: NDArray, chosen: NDArray) -> Encoded:
        rows = self._rows.read(starts, lengths)
        return _from_fields([rows[name][chosen] for name in rows.dtype.names or ()])

    def close(self) -> None:
        self._rows.close()
        self._keys.close()


def _fields(data: Encoded) -> list[NDArray]:
    return [*data.inputs, data.cases.answers, data.cases.weights]


def _from_fields(fields: Sequence[NDArray]) -> Encoded:
    *inputs, answers, weights = fields
    return Encoded(inputs, Cases(answers, weights, np.arange(len(weights))))


def end_to_end(parts: Sequence[Encoded]) -> Encoded:
    return _from_fields([np.concatenate(each) for each in zip(*map(_fields, parts), strict=True)])
