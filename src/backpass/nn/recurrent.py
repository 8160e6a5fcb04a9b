"""Recurrent layers: a cell's formula, scanned over (n, time, features)."""

from __future__ import annotations

import functools
from typing import Any, ClassVar

import numpy as np

from backpass.errors import SettingError, ShapeError
from backpass.graph.elementwise import tanh, where
from backpass.graph.functions import concatenate, full, split, stack
from backpass.graph.parameter import Parameter
from backpass.graph.scan import scan
from backpass.graph.tensor import Array, NDArray
from backpass.graph.trace import as_tensor
from backpass.nn.activations import sigmoid
from backpass.nn.carrying import Carry, active_carry
from backpass.nn.initializers import uniform, zeros
from backpass.nn.layers import Dropout
from backpass.nn.module import Module
from backpass.nn.sequences import check_layout, fill_padding, steps_left
from backpass.settings import check_count

State = tuple[Array, ...]


class _Cell(Module):
    """One direction of one layer. The gates lie side by side on the last axis of each weight."""

    gates: ClassVar[int]
    parts: ClassVar[int] = 1
    """How many vectors the state has. The first is the output."""

    def __init__(self, inputs: int, units: int, dtype: Any) -> None:
        self.units = units
        width, draw = self.gates * units, uniform(-(units**-0.5), units**-0.5)
        self.weight: Array = Parameter(shape=(inputs, width), init=draw, dtype=dtype)
        self.recurrent: Array = Parameter(shape=(units, width), init=draw, dtype=dtype)
        self.bias: Array = Parameter(shape=(width,), init=zeros, dtype=dtype)

    def step(self, state: State, drive: Array) -> State:
        """The next state, given `drive = x @ weight + bias`."""
        raise NotImplementedError

    def split(self, gates: Array) -> Array:
        return split(gates, self.gates, axis=1)

    def forward(self, x: Array, state: State, real: Array, reverse: bool) -> tuple[State, Array]:
        def advance(before: State, inputs: tuple[Array, Array]) -> tuple[State, Array]:
            drive, is_real = inputs
            after = self.step(before, drive)
            if is_real is not None:
                after = tuple(map(functools.partial(where, is_real), after, before))
            return after, after[0]

        # The input's share does not depend on the state, so one product serves every step.
        return scan(advance, state, (x @ self.weight + self.bias, real), reverse=reverse, axis=1)  # type: ignore[no-any-return]

    def carry_on(self, x: Array, carry: Carry, real: Array) -> tuple[State, Array]:
        """`forward`, from the state that the last training step left."""
        stores = [carry.store(self.units, self.dtype) for _ in range(self.parts)]
        last, outputs = self.forward(x, tuple(map(carry.read, stores)), real, reverse=False)
        for store, part in zip(stores, last, strict=True):
            carry.write(store, part)
        return last, outputs


class _ElmanCell(_Cell):
    gates = 1

    def step(self, state: State, drive: Array) -> State:
        return (tanh(drive + state[0] @ self.recurrent),)


class _GRUCell(_Cell):
    gates = 3

    def __init__(self, inputs: int, units: int, dtype: Any) -> None:
        super().__init__(inputs, units, dtype)
        self.recurrent_bias: Array = Parameter(shape=(units,), init=zeros, dtype=dtype)

    def step(self, state: State, drive: Array) -> State:
        (hidden,) = state
        given, recalled = self.split(drive), self.split(hidden @ self.recurrent)
        reset, keep = sigmoid(given[0] + recalled[0]), sigmoid(given[1] + recalled[1])
        candidate = tanh(given[2] + reset * (recalled[2] + self.recurrent_bias))
        return (candidate + keep * (hidden - candidate),)


