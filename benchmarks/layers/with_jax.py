"""The cases in JAX. BatchNorm keeps no running statistics, which can only be in JAX's favour."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.layers.cases import (
    GATES,
    Case,
    Conv,
    Dense,
    Layer,
    Recurrent,
    Residual,
    Shape,
    with_shapes,
)
from benchmarks.stopwatch import Job
from benchmarks.with_jax import job_of


def _parameters(layers: Sequence[Layer], first: Shape, rng: np.random.Generator) -> list[Any]:
    def weight(*shape: int) -> Any:
        return rng.standard_normal(shape, np.float32) * math.prod(shape[:-1]) ** -0.5

    def of(layer: Layer, shape: Shape) -> Any:
        inputs = shape[-1]
        match layer:
            case Conv(outputs, size, bias=bias):
                kernel = weight(*[size] * (len(shape) - 1), inputs, outputs)
                return kernel, jnp.zeros(outputs) if bias else None
            case Dense(outputs):
                return weight(inputs, outputs), jnp.zeros(outputs)
            case Recurrent(kind, units):
                width = GATES[kind] * units
                return weight(inputs, width), weight(units, width), jnp.zeros(width)
            case Residual(body, shortcut):
                return _parameters(body, shape, rng), _parameters(shortcut, shape, rng)
            case "norm":
                return jnp.ones(inputs), jnp.zeros(inputs)
        return ()

    return [of(*pair) for pair in with_shapes(layers, first)]


def _recur(kind: str, x: Any, weight: Any, recurrent: Any, bias: Any) -> Any:
    def step(state: Any, drive: Any) -> Any:
        hidden, recalled = state[0], state[0] @ recurrent
        if kind == "RNN":
            return (jnp.tanh(drive + recalled),), None
        if kind == "GRU":
            given, recalled = jnp.split(drive, 3, 1), jnp.split(recalled, 3, 1)
            reset, keep = (jax.nn.sigmoid(given[k] + recalled[k]) for k in range(2))
            candidate = jnp.tanh(given[2] + reset * recalled[2])
            return (candidate + keep * (hidden - candidate),), None
        write, forget, candidate, read = jnp.split(drive + recalled, 4, 1)
        memory = jax.nn.sigmoid(forget) * state[1] + jax.nn.sigmoid(write) * jnp.tanh(candidate)
        return (jax.nn.sigmoid(read) * jnp.tanh(memory), memory), None

    start = (jnp.zeros((len(x), len(recurrent))),) * (2 if kind == "LSTM" else 1)
    return jax.lax.scan(step, start, x.swapaxes(0, 1) @ weight + bias, unroll=2)[0][0]


def _pool(x: Any) -> Any:
    """By a reshape, which spares the CPU the select-and-scatter gradient of `reduce_window`."""
    halves = [side // 2 for side in x.shape[1:-1]]
    x = x[(slice(None), *(slice(2 * half) for half in halves))]
    x = x.reshape(len(x), *(length for half in halves for length in (half, 2)), -1)
    return x.max(tuple(range(2, x.ndim - 1, 2)))


def _apply(layer: Layer, own: Any, x: Any) -> Any:
    axes = x.ndim - 2
    match layer:
        case Conv(stride=stride, padding=padding, bias=bias):
            names = ("NHWC", "HWIO", "NHWC") if axes == 2 else ("NWC", "WIO", "NWC")
            x = jax.lax.conv_general_dilated(
                x, own[0], [stride] * axes, [(padding, padding)] * axes, dimension_numbers=names
            )
            return x + own[1] if bias else x
        case Dense():
            return x @ own[0] + own[1]
        case Recurrent(kind):
            return _recur(kind, x, *own)
        case Residual(body, shortcut):
            return _forward(body, own[0], x) + _forward(shortcut, own[1], x)
        case "norm":
            return jax.nn.standardize(x, tuple(range(x.ndim - 1))) * own[0] + own[1]
        case "pool":
            return _pool(x)
        case "mean":
            return x.mean(tuple(range(1, x.ndim - 1)))
        case "flatten":
            return x.reshape(len(x), -1)
    return jax.nn.relu(x)


def _forward(layers: Sequence[Layer], parameters: Any, x: Any) -> Any:
    for layer, own in zip(layers, parameters, strict=True):
        x = _apply(layer, own, x)
    return x


def _training(case: Case, unroll: int | None) -> Job:
    parameters = _parameters(case.layers, case.sample, np.random.default_rng(2))
    return job_of(lambda own, x: _forward(case.layers, own, x), parameters, case, unroll)


def training_scanned(case: Case) -> Job | None:
    """Not for a large convolutional step. That lasts milliseconds, so a scan has nothing to save,
    and inside one XLA takes minutes over it.
    """
    large = isinstance(case.layers[0], Conv) and case.step_flops > 1e9
    return None if large else _training(case, 1)


def training_stepwise(case: Case) -> Job:
    return _training(case, None)
