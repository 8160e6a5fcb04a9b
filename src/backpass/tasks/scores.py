"""How good predictions are, beside those of a trivial baseline."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

import numpy as np

from backpass.data import Target
from backpass.graph.tensor import NDArray
from backpass.tasks.ranked import Ranked

MOST_CLASSES_CONFUSED = 1000
RESIDUAL_PERCENTILES = (0, 5, 25, 50, 75, 95, 100)
_LEAST_PROBABILITY = 1e-15
_NORMAL_95 = 1.96
_AVERAGED = (
    *("accuracy", "baseline_accuracy", "balanced_accuracy", "log_loss"),
    *("rmse", "baseline_rmse", "mae", "r2", "nmse", "baseline_nmse", "one_step_nmse"),
)


@dataclass(frozen=True)
class Score:
    """Figures for each target. `score["accuracy"]` or `score["rmse"]` reads one."""

    task: str
    rows: int
    targets: list[dict[str, Any]]
    rows_without_answer: int = 0
    unseen_labels: dict[str, int] = field(default_factory=dict)

    def with_exceptions(self, rows_without_answer: int, unseen_labels: dict[str, int]) -> Score:
        return replace(self, rows_without_answer=rows_without_answer, unseen_labels=unseen_labels)

    def to_json(self) -> dict[str, Any]:
        """One target's figures; or the means of several, with each one's own under `targets`."""
        figures = self.targets[0]
        if len(self.targets) > 1:
            lists = {key: [each.get(key) for each in self.targets] for key in _AVERAGED}
            figures = {key: fmean(found) for key, found in lists.items() if None not in found}  # type: ignore[arg-type]
            figures["targets"] = self.targets
        counts: dict[str, Any] = {"rows_without_answer": self.rows_without_answer}
        if self.task == "classes":
            counts["unseen_labels"] = self.unseen_labels
        return {"task": self.task, "rows": self.rows, **figures, **counts}

    def __getitem__(self, key: str) -> Any:
        return self.to_json()[key]


def score_outputs(
    target: Target, outputs: NDArray, answers: NDArray, baseline: Any, weights: Any = None
) -> Score:
    """Score a fitted network's outputs. `baseline` has a value a target, or such a row a row."""
    return Tally.of(target, outputs, answers, baseline, weights).score()


def single_score(task: str, outputs: NDArray, answers: NDArray, weights: NDArray) -> float:
    """The share of rows with every label right, or the targets' mean R²."""
    if task == "classes":
        return float(np.average((outputs.argmax(-1) == answers).all(1), weights=weights))

    def r2(predicted: NDArray, truth: NDArray) -> float:
        figures = number_figures(predicted, truth, truth, weights)
        # A constant target has no R². Searches need a number, so this is scikit-learn's.
        return float(figures["rmse"] == 0 if figures["r2"] is None else figures["r2"])

    return fmean(map(r2, outputs.T, answers.T))


@dataclass(frozen=True)
class Tally:
    """All that a score needs to know of some rows. Those of a table's chunks can be added."""

    target: Target
    rows: int = 0
    sums: Sequence[Any] = ()

    @staticmethod
    def of(
        target: Target, outputs: NDArray, answers: NDArray, baseline: Any, weights: Any = None
    ) -> Tally:
        weights = np.ones(len(answers)) if weights is None else weights
        baseline = np.broadcast_to(baseline, answers.shape)
        sums: list[Any] = []
        for column in range(len(target.names)):
            own = (outputs[:, column], answers[:, column], baseline[:, column], weights)
            if target.task == "classes":
                sums.append(_ClassSums.of(target.classes[column].tolist(), *own))
            else:
                sums.append(_NumberSums.of(*own))
        return Tally(target, len(answers), sums)

    def __add__(self, other: Tally) -> Tally:
        if not (self.rows and other.rows):
            return self if self.rows else other
        sums = [ours + theirs for ours, theirs in zip(self.sums, other.sums, strict=True)]
        return Tally(self.target, self.rows + other.rows, sums)

    def score(self) -> Score:
        named = zip(self.target.names, self.sums, strict=True)
        targets = [{"target": name, **sums.figures()} for name, sums in named]
        return Score(self.target.task, self.rows, targets)


