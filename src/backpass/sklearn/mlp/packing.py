"""Batches of very sparse rows as lists of their entries, so that zeros cost nothing.

Each batch is packed into one sample for the trainer, whose own batch size is then 1.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

import backpass as bp
from backpass.graph.tensor import Array, NDArray
from backpass.sklearn.mlp.network import Cost, Perceptron, Samples, reported_as

_CELLS_AS_DEAR_AS_AN_ENTRY = 50
_SLOTS_IN_A_CHUNK = 1 << 19


def is_worth_packing(x: Any) -> bool:
    return bool(sparse.issparse(x) and x.nnz * _CELLS_AS_DEAR_AS_AN_ENTRY < np.prod(x.shape))


@dataclass(frozen=True)
class PackedCost:
    cost: Cost

    def __call__(self, model: Perceptron, packed: Sequence[Array]) -> Array:
        # Summing the trainer's one sample takes its axis away.
        rows, columns, values, y, weight, share = (each.sum(0) for each in packed)
        terms = bp.take(model.layers[0].weight, columns) * values[:, None]
        raw = model.from_product(bp.scatter_add(terms, rows, len(weight)))
        cost = self.cost.of(model, raw, y, weight)
        return reported_as(cost, cost * share)


def packed_chunks(samples: Samples, order: NDArray, size: int) -> Iterator[tuple[Any, Any]]:
    """An epoch in batches of `size` rows. Its share makes a short batch count less in the mean."""
    starts = np.arange(0, len(order), size)
    entries = np.add.reduceat(np.diff(samples.x.indptr)[order], starts)
    slots = 1 << int(entries.max()).bit_length()  # A power of two seldom needs a new program.
    shares = np.diff(starts, append=len(order)) * len(starts) / len(order)
    step = max(_SLOTS_IN_A_CHUNK // max(slots, size), 1)
    for first in range(0, len(starts), step):
        x, y, weight = samples.take(order[first * size : (first + step) * size])
        weight = np.ones(len(y), x.dtype) if weight is None else weight
        answers = _in_batches(y, size), _in_batches(weight, size), shares[first : first + step]
        yield _entries(x, size, slots), answers


def _entries(x: Any, size: int, slots: int) -> tuple[NDArray, ...]:
    """For each batch, the rows, columns and values of its entries. Spare slots hold zeros."""
    batch, rows = np.divmod(np.repeat(np.arange(x.shape[0]), np.diff(x.indptr)), size)
    firsts = x.indptr[:-1:size]
    slot = np.arange(x.nnz) - firsts[batch]

    def spread(entries: NDArray, dtype: Any) -> NDArray:
        packed = np.zeros((len(firsts), slots), dtype)
        packed[batch, slot] = entries
        return packed

    return spread(rows, np.int32), spread(x.indices, np.int32), spread(x.data, x.dtype)


def _in_batches(array: NDArray, size: int) -> NDArray:
    padding = np.zeros((-len(array) % size, *array.shape[1:]), array.dtype)
    return np.concatenate([array, padding]).reshape(-1, size, *array.shape[1:])
