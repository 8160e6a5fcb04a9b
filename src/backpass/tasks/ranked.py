"""Values in order with their weights, in bounded memory: for percentiles and for the AUC."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from backpass.graph.tensor import NDArray

MOST_KEPT = 500_000
_BINS = 1 << 16


@dataclass(frozen=True)
class Ranked:
    """`weights` has a row for each kind of value. Sums keep every value, up to `MOST_KEPT`.

    Past that, neighbours are pooled into bins that each hold an equal share of the weight.
    """

    values: NDArray
    weights: NDArray
    is_exact: bool = True

    def __add__(self, other: Ranked) -> Ranked:
        both = Ranked(
            np.concatenate([self.values, other.values]),
            np.concatenate([self.weights, other.weights], axis=1),
            self.is_exact and other.is_exact,
        )
        return both if len(both.values) <= MOST_KEPT else both._pooled()

    def distinct(self) -> Ranked:
        """Each value once, from least to greatest."""
        values, ranks = np.unique(self.values, return_inverse=True)
        weights = np.array([np.bincount(ranks, each) for each in self.weights])
        return Ranked(values, weights, self.is_exact)

    def _pooled(self) -> Ranked:
        ordered = self.distinct()
        mass = ordered.weights.sum(0)
        bins = ((mass.cumsum() - mass / 2) / mass.sum() * _BINS).astype(np.intp)
        starts = np.flatnonzero(np.diff(bins, prepend=-1))
        middles = (starts + np.append(starts[1:], len(bins))) // 2
        return Ranked(ordered.values[middles], np.add.reduceat(ordered.weights, starts, 1), False)
