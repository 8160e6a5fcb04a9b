"""A regression tree on rows whose values are a few ranks, grown from histograms of those ranks.

scikit-learn's tree sorts the rows again at every node, which takes several times as long.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from backpass.graph.tensor import NDArray

_FEWEST_ROWS_IN_A_LEAF = 5


class Branch(NamedTuple):
    """The rows of node `parent` whose rank in `column` is at most `rank`, or else above it."""

    parent: int
    column: int
    rank: int
    is_below: bool
    rows: NDArray


class _Leaf(NamedTuple):
    """`gain` is how much its best cut, after bin `cut`, lowers the squared error."""

    node: int
    rows: NDArray
    histogram: NDArray
    gain: float
    cut: int


class Tree:
    """`ranks` has an array of whole numbers from 0 for each column. A bin is a column's rank."""

    def __init__(self, ranks: Sequence[NDArray]) -> None:
        sizes = [int(column.max()) + 1 for column in ranks]
        self._first_bins = np.cumsum([0, *sizes[:-1]])
        self._column_of_bin = np.repeat(np.arange(len(sizes)), sizes)
        self._bins = np.stack(ranks, 1) + self._first_bins

    def grow(self, targets: NDArray, leaves: int) -> Iterator[Branch]:
        """Nodes 1, 2 and so on; node 0 holds all rows. The leaf that gains most is cut first."""
        rows = np.arange(len(targets))
        growing = [self._leaf(0, rows, self._histogram(rows, targets))]
        for node in range(1, 2 * leaves - 1, 2):
            leaf = growing.pop(int(np.argmax([each.gain for each in growing])))
            if leaf.gain <= 0:
                return
            column = int(self._column_of_bin[leaf.cut])
            rank = leaf.cut - int(self._first_bins[column])
            is_below = self._bins[leaf.rows, column] <= leaf.cut
            below, above = leaf.rows[is_below], leaf.rows[~is_below]
            yield Branch(leaf.node, column, rank, True, below)
            yield Branch(leaf.node, column, rank, False, above)
            if len(below) <= len(above):
                lower = self._histogram(below, targets)
            else:
                lower = leaf.histogram - self._histogram(above, targets)
            growing.append(self._leaf(node, below, lower))
            growing.append(self._leaf(node + 1, above, leaf.histogram - lower))

    def _histogram(self, rows: NDArray, targets: NDArray) -> NDArray:
        """For each bin, the count of these rows, and then the sum of each of their targets."""
        bins, values, width = self._bins.take(rows, 0), targets[rows], len(self._column_of_bin)
        at, target = np.nonzero(values)  # Most are zero.
        places = (bins.take(at, 0) + width * target[:, None]).ravel()
        sums = np.bincount(
            places, values[at, target].repeat(bins.shape[1]), width * values.shape[1]
        )
        return np.vstack([np.bincount(bins.ravel(), minlength=width), sums.reshape(-1, width)])

    def _leaf(self, node: int, rows: NDArray, histogram: NDArray) -> _Leaf:
        running = histogram.cumsum(1)
        total = running[:, -1:] / len(self._first_bins)  # Each column's bins hold all the rows.
        below = running - total * self._column_of_bin
        count, others = below[0], len(rows) - below[0]
        is_allowed = np.minimum(count, others) >= _FEWEST_ROWS_IN_A_LEAF
        excess = below[1:] - total[1:] * (count / len(rows))
        gains = is_allowed * (excess**2).sum(0) * len(rows) / np.maximum(count * others, 1)
        cut = int(gains.argmax())
        return _Leaf(node, rows, histogram, float(gains[cut]), cut)
