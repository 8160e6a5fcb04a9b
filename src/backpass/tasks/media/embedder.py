"""A fitted model that gives embeddings, and tells whether two samples are of one identity."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from backpass.data.categories import category_keys
from backpass.errors import DataError, SettingError
from backpass.formats.node_rules import require
from backpass.graph.tensor import NDArray
from backpass.tasks.fitted import FittedModel
from backpass.tasks.media.encoder import MediaEncoder, label_table, one_each
from backpass.tasks.scores import Score, area_under_curve

MOST_SAMPLES_PAIRED = 3000


@dataclass(repr=False, eq=False)
class Embedder(FittedModel):
    """`predict` gives a vector of length 1 for each sample.

    Attributes:
        threshold: Samples up to this distance apart are taken for one identity. It is where false
            accepts and false rejects were equally common among identities held out of training.
    """

    use: ClassVar[str] = "embedding"
    encoder: MediaEncoder
    threshold: float | None

    def distance(self, first: Any, second: Any) -> NDArray:
        """From 0 to 2, for samples pair by pair, or for one sample and each of several."""
        a, b = self.outputs(first), self.outputs(second)
        if len(a) != len(b) and min(len(a), len(b)) > 1:
            raise DataError(f"{len(a)} samples do not pair with {len(b)}. Give as many, or one.")
        return np.linalg.norm(a - b, axis=1)  # type: ignore[no-any-return]

    def verify(self, first: Any, second: Any) -> NDArray:
        """Whether each pair is of one identity."""
        return self.are_same(self.distance(first, second))

    def are_same(self, distances: NDArray) -> NDArray:
        if self.threshold is None:
            raise SettingError("This model has no threshold. Set model.threshold to a distance.")
        return distances <= self.threshold

    def predict_columns(self, data: Any, **options: Any) -> dict[str, NDArray]:
        return dict(zip(self.target.names, self.outputs(data, **options).T, strict=True))

    def evaluate(self, data: Any, y: Any = None, **options: Any) -> Score:
        """Score every pair of the samples, whose identities need not be those of training."""
        (x,), identities = self.labelled(self.encoder.read(data, **options), y)
        distances, same = pair_distances(self.network(x), identities)
        return score_pairs(distances, same, len(x), self.threshold)

    def labelled(self, data: Any, y: Any) -> tuple[tuple[NDArray, ...], NDArray]:
        """The inputs of the samples that have an identity, and a number for that."""
        table = label_table(data, self.encoder.pattern) if y is None else one_each(y, "y", data)
        labels = table.column(table.names[0])
        rows = np.flatnonzero(labels.is_not_null().to_numpy())
        identities = category_keys(labels, keep_case=True).rank("dense").to_numpy()[rows]
        return self.encoder.inputs(data.take(rows)), identities.astype(np.int32)

    def _own_parts(self) -> dict[str, Any]:
        return {"threshold": self.threshold and float(self.threshold)}

    @classmethod
    def _read_own_parts(cls, saved: Mapping[str, Any], model: FittedModel) -> dict[str, Any]:
        threshold = saved["threshold"]
        fits = isinstance(model.encoder, MediaEncoder) and model.task == "numbers"
        require(fits and (threshold is None or math.isfinite(threshold)), "it is no embedding")
        return {"threshold": threshold}


def identity_means(values: NDArray, identities: NDArray) -> NDArray:
    """For each row, the mean of the rows of its identity."""
    sums = np.zeros((identities.max() + 1, values.shape[1]))
    np.add.at(sums, identities, values)
    return sums[identities] / np.bincount(identities)[identities, None]


def pair_distances(embeddings: NDArray, identities: NDArray) -> tuple[NDArray, NDArray]:
    """The distance within each pair, and whether it is of one identity. Copies count once."""
    rows = np.unique(embeddings, axis=0, return_index=True)[1]
    rows = rows[np.argsort(identities[rows], kind="stable")[:MOST_SAMPLES_PAIRED]]
    vectors, (first, second) = embeddings[rows].astype(np.float64), np.triu_indices(len(rows), 1)
    products = vectors @ vectors.T
    squares = products.diagonal()[first] + products.diagonal()[second] - 2 * products[first, second]
    return np.sqrt(np.maximum(squares, 0)), identities[rows][first] == identities[rows][second]


def score_pairs(
    distances: NDArray, same: NDArray, rows: int, threshold: float | None = None
) -> Score:
    """The error rates are at `threshold`, or else at the one where they are equal."""
    if same.all() or not same.any():
        raise DataError("Scoring pairs needs two identities, and two different samples of one.")
    alike, unlike = np.sort(distances[same]), np.sort(distances[~same])

    def error_rates(limits: Any) -> tuple[Any, Any]:
        accepted = np.searchsorted(unlike, limits, "right") / len(unlike)
        return accepted, 1 - np.searchsorted(alike, limits, "right") / len(alike)

    ordered = np.unique(distances)
    limits = np.append((ordered[:-1] + ordered[1:]) / 2, ordered[-1])
    accepts, rejects = error_rates(limits)
    equal = int(np.abs(accepts - rejects).argmin())
    threshold = float(limits[equal]) if threshold is None else threshold
    false_accepts, false_rejects = map(float, error_rates(threshold))
    figures = {
        "pairs": len(same),
        "auc": area_under_curve(-distances, same, np.ones(len(same))),
        "equal_error_rate": float(accepts[equal] + rejects[equal]) / 2,
        "equal_error_threshold": float(limits[equal]),
        "threshold": threshold,
        "false_accepts": false_accepts,
        "false_rejects": false_rejects,
    }
    return Score("pairs", rows, [figures])
