"""Layers with weights or randomness, and the container that chains them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from backpass.errors import SettingError, ShapeError
from backpass.graph.elementwise import FLOATS, promote, where
from backpass.graph.parameter import Initializer, Parameter
from backpass.graph.random import is_training, random_uniform
from backpass.graph.tensor import Array
from backpass.graph.trace import setting
from backpass.nn.initializers import as_initializer
from backpass.nn.inputs import InputSpec
from backpass.nn.module import Module
from backpass.nn.sequences import apply_layer, expect_room, fill_padding, lengths_after
from backpass.settings import check_count, check_number


class Dense(Module):
    """`x @ weight + bias`, on the last axis of `x`. The weight is (inputs, outputs)."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        bias: bool = True,
        init: str | Initializer = "glorot",
        bias_init: str | Initializer = "zeros",
        dtype: Any = np.float32,
    ) -> None:
        self.inputs, self.outputs = check_count("inputs", inputs), check_count("outputs", outputs)
        self.weight: Array = Parameter(
            shape=(inputs, outputs), init=as_initializer(init), dtype=dtype
        )
        self.bias: Array = None
        if bias:
            self.bias = Parameter(shape=(outputs,), init=as_initializer(bias_init), dtype=dtype)

    def forward(self, x: Array) -> Array:
        if x.shape[-1:] != (self.inputs,):
            hint = " For one feature, write x[..., None]." if self.inputs == 1 else ""
            raise ShapeError(
                f"Dense({self.inputs}, {self.outputs}) expects {self.inputs} features, but its "
                f"input has shape {x.shape}. Put samples on the first axis and features on the "
                f"last, and make each layer's inputs equal the outputs of the one before.{hint}"
            )
        weighted = x @ self.weight
        return weighted if self.bias is None else weighted + self.bias

    def input_specs(self) -> list[InputSpec]:
        return super().input_specs() or [((self.inputs,), self.dtype)]


class Dropout(Module):
    """In training, zero each element with probability `rate` and scale the rest up to match."""

    def __init__(self, rate: float = 0.5) -> None:
        self.rate = check_number("The dropout rate", rate, at_least=0, below=1)

    def forward(self, x: Array) -> Array:
        if not is_training() or self.rate == 0:
            return x
        check_number("The dropout rate", self.rate, at_least=0, below=1)
        (x,) = promote([x], FLOATS)
        kept = random_uniform(x.shape, x.dtype) >= setting(self.rate, x.dtype)
        return x * where(kept, setting(1 / (1 - self.rate), x.dtype), 0)


class Sequential(Module):
    """Layers applied one after another. A plain function of one array is a layer too."""

    mixes_steps = False

    def __init__(self, *layers: Callable[..., Any]) -> None:
        for layer in layers:
            if isinstance(layer, type):
                raise SettingError(f"Write {layer.__name__}(), a layer, and not its class.")
            if not callable(layer):
                raise SettingError(
                    f"A layer is a module or a function, not a {type(layer).__name__}. "
                    "For a list of layers, write Sequential(*layers)."
                )
        self.layers = layers

    def forward(self, x: Array, lengths: Array = None) -> Array:
        """`lengths`, for padded sequences, goes to each layer that has an argument of that name."""
        if lengths is not None:
            x = fill_padding(x, lengths)
            expect_room(self, lengths)
        for layer in self.layers:
            x, lengths = apply_layer(layer, x, lengths), lengths_after(layer, lengths)
        return x

    def output_lengths(self, lengths: Array) -> Array:
        for layer in self.layers:
            lengths = lengths_after(layer, lengths)
        return lengths

    def __getitem__(self, position: int | slice) -> Any:
        """One layer; or, for a slice, a network that shares those layers."""
        chosen = self.layers[position]
        return Sequential(*chosen) if isinstance(chosen, tuple) else chosen

    def __setitem__(self, position: int, layer: Callable[..., Any]) -> None:
        layers = list(self.layers)
        layers[position] = layer
        self.layers = Sequential(*layers).layers

    def __len__(self) -> int:
        return len(self.layers)

    def _members(self) -> Iterator[tuple[str, Any]]:
        yield from ((str(position), layer) for position, layer in enumerate(self.layers))
        yield from ((name, value) for name, value in super()._members() if name != "layers")

    def input_specs(self) -> list[InputSpec]:
        first = next((layer for layer in self.layers if not isinstance(layer, Dropout)), None)
        return super().input_specs() or (first.input_specs() if isinstance(first, Module) else [])
