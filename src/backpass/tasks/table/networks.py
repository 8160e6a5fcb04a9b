"""The networks that learn from a table's features."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from backpass import nn
from backpass.errors import ShapeError
from backpass.graph.elementwise import astype
from backpass.graph.indexing import take
from backpass.graph.reductions import einsum
from backpass.graph.tensor import Array
from backpass.graph.trace import FLOAT32
from backpass.nn.activations import relu
from backpass.tasks.heads import Head, frozen
from backpass.tasks.table.features import Features

EMBEDDING_WIDTH = 16


class TableNetwork(nn.Module):
    """The whole way from an encoder's arrays to probabilities or numbers."""

    def __init__(self, features: Features, body: nn.Module, head: Head) -> None:
        self.features, self.body, self.head = features, body, head

    def forward(self, *inputs: Array) -> Array:
        return self.head(self.body(*self.features(*inputs)).mean(1))


class Single(nn.Module):
    """An ordinary network as an ensemble of one."""

    def __init__(self, network: nn.Module, width: int) -> None:
        self.network, self.width = network, width

    def forward(self, dense: Array) -> Array:
        raw = self.network(dense)
        if raw.shape[1:] != (self.width,) and (raw.ndim, self.width) != (1, 1):
            raise ShapeError(
                f"The network must give {self.width} outputs a row, but gives shape {raw.shape}."
            )
        return astype(raw, FLOAT32).reshape(-1, 1, self.width)


def dense_network(inputs: int, layers: Sequence[int], outputs: int) -> nn.Module:
    sizes = [inputs, *layers]
    hidden = [(nn.Dense(*pair), nn.GELU()) for pair in itertools.pairwise(sizes)]
    return nn.Sequential(*itertools.chain(*hidden), nn.Dense(sizes[-1], outputs))


class MemberDense(nn.Module):
    """A dense layer for each member. The weight is (members, inputs, outputs)."""

    def __init__(self, members: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        draw = nn.normal(gain / np.sqrt(inputs))
        self.weight: Array = nn.Parameter(shape=(members, inputs, outputs), init=draw)
        self.bias: Array = nn.Parameter(shape=(members, outputs), init=nn.zeros)

    def forward(self, x: Array) -> Array:
        formula = "ni,kio->nko" if x.ndim == 2 else "nki,kio->nko"
        return einsum(formula, x, self.weight) + self.bias


class Embedding(nn.Module):
    """Each member's own vector for each category of some columns, mixed into its first layer."""

    def __init__(self, members: int, counts: Sequence[int], outputs: int) -> None:
        self.offset = frozen(np.cumsum([0, *counts[:-1]]), np.int32)
        shape = (sum(counts), members, EMBEDDING_WIDTH)
        self.vectors: Array = nn.Parameter(shape=shape, init=nn.zeros)
        shape_of_mix = (members, len(counts), EMBEDDING_WIDTH, outputs)
        self.weight: Array = nn.Parameter(shape=shape_of_mix, init=nn.normal(0.25))

    def forward(self, codes: Array) -> Array:
        return einsum("ncke,kceo->nko", take(self.vectors, codes + self.offset), self.weight)


class Ensemble(nn.Module):
    """Several dense networks of the same shape, which train side by side as one graph."""

    def __init__(
        self, features: Features, members: int, layers: Sequence[int], outputs: int, dropout: float
    ) -> None:
        sizes = [features.width, *layers]
        self.hidden = tuple(MemberDense(members, *pair) for pair in itertools.pairwise(sizes))
        self.last = MemberDense(members, sizes[-1], outputs, gain=0.1)
        self.dropout = nn.Dropout(dropout)
        counts = features.embedded_counts
        self.embedding = Embedding(members, counts, layers[0]) if counts else None

    def forward(self, dense: Array, codes: Array = None) -> Array:
        x = self.hidden[0](dense)
        if self.embedding is not None:
            x = x + self.embedding(codes)
        for layer in (*self.hidden[1:], self.last):
            x = layer(self.dropout(relu(x)))
        return x
