"""Losses that pull the embeddings of like samples together, and push unlike ones apart."""

from __future__ import annotations

from backpass.graph.elementwise import length_from_squares, maximum
from backpass.graph.tensor import Array
from backpass.graph.trace import operation, setting
from backpass.losses.regression import squared_error
from backpass.losses.targets import paired
from backpass.settings import check_number


def _distance(a: Array, b: Array) -> Array:
    return length_from_squares(squared_error(a, b))


@operation()
def contrastive(first: Array, second: Array, same: Array, margin: float = 1.0) -> Array:
    """d^2 / 2 where `same`, and max(margin - d, 0)^2 / 2 elsewhere (Hadsell and others, 2006).

    d is the Euclidean distance between the two embeddings.
    """
    distance, same = paired(_distance(first, second), same, 0, 1)
    limit = setting(check_number("margin", margin, above=0), distance.dtype)
    return 0.5 * (same * distance**2 + (1 - same) * maximum(limit - distance, 0) ** 2)


@operation()
def triplet(anchor: Array, positive: Array, negative: Array, margin: float = 1.0) -> Array:
    """max(d(anchor, positive) - d(anchor, negative) + margin, 0), with Euclidean distances."""
    excess = _distance(anchor, positive) - _distance(anchor, negative)
    return maximum(excess + setting(check_number("margin", margin, at_least=0), excess.dtype), 0)
