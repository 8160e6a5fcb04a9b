"""A table too large for memory, as a problem to fit and score.

A sample of it is an ordinary `TableProblem`, which decides the schema. The rows wait on disk.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from backpass.data import Schema, Table, Target
from backpass.data.categories import category_keys
from backpass.data.chunks import Stream, ahead
from backpass.data.classes import MOST_CLASSES
from backpass.data.columns import NumberColumn
from backpass.data.infer import with_gaps_told
from backpass.data.table import Names
from backpass.data.wording import quote_all
from backpass.errors import DataError, SettingError
from backpass.graph.tensor import NDArray
from backpass.tasks.assess import describe_split, holdout_parts
from backpass.tasks.fitted import FittedModel
from backpass.tasks.learning import ROWS_AT_ONCE
from backpass.tasks.plan import Plan, Rows
from backpass.tasks.scores import Score, Tally
from backpass.tasks.splits import KEPT, Cases
from backpass.tasks.table.features import Features
from backpass.tasks.table.fit import MOST_ROWS_VALIDATED, Encoded, fit_encoded
from backpass.tasks.table.loading import Surveyed, Totals, row_hasher, survey_stream
from backpass.tasks.table.problem import TableProblem
from backpass.tasks.table.rows import recur_by_chance
from backpass.tasks.table.settings import TableSettings
from backpass.tasks.table.stored import Part, Store, end_to_end
from backpass.train.checkpoints import digest
from backpass.train.ranks import current_ranks

_MOST_BYTES_A_ROUND = 32 << 20
_MOST_VALIDATED_SHARE = 1 / 6
_KEYS_SAMPLED = 1 << 17
_ROWS_TRIED_FOR_TWINS = 5000


def problem_of_stream(
    stream: Stream, target: Names, task: str | None, settings: TableSettings, **roles: Any
) -> TableProblem | LargeTableProblem:
    """`roles` are `weights`, `groups` and `times`, as names of columns, and `validation`."""
    first = stream.first
    labels = {*first.find_all(settings.categorical), *first.find_all(roles.get("groups"))}
    if task == "classes":
        labels.update(first.find_all(target) or first.names[-1:])
    found = survey_stream(stream, labels, current_ranks())
    answers = Target.infer(found.sample, target, task=task, decimal=settings.decimal)
    sample = TableProblem(
        found.sample, answers, settings, is_sample=bool(found.sample.whole), **roles
    )
    if found.sample.whole is None:
        return sample
    return LargeTableProblem(sample, found, roles.get("groups"), roles.get("times"))


class LargeTableProblem:
    """Rows are split by a key: their time, or a hash of their group or of their inputs."""

    def __init__(
        self, sample: TableProblem, found: Surveyed, groups: str | None, times: str | None
    ) -> None:
        self._sample, self._rows_read, self._ranks = sample, found.rows, current_ranks()
        self._groups, self._times = groups, times
        self.table, self.target, self.settings = sample.table, sample.target, sample.settings
        self.encoder = sample.encoder
        if callable(self.settings.loss) and self.settings.class_weight is not None:
            raise SettingError(
                "On a table this large, a loss of your own cannot go with class_weight. Put the "
                "weights in a column."
            )
        some = sample.encoded.take(np.arange(len(sample.cases))[:: self._stride(sample)])
        self._keeps_twins = not recur_by_chance(some.inputs, found.rows)
        self._hash = row_hasher(self.settings.seed)
        self._store = Store(some, found.spool.file, self.settings.seed, self._ranks)
        self._totals, keys = Totals(), [np.empty(0)]
        classes = len(self.target.classes[0]) if self.target.classes else 0
        for number, data, hashes, own in filter(None, ahead(self._encode, found.spool.drain())):
            self._totals.add(number, data, classes, [hashes] if own is hashes else [hashes, own])
            self._store.add(number, data, own)
            keys.append(own[:: -(-found.rows // _KEYS_SAMPLED)].copy())
        self._totals, *others = self._ranks.gather(self._totals)
        for other in others:
            self._totals.absorb(other)
        self._some_keys = np.sort(np.concatenate(self._ranks.gather(np.concatenate(keys))))
        self.everything = Part(self._store)

    @staticmethod
    def _stride(sample: TableProblem) -> int:
        return len(sample.cases) // _ROWS_TRIED_FOR_TWINS + 1

    def _encode(self, number: int, chunk: Table) -> tuple[int, Encoded, NDArray, NDArray] | None:
        """The chunk's number, its rows that count, if it has any, their hashes and keys."""
        sample, totals = self._sample, self._totals
        truth = self.target.encode(chunk, decimal=self.settings.decimal)
        if truth.unseen:
            raise DataError(
                f"The target of {chunk.source} has far more than {MOST_CLASSES:,} classes, such "
                f"as {quote_all(list(truth.unseen))}. Choose another column."
            )
        weights = sample.weights_in(chunk, truth, sample.weight_column)
        rows = np.flatnonzero(weights)
        totals.without_answer += truth.missing
        totals.weightless += len(chunk) - truth.missing - len(rows)
        if not len(rows):
            return None
        chunk = chunk if len(rows) == len(chunk) else chunk.take(rows)
        inputs = self.encoder.inputs(sample.spelled(chunk))
        data = Encoded(inputs, Cases(truth.values[rows], weights[rows], rows))
        hashes = self._hash(*inputs)
        return number, data, hashes, self._keys(chunk, hashes)

    def _keys(self, chunk: Table, hashes: NDArray) -> NDArray:
        if self._times is not None:
            return self._sample.times_in(chunk, self._times).cast(float).to_numpy()
        if self._groups is not None:
            return self._hash(category_keys(chunk.column(self._groups)).hash(0).to_numpy())
        return hashes if self._keeps_twins else self._hash(chunk.lines)

    def describe(self) -> list[str]:
        schema, totals = self.encoder.schema, self._totals
        counts = np.broadcast_to(totals.gaps, len(schema.number_features)).tolist()
        gaps = dict(zip((each.column for each in schema.number_features), counts, strict=True))
        columns = (
            with_gaps_told(each, gaps[each.name]) if isinstance(each, NumberColumn) else each
            for each in schema.columns
        )
        told = Schema(tuple(columns), schema.named)
        return self._sample.sentences(
            told, self._rows_read, totals.without_answer, totals.weightless
        )

    @property
    def is_timed(self) -> bool:
        return self._times is not None

    @property
    def is_grouped(self) -> bool:
        return self._groups is not None

    def splits(self, folds: int | None) -> tuple[list[tuple[Part, Part]], str]:
        method = describe_split(folds, self.is_grouped, self.is_timed)
        units = len(np.unique(self._some_keys))
        parts = (
            folds + self.is_timed
            if folds
            else holdout_parts(len(self.everything), units, self.is_grouped)
        )
        if units < parts:
            kind = "times" if self.is_timed else "rows" if self._groups is None else "groups"
            raise DataError(f"{units} different {kind} cannot be split into {parts} parts.")
        edges = [-math.inf, *_cuts(self._some_keys, parts), math.inf]
        splits = []
        for fold in range(self.is_timed if folds else parts - 1, parts):
            low, high = edges[fold : fold + 2]
            others = (-math.inf, low) if self.is_timed else (-math.inf, low, high)
            splits.append((Part(self._store, others), Part(self._store, (low, high))))
        return splits, method

    def fit(self, rows: Part, seconds: float | None = None) -> FittedModel:
        learned, validation = rows, self._sample.own_validation(self.encoder)
        if validation is None and self.settings.early_stopping:
            learned, validation = self._hold_out(rows)
        summary = self._totals.with_true_shares(self._draw(learned, ROWS_AT_ONCE))
        streamed = functools.partial(_StoredRows, learned, self._totals, summary)
        return fit_encoded(
            self.encoder,
            self.target,
            summary,
            validation,
            self.settings,
            seconds,
            streamed,
            len(rows),
        )

    def _hold_out(self, rows: Part) -> tuple[Part, Encoded | None]:
        keys = self._some_keys[rows.holds(self._some_keys)]
        parts = max(len(rows) // MOST_ROWS_VALIDATED + 1, round(1 / _MOST_VALIDATED_SHARE))
        parts = min(parts, len(np.unique(keys)))
        if parts < 2:
            return rows, None
        learned, judged = rows.split_at(_cuts(keys, parts)[-1])
        step = math.ceil(len(judged) / (1.5 * MOST_ROWS_VALIDATED))
        own = [
            (number, data.take(np.arange(0, len(data.cases), step)))
            for number, data in self._store.scan(judged)
        ]
        chunks = sorted((x for each in self._ranks.gather(own) for x in each), key=lambda x: x[0])
        return learned, end_to_end([data for _, data in chunks])

    def _draw(self, rows: Part, count: int) -> Encoded:
        """About so many rows from all over, the same on every rank."""
        wanted = count * len(self.everything) // len(rows)
        rng = np.random.default_rng([self.settings.seed, 1])
        draw = next(self._store.epoch(rows, _fitting(wanted, self._store), rng))
        numbers, parts = zip(*self._ranks.gather((draw.numbers, draw.read())), strict=True)
        return end_to_end(parts).take(np.concatenate(numbers).argsort())

    def score(self, trials: list[tuple[FittedModel, Part]]) -> Score:
        own = functools.reduce(operator.add, self._tallies(trials), Tally(self.target))
        return functools.reduce(operator.add, self._ranks.gather(own)).score()

    def _tallies(self, trials: list[tuple[FittedModel, Part]]) -> Iterator[Tally]:
        for model, rows in trials:
            for _, data in self._store.scan(rows):
                outputs, cases = model.run(data.inputs), data.cases
                yield Tally.of(self.target, outputs, cases.answers, model.baseline, cases.weights)


def _cuts(keys: NDArray, parts: int) -> list[float]:
    """Where to cut sorted keys into about equal parts, none of them empty."""
    folds = Cases(keys, keys, keys, times=keys).folds(parts, 0)
    return keys[np.searchsorted(folds, np.arange(1, parts))].tolist()  # type: ignore[no-any-return]


def _fitting(rows: int, store: Store) -> int:
    return min(rows, _MOST_BYTES_A_ROUND // store.row_bytes)


@dataclass(frozen=True)
class _StoredRows:
    """A part, in the form that `learn` takes."""

    part: Part
    totals: Totals
    summary: Encoded
    features: Features

    def __len__(self) -> int:
        return len(self.part)

    @property
    def identity(self) -> str:
        return digest([sorted(self.totals.digests.items()), self.part.edges])

    @property
    def example(self) -> Rows:
        return self._rows(self.summary.take(np.arange(1)))

    def rounds(self, plan: Plan, first: int) -> Iterator[tuple[Rows, NDArray, int]]:
        store, rng = self.part.store, np.random.default_rng(plan.seed)
        size = max(_fitting(ROWS_AT_ONCE, store), plan.batch_size)
        draws = (draw for _ in range(plan.epochs) for draw in store.epoch(self.part, size, rng))
        wanted = zip(itertools.islice(draws, first, None), strict=True)
        yield from ahead(lambda draw: (self._rows(draw.read()), draw.numbers, draw.total), wanted)

    def _rows(self, data: Encoded) -> Rows:
        """These are always wanted whole, so choosing among them would only cost a copy."""
        cases, features = data.cases, self.features
        inputs = tuple(features(*data.inputs)) if len(cases) > 1 else features.prepare(data.inputs)
        kept = np.full(len(cases), KEPT, np.int32)
        return Rows(lambda everything: inputs, cases.answers, cases.weights, kept)
