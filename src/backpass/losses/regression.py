"""Losses on the distance between outputs `a` and targets `y`, summed over each sample's outputs."""

from __future__ import annotations

from backpass.graph.elementwise import exp, sign, where
from backpass.graph.tensor import Array
from backpass.graph.trace import operation, setting
from backpass.losses.targets import paired, per_sample
from backpass.settings import check_number


@operation()
def quadratic(outputs: Array, targets: Array) -> Array:
    """Half the squared error: sum((a - y)^2) / 2."""
    return 0.5 * squared_error(outputs, targets)


@operation()
def squared_error(outputs: Array, targets: Array) -> Array:
    """sum((a - y)^2). With one output, its mean over samples is the mean squared error."""
    a, y = paired(outputs, targets)
    return per_sample((a - y) ** 2)


@operation()
def exponential(outputs: Array, targets: Array, tau: float = 1.0) -> Array:
    """tau * exp(sum((a - y)^2) / tau), which dwells on the worst samples as tau shrinks."""
    error = squared_error(outputs, targets)
    scale = setting(check_number("tau", tau, above=0), error.dtype)
    return scale * exp(error / scale)


@operation()
def absolute_error(outputs: Array, targets: Array) -> Array:
    """sum(|a - y|). It fits the median, so outliers pull on it little."""
    a, y = paired(outputs, targets)
    return per_sample(abs(a - y))


@operation()
def huber(outputs: Array, targets: Array, delta: float = 1.0) -> Array:
    """Quadratic for errors up to `delta`, and linear beyond."""
    a, y = paired(outputs, targets)
    limit = setting(check_number("delta", delta, above=0), a.dtype)
    bounded = where(abs(a - y) <= limit, a - y, limit * sign(a - y))
    return per_sample(bounded * (a - y - 0.5 * bounded))
