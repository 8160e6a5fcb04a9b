"""A learned vector for each of a set of numbered things."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from backpass.errors import TraceError
from backpass.graph.context import current_trace
from backpass.graph.elementwise import floor, where
from backpass.graph.indexing import in_range, take
from backpass.graph.parameter import Initializer, Parameter
from backpass.graph.tensor import Array
from backpass.graph.trace import INT32
from backpass.nn.initializers import as_initializer, normal
from backpass.nn.module import Module
from backpass.nn.sequences import fill_padding
from backpass.settings import check_count

_EXACT_IN_FLOAT32 = 1 << 24


class Embedding(Module):
    """`weight[x]`: a vector of `features` for each number in `x`, from 0 to `count - 1`.

    Any other number raises `IndexRangeError`.
    """

    mixes_steps = False

    def __init__(
        self,
        count: int,
        features: int,
        *,
        init: str | Initializer | None = None,
        dtype: Any = np.float32,
    ) -> None:
        self.count, self.features = check_count("count", count), check_count("features", features)
        draw = normal() if init is None else as_initializer(init)
        self.weight: Array = Parameter(shape=(count, features), init=draw, dtype=dtype)

    def forward(self, x: Array, lengths: Array = None) -> Array:
        x = fill_padding(x, lengths)
        if x.dtype.kind == "f":  # Bytes reach a network as floats.
            if self.count > _EXACT_IN_FLOAT32:
                raise TraceError("An Embedding this large needs int32 or int64 input.")
            current_trace().expect(x, functools.partial(in_range, length=self.count))
            x = where((x == floor(x)) & (abs(x) <= _EXACT_IN_FLOAT32), x, -1).astype(INT32)
        return take(self.weight, x)
