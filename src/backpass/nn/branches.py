"""Containers for networks that fork and join again."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from backpass.errors import SettingError, ShapeError
from backpass.graph.functions import concatenate
from backpass.graph.tensor import Array
from backpass.nn.activations import Identity
from backpass.nn.layers import Sequential
from backpass.nn.module import Module
from backpass.nn.sequences import apply_layer, lengths_after


class Residual(Module):
    """`shortcut(x) + layers(x)` (He and others, 2015). The shortcut is `x` itself by default."""

    mixes_steps = False

    def __init__(
        self, *layers: Callable[..., Any], shortcut: Callable[..., Any] | None = None
    ) -> None:
        self.body = Sequential(*layers)
        (self.shortcut,) = Sequential(Identity() if shortcut is None else shortcut).layers

    def forward(self, x: Array, lengths: Array = None) -> Array:
        change, kept = apply_layer(self.body, x, lengths), apply_layer(self.shortcut, x, lengths)
        if change.shape != kept.shape:
            raise ShapeError(
                f"Residual cannot add its layers' output of shape {change.shape} to a shortcut of "
                f'shape {kept.shape}. Use padding="same", or give shortcut= a layer that fits.'
            )
        return kept + change

    def output_lengths(self, lengths: Array) -> Array:
        return lengths_after(self.body, lengths)


class Branches(Module):
    """Several layers on the same input, with their outputs joined along the last axis."""

    mixes_steps = False

    def __init__(self, *branches: Callable[..., Any]) -> None:
        if not branches:
            raise SettingError("Branches needs at least one layer.")
        self.branches = Sequential(*branches).layers

    def forward(self, x: Array, lengths: Array = None) -> Array:
        return concatenate([apply_layer(branch, x, lengths) for branch in self.branches], -1)

    def output_lengths(self, lengths: Array) -> Array:
        return lengths_after(self.branches[0], lengths)
