"""`jit`: a Python function of arrays, compiled to native code."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from backpass.compiler.captures import Surroundings
from backpass.compiler.function import CompiledFunction
from backpass.graph import tree
from backpass.graph.context import active_trace
from backpass.graph.primitive import placeholder
from backpass.graph.tensor import NDArray, Tensor
from backpass.graph.trace import Trace, as_array, float_dtype_of

_TRACES_KEPT = 64
_TRACED = (np.ndarray, np.generic, float)


def jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same function, compiled to native code for each set of shapes and dtypes it is given.

    Arrays and floats among the arguments are inputs of the code; anything else, such as an int, is
    compiled in. Outside values that the function uses are never stale: if they are arrays, or have
    changed, it is traced again (and compiled again only if the graph differs). Calls are therefore
    quickest when all arrays come in as arguments.
    """
    traces: dict[Hashable, _Traced] = {}

    @functools.wraps(function)
    def compiled(*args: Any, **options: Any) -> Any:
        if active_trace() is not None:
            return function(*args, **options)
        leaves, structure = tree.flatten((args, options))
        key = (structure, *map(_describe, leaves))
        traced = traces.get(key)
        if traced is None or not traced.current():
            if len(traces) >= _TRACES_KEPT:
                traces.clear()
            traced = traces[key] = _Traced(function, leaves, structure)
        return traced(leaves)

    return compiled


def _describe(leaf: Any) -> Hashable:
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.shape, leaf.dtype
    if isinstance(leaf, float):
        return float
    # The trace keeps the object alive, so its id cannot pass to another.
    return (repr(leaf),) if isinstance(leaf, int | str) else id(leaf)


class _Traced:
    def __init__(
        self, function: Callable[..., Any], leaves: Sequence[Any], structure: Hashable
    ) -> None:
        self._float_dtype = float_dtype_of(leaves)
        inputs = [placeholder(array.shape, array.dtype) for array in self._arrays(leaves)]
        stand_ins = iter(inputs)
        args, options = tree.unflatten(
            structure, [next(stand_ins) if isinstance(x, _TRACED) else x for x in leaves]
        )
        with Trace(self._float_dtype) as trace:
            results, self._structure = tree.flatten(function(*args, **options))
            self._results = [
                trace.capture(x, x.dtype) if isinstance(x, np.ndarray) else x for x in results
            ]
        outputs = [x for x in self._results if isinstance(x, Tensor)]
        self._function = CompiledFunction(trace.close(inputs, outputs), trace)
        self._trace = trace
        self._surroundings = Surroundings(
            function, *(x for x in leaves if not isinstance(x, _TRACED))
        )

    def _arrays(self, leaves: Sequence[Any]) -> list[NDArray]:
        return [
            np.array(x, self._float_dtype) if type(x) is float else as_array(x)
            for x in leaves
            if isinstance(x, _TRACED)
        ]

    def current(self) -> bool:
        return self._trace.reusable and self._surroundings.unchanged()

    def __call__(self, leaves: Sequence[Any]) -> Any:
        arguments = self._arrays(leaves)
        arrays = iter(self._function(arguments))
        results = [next(arrays)[()] if isinstance(x, Tensor) else x for x in self._results]
        return tree.unflatten(self._structure, results)
