"""The baseline for forecasts: a linear autoregression on the same window."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from backpass.graph.tensor import NDArray
from backpass.tasks.series.encoder import Series

_MOST_NUMBERS = 1 << 22
_PENALTIES = 10.0 ** np.arange(-9, 1)
_LARGEST_SHARE = 0.8
"""The rest is left to the network, so that the model can still be adapted."""
_TINY = 1e-300


@dataclass(frozen=True, eq=False)
class Autoregression:
    weights: NDArray
    """(window * channels + 1, forecast columns). The last row is the constant."""
    optimism: NDArray | float = 1.0
    """Errors on new rows are about this many times those on the rows that were fitted."""

    def __call__(self, windows: NDArray) -> NDArray:
        return windows.reshape(len(windows), -1) @ self.weights[:-1] + self.weights[-1]  # type: ignore[no-any-return]

    @classmethod
    def fit(cls, series: Series, window: int) -> Autoregression:
        """Ridge regression, with the penalty that generalised cross-validation prefers."""
        origins = series.origins(window)
        origins = origins[:: -(-len(origins) * window * series.values.shape[1] // _MOST_NUMBERS)]
        x = series.windows(origins, window).reshape(len(origins), -1)
        y = series.steps[origins, : series.forecast]
        spread = np.where(np.ptp(x, 0) > 0, x.std(0), np.inf)
        left, sizes, right = np.linalg.svd((x - x.mean(0)) / spread, full_matrices=False)
        columns, optimism = [], []
        for centred in (y - y.mean(0)).T:
            along = centred @ left
            gains = sizes / (sizes**2 + len(x) * _PENALTIES[:, None])
            errors = ((centred - (gains * sizes * along) @ left.T) ** 2).sum(1)
            freedom = np.maximum(len(x) - 1 - gains @ sizes, 1e-9)
            best = np.argmin(errors / freedom**2)
            columns.append((gains[best] * along) @ right / spread)
            optimism.append(len(x) / freedom[best])
        weights = np.stack(columns, 1)
        return cls(np.vstack([weights, y.mean(0) - x.mean(0) @ weights]), np.array(optimism))


def linear_shares(network_errors: NDArray, linear_errors: NDArray) -> NDArray:
    """For each column, how much of the autoregression to mix in, by least squares on these errors.

    A network that is far better stands alone, as any mixture would blur an iterated forecast.
    """
    gaps = network_errors - linear_errors
    shares = (network_errors * gaps).sum(0) / ((gaps**2).sum(0) + _TINY)
    is_far_better = (network_errors**2).sum(0) <= (linear_errors**2).sum(0) / 2
    return np.where(is_far_better, 0, shares.clip(0, _LARGEST_SHARE))
