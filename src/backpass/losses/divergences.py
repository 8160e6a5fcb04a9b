"""Losses between outputs `a` and targets `y` that are both probabilities, or at least positive."""

from __future__ import annotations

import math

from backpass.graph.calls import argument_of
from backpass.graph.elementwise import log, sqrt, where
from backpass.graph.tensor import Array, Tensor
from backpass.graph.trace import as_tensor, operation
from backpass.losses.logits import sigmoid_cross_entropy
from backpass.losses.targets import paired, per_sample
from backpass.nn.activations import sigmoid

_TINY = 1e-30
"""Keeps an output that has rounded to 0 from making the loss infinite."""


def _times_log(y: Tensor, a: Tensor) -> Array:
    """y log(a), which is 0 where y is."""
    return y * log(where(y == 0, 1, a + _TINY))


@operation()
def cross_entropy(outputs: Array, targets: Array) -> Array:
    """-sum(y log(a) + (1 - y) log(1 - a)), for outputs between 0 and 1.

    After a sigmoid it is computed from the sigmoid's input, so a saturated unit still learns.
    """
    logits = argument_of(as_tensor(outputs), sigmoid)
    if logits is not None:
        return sigmoid_cross_entropy(logits, targets)
    a, y = paired(outputs, targets, 0, 1)
    return -per_sample(_times_log(y, a) + _times_log(1 - y, 1 - a))


@operation()
def hellinger(outputs: Array, targets: Array) -> Array:
    """sum((sqrt(a) - sqrt(y))^2) / sqrt(2)."""
    a, y = paired(outputs, targets, 0)
    return per_sample((sqrt(a + _TINY) - sqrt(y)) ** 2) * math.sqrt(0.5)


@operation()
def kullback_leibler(outputs: Array, targets: Array) -> Array:
    """sum(y log(y / a)), for rows that each sum to 1, as after a softmax."""
    a, y = paired(outputs, targets, 0, 1)
    return per_sample(_times_log(y, y) - _times_log(y, a))


@operation()
def generalized_kullback_leibler(outputs: Array, targets: Array) -> Array:
    """sum(y log(y / a) - y + a), for any positive outputs. It is half the Poisson deviance."""
    a, y = paired(outputs, targets, 0)
    return per_sample(_times_log(y, y) - _times_log(y, a) - y + a)


@operation()
def itakura_saito(outputs: Array, targets: Array) -> Array:
    """sum(y / a - log(y / a) - 1), for positive outputs and targets. Only their ratio counts."""
    a, y = paired(outputs, targets, _TINY)
    return per_sample(y / a - log(y / a) - 1)
