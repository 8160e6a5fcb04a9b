"""Train a model, and score the method on rows that had no part in training."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from backpass.errors import DataError
from backpass.graph.tensor import NDArray
from backpass.settings import check_count, check_number
from backpass.tasks.fitted import FittedModel
from backpass.tasks.scores import Score, score_outputs
from backpass.tasks.splits import Cases

HOLDOUT_PARTS = 5
MOST_ROWS_HELD_OUT = 10_000
FEWEST_ROWS_SCORED = 10
_GROUPS_ENOUGH = 100
_SHARE_NOT_WORTH_A_REFIT = 0.05


class Problem(Protocol):
    """Labelled data of any kind, and the way to fit a model to it."""

    @property
    def cases(self) -> Cases: ...

    def describe(self) -> list[str]:
        """What was decided about the data, in sentences."""

    def fit(self, rows: NDArray, seconds: float | None = None) -> FittedModel:
        """A model that has learned from these rows of `cases` alone, within a time budget."""

    def take(self, rows: NDArray) -> Any:
        """The raw data of these rows, as a model takes it."""


@runtime_checkable
class OwnScoring(Protocol):
    """A problem that is judged by something other than one answer a row."""

    def score(self, trials: list[tuple[FittedModel, NDArray]]) -> Score:
        """The score of models, each on the rows that it did not learn from."""


@runtime_checkable
class OwnOutputs(Protocol):
    """A problem with a quicker way to a model's outputs than through the raw data."""

    def outputs(self, model: FittedModel, rows: NDArray) -> NDArray: ...


@runtime_checkable
class Continuable(Protocol):
    """A problem whose latest model can take in more rows, in less time than a new one needs."""

    def fit_further(self, rows: NDArray, seconds: float | None = None) -> FittedModel:
        """A model of these rows, which include the latest model's. That one is left as it is."""


@runtime_checkable
class OwnSplits(Protocol):
    """A problem with too many rows to list. Its parts stand for rows in `fit` and in `score`."""

    everything: Any

    @property
    def is_timed(self) -> bool: ...

    @property
    def is_grouped(self) -> bool: ...

    def describe(self) -> list[str]: ...

    def splits(self, folds: int | None) -> tuple[Sequence[tuple[Any, Any]], str]:
        """The parts to train and test on, for a holdout or for each fold, and how they came."""

    def fit(self, rows: Any, seconds: float | None = None) -> FittedModel: ...


def every_row(problem: Problem | OwnSplits) -> Any:
    return problem.everything if isinstance(problem, OwnSplits) else np.arange(len(problem.cases))


@dataclass(frozen=True)
class Assessment:
    """
    Attributes:
        model: The model to keep, if one was asked for.
        score: The score on unseen rows; None if there were too few to hold any out.
        method: How those rows were chosen.
        refitted: Whether `model` was trained on all rows, after the scoring.
    """

    model: FittedModel | None
    score: Score | None
    method: str
    refitted: bool


