"""Layers that the recipes for images and sounds share."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from backpass import nn
from backpass.graph.elementwise import clip, maximum
from backpass.graph.indexing import iota
from backpass.graph.random import is_training, random_uniform
from backpass.graph.reductions import einsum
from backpass.graph.tensor import Array, NDArray
from backpass.tasks.heads import frozen

_MOST_ROWS_SUMMARISED = 2048


def some_rows(values: NDArray) -> NDArray:
    """Evenly spaced ones, enough for a mean or for principal components."""
    return values[:: -(-len(values) // _MOST_ROWS_SUMMARISED)]


class Standardise(nn.Module):
    """Each entry of the last axis, in standard deviations from its mean in training."""

    def __init__(self, examples: NDArray) -> None:
        columns = some_rows(examples).reshape(-1, examples.shape[-1])
        mean, spread = columns.mean(0, np.float64), columns.std(0, np.float64)
        spread = np.maximum(spread, 1e-3 * spread.max() or 1)
        self.mean, self.scale = frozen(mean, np.float32), frozen(1 / spread, np.float32)

    def forward(self, x: Array) -> Array:
        return (x - self.mean) * self.scale


def draw(x: Array, limit: float, axes: int = 2) -> Array:
    """A number within `limit` of 0 for each sample, with more axes of length 1."""
    return (random_uniform((x.shape[0], *[1] * axes)) * 2 - 1) * limit


class RandomWarp(nn.Module):
    """In training, move, stretch and slant each (height, width, channels) sample a little.

    Each limit is a share of the size, for the height and then the width. Each axis is resampled in
    turn, by a product with the weights of linear interpolation. The edges extend outwards.
    """

    def __init__(self, shift: Sequence[float], stretch: Sequence[float], slant: float = 0) -> None:
        self.limits, self.slant = tuple(zip(shift, stretch, strict=True)), slant

    def forward(self, x: Array) -> Array:
        if not is_training():
            return x
        for shift, stretch in self.limits:
            x = self._down_columns(x, shift, stretch).transpose(0, 2, 1, 3)
        return x

    def _down_columns(self, x: Array, shift: float, stretch: float) -> Array:
        height, width = x.shape[1:3]
        place = _from_centre(height)[:, None] * (1 + draw(x, stretch)) + draw(x, shift * height)
        if self.slant:
            place = place + _from_centre(width) * draw(x, self.slant)
        place = clip(place, (1 - height) / 2, (height - 1) / 2)
        weights = maximum(1 - abs(place[:, None] - _from_centre(height)[:, None, None]), 0)
        if self.slant:
            return (weights[..., None] * x[:, :, None]).sum(1)
        return einsum("nij,niwc->njwc", weights[..., 0], x)


def _from_centre(length: int) -> Array:
    return iota((length,), 0).astype("float32") - (length - 1) / 2


def convolutions(shape: Sequence[int], widths: Sequence[int]) -> tuple[list[nn.Module], list[int]]:
    """3x3 layers that halve the image while it is large, and the shape that they leave."""
    height, width, channels = shape
    layers: list[nn.Module] = []
    for wanted in widths:
        layers.append(nn.Conv2d(channels, wanted, 3, padding=1, bias=False))
        pool = (1 + (height > 5), 1 + (width > 5))
        # Pooling first leaves a quarter as much to normalise.
        layers += [nn.MaxPool2d(pool)] if max(pool) > 1 else []
        layers += [nn.BatchNorm(wanted), nn.ReLU()]
        height, width, channels = height // pool[0], width // pool[1], wanted
    return layers, [height, width, channels]


def dense_layers(inputs: int, widths: Sequence[int], dropout: float) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for before, after in zip([inputs, *widths], widths, strict=False):
        layers += [nn.Dense(before, after, bias=False), nn.BatchNorm(after), nn.ReLU()]
        layers += [nn.Dropout(dropout)] if dropout else []
    return layers
