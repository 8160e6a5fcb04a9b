"""The first part of a sound's network: from frames of samples to log mel bands."""

from __future__ import annotations

import numpy as np

from backpass.graph.elementwise import log
from backpass.graph.tensor import Array, NDArray
from backpass.nn.module import Module
from backpass.tasks.heads import frozen

BANDS = 32
_LOWEST, _HIGHEST_SHARE = 60.0, 0.475
"""In hertz, and of the rate. Above that, recordings differ by the filters that resampled them."""
_FLOOR = 1e-4


class LogMel(Module):
    """A Hann window, the Fourier transform as a product, and mel bands of the clip's mean power."""

    def __init__(self, rate: int, window: int) -> None:
        times, bins = np.arange(window), np.arange(window // 2)
        hann = np.sin(np.pi * (times + 0.5) / window)[:, None] ** 2
        angles = 2 * np.pi / window * np.outer(times, bins)
        self.cosines = frozen(hann * np.cos(angles), np.float32)
        self.sines = frozen(hann * np.sin(angles), np.float32)
        self.bands = frozen(mel_bands(bins * rate / window, rate), np.float32)

    def forward(self, frames: Array) -> Array:
        real, imaginary = frames @ self.cosines, frames @ self.sines
        power = (real * real + imaginary * imaginary) @ self.bands
        return log(power / (power.mean((1, 2), keepdims=True) + 1e-30) + _FLOOR)


def mel_bands(frequencies: NDArray, rate: int) -> NDArray:
    """Overlapping triangles, evenly spaced in log(1 + f / 700), as (frequencies, bands)."""
    edges = np.linspace(np.log1p(_LOWEST / 700), np.log1p(_HIGHEST_SHARE * rate / 700), BANDS + 2)
    distances = np.abs(np.log1p(frequencies / 700)[:, None] - edges[1:-1]) / (edges[1] - edges[0])
    return np.maximum(1 - distances, 0)  # type: ignore[no-any-return]
