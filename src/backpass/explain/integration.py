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
_POINTS = 8
_FIRST_STRETCHES = 8
_MOST_STRETCHES = 1024
_ROUNDING = 4


def gradient_piece(anatomy: Anatomy, start: Sequence[Tensor], wanted: Sequence[Tensor]) -> Piece:
    """From `start` and a weight for each output, to the weighted output and its gradients."""
    output = anatomy.output
    with anatomy.trace:
        weights = placeholder(output.shape, output.dtype)
        deltas = pull_back([(output, weights)], wanted, stop=start)
        value = (output * weights).sum(range(1, output.ndim))
    return anatomy.piece([*start, weights], [value, *deltas])


class _MeanGradient(Module):
    """For each row's stretch of line: the mean gradient at some shares of the way along."""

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
        _, *deltas = self.gradient(*points, as_rows(for_each_point(weights)))
        return tuple(x.reshape(-1, _POINTS, *x.shape[1:]).mean(1) for x in deltas)


class _Stretches(NamedTuple):
    """Parts of the rows' lines: whose each is, where it lies, and the output at its two ends."""

    rows: NDArray
    lows: NDArray
    widths: NDArray
    below: NDArray
    above: NDArray

    def take(self, chosen: NDArray) -> _Stretches:
        return _Stretches(*(each[chosen] for each in self))

    def halved(self, middles: NDArray) -> _Stretches:
        rows, lows, widths, below, above = self
        first = rows, lows, widths / 2, below, middles
        second = rows, lows + widths / 2, widths / 2, middles, above
        return _Stretches(*_joined(first, second))


def _joined(first: Sequence[NDArray], second: Sequence[NDArray]) -> list[NDArray]:
    return [np.concatenate(pair) for pair in zip(first, second, strict=True)]


class Line:
    """Integrates the gradient by the nodes of a frontier, as they move between two sets of values.

    The true change of the output over each stretch is known, and so is the error of the midpoint
    rule there. The worst stretches are halved until each row's errors sum to almost nothing.
    """

    def __init__(self, anatomy: Anatomy, frontier: Sequence[Tensor]) -> None:
        self._gradient = _MeanGradient(gradient_piece(anatomy, frontier, frontier))
        self._rest = anatomy.piece(frontier, [anatomy.output])
        self._epsilon = max(float(np.finfo(x.dtype).eps) for x in frontier)

    def mean_gradient(
        self, starts: Sequence[NDArray], ends: Sequence[NDArray], weights: NDArray
    ) -> list[NDArray]:
        count = len(weights)
        moves = [end - start for start, end in zip(starts, ends, strict=True)]
        starts = [np.broadcast_to(x, move.shape) for x, move in zip(starts, moves, strict=True)]

        def height(rows: NDArray, shares: NDArray) -> NDArray:
            lines = zip(starts, moves, strict=True)
            points = [start[rows] + _scaled(move[rows], shares) for start, move in lines]
            return row_dots(self._rest(*points)[0], weights[rows])

        def integrate(stretches: _Stretches) -> list[NDArray]:
            rows, lows, widths, _, _ = stretches
            shares = lows[:, None] + widths[:, None] * (np.arange(_POINTS) + 0.5) / _POINTS
            lines = [x[rows] for pair in zip(starts, moves, strict=True) for x in pair]
            return [_scaled(x, widths) for x in self._gradient(weights[rows], shares, *lines)]

        rows, counted = np.indices((count, _FIRST_STRETCHES + 1))
        marks = counted / _FIRST_STRETCHES
        heights = height(rows.ravel(), marks.ravel()).reshape(count, -1)
        rounding = _ROUNDING * self._epsilon * np.abs(heights).max(1)
        allowed = np.maximum(TOLERANCE * np.abs(heights[:, -1] - heights[:, 0]), rounding)
        fields = rows[:, 1:], marks[:, :-1], np.diff(marks), heights[:, :-1], heights[:, 1:]
        stretches = _Stretches(*(each.ravel() for each in fields))
        parts = integrate(stretches)

        while (worst := self._worst(stretches, parts, moves, allowed)).any():
            whole = stretches.take(worst)
            halves = whole.halved(height(whole.rows, whole.lows + whole.widths / 2))
            stretches = _Stretches(*_joined(stretches.take(~worst), halves))
            parts = _joined([part[~worst] for part in parts], integrate(halves))

        order = np.argsort(stretches.rows, kind="stable")
        firsts = np.searchsorted(stretches.rows[order], np.arange(count))
        return [np.add.reduceat(part[order], firsts) for part in parts]

    def _worst(
        self, stretches: _Stretches, parts: list[NDArray], moves: list[NDArray], allowed: NDArray
    ) -> NDArray:
        """Those with more than their share of the error, in rows that have too much of it."""
        rows, counts = stretches.rows, np.bincount(stretches.rows)
        rises = sum(row_dots(part, move[rows]) for part, move in zip(parts, moves, strict=True))
        errors = rises - (stretches.above - stretches.below)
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
