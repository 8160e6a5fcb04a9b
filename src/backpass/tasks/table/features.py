"""The first part of a table's network: from raw numbers and codes to well-scaled features.

It is fitted to the training rows and then frozen. Being graph, it is saved with the rest.
"""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from backpass.errors import SettingError
from backpass.graph.elementwise import astype, clip, isnan, log1p, sign, sqrt, where
from backpass.graph.functions import concatenate
from backpass.graph.indexing import take
from backpass.graph.tensor import Array, NDArray
from backpass.graph.trace import FLOAT32, FLOAT64
from backpass.nn.module import Module
from backpass.tasks.heads import evaluate, frozen
from backpass.tasks.scores import root_mean_square

_SOFT_LIMIT = 3.0
_FARTHEST = 1e6
_ROUNDS_OF_CAPPING = 3
_NARROWEST_RAMP = 1e-4
_ELEMENTS_WORTH_COMPILING = 1 << 21


def quantiles(values: NDArray, weights: NDArray, levels: NDArray) -> NDArray:
    """Weighted quantiles of a column that may have gaps. Each is one of its values, or 0."""
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    if not len(order):
        return np.zeros(len(levels))
    reached = weights[order].cumsum()
    # The nudge settles exact ties the same way, however the weights were rounded.
    places: NDArray = np.searchsorted(reached, levels * reached[-1] * (1 - 1e-9))
    return np.take(values, order[places])


def ramps_of(scaled: NDArray, weights: NDArray, most: int) -> tuple[NDArray, NDArray]:
    """The middles and slopes of ramps that climb from -1 to 1 between a column's quantiles.

    This is the piecewise linear encoding of Gorishniy and others (2022).
    """
    values, which = np.unique(scaled.astype(np.float64), return_inverse=True)
    weights = np.bincount(which, weights)
    # A value that fills most rows, often zero, must not use up the knots that the others need.
    for _ in range(_ROUNDS_OF_CAPPING):
        weights = np.minimum(weights, weights.sum() / min(most, len(values)))
    knots = quantiles(values, weights, np.linspace(0, 1, most + 1))
    knots = knots[np.diff(knots, prepend=-np.inf) > _NARROWEST_RAMP]
    return (knots[:-1] + knots[1:]) / 2, 2 / np.diff(knots)


def _deviation(column: NDArray, centre: float, weights: NDArray) -> float:
    return root_mean_square(np.nan_to_num(column - centre), weights / weights.sum())


class Scaling(Module):
    """Distance from the median in units of the spread, squashed so that no outlier dominates.

    A gap becomes the median. The sums are in float64, so a large offset loses no digits.
    With `keeps_tails`, it is straight up to three spreads and grows like a logarithm beyond.
    """

    def __init__(self, numbers: NDArray, weights: NDArray, keeps_tails: bool) -> None:
        self.keeps_tails = keeps_tails
        centres, spreads = [], []
        for column in numbers.T:
            low, centre, high = quantiles(column, weights, np.array([0.1, 0.5, 0.9]))
            centres.append(centre)
            spreads.append((high - low) / 2.5 or 2 * _deviation(column, centre, weights) or np.inf)
        self.centre, self.spread = frozen(centres), frozen(spreads)

    def forward(self, numbers: Array) -> Array:
        scaled = (where(isnan(numbers), self.centre, numbers) - self.centre) / self.spread
        scaled = astype(clip(scaled, -_FARTHEST, _FARTHEST), FLOAT32)
        if self.keeps_tails:
            usual = clip(scaled, -_SOFT_LIMIT, _SOFT_LIMIT)
            return usual + sign(scaled - usual) * log1p(abs(scaled - usual))
        return scaled / sqrt(1 + scaled * scaled * (1 / _SOFT_LIMIT**2))


class Projection(Module):
    """The leading principal components, scaled together to a mean variance of 1."""

    def __init__(self, scaled: NDArray, weights: NDArray, keep: float) -> None:
        shares = weights / weights.sum()
        mean = shares @ scaled
        centred = (scaled - mean) * np.sqrt(shares)[:, None]
        _, sizes, directions = np.linalg.svd(centred, full_matrices=False)
        variances = sizes**2 + 1e-30
        if isinstance(keep, Integral):
            if keep > scaled.shape[1]:
                raise SettingError(f"pca={keep} is more than the {scaled.shape[1]} numeric inputs.")
            count = int(keep)
        else:
            count = int(np.searchsorted(variances.cumsum(), keep * variances.sum())) + 1
        kept = directions[:count]
        # A direction's sign is arbitrary, and rounding must not decide it.
        signs = np.where(kept @ np.linspace(1, 2, kept.shape[1]) < 0, -1, 1)
        self.mean = frozen(mean, np.float32)
        self.weight = frozen(kept.T * signs / np.sqrt(variances[:count].mean()), np.float32)

    def forward(self, scaled: Array) -> Array:
        return (scaled - self.mean) @ self.weight


