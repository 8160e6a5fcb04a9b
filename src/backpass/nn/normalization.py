"""Layers that hold their outputs to a learned mean and spread."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from backpass.errors import SettingError, ShapeError
from backpass.graph.context import current_trace
from backpass.graph.elementwise import maximum, sqrt, stop_gradient, where
from backpass.graph.functions import full
from backpass.graph.parameter import Parameter, Statistic
from backpass.graph.random import is_training
from backpass.graph.tensor import ROWS, Array, NDArray
from backpass.graph.trace import setting
from backpass.nn.initializers import zeros
from backpass.nn.module import Module
from backpass.nn.sequences import CHANNELS_FIRST, fill_padding
from backpass.settings import check_count, check_number


def _ones(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray:
    return np.ones(shape)


class _Normalization(Module):
    def __init__(self, features: int, *, epsilon: float = 1e-5, dtype: Any = np.float32) -> None:
        self.features = check_count("features", features)
        self.epsilon = check_number("epsilon", epsilon, above=0)
        self.gain: Array = Parameter(shape=(features,), init=_ones, dtype=dtype)
        self.bias: Array = Parameter(shape=(features,), init=zeros, dtype=dtype)

    def _check_features(self, x: Array) -> None:
        if x.shape[-1:] != (self.features,):
            hint = f" {CHANNELS_FIRST}" if x.ndim > 2 and x.shape[1] == self.features else ""
            raise ShapeError(
                f"{type(self).__name__}({self.features}) expects {self.features} features on the "
                f"last axis, but its input has shape {x.shape}.{hint}"
            )

    def _rescaled(self, centred: Array, variance: Array) -> Array:
        return centred * (1 / sqrt(variance + self.epsilon) * self.gain) + self.bias


class LayerNorm(_Normalization):
    """`(x - mean) / sqrt(variance + epsilon) * gain + bias`, with statistics of the last axis."""

    def forward(self, x: Array) -> Array:
        self._check_features(x)
        centred = x - x.mean(-1, keepdims=True)
        return self._rescaled(centred, (centred * centred).mean(-1, keepdims=True))


class BatchNorm(_Normalization):
    """`(x - mean) / sqrt(variance + epsilon) * gain + bias` for each channel (Ioffe, 2015).

    A training step uses the batch's statistics, and moves the running `mean` and `variance` by the
    share `momentum` towards them. Inference uses the running ones, and so does a frozen layer.
    """

    def __init__(
        self,
        features: int,
        *,
        momentum: float = 0.1,
        epsilon: float = 1e-5,
        dtype: Any = np.float32,
    ) -> None:
        super().__init__(features, epsilon=epsilon, dtype=dtype)
        self.momentum = check_number("momentum", momentum, above=0, below=1)
        statistic = functools.partial(Statistic, shape=(features,), dtype=dtype)
        self.mean: Array = statistic(init=zeros)
        self.variance: Array = statistic(init=_ones)

    def forward(self, x: Array, lengths: Array = None) -> Array:
        self._check_features(x)
        x = fill_padding(x, lengths)
        frozen = not any(parameter.trainable for parameter in self._parameters.values())
        if frozen or not is_training():
            return self._rescaled(x - self.mean, self.variance)
        axes = range(x.ndim - 1)
        rows = full((), 1, x.dtype) * x.shape[0] if lengths is None else lengths.sum()
        count = (rows * int(np.prod(x.shape[1 if lengths is None else 2 : -1]))).astype(x.dtype)
        if current_trace().batch_size == 1 and x.size == ROWS * self.features:
            raise SettingError(
                "BatchNorm learns nothing from batches of one row, since one value is always its "
                "own mean. Use a larger batch_size, or LayerNorm."
            )
        mean = x.sum(axes) / count
        centred = fill_padding(x - mean, lengths)
        variance = (centred * centred).sum(axes) / count
        self._follow(stop_gradient(mean), stop_gradient(variance), count)
        return self._rescaled(centred, variance)

    def _follow(self, mean: Array, variance: Array, count: Array) -> None:
        # One value, as in a last batch of one row, says nothing about the spread.
        share = where(count > 1, setting(self.momentum, mean.dtype), 0)
        unbiased = variance * (count / maximum(count - 1, 1))
        self.mean = self.mean + share * (mean - self.mean)
        self.variance = self.variance + share * (unbiased - self.variance)
