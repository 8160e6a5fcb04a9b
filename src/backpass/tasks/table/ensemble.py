"""The default network for a table: small dense networks that train side by side as one graph.

In the formulas n counts rows, k members, f numbers, b ramps, j curves and c embedded columns.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from backpass import nn
from backpass.graph.elementwise import clip, sqrt
from backpass.graph.indexing import take
from backpass.graph.reductions import einsum
from backpass.graph.tensor import Array, NDArray
from backpass.nn.activations import relu, sigmoid
from backpass.tasks.heads import frozen
from backpass.tasks.table.features import Features, ramps_of

EMBEDDING_WIDTH = 16
DROPOUT = 0.15
_NUMBER_GAIN, _INDICATOR_GAIN, _FIRST_GAIN, _LAST_GAIN = 1.5, 0.7, 0.7, 0.1
_CURVE_SPREAD = 0.3


def _drawn(spread: float, *shape: int) -> Array:
    return nn.Parameter(shape=shape, init=nn.normal(spread))


class MemberDense(nn.Module):
    """A dense layer for each member. The weight is (members, inputs, outputs)."""

    def __init__(self, members: int, inputs: int, outputs: int, spread: float) -> None:
        self.weight = _drawn(spread, members, inputs, outputs)
        self.bias: Array = nn.Parameter(shape=(members, outputs), init=nn.zeros)

    def forward(self, x: Array) -> Array:
        return einsum("nki,kio->nko", x, self.weight) + self.bias


class Curves(nn.Module):
    """A few learned functions of each number, which can bend or step at any of its quantiles.

    Each is a squashed, weighted sum of the number's ramps.
    """

    def __init__(
        self, numbers: NDArray, weights: NDArray, ramps: int, members: int, curves: int
    ) -> None:
        middle, slope, height = np.zeros((3, numbers.shape[1], ramps))
        for at, column in enumerate(numbers.T):
            middles, slopes = ramps_of(column, weights, ramps)
            if count := len(slopes):
                middle[at, :count], slope[at, :count] = middles, slopes
                height[at, :count] = count**-0.5
        self.middle, self.slope = frozen(middle, np.float32), frozen(slope, np.float32)
        self.height = frozen(height, np.float32)
        self.mix = _drawn(_CURVE_SPREAD, numbers.shape[1], ramps, members, curves)

    def forward(self, numbers: Array) -> Array:
        ramps = clip((numbers[..., None] - self.middle) * self.slope, -1, 1) * self.height
        sums = einsum("nfb,fbkj->nfkj", ramps, self.mix)
        return sums / sqrt(1 + sums * sums)


class Embedding(nn.Module):
    """Each member's own vector for each category of some columns, as input to its first layer."""

    def __init__(self, members: int, counts: Sequence[int], outputs: int) -> None:
        self.offset = frozen(np.cumsum([0, *counts[:-1]]), np.int32)
        # A vector that starts at zero and is never trained says nothing, as befits a new category.
        shape = (sum(counts), members, EMBEDDING_WIDTH)
        self.vectors: Array = nn.Parameter(shape=shape, init=nn.zeros)
        self.weight = _drawn(EMBEDDING_WIDTH**-0.5, members, len(counts), EMBEDDING_WIDTH, outputs)

    def forward(self, codes: Array) -> Array:
        return einsum("ncke,kceo->nko", take(self.vectors, codes + self.offset), self.weight)


class Ensemble(nn.Module):
    """Each member has a gate on each column, two hidden layers, and a linear path past them.

    The gates learn fast, and being squared they shut, so columns of noise drop out early.

    Args:
        dense: The features of training rows, whose quantiles place the ramps.
        ramps, curves: How many of each there are for each number.
    """

    def __init__(
        self,
        features: Features,
        dense: NDArray,
        weights: NDArray,
        outputs: int,
        *,
        members: int,
        width: int,
        ramps: int,
        curves: int,
    ) -> None:
        self.numbers = numbers = features.numbers
        gain = np.where(np.arange(features.width) < numbers, _NUMBER_GAIN, _INDICATOR_GAIN)
        self.gain, self.column = frozen(gain, np.float32), frozen(features.columns, np.int32)
        self.gate: Array = nn.Parameter(np.ones((self.column.max() + 1, members)))
        spread = _FIRST_GAIN / math.sqrt(gain @ gain + numbers * curves * _CURVE_SPREAD**2)
        self.first = MemberDense(members, features.width, width, spread)
        self.curves: Curves | None = None
        self.embedding: Embedding | None = None
        if numbers and curves:
            self.curves = Curves(dense[:, :numbers], weights, ramps, members, curves)
            self.curve_weight = _drawn(spread, members, numbers, curves, width)
        if features.embedded_counts:
            self.embedding = Embedding(members, features.embedded_counts, width)
        self.second = MemberDense(members, width, width, width**-0.5)
        self.last = MemberDense(members, width, outputs, _LAST_GAIN * width**-0.5)
        self.shortcut: Array = nn.Parameter(np.zeros((members, features.width, outputs)))
        self.dropout = nn.Dropout(DROPOUT)

    def forward(self, dense: Array, codes: Array = None) -> Array:
        gate = self.gate * self.gate
        gated = dense[:, None] * (self.gain * take(gate, self.column).T)
        hidden = self.first(gated)
        if self.curves is not None:
            curves = self.curves(dense[:, : self.numbers]) * gate[: self.numbers, :, None]
            hidden = hidden + einsum("nfkj,kfjo->nko", curves, self.curve_weight)
        if self.embedding is not None:
            hidden = hidden + self.embedding(codes)
        hidden = self.dropout(hidden * sigmoid(hidden))
        hidden = self.dropout(relu(self.second(hidden)))
        return self.last(hidden) + einsum("nki,kio->nko", gated, self.shortcut)
