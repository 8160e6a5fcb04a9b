"""Ways to draw starting weights. Each is a function `(rng, shape) -> array`.

The last axis of a weight is its outputs, and all others together are its inputs.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from backpass.errors import SettingError
from backpass.graph.parameter import Initializer
from backpass.graph.tensor import NDArray


def _fan_in(shape: tuple[int, ...]) -> int:
    return math.prod(shape[:-1])


def zeros(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray:
    """All zero."""
    return np.zeros(shape)


def lecun(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray:
    """Normal with variance 1 / inputs (LeCun and others, 1998). It suits SELU."""
    return rng.normal(0, math.sqrt(1 / _fan_in(shape)), shape)


def glorot(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray:
    """Uniform with variance 2 / (inputs + outputs) (Glorot and Bengio, 2010)."""
    limit = math.sqrt(6 / (_fan_in(shape) + math.prod(shape[:-2]) * shape[-1]))
    return rng.uniform(-limit, limit, shape)


def he(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray:
    """Normal with variance 2 / inputs (He and others, 2015). It suits deep ReLU networks."""
    return rng.normal(0, math.sqrt(2 / _fan_in(shape)), shape)


def _normal(std: float, rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray:
    return rng.normal(0, std, shape)


def normal(std: float = 1.0) -> Initializer:
    """Normal with this standard deviation, whatever the shape."""
    return functools.partial(_normal, std)


def _uniform(low: float, high: float, rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray:
    return rng.uniform(low, high, shape)


def uniform(low: float, high: float) -> Initializer:
    """Uniform between two limits, whatever the shape."""
    return functools.partial(_uniform, low, high)


_BY_NAME = {"glorot": glorot, "he": he, "lecun": lecun, "zeros": zeros}


def as_initializer(init: str | Initializer) -> Initializer:
    if callable(init):
        return init
    if not isinstance(init, str) or init not in _BY_NAME:
        raise SettingError(f"init must be a function or one of {list(_BY_NAME)}, not {init!r}.")
    return _BY_NAME[init]
