"""A table's whole network, and the plain bodies that can replace the default ensemble."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from backpass import nn
from backpass.errors import ShapeError
from backpass.graph.elementwise import astype
from backpass.graph.tensor import Array
from backpass.graph.trace import FLOAT32
from backpass.tasks.heads import Head
from backpass.tasks.table.features import Features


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
