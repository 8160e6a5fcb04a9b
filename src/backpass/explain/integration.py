"""The mean gradient along a straight line, worked out finely only where it has to be."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from backpass.explain.anatomy import Anatomy, Piece
from backpass.graph.backward import pull_back
from backpass.graph.primitive import placeholder
from backpass.graph.tensor import Array, NDArray, Tensor
from backpass.graph.views import broadcast_to
from backpass.nn.module import Module

TOLERANCE = 0.005
_SHARES = np.r_[0, (np.arange(8) + 0.5) / 8, 1]
"""Where a stretch is probed: at its ends for the output, and between them for the gradient."""
_POINTS = len(_SHARES)
_FIRST_STRETCHES = 8
_MOST_STRETCHES = 8192
_ROUNDING = 4


def gradient_piece(anatomy: Anatomy, start: Sequence[Tensor], wanted: Sequence[Tensor]) -> Piece:
    """From `start` and a weight for each output, to the weighted output and its gradients."""
    output = anatomy.output
    with anatomy.trace:
        weights = placeholder(output.shape, output.dtype)
        deltas = pull_back([(output, weights)], wanted, stop=start)
        value = (output * weights).sum(range(1, output.ndim))
    return anatomy.piece([*start, weights], [value, *deltas])


class _Probe(Module):
    """For each row's stretch of line: the output at each point, and the mean gradients."""

    def __init__(self, gradient: Piece) -> None:
        self.gradient = gradient

    @property
    def dtype(self) -> np.dtype[np.floating]:
        return self.gradient.dtype

    def forward(self, weights: Array, shares: Array, *lines: Array) -> tuple[Array, ...]:
        def for_each_point(x: Array) -> Array:
            return broadcast_to(x[:, None], (x.shape[0], _POINTS, *x.shape[1:]))

        def as_rows(x: Array) -> Array:
            return x.reshape(-1, *x.shape[2:])

        starts, moves = lines[::2], lines[1::2]
        points = []
        for start, move in zip(starts, moves, strict=True):
            along = shares.reshape(-1, _POINTS, *[1] * (start.ndim - 1))
            points.append(as_rows(for_each_point(start) + along * for_each_point(move)))
        heights, *deltas = self.gradient(*points, as_rows(for_each_point(weights)))
        means = (x.reshape(-1, _POINTS, *x.shape[1:])[:, 1:-1].mean(1) for x in deltas)
        return heights.reshape(-1, _POINTS), *means


class _Stretches(NamedTuple):
    """Parts of the rows' lines, with an entry of each array for each part.

    Attributes:
        lows, widths: Where it lies, as shares of its row's line.
        errors: How far its integral is from the true change of the output.
        integrals: An array for each node of the frontier.
    """

    rows: NDArray
    lows: NDArray
    widths: NDArray
    errors: NDArray
    integrals: list[NDArray]

    def replaced(self, chosen: NDArray, others: _Stretches) -> _Stretches:
        def join(own: NDArray, other: NDArray) -> NDArray:
            return np.concatenate([own[~chosen], other])

        rows, lows, widths, errors = map(join, self[:-1], others[:-1])
        integrals = list(map(join, self.integrals, others.integrals))
        return _Stretches(rows, lows, widths, errors, integrals)


class Line:
    """Integrates the gradient by the nodes of a frontier, as they move between two sets of values.

    The true change of the output over each stretch is known, and so is the error of the midpoint
    rule there. The worst stretches are halved until each row's errors sum to almost nothing.
    """

    def __init__(self, anatomy: Anatomy, frontier: Sequence[Tensor]) -> None:
        self._probe = _Probe(gradient_piece(anatomy, frontier, frontier))
        self._epsilon = max(float(np.finfo(x.dtype).eps) for x in frontier)

    def mean_gradient(
        self, starts: Sequence[NDArray], ends: Sequence[NDArray], weights: NDArray
    ) -> list[NDArray]:
        count = len(weights)
        moves = [end - start for start, end in zip(starts, ends, strict=True)]
        starts = [np.broadcast_to(x, move.shape) for x, move in zip(starts, moves, strict=True)]

        def integrate(rows: NDArray, lows: NDArray, widths: NDArray) -> tuple[_Stretches, NDArray]:
            lines = [x[rows] for pair in zip(starts, moves, strict=True) for x in pair]
            shares = lows[:, None] + widths[:, None] * _SHARES
            heights, *means = self._probe(weights[rows], shares, *lines)
            integrals, heights = [_scaled(x, widths) for x in means], heights.astype(np.float64)
            errors = sum(map(row_dots, integrals, lines[1::2])) - (heights[:, -1] - heights[:, 0])
            return _Stretches(rows, lows, widths, errors, integrals), heights

        rows, places = np.indices((count, _FIRST_STRETCHES)).reshape(2, -1)
        widths = np.full(len(rows), 1 / _FIRST_STRETCHES)
        stretches, heights = integrate(rows, places * widths, widths)
        heights = heights.reshape(count, -1)
        rounding = _ROUNDING * self._epsilon * np.abs(heights).max(1)
        allowed = np.maximum(TOLERANCE * np.abs(heights[:, -1] - heights[:, 0]), rounding)

        while (worst := self._worst(stretches, allowed)).any():
            lows, half = stretches.lows[worst], stretches.widths[worst] / 2
            rows = np.tile(stretches.rows[worst], 2)
            halves, _ = integrate(rows, np.r_[lows, lows + half], np.tile(half, 2))
            stretches = stretches.replaced(worst, halves)

        order = np.argsort(stretches.rows, kind="stable")
        firsts = np.searchsorted(stretches.rows[order], np.arange(count))
        return [np.add.reduceat(each[order], firsts) for each in stretches.integrals]

    def _worst(self, stretches: _Stretches, allowed: NDArray) -> NDArray:
        """Those with more than their share of the error, in rows that have too much of it."""
        rows, errors, counts = stretches.rows, stretches.errors, np.bincount(stretches.rows)
        unfinished = (np.abs(np.bincount(rows, errors)) > allowed) & (counts < _MOST_STRETCHES)
        usual = np.bincount(rows, np.abs(errors)) / counts
        can_be_halved = stretches.widths > self._epsilon
        return np.asarray(unfinished[rows] & (np.abs(errors) >= usual[rows]) & can_be_halved)


def _scaled(rows: NDArray, factors: NDArray) -> NDArray:
    return np.asarray(rows * factors.astype(rows.dtype).reshape(-1, *[1] * (rows.ndim - 1)))


def row_dots(a: NDArray, b: NDArray) -> NDArray:
    return np.asarray(
        np.einsum("ni,ni->n", a.reshape(len(a), -1), b.reshape(len(b), -1), dtype=np.float64)
    )