class Ramps(Module):
    """Each number's ramps as features of their own, for a network that has no curves."""

    def __init__(self, scaled: NDArray, weights: NDArray, most: int) -> None:
        middles, slopes = zip(
            *(ramps_of(column, weights, most) for column in scaled.T), strict=True
        )
        self.source = frozen(np.repeat(np.arange(len(slopes)), list(map(len, slopes))), np.int32)
        self.middle = frozen(np.concatenate(middles), np.float32)
        self.slope = frozen(np.concatenate(slopes), np.float32)

    def forward(self, scaled: Array) -> Array:
        return clip((take(scaled, self.source, 1) - self.middle) * self.slope, -1, 1)


class Indicators(Module):
    """A feature for each category of some columns, which is 1 where a row has it."""

    def __init__(self, counts: dict[int, int]) -> None:
        # Code 0 stands for rare and unseen values, and has no feature.
        pairs = [(column, code) for column, count in counts.items() for code in range(1, count)]
        self.source = frozen([column for column, _ in pairs], np.int32)
        self.code = frozen([code for _, code in pairs], np.int32)

    def forward(self, codes: Array) -> Array:
        return astype(take(codes, self.source, 1) == self.code, FLOAT32)


class Features(Module):
    """From an encoder's arrays to dense features, and then the codes that are to be embedded.

    Args:
        inputs: The encoder's arrays for training rows.
        counts: How many codes each category column has.
        most_indicators: Columns with more categories than this are passed on as codes.
        ramps: How many to make of each number.
        keeps_tails: Whether there are rows enough to learn from the rare, far values.
        pca: How many principal components replace the numbers, or their share of the variance.
    """

    def __init__(
        self,
        inputs: Sequence[NDArray],
        weights: NDArray,
        counts: Sequence[int],
        *,
        most_indicators: float = np.inf,
        ramps: int = 0,
        keeps_tails: bool = False,
        pca: float | None = None,
    ) -> None:
        self.scaling: Scaling | None = None
        self.projection: Projection | None = None
        self.ramps: Ramps | None = None
        self.indicators: Indicators | None = None
        self.gaps: Array = None
        self.embedded: Array = None
        self.numbers = self.width = 0
        """How many of the features, from the first, are the scaled numbers; and how many in all."""
        if inputs[0].dtype == FLOAT64:
            self.scaling = Scaling(inputs[0], weights, keeps_tails)
            self._fit_numbers(self.scaling, inputs[0], weights, ramps, pca)
        elif pca is not None:
            raise SettingError("pca needs columns of numbers, and this table has only categories.")
        few = {column: count for column, count in enumerate(counts) if count <= most_indicators + 1}
        many = [column for column in range(len(counts)) if column not in few]
        if indicators := sum(count - 1 for count in few.values()):
            self.indicators = Indicators(few)
            self.width += indicators
        self.embedded_counts = tuple(counts[column] for column in many)
        if many:
            self.embedded = frozen(many, np.int32)
        self.width = self.width or 1

    @property
    def columns(self) -> NDArray:
        """For each feature, a number that it shares with the others from its column."""
        columns = np.arange(self.width)
        if self.indicators is not None:
            _, sources = np.unique(self.indicators.source, return_inverse=True)
            columns[-len(sources) :] = self.width - len(sources) + sources
        return columns

    def _fit_numbers(
        self, scaling: Scaling, numbers: NDArray, weights: NDArray, ramps: int, pca: Any
    ) -> None:
        self.numbers = self.width = numbers.shape[1]
        if ramps or pca is not None:
            (scaled,) = evaluate(scaling, [numbers])
        if pca is not None:
            self.projection = Projection(scaled.astype(np.float64), weights, pca)
            (scaled,) = evaluate(self.projection, [scaled])
            self.numbers = self.width = scaled.shape[1]
        if ramps and len((found := Ramps(scaled, weights, ramps)).source):
            self.ramps = found
            self.width += len(found.source)
        if len(with_gaps := np.flatnonzero(np.isnan(numbers).any(0))):
            self.gaps = frozen(with_gaps, np.int32)
            self.width += len(with_gaps)

    def forward(self, *inputs: Array) -> tuple[Array, ...]:
        numbers, codes = inputs[0], inputs[-1]
        parts = []
        if self.scaling is not None:
            scaled = self.scaling(numbers)
            parts.append(scaled if self.projection is None else self.projection(scaled))
        if self.ramps is not None:
            parts.append(self.ramps(parts[0]))
        if self.gaps is not None:
            parts.append(astype(isnan(take(numbers, self.gaps, 1)), FLOAT32))
        if self.indicators is not None:
            parts.append(self.indicators(codes))
        dense = concatenate(parts or [astype(codes[:, :1] == 0, FLOAT32)], 1)
        return (dense,) if self.embedded is None else (dense, take(codes, self.embedded, 1))

    def prepare(self, inputs: Sequence[NDArray]) -> tuple[NDArray, ...]:
        """`forward` on arrays. For a small table, NumPy is done before the compiler would be."""
        if len(inputs[0]) * self.width < _ELEMENTS_WORTH_COMPILING:
            return evaluate(self, inputs)
        return tuple(self(*inputs))
