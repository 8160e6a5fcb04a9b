"""Embeddings: train a classifier, freeze it, and train a last layer on triplets."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from backpass import losses, nn, optim
from backpass.data import Target
from backpass.data.columns import NumberColumn
from backpass.errors import DataError, SettingError
from backpass.graph.elementwise import sqrt
from backpass.graph.functions import concatenate
from backpass.graph.reductions import einsum
from backpass.graph.tensor import Array, NDArray
from backpass.tasks.fitted import FittedModel
from backpass.tasks.heads import frozen
from backpass.tasks.media.embedder import Embedder, identity_means, pair_distances, score_pairs
from backpass.tasks.media.layers import some_rows
from backpass.tasks.media.problem import Classifier, MediaProblem
from backpass.tasks.media.settings import MediaSettings
from backpass.tasks.scores import Score
from backpass.train import samplers
from backpass.train.trainer import Trainer

FEWEST_IDENTITIES = 10
_CLASSIFIER_STEPS = 300
_LAYERS_USED = 2
_BANDS = 6
_SHRINKAGE = 0.25


class Description(nn.Module):
    """What the first layers of a frozen classifier see, averaged in overlapping bands.

    Later layers know the identities of training too well to describe anyone else. An image's bands
    run from side to side, and a sound's along time.
    """

    def __init__(self, classifier: Any, examples: NDArray, flip: bool) -> None:
        ends = [at + 1 for at, layer in enumerate(classifier.layers) if isinstance(layer, nn.ReLU)]
        spans = itertools.pairwise([0, *ends[:_LAYERS_USED]])
        self.stages = tuple(classifier[start:end].freeze() for start, end in spans)
        self.flip, self.along = flip, 2 if examples.ndim == 4 else 1
        self.scale = frozen(np.ones(len(self.stages)), np.float32)
        # Each layer is to count alike, whatever its size.
        spreads = np.sqrt([part.var(0).sum() for part in self(some_rows(examples))])
        self.scale = 1 / np.where(spreads > 0, spreads, 1)

    def forward(self, x: Array) -> list[Array]:
        views, parts = [x, x[:, :, ::-1]] if self.flip else [x], []
        for at, stage in enumerate(self.stages):
            views = [stage(view) for view in views]
            profile: Array = sum(view.mean(self.along) for view in views) * self.scale[at]
            banded = einsum("npc,pb->nbc", profile, _bands(profile.shape[1]))
            parts.append(banded.reshape(x.shape[0], -1))
        return parts


def _bands(length: int) -> NDArray:
    places = (np.arange(length) + 0.5) / length * _BANDS
    distances = places[:, None] - np.arange(_BANDS) - 0.5
    return np.asarray(np.exp(-2 * distances**2), np.float32)


class OnSphere(nn.Module):
    """A dense layer whose outputs are scaled to a length of 1.

    It starts by shrinking the directions in which one identity varies (Hatch and others, 2006),
    and keeping the principal components of what is left.
    """

    def __init__(self, examples: NDArray, identities: NDArray, width: int) -> None:
        centre = examples.mean(0, np.float64)
        centred = examples - centre
        within = centred - identity_means(centred, identities)
        variances, axes = np.linalg.eigh(within.T @ within)
        whitening = axes / np.sqrt(variances.clip(0) + (_SHRINKAGE * variances.mean() or 1))
        whitened = centred @ whitening
        weight = whitening @ np.linalg.eigh(whitened.T @ whitened)[1][:, ::-1][:, :width]
        weight = np.pad(weight, ((0, 0), (0, width - weight.shape[1])))
        self.centre = frozen(centre, np.float32)
        self.weight: Array = nn.Parameter(weight / np.sqrt(np.mean(weight**2)))

    def forward(self, x: Array) -> Array:
        x = (x - self.centre) @ self.weight
        return x / sqrt((x * x).sum(1, keepdims=True) + 1e-12)


def _joined(parts: list[Array]) -> Array:
    return concatenate(parts, 1)


def learn_triplets(network: nn.Module, x: NDArray, identities: NDArray, seed: int) -> None:
    def objective(model: nn.Module, batch: tuple[Array, ...]) -> Array:
        anchor, alike, unlike = map(model, batch[:3])
        return losses.triplet(anchor, alike, unlike, margin=0.5)

    epochs = 20
    optimizer = optim.Adam(2e-3, schedule=optim.linear_decay(epochs * math.ceil(len(x) / 32)))
    options: dict[str, Any] = {"sampler": samplers.triplets, "seed": seed, "progress": False}
    Trainer(network, None, optimizer, objective=objective, **options).train(x, identities, epochs)


class EmbeddingProblem(MediaProblem):
    """Each class is an identity, such as a person. Whole identities are held out."""

    def __init__(self, kind: str, source: Any, settings: MediaSettings, **labels: Any) -> None:
        if labels.get("groups") is not None:
            raise SettingError(
                "An embedding is scored on unseen identities, so it takes no groups."
            )
        if settings.recipe != "convolutional":
            raise SettingError("An embedding is made from the convolutional recipe.")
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
        self.recipe = replace(self.recipe, steps=_CLASSIFIER_STEPS)
        self._threshold: float | None = None

    def _fit(self, rows: NDArray, seconds: float | None, start: Classifier | None) -> FittedModel:
        """The classifier is quick to train, and partly frozen afterwards, so it starts afresh."""
        width, seed = int(self.settings.embedding or 0), self.settings.seed
        classifier, outcome = self.train_classifier(rows, self.make_head(rows), seconds, None)
        examples, identities = self.prepared[rows], self.cases.answers[rows, 0]
        layers = Description(classifier.network, examples, bool(self.settings.flip))
        description = nn.Sequential(layers, _joined)
        described = description(examples)
        last = OnSphere(described, identities, width)
        learn_triplets(last, described, identities, seed)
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
