"""Activation functions, and a layer for each.

Where a slope can be had from the output, the rule uses that, so the input need not be kept.
"""

from __future__ import annotations

import math

from backpass.graph.calls import custom_gradient
from backpass.graph.elementwise import erf, exp, expm1, log1p, maximum, tanh, where
from backpass.graph.functions import softmax
from backpass.graph.tensor import Array
from backpass.graph.trace import operation
from backpass.nn.module import Module
from backpass.settings import check_number

_SELU_SCALE = 1.0507009873554805
_SELU_FLOOR = -1.6732632423543772 * _SELU_SCALE


@custom_gradient(lambda delta, out, x: delta * (out * (1 - out)))
def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(-x))."""
    return 1 / (1 + exp(-x))


@custom_gradient(lambda delta, out, x: where(out > 0, delta, 0))
def relu(x: Array) -> Array:
    """max(x, 0). Its slope at 0 is 0, and NaN stays NaN."""
    return maximum(x, 0)


@custom_gradient(lambda delta, out, x, *, slope: where(out > 0, delta, slope * delta))
def _leaky_relu(x: Array, *, slope: float) -> Array:
    return where(x > 0, x, slope * x)


def leaky_relu(x: Array, slope: float = 0.01) -> Array:
    """x where it is positive, and slope * x elsewhere."""
    return _leaky_relu(x, slope=check_number("slope", slope, at_least=0))


@custom_gradient(lambda delta, out, x: delta * where(out > 0, _SELU_SCALE, out - _SELU_FLOOR))
def selu(x: Array) -> Array:
    """The scaled exponential linear unit (Klambauer and others, 2017)."""
    return where(x > 0, _SELU_SCALE * x, -_SELU_FLOOR * expm1(x))


def _normal_cdf(x: Array) -> Array:
    return 0.5 * erf(x * math.sqrt(0.5)) + 0.5


def _gelu_rule(delta: Array, out: Array, x: Array) -> Array:
    density = exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))
    return delta * (_normal_cdf(x) + x * density)


@custom_gradient(_gelu_rule)
def gelu(x: Array) -> Array:
    """x times the normal distribution function of x (Hendrycks and Gimpel, 2016)."""
    return x * _normal_cdf(x)


@operation()
def silu(x: Array) -> Array:
    """x * sigmoid(x), also called swish."""
    return x * sigmoid(x)


@custom_gradient(lambda delta, out, x: -(delta * expm1(-out)))
def softplus(x: Array) -> Array:
    """log(1 + exp(x)), without overflow."""
    return maximum(x, 0) + log1p(exp(-abs(x)))


class Identity(Module):
    """Gives its input back."""

    def forward(self, x: Array) -> Array:
        return x


class Sigmoid(Module):
    """1 / (1 + exp(-x))."""

    def forward(self, x: Array) -> Array:
        return sigmoid(x)


class Tanh(Module):
    """The hyperbolic tangent."""

    def forward(self, x: Array) -> Array:
        return tanh(x)


class ReLU(Module):
    """max(x, 0)."""

    def forward(self, x: Array) -> Array:
        return relu(x)


class LeakyReLU(Module):
    """x where it is positive, and slope * x elsewhere."""

    def __init__(self, slope: float = 0.01) -> None:
        self.slope = check_number("slope", slope, at_least=0)

    def forward(self, x: Array) -> Array:
        return leaky_relu(x, self.slope)


class SELU(Module):
    """The scaled exponential linear unit. Start its weights with `lecun`."""

    def forward(self, x: Array) -> Array:
        return selu(x)


class GELU(Module):
    """x times the normal distribution function of x."""

    def forward(self, x: Array) -> Array:
        return gelu(x)


class SiLU(Module):
    """x * sigmoid(x), also called swish."""

    def forward(self, x: Array) -> Array:
        return silu(x)


class Softplus(Module):
    """log(1 + exp(x))."""

    def forward(self, x: Array) -> Array:
        return softplus(x)


class Softmax(Module):
    """Probabilities along the last axis. `losses.softmax_cross_entropy` has this built in."""

    def forward(self, x: Array) -> Array:
        return softmax(x)


ACTIVATIONS: dict[str, type[Module]] = {
    "linear": Identity,
    "sigmoid": Sigmoid,
    "tanh": Tanh,
    "relu": ReLU,
    "leaky_relu": LeakyReLU,
    "gelu": GELU,
    "selu": SELU,
    "silu": SiLU,
    "softplus": Softplus,
    "softmax": Softmax,
}
"""The names under which explanations show them. Each must work with no arguments."""
