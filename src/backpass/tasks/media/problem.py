"""Images or sounds to learn from, with their labels and groups."""

from __future__ import annotations

import copy
import functools
import hashlib
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from backpass import losses, nn
from backpass.data import Target
from backpass.data.folders import Collection, check_class_folders
from backpass.data.wording import counted, quote, quote_all
from backpass.errors import DataError
from backpass.graph.tensor import NDArray
from backpass.tasks.fitted import FittedModel, encoder_class
from backpass.tasks.heads import Head, evaluate, make_head
from backpass.tasks.job import current_job
from backpass.tasks.learning import learn
from backpass.tasks.media.encoder import MediaEncoder, label_table, one_each
from backpass.tasks.media.recipe import find_recipe
from backpass.tasks.media.settings import MediaSettings
from backpass.tasks.plan import Outcome, Rows
from backpass.tasks.splits import KEPT, Cases
from backpass.tasks.table.networks import Single
from backpass.tasks.table.rows import class_weights

_MOST_NUMBERS_INTERPRETED = 1 << 16
"""NumPy gets through so few sooner than they could be compiled for."""
_RATE_TO_GO_ON = 0.4
"""The peak rate of a training that goes on from another, as a share of the usual one."""


class Classifier(NamedTuple):
    """A trained body, and the rows that it learned from."""

    body: Single
    outcome: Outcome
    rows: NDArray


