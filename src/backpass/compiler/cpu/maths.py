"""exp, log and their kin as straight-line vector code, good to a few units in the last place.

Each reduces its argument to a short interval and evaluates a polynomial there. The polynomials are
Chebyshev interpolants, worked out when first needed, so no table of coefficients is kept.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from backpass.compiler.cpu.builder import Value


class _Format(NamedTuple):
    integer: str
    width: int
    mantissa: int
    bias: int
    erf_saturates: float
    degrees: dict[str, int]


_FORMATS = {
    "float": _Format(
        "i32", 32, 23, 127, 4.0, {"exp": 4, "expm1": 5, "log": 2, "sin": 3, "erf": 10}
    ),
    "double": _Format(
        "i64", 64, 52, 1023, 6.0, {"exp": 11, "expm1": 11, "log": 6, "sin": 8, "erf": 32}
    ),
}
# Each constant is split so that a whole number times its first pieces is exact.
_LN2 = (0.693359375, -2.1219444005469057e-4)
_PI = (3.1415926218032837, 3.1786509424591713e-8, 1.2246467991473532e-16)


@functools.cache
def _interpolant(
    function: Callable[[float], float], low: float, high: float, degree: int, centred: bool
) -> list[float]:
    """Coefficients from the highest power down, in x or else in x mapped onto [-1, 1]."""
    nodes = np.cos(np.pi * (np.arange(degree + 1) + 0.5) / (degree + 1))
    points = low + (nodes + 1) * (high - low) / 2
    powers = np.vander(nodes if centred else points)
    return [float(c) for c in np.linalg.solve(powers, [function(x) for x in points])]


def _polynomial(x: Value, coefficients: list[float]) -> Value:
    total = x.like(coefficients[0])
    for coefficient in coefficients[1:]:
        total = total.fma(x, coefficient)
    return total


def _approximate(
    x: Value, name: str, function: Callable[[float], float], low: float, high: float
) -> Value:
    degree = _FORMATS[x.type.element].degrees[name]
    return _polynomial(x, _interpolant(function, low, high, degree, False))


def _bits(x: Value) -> Value:
    return x.convert("bitcast", _FORMATS[x.type.element].integer)


def _rounder(x: Value) -> float:
    """Adding this leaves the nearest whole number in the lowest bits of the mantissa."""
    return 1.5 * 2.0 ** _FORMATS[x.type.element].mantissa


def _exp_series(r: float) -> float:
    """(e^r - 1) / r."""
    return math.fsum(r**k / math.factorial(k + 1) for k in range(20))


def _twice_exp_series(r: float) -> float:
    return 2 * _exp_series(r)


def _exp_parts(x: Value) -> tuple[Value, Value]:
    """(s, r) such that e^x = 2 s e^r. Halving the scale lets it reach the largest float."""
    form = _FORMATS[x.type.element]
    x = x.at_least((1 - form.bias) * math.log(2)).at_most((form.bias + 1.4) * math.log(2))
    rounder = _rounder(x) + form.bias - 1
    shifted = x.fma(1 / math.log(2), rounder)
    whole, r = shifted - rounder, x
    for piece in [math.log(2)] if x.builder.fuses and form.width == 32 else _LN2:
        r = whole.fma(-piece, r)
    scale = _bits(shifted).binary("shl", form.mantissa).convert("bitcast", x.type.element)
    return scale, r


def exp(x: Value) -> Value:
    scale, r = _exp_parts(x)
    return _approximate(r, "exp", _twice_exp_series, -0.347, 0.347).fma(r, 2) * scale


def expm1(x: Value) -> Value:
    scale, r = _exp_parts(x)
    half = (scale * r).fma(_approximate(r, "expm1", _exp_series, -0.347, 0.347), scale - 0.5)
    return half + half


def tanh(x: Value) -> Value:
    grown = expm1((x + x).at_most(40))
    return grown / (grown + 2)


def _log_series(square: float) -> float:
    """(2 atanh(s) - 2 s) / s^3, as a function of s^2."""
    return math.fsum(2 * square**k / (2 * k + 3) for k in range(20))


def log(x: Value, excess: Value | None = None) -> Value:
    """The logarithm. `excess`, if given, is x - 1 without the rounding that x has suffered."""
    form = _FORMATS[x.type.element]
    exponent = (_bits(x) - _bits(x.like(math.sqrt(0.5)))).binary("ashr", form.mantissa)
    mantissa = _bits(x) - exponent.binary("shl", form.mantissa)
    fraction = mantissa.convert("bitcast", x.type.element) - 1
    if excess is not None:
        fraction = exponent.equals(0).select(excess, fraction)
    s = fraction / (fraction + 2)
    square = s * s
    series = _approximate(square, "log", _log_series, 0, 0.03).fma(square, 2) * s
    narrow = exponent if form.width == 32 else exponent.convert("trunc", "i32")
    result = narrow.convert("sitofp", x.type.element).fma(math.log(2), series)
    outside = x.equals(0).select(x.like(-math.inf), math.nan)
    return (x > 0).select((x < math.inf).select(result, x), outside)


def log1p(x: Value) -> Value:
    return log(x + 1, x)


def _sin_series(square: float) -> float:
    """(sin(r) - r) / r^3, as a function of r^2."""
    return math.fsum(-((-square) ** k) / math.factorial(2 * k + 3) for k in range(20))


def _sine(x: Value, half_turns: float) -> Value:
    """sin(x + half_turns * pi), reduced in float64 so that large float32 angles stay right."""
    form = _FORMATS[x.type.element]
    wide = x if form.width == 64 else x.convert("fpext", "double")
    shifted = wide.fma(1 / math.pi, half_turns) + _rounder(wide)
    turns = shifted - (_rounder(wide)) - half_turns
    for piece in _PI if form.width == 64 else _PI[:2]:
        wide = turns.fma(-piece, wide)
    odd = _bits(shifted)
    if form.width == 32:
        wide, odd = wide.convert("fptrunc", "float"), odd.convert("trunc", "i32")
    r = wide.at_least(-1.6).at_most(1.6)
    r = (_bits(r) ^ odd.binary("shl", form.width - 1)).convert("bitcast", x.type.element)
    square = r * r
    return _approximate(square, "sin", _sin_series, 0, 2.48).fma(square * r, r)


def sin(x: Value) -> Value:
    return _sine(x, 0)


def cos(x: Value) -> Value:
    return _sine(x, 0.5)


def _erf_exponent(size: float) -> float:
    """log(1 - erf(a)) / a, which is nearly a straight line."""
    return (math.log1p(-math.erf(size)) if size < 1 else math.log(math.erfc(size))) / size


def erf(x: Value) -> Value:
    form = _FORMATS[x.type.element]
    size = x.intrinsic("fabs").at_most(form.erf_saturates)
    coefficients = _interpolant(_erf_exponent, 0, form.erf_saturates, form.degrees["erf"], True)
    exponent = _polynomial(size.fma(2 / form.erf_saturates, -1), coefficients) * size
    return expm1(exponent).intrinsic("copysign", x)


def floor(x: Value) -> Value:
    # Not llvm.floor, which would call the C library on processors without a rounding instruction.
    all_whole = x.like(2.0 ** _FORMATS[x.type.element].mantissa)
    push = all_whole.intrinsic("copysign", x)
    nearest = (x.intrinsic("fabs") < all_whole).select(x + push - push, x)
    return (nearest > x).select(nearest - 1, nearest)


def general_power(x: Value, y: Value) -> Value:
    base = x.intrinsic("fabs")
    size = (y.equals(0) | base.equals(1)).select(x.like(1), exp(y * log(base)))
    whole, even = floor(y).equals(y), floor(y * 0.5).equals(y * 0.5)
    signed = (whole ^ even).select(size.intrinsic("copysign", x), size)
    undefined = (x < 0) & (base < math.inf) & (whole ^ 1)
    return undefined.select(x.like(math.nan), signed)
