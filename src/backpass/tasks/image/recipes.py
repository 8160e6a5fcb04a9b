"""The networks for images."""

from __future__ import annotations

import math

import numpy as np

from backpass import nn
from backpass.graph.elementwise import sqrt, stop_gradient, where
from backpass.graph.functions import concatenate
from backpass.graph.random import is_training
from backpass.graph.scan import scan
from backpass.graph.tensor import Array, NDArray
from backpass.tasks.heads import evaluate, frozen
from backpass.tasks.media.layers import (
    RandomWarp,
    Standardise,
    convolutions,
    dense_layers,
    draw,
    some_rows,
)
from backpass.tasks.media.recipe import Recipe
from backpass.tasks.media.settings import MediaSettings
from backpass.tasks.table.features import Projection

_HALVINGS = 20
_MOST_COMPONENTS = 64


class RandomFlip(nn.Module):
    """In training, mirror half of the images from left to right."""

    def forward(self, x: Array) -> Array:
        return where(draw(x, 1, 3) < 0, x[:, :, ::-1], x) if is_training() else x


def convolutional(images: NDArray, outputs: int, settings: MediaSettings) -> nn.Sequential:
    halvings = max(math.ceil(math.log2(max(images.shape[1:3]) / 5)), 2)
    usual = [*[16] * (halvings - 2), 32, 64, 64]
    layers, shape = convolutions(images.shape[1:], settings.layers or usual)
    return nn.Sequential(
        Standardise(images),
        *([RandomFlip()] if settings.flip else []),
        RandomWarp((0.06, 0.06), (0.12, 0.12), slant=0.2),
        *layers,
        nn.Flatten(),
        nn.Dropout(0.2),
        nn.Dense(math.prod(shape), outputs),
    )


class IntensityStatistics(nn.Module):
    """For each channel: mean, median, variance, extremes, and the correlations of neighbours."""

    def forward(self, images: Array) -> Array:
        mean = images.mean((1, 2))
        centred = images - mean[:, None, None]
        variance = (centred * centred).mean((1, 2))
        low, high = images.min((1, 2)), images.max((1, 2))
        pairs = [(centred[:, 1:], centred[:, :-1]), (centred[:, :, 1:], centred[:, :, :-1])]
        correlations = [
            (a * b).mean((1, 2)) / (variance + 1e-12) for a, b in pairs if all(a.shape[1:])
        ]
        median = _median(*map(stop_gradient, (images, low, high)))
        return concatenate([mean, median, variance, low, high, *correlations], 1)


def _median(images: Array, low: Array, high: Array) -> Array:
    """By bisection, as a graph cannot sort."""

    def halve(ends: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
        middle = (ends[0] + ends[1]) / 2
        is_above = where(images <= middle[:, None, None], 1.0, 0.0).mean((1, 2)) >= 0.5
        return (where(is_above, ends[0], middle), where(is_above, middle, ends[1])), None

    return scan(halve, (low, high), length=_HALVINGS)[0][1]


class StatisticsAndComponents(nn.Module):
    """An image's standardised intensity statistics, and its leading principal components."""

    def __init__(self, images: NDArray, keep: float | None) -> None:
        images = some_rows(images)
        self.statistics = IntensityStatistics()
        (figures,) = evaluate(self.statistics, [images])
        pixels = images.reshape(len(images), -1).astype(np.float64)
        keep = keep or min(_MOST_COMPONENTS, *pixels.shape)
        self.projection = Projection(pixels, np.ones(len(pixels)), keep)
        # Each statistic has units of its own, so one that is constant must not set their scale.
        self.mean = frozen(figures.mean(0), np.float32)
        self.scale = frozen(
            1 / np.where(np.ptp(figures, 0) > 0, figures.std(0), np.inf), np.float32
        )
        self.width = figures.shape[1] + self.projection.weight.shape[1]

    def forward(self, images: Array) -> Array:
        figures = (self.statistics(images) - self.mean) * self.scale
        components = self.projection(images.reshape(images.shape[0], -1))
        return concatenate([figures / sqrt(1 + figures * figures), components], 1)


def statistics(images: NDArray, outputs: int, settings: MediaSettings) -> nn.Sequential:
    scaling = Standardise(images)
    features = StatisticsAndComponents(evaluate(scaling, [some_rows(images)])[0], settings.pca)
    widths = (256,) if settings.layers is None else settings.layers
    return nn.Sequential(
        scaling,
        *([RandomFlip()] if settings.flip else []),
        RandomWarp((0.04, 0.04), (0.06, 0.06)),
        features,
        *dense_layers(features.width, widths, 0.2),
        nn.Dense([features.width, *widths][-1], outputs),
    )


RECIPES = {
    "convolutional": Recipe(convolutional, steps=800, rate=5e-3, weight_decay=0.05, smoothing=0.05),
    "statistics": Recipe(statistics, steps=1000, rate=5e-3, weight_decay=0.05, smoothing=0.05),
}