def _open_forget_gate(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray:
    """A new cell remembers, so that deltas reach far back (Gers and others, 2000)."""
    return np.repeat([0.0, 1.0, 0.0, 0.0], shape[0] // 4)


class _LSTMCell(_Cell):
    gates, parts = 4, 2

    def __init__(self, inputs: int, units: int, dtype: Any) -> None:
        super().__init__(inputs, units, dtype)
        self.bias = Parameter(shape=(4 * units,), init=_open_forget_gate, dtype=dtype)

    def step(self, state: State, drive: Array) -> State:
        hidden, memory = state
        write, forget, candidate, read = self.split(drive + hidden @ self.recurrent)
        memory = sigmoid(forget) * memory + sigmoid(write) * tanh(candidate)
        return sigmoid(read) * tanh(memory), memory


class Recurrent(Module):
    """What `RNN`, `GRU` and `LSTM` share. They map (n, time, inputs) to (n, time, units).

    A bidirectional layer gives 2 * units: the forward direction, then the backward one. `dropout`
    acts between stacked layers. `cells` holds the weights, by layer and then by direction.

    Call one with `lengths` for padded sequences, with `state` to start from other than zeros, and
    with `return_state=True` for `(outputs, final state)`. A state is (n, cells, units).
    """

    cell: ClassVar[type[_Cell]]

    def __init__(
        self,
        inputs: int,
        units: int,
        *,
        layers: int = 1,
        bidirectional: bool = False,
        dropout: float = 0.0,
        dtype: Any = np.float32,
    ) -> None:
        self.inputs, self.units = check_count("inputs", inputs), check_count("units", units)
        self.layers, self.bidirectional = check_count("layers", layers), bool(bidirectional)
        self.dropout = Dropout(dropout)
        if dropout and layers == 1:
            raise SettingError("dropout acts between layers. Use layers=2, or add an nn.Dropout.")
        directions = 1 + self.bidirectional
        widths = [inputs] + [directions * units] * (layers - 1)
        self.cells = tuple(
            self.cell(width, units, dtype) for width in widths for _ in range(directions)
        )

    def forward(
        self, x: Array, lengths: Array = None, *, state: Any = None, return_state: bool = False
    ) -> Any:
        check_layout(self, x, ("time", "features"), self.inputs)
        carry = active_carry()
        if carry and (self.bidirectional or state is not None):
            raise SettingError(
                "truncate carries each state forward from window to window, so it does not suit "
                "a bidirectional layer, or one that is given its state."
            )
        real = None if lengths is None else steps_left(x, lengths) >= 0
        x, final = fill_padding(x, lengths), []
        cells = iter(zip(self.cells, self._initial_states(x, state), strict=True))
        for layer in range(self.layers):
            x, outputs = self.dropout(x) if layer else x, []
            for reverse in (False, True)[: 1 + self.bidirectional]:
                cell, first = next(cells)
                if carry is None:
                    last, output = cell(x, first, real, reverse)
                else:
                    last, output = cell.carry_on(x, carry, real)
                final.append(last)
                outputs.append(output)
            x = concatenate(outputs, -1)
        x = fill_padding(x, lengths)
        if not return_state:
            return x
        parts = tuple(stack(part, 1) for part in zip(*final, strict=True))
        return x, parts if len(parts) > 1 else parts[0]

    def _initial_states(self, x: Array, state: Any) -> list[State]:
        count, dtype = self.cell.parts, self.dtype
        if state is None:
            return [(full((x.shape[0], self.units), 0, dtype),) * count] * len(self.cells)
        parts = [as_tensor(part) for part in (state if isinstance(state, tuple) else [state])]
        shape = (x.shape[0], len(self.cells), self.units)
        if [part.shape for part in parts] != [shape] * count:
            form = "a pair (hidden, memory), each" if count > 1 else "an array"
            raise ShapeError(
                f"The state of this {type(self).__name__} must be {form} of shape {shape}, not "
                f"{' and '.join(str(part.shape) for part in parts)}."
            )
        return [tuple(part[:, k].astype(dtype) for part in parts) for k in range(len(self.cells))]


class RNN(Recurrent):
    """Elman's network: `h = tanh(x @ weight + h @ recurrent + bias)`. See `Recurrent`."""

    cell = _ElmanCell


class GRU(Recurrent):
    """Gated recurrent units (Cho and others, 2014). See `Recurrent`.

    The gates are reset, update and candidate. The reset acts after the recurrent product.
    """

    cell = _GRUCell


class LSTM(Recurrent):
    """Long short-term memory (Hochreiter and Schmidhuber, 1997). See `Recurrent`.

    The gates are input, forget, candidate and output. The state is the pair (hidden, memory).
    """

    cell = _LSTMCell
