"""How good predictions are, beside those of a trivial baseline."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

import numpy as np

from backpass.data import Target
from backpass.graph.tensor import NDArray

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
    weights = np.ones(len(answers)) if weights is None else weights
    shares = weights / weights.sum()
    baseline = np.broadcast_to(baseline, answers.shape)
    targets = []
    for column, name in enumerate(target.names):
        own = (outputs[:, column], answers[:, column], baseline[:, column], shares)
        if target.task == "classes":
            figures = _class_figures(target.classes[column].tolist(), *own)
        else:
            figures = number_figures(*own)
        targets.append({"target": name, **figures})
    return Score(target.task, len(answers), targets)


def _class_figures(
    labels: list[Any], probabilities: NDArray, truth: NDArray, baseline: NDArray, shares: NDArray
) -> dict[str, Any]:
    """A label that training never saw is -1, and counts as a mistake."""
    count, known = len(labels), truth >= 0
    predicted = probabilities.argmax(-1)
    right = predicted == truth
    hits = np.bincount(predicted, shares * right, count)
    claimed = np.bincount(predicted, shares, count)
    actual = np.bincount(truth[known], shares[known], count)
    rows = np.bincount(truth[known], minlength=count)
    accuracy = float(np.average(right, weights=shares))
    given = np.where(known, probabilities[np.arange(len(truth)), truth], 0)
    recalls = hits[actual > 0] / actual[actual > 0]
    figures = {
        "accuracy": accuracy,
        "accuracy_interval": _wilson_interval(accuracy, 1 / float(shares @ shares)),
        "baseline_accuracy": float(np.average(baseline == truth, weights=shares)),
        "balanced_accuracy": float(recalls.mean()) if recalls.size else 0.0,
        "log_loss": float(shares @ -np.log(np.maximum(given, _LEAST_PROBABILITY))),
        "classes": [
            {
                "label": label,
                "rows": int(rows[at]),
                "precision": _ratio(hits[at], claimed[at]),
                "recall": _ratio(hits[at], actual[at]),
                "f1": _ratio(2 * hits[at], claimed[at] + actual[at]),
            }
            for at, label in enumerate(labels)
        ],
    }
    if count == 2 and actual.all():
        figures["auc"] = area_under_curve(probabilities[known, 1], truth[known], shares[known])
    if count <= MOST_CLASSES_CONFUSED:
        cells = np.bincount(truth[known] * count + predicted[known], minlength=count * count)
        figures["confusion"] = cells.reshape(count, count).tolist()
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
    _, ranks = np.unique(scores, return_inverse=True)
    negative, positive = (np.bincount(ranks, shares * (truth == label)) for label in (0, 1))
    beaten = negative.cumsum() - negative / 2
    return float(positive @ beaten / (positive.sum() * negative.sum()))


def root_mean_square(values: NDArray, shares: NDArray) -> float:
    """With shares that sum to 1. It is right even where the squares would overflow or vanish."""
    size = float(np.abs(values).max())
    return size * math.sqrt(shares @ (values / size) ** 2) if size else 0.0


def number_figures(
    predicted: NDArray, truth: NDArray, baseline: NDArray, shares: NDArray
) -> dict[str, Any]:
    residuals = truth - predicted
    rmse = root_mean_square(residuals, shares)
    spread = root_mean_square(truth - shares @ truth, shares)
    percentiles = np.percentile(residuals, RESIDUAL_PERCENTILES).tolist()
    return {
        "rmse": rmse,
        "baseline_rmse": root_mean_square(truth - baseline, shares),
        "mae": float(shares @ np.abs(residuals)),
        "r2": 1 - (rmse / spread) ** 2 if truth.min() < truth.max() else None,
        "mean_residual": float(shares @ residuals),
        "residual_percentiles": dict(zip(map(str, RESIDUAL_PERCENTILES), percentiles, strict=True)),
    }