class MediaProblem:
    """What `bp.fit_images`, `bp.fit_sounds` and `backpass train` fit.

    Args:
        kind: `image` or `sound`.
        y: The labels, if they are not those of the subfolders, or of the `pattern` for names.
        groups: A pattern for names, or one value a sample.
    """

    def __init__(
        self,
        kind: str,
        source: Any,
        settings: MediaSettings,
        *,
        y: Any = None,
        pattern: str | None = None,
        groups: Any = None,
    ) -> None:
        self.settings, self.recipe = settings, find_recipe(kind, settings.recipe)
        encoder: type[MediaEncoder] = encoder_class(kind)
        self._given = data = encoder.collect(source)
        if y is None and pattern is None:
            check_class_folders(data)
        labels = label_table(data, pattern) if y is None else one_each(y, "y", data)
        self.target = Target.infer(labels, labels.names, task="classes")
        truth = self.target.encode_values(labels)
        rows = np.flatnonzero(truth.present)
        self._groups = None if groups is None else _groups(groups, data, rows)
        self.encoder, self._data = encoder.infer(data.take(rows), settings, pattern)
        self._front = self.encoder.front()
        self.prepared = self._prepare()
        groups = None if self._groups is None else np.unique(self._groups, return_inverse=True)[1]
        self.cases = Cases(truth.values[rows], np.ones(len(rows)), _twins(self.prepared), groups)
        self._latest: Classifier | None = None

    def _prepare(self) -> NDArray:
        """What the part of the network that learns is given."""
        if self._front is None:
            return self.encoder.inputs(self._data)[0]
        chunks = self.encoder.read_chunks(self._data)
        return np.concatenate([self._front(*self.encoder.inputs(chunk)) for chunk in chunks])

    def describe(self) -> list[str]:
        given, kind, (labels,) = self._given, self.encoder.kind, self.target.classes
        lines = [f"Read {counted(len(given), kind)} from {given.source}.", self.encoder.describe()]
        lines.append(f"There are {len(labels):,} classes: {quote_all(labels.tolist())}.")
        lines += given.describe_passed_over()
        if missing := len(given) - len(self.cases):
            lines.append(f"Left out {counted(missing, kind)} with no class.")
        if self._groups is not None:
            groups = np.unique(self._groups).tolist()
            lines.append(f"There are {counted(len(groups), 'group')}: {quote_all(groups)}.")
        if copies := len(self.cases) - len(np.unique(self.cases.twins)):
            lines.append(f"{counted(copies, 'duplicate')} will not be scored against a copy.")
        return lines

    def take(self, rows: NDArray) -> Collection:
        return self._data.take(rows)

    def outputs(self, model: FittedModel, rows: NDArray) -> NDArray:
        rest, x = MediaNetwork(None, model.network.body, model.network.head), self.prepared[rows]
        return evaluate(rest, [x])[0] if x.size <= _MOST_NUMBERS_INTERPRETED else rest(x)

    def fit(self, rows: NDArray, seconds: float | None = None) -> FittedModel:
        return self._fit(rows, seconds, None)

    def fit_further(self, rows: NDArray, seconds: float | None = None) -> FittedModel:
        return self._fit(rows, seconds, self._latest if self.recipe.goes_on else None)

    def _fit(self, rows: NDArray, seconds: float | None, start: Classifier | None) -> FittedModel:
        head = self.make_head(rows)

        def assemble(body: nn.Module, outcome: Outcome) -> FittedModel:
            network = self.whole(body.network, head)
            return FittedModel(self.encoder, self.target, network, head.baseline, facts(outcome))

        facts = functools.partial(self.facts, rows)
        current_job().assemble = assemble
        return assemble(*self.train_classifier(rows, head, seconds, start))

    def facts(self, rows: NDArray, outcome: Outcome) -> dict[str, Any]:
        facts = {"rows": len(rows), "seed": int(self.settings.seed), "recipe": self.settings.recipe}
        return facts | {"flip": self.settings.flip} | outcome.to_json()

    def whole(self, body: nn.Module, head: nn.Module) -> nn.Module:
        return MediaNetwork(self._front, body, head)

    def make_head(self, rows: NDArray) -> Head:
        loss = functools.partial(losses.softmax_cross_entropy, smoothing=self.recipe.smoothing)
        return make_head(self.target, self.cases.answers[rows], self.cases.weights[rows], loss)

    def train_classifier(
        self, rows: NDArray, head: Head, seconds: float | None, start: Classifier | None
    ) -> tuple[Single, Outcome]:
        """From a `start`, it takes the share of a whole training that the new rows are of all."""
        settings, recipe = self.settings, self.recipe
        plan = replace(recipe.plan(len(rows), settings), seconds=seconds)
        # A last batch of a few samples would upset the batch statistics, so repeats fill it.
        order = np.random.default_rng(settings.seed).permutation(rows)
        filled = np.resize(order, -(-len(rows) // plan.batch_size) * plan.batch_size)
        if settings.epochs is None:
            plan = replace(plan, epochs=-(-plan.epochs * len(rows) // len(filled)))
        if start is None:
            body = Single(recipe.network(self.prepared[rows], head.width, settings), head.width)
        else:
            body = copy.deepcopy(start.body)
            optimizer = replace(plan.optimizer, rate=plan.optimizer.rate * _RATE_TO_GO_ON)
            epochs = math.ceil(plan.epochs * (1 - len(start.rows) / len(rows)))
            plan = replace(plan, optimizer=optimizer, epochs=epochs)
        answers, weights = self.cases.answers[filled], self.cases.weights[filled]
        if settings.class_weight is not None:
            weights = weights * class_weights(settings.class_weight, self.target, answers, weights)
        folds = np.full(len(filled), KEPT, np.int32)
        learned = Rows(lambda chosen: (self.prepared[filled[chosen]],), answers, weights, folds)
        outcome = learn(body, head, learned, None, plan).after(start and start.outcome)
        self._latest = Classifier(body, outcome, rows)
        return body, outcome


class MediaNetwork(nn.Module):
    """The whole way from an encoder's array to the answers."""

    def __init__(self, front: nn.Module | None, body: nn.Module, head: nn.Module) -> None:
        self.front, self.body, self.head = front, body, head

    def forward(self, x: Any) -> Any:
        return self.head(self.body(x if self.front is None else self.front(x)))


def _groups(given: Any, data: Collection, rows: NDArray) -> NDArray:
    if isinstance(given, str):
        values = data.parts(given)
    else:
        table = one_each(given, "groups", data)
        values = table.column(table.names[0]).to_list()
    for row in rows.tolist():
        if values[row] is None:
            why = f": its name does not fit {quote(given)}" if isinstance(given, str) else ""
            raise DataError(f"There is no group for {data.place(row)}{why}.")
    return np.array([str(values[row]).casefold() for row in rows.tolist()])


def _twins(prepared: NDArray) -> NDArray:
    """Samples that the network cannot tell apart are copies, whatever their files' formats."""
    digests = [hashlib.sha1(each.tobytes()).digest() for each in prepared]
    return np.unique(digests, return_inverse=True)[1]
