"""Samplers, which give each row the partners that it is compared with.

A sampler is `sampler(rng, y)`. It returns row numbers: one column for each partner, and one row
for each row of `y`. It is asked anew for every epoch.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from backpass.errors import DataError
from backpass.graph.tensor import NDArray

__all__ = ["pairs", "triplets"]


def triplets(rng: np.random.Generator, labels: Any) -> NDArray:
    """Another row of the same class, and a row of another class.

    A row that is alone in its class is its own first partner.
    """
    if not isinstance(labels, np.ndarray) or labels.ndim != 1:
        raise DataError("This sampler needs y: one class label for each row.")
    by_class = np.argsort(labels, kind="stable")
    _, starts, sizes = np.unique(labels[by_class], return_index=True, return_counts=True)
    if not 1 < len(sizes) < len(labels):
        raise DataError(
            f"Comparing rows needs two classes or more, and a class with two rows, but these "
            f"{len(labels)} rows have {len(sizes)} different labels."
        )
    start, size = starts.repeat(sizes), sizes.repeat(sizes)
    place = np.arange(len(labels)) - start
    alike = start + (place + rng.integers(1, np.maximum(size, 2))) % size
    unlike = (start + rng.integers(size, len(labels))) % len(labels)
    partners = np.empty((len(labels), 2), np.int64)
    partners[by_class] = by_class[np.stack([alike, unlike], 1)]
    return partners


def pairs(rng: np.random.Generator, labels: Any) -> NDArray:
    """One partner, which is as likely to be of the same class as not."""
    partners = triplets(rng, labels)
    return np.take_along_axis(partners, rng.integers(0, 2, (len(partners), 1)), 1)
