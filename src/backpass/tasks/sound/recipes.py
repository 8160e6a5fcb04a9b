"""The networks for sounds. They take log mel bands, as (n, frames, bands)."""

from __future__ import annotations

import math

import numpy as np

from backpass import nn
from backpass.graph.context import active_trace
from backpass.graph.random import is_training, random_uniform
from backpass.graph.tensor import Array, NDArray
from backpass.tasks.media.layers import RandomWarp, Standardise, convolutions, dense_layers
from backpass.tasks.media.recipe import Recipe
from backpass.tasks.media.settings import MediaSettings


class RandomVoice(nn.Module):
    """Give spectra a channel axis. In training, vary their pace, pitch and microphone."""

    def __init__(self, colouring: float = 0.5) -> None:
        self.warp, self.colouring = RandomWarp((0.12, 0.03), (0.25, 0.06)), colouring

    def forward(self, spectra: Array) -> Array:
        if is_training() and (trace := active_trace()) is not None:
            rows, _, bands = spectra.shape
            ripples = np.cos(np.pi * np.outer(np.arange(4), np.linspace(0, 1, bands)))
            gains = (random_uniform((rows, 1, len(ripples))) * 2 - 1) * self.colouring
            # A plain array might change, and would have the step traced again for every round.
            spectra = spectra + gains @ trace.fixed(ripples.astype(np.float32))
        return self.warp(spectra[..., None])


def convolutional(spectra: NDArray, outputs: int, settings: MediaSettings) -> nn.Sequential:
    layers, shape = convolutions((*spectra.shape[1:], 1), settings.layers or (16, 32, 64, 64))
    return nn.Sequential(
        Standardise(spectra),
        RandomVoice(),
        *layers,
        nn.MaxPool2d((shape[0], 1)),
        nn.Flatten(),
        nn.Dropout(0.2),
        nn.Dense(math.prod(shape[1:]), outputs),
    )


def dense(spectra: NDArray, outputs: int, settings: MediaSettings) -> nn.Sequential:
    widths = (256, 128, 128, 128) if settings.layers is None else settings.layers
    inputs = math.prod(spectra.shape[1:])
    return nn.Sequential(
        Standardise(spectra),
        RandomVoice(0.2),
        nn.Flatten(),
        *dense_layers(inputs, widths, 0.0),
        nn.Dense([inputs, *widths][-1], outputs),
    )


RECIPES = {
    "convolutional": Recipe(convolutional, steps=600, rate=5e-3, weight_decay=0.05, smoothing=0.05),
    "dense": Recipe(dense, steps=2000, rate=3e-3, weight_decay=0.05, smoothing=0.05, goes_on=False),
}
