"""Fit a model to encoded rows: hold some out, prepare features, learn, and put it together."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from backpass.data import Target
from backpass.graph.tensor import NDArray
from backpass.nn.module import Module
from backpass.tasks.fitted import FittedModel
from backpass.tasks.heads import ClassHead, Head, make_head
from backpass.tasks.job import current_job
from backpass.tasks.learning import learn
from backpass.tasks.plan import Outcome, Rows, StreamedRows
from backpass.tasks.splits import KEPT, Cases
from backpass.tasks.table import recipe
from backpass.tasks.table.encoder import TableEncoder
from backpass.tasks.table.features import Features
from backpass.tasks.table.networks import TableNetwork
from backpass.tasks.table.rows import class_weights, merge_copies, spread_heavy_rows
from backpass.tasks.table.settings import TableSettings

FEWEST_ROWS_VALIDATED = 40
MOST_ROWS_VALIDATED = 8192
_MOST_ROWS_SUMMARISED = 1 << 17


@dataclass(frozen=True)
class Encoded:
    """An encoder's arrays, and what else is known of their rows."""

    inputs: Sequence[NDArray]
    cases: Cases

    def take(self, rows: NDArray) -> Encoded:
        return Encoded([array[rows] for array in self.inputs], self.cases.take(rows))

    def weighted(self, weights: NDArray) -> Encoded:
        return Encoded(self.inputs, replace(self.cases, weights=weights))

    def for_learning(self, features: Features, rows: NDArray, folds: NDArray) -> Rows:
        def prepare(chosen: NDArray) -> tuple[NDArray, ...]:
            return features.prepare([array[rows[chosen]] for array in self.inputs])

        return Rows(prepare, self.cases.answers[rows], self.cases.weights[rows], folds[rows])


def fit_encoded(
    encoder: TableEncoder,
    target: Target,
    data: Encoded,
    validation: Encoded | None,
    settings: TableSettings,
    seconds: float | None,
    streamed: Callable[[Features], StreamedRows] | None = None,
    rows_given: int = 0,
) -> FittedModel:
    """`streamed` gives the rows to learn from, if `data` is only a sample of `rows_given`."""
    started = time.monotonic()
    rows_given = rows_given or len(data.cases)
    baseline = make_head(target, data.cases.answers, data.cases.weights, settings.loss).baseline
    if callable(settings.loss):  # Its outputs need not be probabilities that Bayes' rule can shift.
        data = _with_class_weights(data, target, settings)
        validation = validation and _with_class_weights(validation, target, settings)
    data = _evened(data)
    everything = np.arange(len(data.cases))
    rows = rows_given if streamed else len(everything)
    summary = data.take(_some(everything, _MOST_ROWS_SUMMARISED, settings.seed))
    counts = encoder.schema.category_counts
    features = recipe.make_features(summary.inputs, summary.cases.weights, counts, rows, settings)
    folds = _validation_folds(data.cases, settings) if validation is None and not streamed else None
    head = _head(target, data.cases, rows, settings, folds is not None or validation is not None)

    def new_body() -> Module:
        return recipe.make_body(
            features, summary.inputs, summary.cases.weights, head.width, settings
        )

    body = new_body()
    kept = np.full(len(everything), KEPT, np.int32)
    all_rows = streamed(features) if streamed else data.for_learning(features, everything, kept)
    plan = recipe.make_plan(body, len(all_rows), settings)

    def assemble(body: Module, outcome: Outcome) -> FittedModel:
        training = {"rows": rows_given, "seed": int(settings.seed), **outcome.to_json()}
        return FittedModel(encoder, target, TableNetwork(features, body, head), baseline, training)

    current_job().assemble = assemble
    is_trial = folds is not None and not _members_take_turns(data.cases, settings)
    if seconds is not None:
        seconds = max(seconds - (time.monotonic() - started), 0) / (1 + is_trial)
        plan = replace(plan, seconds=seconds)

    if validation is not None:
        count = len(validation.cases)
        held_out = validation.for_learning(features, np.arange(count), np.full(count, KEPT))
        outcome = learn(body, head, all_rows, held_out, plan)
    elif folds is None:
        outcome = learn(body, head, all_rows, None, plan)
    else:
        judged = _some(np.flatnonzero(folds != KEPT), MOST_ROWS_VALIDATED, settings.seed)
        if is_trial:
            # A trial finds where to stop and calibrates. Then a fresh network learns every row.
            learned = data.for_learning(features, np.flatnonzero(folds == KEPT), kept)
            outcome = learn(body, head, learned, data.for_learning(features, judged, kept), plan)
            body = new_body()
            learn(body, head, all_rows, None, replace(plan, stop_at=outcome.reached[outcome.kept]))
        else:
            learned = data.for_learning(features, everything, folds)
            outcome = learn(body, head, learned, data.for_learning(features, judged, folds), plan)

    return assemble(body, outcome)


def _head(
    target: Target, cases: Cases, rows: int, settings: TableSettings, is_calibrated: bool
) -> Head:
    smoothing = 0.0  # Only calibration can undo its effect on probabilities.
    if target.task == "classes" and is_calibrated:
        smoothing = min(
            recipe.label_smoothing(each, cases.weights, rows) for each in cases.answers.T
        )
    head = make_head(target, cases.answers, cases.weights, settings.loss, smoothing)
    if settings.class_weight is not None and not callable(settings.loss):
        factors = class_weights(settings.class_weight, target, cases.answers, cases.weights)
        assert isinstance(head, ClassHead)
        head.weigh_classes(cases.answers, cases.weights, cases.weights * factors)
    return head


def _with_class_weights(data: Encoded, target: Target, settings: TableSettings) -> Encoded:
    if settings.class_weight is None:
        return data
    cases = data.cases
    factors = class_weights(settings.class_weight, target, cases.answers, cases.weights)
    return data.weighted(cases.weights * factors).take(np.flatnonzero(factors))


def _evened(data: Encoded) -> Encoded:
    firsts, merged = merge_copies(data.cases)
    rows, weights = spread_heavy_rows(merged.weights)
    return data.take(firsts[rows]).weighted(weights / weights.mean())


def _some(rows: NDArray, most: int, seed: int) -> NDArray:
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(seed).choice(rows, most, replace=False))


def _members_take_turns(cases: Cases, settings: TableSettings) -> bool:
    """Whether each member holds out a fold of its own, so that no row is lost to validation."""
    return recipe.is_ensemble(settings) and cases.times is None


def _validation_folds(cases: Cases, settings: TableSettings) -> NDArray | None:
    """The member that is judged on each row, or `KEPT`. None if no row is to be held out."""
    units = cases.count_units()
    too_few = len(np.unique(cases.twins)) < FEWEST_ROWS_VALIDATED or units < 2
    if too_few or not settings.early_stopping:
        return None
    parts = min(max(recipe.MEMBERS, len(cases) * recipe.MEMBERS // MOST_ROWS_VALIDATED), units)
    if _members_take_turns(cases, settings):
        folds = cases.folds(parts, settings.seed)
        return np.where(folds < recipe.MEMBERS, folds, KEPT).astype(np.int32)
    parts = min(max(6, len(cases) // MOST_ROWS_VALIDATED + 1), units)
    return np.where(cases.folds(parts, settings.seed) == parts - 1, 0, KEPT)
