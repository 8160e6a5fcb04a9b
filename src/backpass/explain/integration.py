"""The mean gradient along a straight line, worked out finely only where it has to be."""

from __future__ import annotations

from collections.abc import Sequence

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
_MOST_HALVINGS = 16
_ROUNDING = 4


def gradient_piece(anatomy: Anatomy, start: Sequence[Tensor], wanted: Sequence[Tensor]) -> Piece:
    """From `start` and a weight for each output, to the weighted output and its gradients."""
    output = anatomy.output
    with anatomy.trace:
        weights = placeholder(output.shape, output.dtype)
        deltas = pull_back([(output, weights)], wanted, stop=start)
        value = (output * weights).sum(range(1, output.ndim))
    return anatomy.piece([*start, weights], [value, *deltas])


class _Stretches(Module):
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


class Line:
    """Integrates the gradient by the nodes of a frontier, as they move between two sets of values.

    The true change of the output over each stretch is known, and so is the error of the midpoint
    rule there. The worst stretches are halved until each row's errors sum to almost nothing.
    """

    def __init__(self, anatomy: Anatomy, frontier: Sequence[Tensor]) -> None:
        self._stretches = _Stretches(gradient_piece(anatomy, frontier, frontier))
        self._rest = anatomy.piece(frontier, [anatomy.output])
        self._noise = _ROUNDING * max(float(np.finfo(x.dtype).eps) for x in frontier)

    def mean_gradient(
        self, starts: Sequence[NDArray], ends: Sequence[NDArray], weights: NDArray
    ) -> list[NDArray]:
        count = len(weights)
        moves = [end - start for start, end in zip(starts, ends, strict=True)]
        starts = [np.broadcast_to(x, move.shape) for x, move in zip(starts, moves, strict=True)]

        def height(rows: NDArray, shares: NDArray) -> NDArray:
            points = [
                x[rows] + _scaled(move[rows], shares) for x, move in zip(starts, moves, strict=True)
            ]
            return row_dots(self._rest(*points)[0], weights[rows])

        def integrate(rows: NDArray, lows: NDArray, widths: NDArray) -> list[NDArray]:
            shares = lows[:, None] + widths[:, None] * (np.arange(_POINTS) + 0.5) / _POINTS
            lines = [x[rows] for pair in zip(starts, moves, strict=True) for x in pair]
            return [_scaled(x, widths) for x in self._stretches(weights[rows], shares, *lines)]

        marks = np.linspace(0, 1, _FIRST_STRETCHES + 1)
        heights = height(np.arange(count).repeat(len(marks)), np.tile(marks, count)).reshape(
            count, -1
        )
        allowed = TOLERANCE * np.abs(heights[:, -1] - heights[:, 0])
        allowed = np.maximum(allowed, self._noise * np.abs(heights).max(1))
        rows, lows = np.arange(count).repeat(_FIRST_STRETCHES), np.tile(marks[:-1], count)
        widths = np.full(len(rows), 1 / _FIRST_STRETCHES)
        below, above = heights[:, :-1].ravel(), heights[:, 1:].ravel()
        parts = integrate(rows, lows, widths)

        for _ in range(_MOST_HALVINGS):
            rises = sum(row_dots(part, move[rows]) for part, move in zip(parts, moves, strict=True))
            errors = rises - (above - below)
            missed = np.abs(np.bincount(rows, errors)) > allowed
            usual = np.bincount(rows, np.abs(errors)) / np.bincount(rows)
            split = missed[rows] & (np.abs(errors) >= usual[rows])
            if not split.any():
                break
            half = widths[split] / 2
            middle = height(rows[split], lows[split] + half)
            new = (
                np.tile(rows[split], 2),
                np.r_[lows[split], lows[split] + half],
                np.tile(half, 2),
            )
            parts = [
                np.concatenate([x[~split], more])
                for x, more in zip(parts, integrate(*new), strict=True)
            ]
            rows, lows, widths = (
                np.r_[x[~split], more] for x, more in zip((rows, lows, widths), new, strict=True)
            )
            below = np.r_[below[~split], below[split], middle]
            above = np.r_[above[~split], middle, above[split]]

        order = np.argsort(rows, kind="stable")
        firsts = np.searchsorted(rows[order], np.arange(count))
        return [np.add.reduceat(part[order], firsts) for part in parts]


def _scaled(rows: NDArray, factors: NDArray) -> NDArray:
    return np.asarray(rows * factors.astype(rows.dtype).reshape(-1, *[1] * (rows.ndim - 1)))


def row_dots(a: NDArray, b: NDArray) -> NDArray:
    return np.asarray(
        np.einsum("ni,ni->n", a.reshape(len(a), -1), b.reshape(len(b), -1), dtype=np.float64)
    )
