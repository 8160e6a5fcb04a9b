"""Calling a network on arrays, with compiled code that is kept for each kind of input."""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from backpass.compiler.batched import BatchedFunction, Shortcut
from backpass.graph import tree
from backpass.graph.tensor import Array, NDArray, Tensor
from backpass.nn.inputs import as_network_array, as_network_input

if TYPE_CHECKING:
    from backpass.nn.module import Module

_KINDS_OF_INPUT_KEPT = 16
_SHAPES_KEPT = 256


class CompiledCalls:
    """One network's compiled `forward`.

    Attributes:
        shortcuts: For the shape and dtype of a lone array, a quicker way to repeat its call.
    """

    def __init__(self) -> None:
        self.shortcuts: dict[Hashable, Shortcut | None] = {}
        self._functions: dict[Hashable, BatchedFunction] = {}

    def call(self, module: Module, inputs: Sequence[Any], options: dict[str, Any]) -> Array:
        arguments, dtype = _Arguments(inputs, options), module.dtype
        arrays = [as_network_array(values, dtype) for values in arguments.data]
        key = (arguments.kind, *[(x.shape[1:], x.ndim, x.dtype) for x in arrays])
        function = self._functions.get(key)
        if function is None or not function.current():
            if len(self._functions) > _KINDS_OF_INPUT_KEPT:
                self._functions.clear()
            function = self._functions[key] = _compile(module, arguments, arrays)
        result = function(arrays)
        x = inputs[0] if len(inputs) == 1 and not options else None
        if type(x) is np.ndarray and x.dtype != object:
            if len(self.shortcuts) > _SHAPES_KEPT:
                self.shortcuts.clear()
            self.shortcuts[x.shape, x.dtype] = function.shortcut(arrays[0])
        return result


class _Arguments:
    """A call's data, which the code is given when it runs, and the rest, which is compiled in.

    A positional argument is data unless it is None. Of keyword arguments, the arrays are data.
    """

    def __init__(self, inputs: Sequence[Any], options: dict[str, Any]) -> None:
        leaves, self._structure = tree.flatten(options)
        self._positional = len(inputs)
        self.data: list[Any] = []
        self.fixed: dict[int, Any] = {}
        for place, x in enumerate((*inputs, *leaves)):
            is_data = x is not None if place < len(inputs) else getattr(x, "shape", ())
            if is_data:
                self.data.append(x)
            else:
                self.fixed[place] = x
        fixed = [(place, _identify(x)) for place, x in self.fixed.items()]
        self.kind: Hashable = (self._structure, *fixed)

    def with_data(self, data: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        """The positional and keyword arguments, with these values in the places of the data."""
        values = list(data)
        for place, x in self.fixed.items():
            values.insert(place, x)
        count = self._positional
        return values[:count], tree.unflatten(self._structure, values[count:])


def _identify(option: Any) -> Hashable:
    # A compiled function keeps its options alive, so an id cannot pass to another object.
    return repr(option) if isinstance(option, int | float | str | np.generic) else id(option)


def _compile(module: Module, arguments: _Arguments, arrays: list[NDArray]) -> BatchedFunction:
    dtype = module.dtype

    def forward(*tensors: Tensor) -> Any:
        inputs, options = arguments.with_data([as_network_input(x, dtype) for x in tensors])
        return module.forward(*inputs, **options)

    watched = [*module.loose_ends(), *arguments.fixed.values()]
    function = BatchedFunction(forward, arrays, dtype, watched)
    # A saved network gives `forward` its data by position, so no other call may shape the file.
    inputs, options = arguments.with_data(arrays)
    in_order = inspect.signature(module.forward).bind(*inputs, **options).args[: len(arrays)]
    if list(map(id, in_order)) == list(map(id, arrays)):
        module.note_inputs(arrays)
    arguments.data.clear()  # The function outlives the call, and must not keep its data alive.
    return function
