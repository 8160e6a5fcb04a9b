"""From a stream of chunks to a schema and a store of encoded rows. The source is read once."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

import numpy as np

from backpass.data import Table
from backpass.data.chunks import Marks, Stream, ahead
from backpass.data.scratch import Spool
from backpass.data.survey import Survey, plain_numbers
from backpass.graph.tensor import NDArray
from backpass.tasks.table.fit import Encoded
from backpass.tasks.table.stored import end_to_end
from backpass.train.checkpoints import digest
from backpass.train.ranks import Ranks


@dataclass(frozen=True)
class Surveyed:
    """A sample of all the rows, their number, and this rank's chunks."""

    sample: Table
    rows: int
    spool: Spool


def survey_stream(stream: Stream, labels: Collection[str], ranks: Ranks) -> Surveyed:
    """`labels` are columns whose cells must be kept as they are written."""
    marks = plain_numbers(stream.first, but_for=labels)
    spool, survey = Spool(), Survey(stream.first, marks, labels)

    def keep(number: int, chunk: Table) -> tuple[int, Table]:
        spool.add(number, chunk)
        return number, chunk

    for number, chunk in ahead(keep, _own_chunks(stream, marks, ranks)):
        survey.add(number, chunk)
    survey, *others = ranks.gather(survey)
    for other in others:
        survey.absorb(other)
    return Surveyed(survey.sample(), survey.rows, spool)


def _own_chunks(stream: Stream, marks: Marks, ranks: Ranks) -> Iterator[tuple[int, Table]]:
    if stream.is_repeatable:
        yield from stream.chunks(marks, slice(ranks.rank, None, ranks.size))
        return
    # The rows that a query gives to rank 0 are the table, and it deals them out.
    chunks = stream.chunks(marks) if ranks.is_first else iter(())
    while True:
        hands = [next(chunks, None) for _ in range(ranks.size)]
        if ranks.from_first(hands[0] is None):
            return
        if (own := ranks.deal(hands)) is not None:
            yield own


@dataclass
class Totals:
    """What encoding finds out about all the rows.

    Attributes:
        gaps: For each of the encoder's numbers, how many are missing.
        classes: For each class of the first target, its summed weight.
        examples: A row of each such class, with the number of its chunk.
        digests: One for each chunk, of all that is stored of it.
    """

    without_answer: int = 0
    weightless: int = 0
    gaps: NDArray | int = 0
    classes: NDArray | int = 0
    examples: dict[int, tuple[int, Encoded]] = field(default_factory=dict)
    digests: dict[int, str] = field(default_factory=dict)

    def add(self, number: int, data: Encoded, classes: int, identity: list[NDArray]) -> None:
        cases, numbers = data.cases, data.inputs[0]
        self.digests[number] = digest([*identity, cases.answers, cases.weights])
        if numbers.dtype.kind == "f" and np.isnan(numbers.min()):
            self.gaps += np.isnan(numbers).sum(0)
        if classes:
            weights = np.bincount(cases.answers[:, 0], cases.weights, classes)
            self.classes += weights
            for label in set(np.flatnonzero(weights).tolist()) - self.examples.keys():
                self.examples[label] = number, data.take((cases.answers[:, :1] == label).argmax(0))

    def absorb(self, other: Totals) -> None:
        self.without_answer += other.without_answer
        self.weightless += other.weightless
        self.gaps = self.gaps + other.gaps
        self.classes = self.classes + other.classes
        self.digests |= other.digests
        both = itertools.chain(self.examples.items(), other.examples.items())
        self.examples = dict(sorted(both, key=lambda item: -item[1][0]))

    def with_true_shares(self, sample: Encoded) -> Encoded:
        """The sample with a row of every class, and each class's share of the weight as in all."""
        if isinstance(self.classes, int):
            return sample
        absent = sorted(self.examples.keys() - set(np.unique(sample.cases.answers[:, 0]).tolist()))
        sample = end_to_end([sample, *(self.examples[label][1] for label in absent)])
        labels, weights = sample.cases.answers[:, 0], sample.cases.weights
        return sample.weighted(
            weights * self.classes[labels] / np.bincount(labels, weights)[labels]
        )


def row_hasher(seed: int) -> Callable[..., NDArray]:
    """A function from arrays to a number in [0, 1) for each row, the same for equal rows."""

    def hashes(*arrays: NDArray) -> NDArray:
        rng, total = np.random.default_rng(seed), np.zeros(len(arrays[0]), np.uint64)
        for array in arrays:
            words = np.ascontiguousarray(array).view(np.uint32).reshape(len(array), -1)
            factors = rng.integers(2**64, size=words.shape[1], dtype=np.uint64)
            total += np.einsum("ij,j->i", words, factors)
        # Without this, rows that differ by even steps would fall into a pattern.
        total = (total ^ total >> 32) * (rng.integers(2**64, dtype=np.uint64) | 1)
        return (total >> 11) / 2.0**53

    return hashes
