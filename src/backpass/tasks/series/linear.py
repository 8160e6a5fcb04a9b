"""The baseline for forecasts: a linear autoregression on the same window."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from backpass.graph.tensor import NDArray
from backpass.tasks.series.encoder import Series

_MOST_NUMBERS = 1 << 22
_PENALTIES = 10.0 ** np.arange(-9, 1)


@dataclass(frozen=True, eq=False)
class Autoregression:
    weights: NDArray
    """(window * channels + 1, forecast columns). The last row is the constant."""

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
        columns = []
        for centred in (y - y.mean(0)).T:
            along = centred @ left
            gains = sizes / (sizes**2 + len(x) * _PENALTIES[:, None])
            errors = ((centred - (gains * sizes * along) @ left.T) ** 2).sum(1)
            freedom = np.maximum(len(x) - 1 - gains @ sizes, 1e-9)
            columns.append((gains[np.argmin(errors / freedom**2)] * along) @ right / spread)
        weights = np.stack(columns, 1)
        return cls(np.vstack([weights, y.mean(0) - x.mean(0) @ weights]))