def assess(
    problem: Problem | OwnSplits,
    *,
    folds: int | None = None,
    seed: int = 0,
    keep_model: bool = True,
    refit: bool | None = None,
    seconds: float | None = None,
    announce: Callable[[str], None] = lambda text: None,
) -> Assessment:
    """Score on a holdout or by cross-validation, and then train on every row.

    By default the refit is skipped where the holdout was a small share of a large table.
    `seconds` is shared equally among the fits.
    """
    if folds is not None:
        check_count("folds", folds, at_least=2)
    everything = every_row(problem)
    splits: Sequence[tuple[Any, Any]]
    if isinstance(problem, OwnSplits):
        splits, method = problem.splits(folds)
        is_timed, is_grouped = problem.is_timed, problem.is_grouped
    else:
        cases = problem.cases
        is_timed, is_grouped = cases.times is not None, cases.groups is not None
        splits, method = _holdout(cases, seed) if folds is None else _folds(cases, folds, seed)
    if refit is None and folds is None and splits and not is_timed:
        refit = len(splits[0][0]) < (1 - _SHARE_NOT_WORTH_A_REFIT) * len(everything)
    refit = (keep_model and (refit is not False or len(splits) != 1)) or not splits
    if seconds is not None:
        seconds = check_number("time_budget", seconds, above=0) / (len(splits) + refit)

    model, score, results, trials = None, None, [], []
    for number, (train, test) in enumerate(splits, start=1):
        stage = f"Fold {number} of {len(splits)}: training" if folds else "Training"
        announce(f"{stage} on {len(train):,} rows, with {len(test):,} held out")
        model = problem.fit(train, seconds)
        if isinstance(problem, OwnScoring | OwnSplits):
            trials.append((model, test))
            continue
        baseline = np.tile(model.baseline, (len(test), 1))
        if isinstance(problem, OwnOutputs):
            results.append((test, problem.outputs(model, test), baseline))
        else:
            results.append((test, model.outputs(problem.take(test)), baseline))
    if trials and isinstance(problem, OwnScoring):
        score = problem.score(trials)
    elif model is not None:
        test, outputs, baseline = map(np.concatenate, zip(*results, strict=True))
        held_out = cases.take(test)
        score = score_outputs(model.target, outputs, held_out.answers, baseline, held_out.weights)
    if score is not None and is_grouped:
        # The interval takes rows to be independent, and a group's rows are not.
        for figures in score.targets:
            figures.pop("accuracy_interval", None)
    if refit:
        announce(f"Training on all {len(everything):,} rows")
        if isinstance(problem, Continuable) and len(splits) == 1:
            model = problem.fit_further(everything, seconds)
        else:
            model = problem.fit(everything, seconds)
    return Assessment(model if keep_model else None, score, method, refit)


def fit_and_score(
    problem: Problem, score: bool, folds: int | None, seed: int, seconds: float | None
) -> FittedModel:
    """A model of all the rows. Any score of the method goes in its `training["score"]`."""
    if seconds is not None:
        check_number("time_budget", seconds, above=0)
    if not score and folds is None:
        return problem.fit(np.arange(len(problem.cases)), seconds)
    found = assess(problem, folds=folds, seed=seed, refit=True, seconds=seconds)
    assert found.model is not None
    found.model.training["score"] = found.score and {
        **found.score.to_json(),
        "method": found.method,
    }
    return found.model


Split = tuple[NDArray, NDArray]


def _holdout(cases: Cases, seed: int) -> tuple[list[Split], str]:
    units = cases.count_units()
    if len(cases) < FEWEST_ROWS_SCORED or (units < HOLDOUT_PARTS and cases.units is cases.twins):
        return [], "too few different rows to hold any out"
    parts = holdout_parts(len(cases), units, cases.groups is not None)
    splits = [_split(cases, cases.folds(parts, seed), parts - 1)]
    return splits, describe_split(None, cases.groups is not None, cases.times is not None)


def holdout_parts(rows: int, units: int, by_group: bool) -> int:
    """The holdout is one of this many parts. A few groups say little, however many their rows."""
    enough = min(rows // MOST_ROWS_HELD_OUT, units // _GROUPS_ENOUGH if by_group else units)
    return max(min(max(HOLDOUT_PARTS, enough), units), 2)


def describe_split(folds: int | None, by_group: bool, by_time: bool) -> str:
    if folds is None:
        in_any_order = "whole groups held out" if by_group else "held out at random"
        return "the latest rows" if by_time else in_any_order
    if by_time:
        return f"{folds} stretches of time, each predicted from the rows before it"
    return f"{folds}-fold cross-validation{' by group' if by_group else ''}"


def _folds(cases: Cases, count: int, seed: int) -> tuple[list[Split], str]:
    method = describe_split(count, cases.groups is not None, cases.times is not None)
    if cases.times is not None:
        stretches = cases.folds(count + 1, seed)
        splits = [_split(cases, stretches, fold) for fold in range(1, count + 1)]
        return splits, method
    folds = cases.folds(count, seed)
    splits = [_split(cases, folds, fold) for fold in range(count)]
    return splits, method


def _split(cases: Cases, folds: NDArray, fold: int) -> Split:
    train = np.flatnonzero(folds != fold if cases.times is None else folds < fold)
    # A group or a stretch of time may hold copies of training rows, which would flatter the score.
    test = np.flatnonzero((folds == fold) & ~np.isin(cases.twins, cases.twins[train]))
    if not len(test):
        raise DataError(
            "Every held-out row is a copy of a training row, so there is nothing new to score. "
            "Split the rows at random, and not by group or time."
        )
    return train, test
