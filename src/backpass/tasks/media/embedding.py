"""Embeddings: train a classifier, freeze it, and train a last layer on triplets."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from backpass import nn
from backpass.data import Target
from backpass.data.columns import NumberColumn
from backpass.errors import DataError, SettingError
from backpass.graph.elementwise import sqrt
from backpass.graph.tensor import Array, NDArray
from backpass.tasks.fitted import FittedModel
from backpass.tasks.heads import frozen
from backpass.tasks.media.embedder import Embedder, learn_triplets, pair_distances, score_pairs
from backpass.tasks.media.problem import MediaProblem
from backpass.tasks.media.settings import MediaSettings
from backpass.tasks.scores import Score

FEWEST_IDENTITIES = 10
RATE, STEPS, DROPOUT, CUT = 1e-3, 500, 0.3, 3


class Description(nn.Module):
    """What a frozen classifier sees in a sample, averaged with its mirror image if wanted."""

    def __init__(self, classifier: Any, flip: bool) -> None:
        self.layers, self.flip = classifier[:-2].freeze(), flip

    def forward(self, x: Array) -> Array:
        return (self.layers(x) + self.layers(x[:, :, ::-1])) / 2 if self.flip else self.layers(x)


class OnSphere(nn.Module):
    """A dense layer whose outputs are scaled to a length of 1."""

    def __init__(self, examples: NDArray, width: int) -> None:
        self.centre = frozen(examples.mean(0), np.float32)
        self.dropout = nn.Dropout(DROPOUT)
        self.dense = nn.Dense(examples.shape[1], width, bias=False)

    def forward(self, x: Array) -> Array:
        x = self.dense(self.dropout(x - self.centre))
        return x / sqrt((x * x).sum(1, keepdims=True) + 1e-12)


class EmbeddingProblem(MediaProblem):
    """Each class is an identity, such as a person. Whole identities are held out."""

    def __init__(self, kind: str, source: Any, settings: MediaSettings, **labels: Any) -> None:
        if labels.get("groups") is not None:
            raise SettingError(
                "An embedding is scored on unseen identities, so it takes no groups."
            )
        if kind == "image" and settings.flip is None:
            settings = replace(settings, flip=True)
        super().__init__(kind, source, settings, **labels)
        identities = self.cases.answers[:, 0]
        if (count := int((np.bincount(identities) > 1).sum())) < FEWEST_IDENTITIES:
            raise DataError(
                f"An embedding needs {FEWEST_IDENTITIES} identities with two samples or more, so "
                f"that some can be held out to set its threshold. There are {count}."
            )
        self.cases = replace(self.cases, groups=identities)
        self._threshold: float | None = None

    def fit(self, rows: NDArray, seconds: float | None = None) -> FittedModel:
        width, seed = int(self.settings.embedding or 0), self.settings.seed
        classifier, outcome = self.train_classifier(rows, self.make_head(rows), seconds)
        # A copy, as the classifier's own checkpoints must stay as they are.
        description = Description(copy.deepcopy(classifier.network), bool(self.settings.flip))
        described = description(self.prepared[rows])
        last = OnSphere(described, width)
        learn_triplets(last, described, self.cases.answers[rows, 0], STEPS, RATE, seed)
        target = Target(tuple(NumberColumn(f"embedding {at + 1}", "") for at in range(width)))
        network, facts = self.whole(description, last), self.facts(rows, outcome)
        return Embedder(self.encoder, target, network, [0.0] * width, facts, self._threshold)

    def score(self, trials: list[tuple[FittedModel, NDArray]]) -> Score:
        """This also sets the threshold, of these models and of those that are fitted later."""
        pairs = [
            pair_distances(model.outputs(self.take(rows)), self.cases.answers[rows, 0])
            for model, rows in trials
        ]
        distances, same = map(np.concatenate, zip(*pairs, strict=True))
        score = score_pairs(distances, same, sum(len(rows) for _, rows in trials))
        self._threshold = score["threshold"]
        for model, _ in trials:
            assert isinstance(model, Embedder)
            model.threshold = self._threshold
        return score
