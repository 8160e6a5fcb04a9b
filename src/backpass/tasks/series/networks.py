"""Networks that predict a series' next step, as small ensembles that train side by side.

In the formulas n counts rows, t times, a taps, k members, and i and o inputs and outputs.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from backpass import nn
from backpass.graph.elementwise import astype, clip, tanh
from backpass.graph.functions import concatenate, full
from backpass.graph.reductions import einsum
from backpass.graph.scan import scan
from backpass.graph.tensor import Array, NDArray
from backpass.graph.trace import FLOAT32, FLOAT64
from backpass.graph.views import broadcast_to
from backpass.graph.windows import windows
from backpass.nn.activations import sigmoid
from backpass.tasks.heads import frozen

MEMBERS = 8
LATER_TAPS = 5
NOISE = 0.02
_DRIFTING_SHARE = 0.25
_MOST_MOVED = 0.25


def _weights(*shape: int, gain: float = 1.0) -> Array:
    draw = nn.normal(gain / np.sqrt(np.prod(shape[:-1])))
    return nn.Parameter(shape=(MEMBERS, *shape), init=draw)


def _biases(width: int) -> Array:
    return nn.Parameter(shape=(MEMBERS, width), init=nn.zeros)


class Scaling(nn.Module):
    """Standardised values; or standardised changes, for a column whose level drifts."""

    def __init__(self, steps: NDArray, window: int, forecast: int) -> None:
        centred = steps - steps[0]
        levels = sliding_window_view(centred, window, 0)[:: max(window // 4, 1)].mean(-1)
        drifts = levels.var(0) > _DRIFTING_SHARE * centred.var(0)
        changes = steps[1:] - drifts * steps[:-1]
        mean, spread = changes.mean(0), changes.std(0)
        self.drifts, self.mean = frozen(drifts), frozen(mean)
        self.spread, self.forecast = frozen(np.where(spread > 0, spread, 1)), forecast
        low, high = changes.min(0)[:forecast], changes.max(0)[:forecast]
        self.low, self.high = frozen(2 * low - high), frozen(2 * high - low)

    def in_units_of(self, earlier: Scaling) -> Scaling | None:
        """These limits with an earlier mean and spread; or None, if those no longer suit."""
        moved = abs(self.mean - earlier.mean) + abs(self.spread - earlier.spread)
        if (self.drifts != earlier.drifts).any() or (moved > _MOST_MOVED * earlier.spread).any():
            return None
        scaling = copy.deepcopy(self)
        scaling.mean, scaling.spread = earlier.mean, earlier.spread
        return scaling

    def forward(self, steps: Array) -> Array:
        """One step shorter. It takes NumPy arrays too."""
        changes = steps[:, 1:] - self.drifts * steps[:, :-1]
        return ((changes - self.mean) / self.spread).astype(FLOAT32)

    def undo(self, scaled: Array, last: Array) -> Array:
        own = slice(self.forecast)
        changes = astype(scaled, FLOAT64) * self.spread[own] + self.mean[own]
        return changes + self.drifts[own] * last[:, own]

    def held(self, values: Array, last: Array) -> Array:
        """Near the range of training, so that an iterated forecast cannot explode."""
        base = self.drifts[: self.forecast] * last[:, : self.forecast]
        return clip(values - base, self.low, self.high) + base


class Filters(nn.Module):
    """A layer whose every connection is a filter over the latest few times."""

    def __init__(self, taps: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        self.taps = taps
        self.weight, self.bias = _weights(taps, inputs, outputs, gain=gain), _biases(outputs)

    def forward(self, x: Array, line: Array) -> tuple[Array, Array]:
        """The outputs, and the delay line that the next time needs."""
        x = x if line is None else concatenate([line, x], 1)
        y = einsum("ntaki,kaio->ntko", windows(x, [self.taps]), self.weight) + self.bias
        return y, x[:, 1 - self.taps :] if self.taps > 1 else None


class FIR(nn.Module):
    """Wan's finite impulse response network (1993)."""

    def __init__(self, length: int, inputs: int, widths: Sequence[int], outputs: int) -> None:
        later = max(min(LATER_TAPS, length // (3 * len(widths) or 1)), 1)
        taps = [length - (later - 1) * len(widths), *[later] * len(widths)]
        sizes = itertools.pairwise([inputs, *widths, outputs])
        self.layers = tuple(Filters(count, *pair) for count, pair in zip(taps, sizes, strict=True))

    def forward(self, x: Array, state: Any) -> tuple[Array, Any]:
        lines: list[Array] = []
        for layer, line in zip(self.layers, state or [None] * len(self.layers), strict=True):
            x, line = layer(tanh(x) if lines else x, line)
            lines.append(line)
        return x[:, -1], lines


class Recurrent(nn.Module):
    """A gated recurrent unit with one gate (Zhou and others, 2016), and a dense output."""

    def __init__(self, length: int, inputs: int, widths: Sequence[int], outputs: int) -> None:
        (self.units,) = (units,) = widths
        self.weight, self.bias = _weights(inputs, 2 * units), _biases(2 * units)
        self.gate, self.recurrent = _weights(units, units), _weights(units, units)
        self.last = Filters(1, units, outputs)

    def forward(self, x: Array, state: Any) -> tuple[Array, Any]:
        def step(hidden: Array, drive: Array) -> tuple[Array, None]:
            gate = sigmoid(drive[..., : self.units] + einsum("nki,kio->nko", hidden, self.gate))
            recalled = einsum("nki,kio->nko", gate * hidden, self.recurrent)
            return hidden + gate * (tanh(drive[..., self.units :] + recalled) - hidden), None

        drives = einsum("ntki,kio->ntko", x, self.weight) + self.bias
        if state is None:
            start = full((x.shape[0], MEMBERS, self.units), 0, FLOAT32)
            state = scan(step, start, drives, axis=1)[0]
        else:
            state = step(state, drives[:, 0])[0]
        return self.last(state[:, None], None)[0][:, 0], state


RECIPES = {"fir": (FIR, (16, 16)), "recurrent": (Recurrent, (16,))}
"""Each network, and the widths of its layers."""


class Rollout(nn.Module):
    """A network and a linear path past it, fed their own predictions as they are in a forecast."""

    def __init__(self, network: nn.Module, length: int, inputs: int, outputs: int) -> None:
        self.network, self.linear = network, Filters(length, inputs, outputs, gain=1e-3)
        self.noise = nn.GaussianNoise(NOISE)

    def forward(self, window: Array, ahead: Array = None) -> Array:
        """(n, members, steps * outputs). `ahead` has the channels of later steps but the last."""
        first, state = self._advance(_for_each_member(self.noise(window)), (None, None))
        if ahead is None:
            return first
        outputs = first.shape[-1]

        def step(carried: Any, row: Array) -> tuple[Any, Array]:
            x, state = carried
            if outputs < row.shape[-1]:
                x = concatenate([x, row[..., outputs:]], -1)
            carried = self._advance(x[:, None], state)
            return carried, carried[0]

        later = scan(step, (first, state), _for_each_member(ahead), axis=1)[1]
        steps = concatenate([first[:, None], later], 1).transpose(0, 2, 1, 3)
        return steps.reshape(steps.shape[0], MEMBERS, -1)

    def _advance(self, x: Array, state: Any) -> tuple[Array, Any]:
        straight, line = self.linear(x, state[0])
        bent, own = self.network(x, state[1])
        return straight[:, -1] + bent, (line, own)


def _for_each_member(x: Array) -> Array:
    return broadcast_to(x[:, :, None], (*x.shape[:2], MEMBERS, x.shape[2]))


class SeriesNetwork(nn.Module):
    """From a window of raw values to the next ones, with `shares` of an autoregression's."""

    def __init__(self, scaling: Scaling, body: nn.Module, linear: NDArray, shares: NDArray) -> None:
        self.scaling, self.body = scaling, body
        self.slopes, self.constant = frozen(linear[:-1]), frozen(linear[-1])
        self.shares = frozen(shares)

    def forward(self, window: Array) -> Array:
        last = window[:, -1]
        bent = self.scaling.undo(self.body(self.scaling(window)).mean(1), last)
        straight = window.reshape(window.shape[0], -1) @ self.slopes + self.constant
        return self.scaling.held(bent + self.shares * (straight - bent), last)
