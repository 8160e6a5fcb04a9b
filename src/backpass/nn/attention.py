"""Attention between the steps of a sequence."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from backpass.errors import SettingError
from backpass.graph.elementwise import where
from backpass.graph.functions import arange, softmax, split
from backpass.graph.reductions import einsum
from backpass.graph.tensor import Array
from backpass.nn.layers import Dense
from backpass.nn.module import Module
from backpass.nn.sequences import check_layout, fill_padding, steps_left
from backpass.settings import check_count


class SelfAttention(Module):
    """Multi-head attention over (n, time, features) (Vaswani and others, 2017).

    `project` gives the queries, keys and values side by side, and `combine` mixes the heads. With
    `causal`, no step sees a later one. The layer knows nothing of position, so add that beforehand.
    """

    def __init__(
        self, features: int, heads: int = 1, *, causal: bool = False, dtype: Any = np.float32
    ) -> None:
        self.features, self.heads = check_count("features", features), check_count("heads", heads)
        if features % heads:
            raise SettingError(f"heads={heads} must divide the {features} features.")
        self.causal = bool(causal)
        self.project = Dense(features, 3 * features, dtype=dtype)
        self.combine = Dense(features, features, dtype=dtype)

    def forward(self, x: Array, lengths: Array = None) -> Array:
        check_layout(self, x, ("time", "features"), self.features)
        rows, steps, _ = x.shape
        width = self.features // self.heads
        queries, keys, values = (
            part.reshape(rows, steps, self.heads, width)
            for part in split(self.project(fill_padding(x, lengths)), 3, axis=-1)
        )
        scores = einsum("nqhd,nkhd->nhqk", queries, keys) * width**-0.5
        if self.causal:
            scores = where(arange(steps) <= arange(steps)[:, None], scores, -math.inf)
        if lengths is not None:
            is_real = steps_left(x, lengths).reshape(rows, 1, 1, steps) >= 0
            scores = where(is_real, scores, -math.inf)
        mixed = einsum("nhqk,nkhd->nqhd", softmax(scores), values)
        return fill_padding(self.combine(mixed.reshape(x.shape)), lengths)
