"""Selective backpropagation (Jiang and others, 2019): learn from the rows with the highest loss."""

from __future__ import annotations

import numpy as np

from backpass.graph.tensor import NDArray

_POOL_ROWS = 1024


def pool_batches(rows: int, batch: int, selectivity: float) -> int:
    """How many batches of candidates are scored together: enough to fill one with those kept."""
    wanted = max(_POOL_ROWS // batch, int(np.ceil(1 + selectivity)))
    return min(wanted, -(-rows // batch))


def select(losses: NDArray, selectivity: float, batch: int, rng: np.random.Generator) -> NDArray:
    """The positions of the candidates to train on, in whole batches.

    The chance of each goes as the percentile of its loss to the power `selectivity`, which keeps
    1 / (1 + selectivity) of them. Taking the smallest ratios of a uniform number to that chance
    (sequential Poisson sampling) fixes the count, so no row waits for a later pool.
    """
    percentiles = (losses.argsort(kind="stable").argsort() + 1) / len(losses)
    count = max(round(len(losses) / (1 + selectivity) / batch), 1) * batch
    log_ratios = -rng.standard_exponential(len(losses)) - selectivity * np.log(percentiles)
    return np.sort(log_ratios.argsort()[:count])