@dataclass(frozen=True)
class _ClassSums:
    labels: list[Any]
    sums: dict[str, Any]

    @staticmethod
    def of(
        labels: list[Any],
        probabilities: NDArray,
        truth: NDArray,
        baseline: NDArray,
        weights: NDArray,
    ) -> _ClassSums:
        """A label that training never saw is -1, and counts as a mistake."""
        count, known = len(labels), truth >= 0
        predicted = probabilities.argmax(-1)
        right = predicted == truth
        given = np.where(known, probabilities[np.arange(len(truth)), truth], 0)
        sums = {
            "weight": weights.sum(),
            "squared_weight": weights @ weights,
            "right": (weights * right).sum(),
            "baseline": (weights * (baseline == truth)).sum(),
            "loss": weights @ -np.log(np.maximum(given, _LEAST_PROBABILITY)),
            "hits": np.bincount(predicted, weights * right, count),
            "claimed": np.bincount(predicted, weights, count),
            "actual": np.bincount(truth[known], weights[known], count),
            "rows": np.bincount(truth[known], minlength=count),
        }
        if count == 2:
            sums["ranked"] = _by_class(probabilities[known, 1], truth[known], weights[known])
        if count <= MOST_CLASSES_CONFUSED:
            cells = np.bincount(truth[known] * count + predicted[known], minlength=count * count)
            sums["confusion"] = cells.reshape(count, count)
        return _ClassSums(labels, sums)

    def __add__(self, other: _ClassSums) -> _ClassSums:
        return _ClassSums(self.labels, {key: x + other.sums[key] for key, x in self.sums.items()})

    def figures(self) -> dict[str, Any]:
        sums, weight = self.sums, self.sums["weight"]
        hits, claimed, actual = sums["hits"], sums["claimed"], sums["actual"]
        accuracy = float(sums["right"] / weight)
        recalls = hits[actual > 0] / actual[actual > 0]
        effective_rows = float(weight**2 / sums["squared_weight"])
        figures = {
            "accuracy": accuracy,
            "accuracy_interval": _wilson_interval(accuracy, effective_rows),
            "baseline_accuracy": float(sums["baseline"] / weight),
            "balanced_accuracy": float(recalls.mean()) if recalls.size else 0.0,
            "log_loss": float(sums["loss"] / weight),
            "classes": [
                {
                    "label": label,
                    "rows": int(sums["rows"][at]),
                    "precision": _ratio(hits[at], claimed[at]),
                    "recall": _ratio(hits[at], actual[at]),
                    "f1": _ratio(2 * hits[at], claimed[at] + actual[at]),
                }
                for at, label in enumerate(self.labels)
            ],
        }
        if "ranked" in sums and actual.all():
            figures["auc"] = _area(sums["ranked"])
        if "confusion" in sums:
            figures["confusion"] = sums["confusion"].tolist()
        return figures


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def _wilson_interval(share: float, rows: float) -> list[float]:
    """The 95% interval of a share (Wilson, 1927), which stays honest at 0 and 1."""
    pull = _NORMAL_95**2 / rows
    reach = math.sqrt(pull * share * max(1 - share, 0) + pull**2 / 4)
    ends = ((share + pull / 2 + side * reach) / (1 + pull) for side in (-1, 1))
    return [min(max(end, 0.0), 1.0) for end in ends]


def area_under_curve(scores: NDArray, truth: NDArray, shares: NDArray) -> float:
    """The chance that a row of class 1 outscores one of class 0. A tie counts half."""
    return _area(_by_class(scores, truth, shares))


def _by_class(scores: NDArray, truth: NDArray, weights: NDArray) -> Ranked:
    return Ranked(scores, np.array([weights * (truth == label) for label in (0, 1)]))


def _area(ranked: Ranked) -> float:
    negative, positive = ranked.distinct().weights
    beaten = negative.cumsum() - negative / 2
    return float(positive @ beaten / (positive.sum() * negative.sum()))


def root_mean_square(values: NDArray, shares: NDArray) -> float:
    """With shares that sum to 1. It is right even where the squares would overflow or vanish."""
    size = float(np.abs(values).max())
    return size * math.sqrt(shares @ (values / size) ** 2) if size else 0.0


def number_figures(
    predicted: NDArray, truth: NDArray, baseline: NDArray, shares: NDArray
) -> dict[str, Any]:
    return _NumberSums.of(predicted, truth, baseline, shares).figures()


@dataclass(frozen=True)
class _NumberSums:
    """Each chunk's own figures, as a list for each. They are weighed together at the end."""

    lists: dict[str, list[float]]
    residuals: Ranked

    @staticmethod
    def of(predicted: NDArray, truth: NDArray, baseline: NDArray, weights: NDArray) -> _NumberSums:
        residuals, shares = truth - predicted, weights / weights.sum()
        own = {
            "weight": weights.sum(),
            "rmse": root_mean_square(residuals, shares),
            "baseline_rmse": root_mean_square(truth - baseline, shares),
            "mae": shares @ np.abs(residuals),
            "mean_residual": shares @ residuals,
            "mean": shares @ truth,
            "spread": root_mean_square(truth - shares @ truth, shares),
        }
        lists = {key: [value] for key, value in own.items()}
        lists["truth_ends"] = [truth.min(), truth.max()]
        lists["residual_ends"] = [residuals.min(), residuals.max()]
        return _NumberSums(lists, Ranked(residuals, np.ones((1, len(truth)))))

    def __add__(self, other: _NumberSums) -> _NumberSums:
        lists = {key: own + other.lists[key] for key, own in self.lists.items()}
        return _NumberSums(lists, self.residuals + other.residuals)

    def figures(self) -> dict[str, Any]:
        each = {key: np.array(values) for key, values in self.lists.items()}
        shares = each["weight"] / each["weight"].sum()
        rmse = root_mean_square(each["rmse"], shares)
        between = root_mean_square(each["mean"] - shares @ each["mean"], shares)
        spread = math.hypot(root_mean_square(each["spread"], shares), between)
        percentiles = zip(map(str, RESIDUAL_PERCENTILES), self._percentiles(), strict=True)
        return {
            "rmse": rmse,
            "baseline_rmse": root_mean_square(each["baseline_rmse"], shares),
            "mae": float(shares @ each["mae"]),
            "r2": 1 - (rmse / spread) ** 2 if np.ptp(each["truth_ends"]) else None,
            "mean_residual": float(shares @ each["mean_residual"]),
            "residual_percentiles": dict(percentiles),
        }

    def _percentiles(self) -> list[float]:
        ranked, ends = self.residuals, self.lists["residual_ends"]
        if ranked.is_exact:
            return list(map(float, np.percentile(ranked.values, RESIDUAL_PERCENTILES)))
        levels, weights = RESIDUAL_PERCENTILES[1:-1], ranked.weights[0]
        inner = np.percentile(ranked.values, levels, weights=weights, method="inverted_cdf")
        return list(map(float, [min(ends), *inner, max(ends)]))
