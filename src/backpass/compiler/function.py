"""A traced graph as something to call with arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from backpass.compiler.cpu.program import Workspace, compile_loop, request
from backpass.compiler.loop import Loop, Place
from backpass.errors import IndexRangeError
from backpass.graph.graph import Graph
from backpass.graph.indexing import name_bad_index
from backpass.graph.tensor import DType, NDArray
from backpass.graph.trace import Trace, check_closed

_ONE_STEP = request()
_array_of = attrgetter("array")


class CompiledFunction:
    """Runs a graph on the caller's arrays and the trace's parameters. Threads may share it.

    With a `capacity`, the arguments and results have a sample axis, worked through in blocks.
    """

    def __init__(self, graph: Graph, trace: Trace, capacity: int | None = None) -> None:
        check_closed(graph)
        implicit = len(trace.parameters) + len(trace.captures)
        place = Place.WHOLE if capacity is None else Place.ROWS
        inputs = (place,) * (len(graph.inputs) - implicit) + (Place.WHOLE,) * implicit
        self._graph, self._trace, self._capacity = graph, trace, capacity or 1
        self._program = compile_loop(
            Loop(graph, inputs, (place,) * len(graph.outputs), self._capacity, elastic=True)
        )
        self._parameters = list(trace.parameters)
        self._captures = list(trace.captures.values())
        self._outputs = [(node.shape, node.dtype) for node in graph.outputs]
        self._idle: list[Workspace] = []
        trace.implicit_values()  # Raises if a parameter has no value. None can lose one later.

    def __call__(self, arguments: Sequence[NDArray]) -> list[NDArray]:
        self._check(arguments)
        results = [np.empty(shape, dtype) for shape, dtype in self._outputs]
        self._run(_ONE_STEP, arguments, results)
        return results

    def map_rows(self, arguments: Sequence[NDArray]) -> list[NDArray]:
        self._check(arguments)
        rows = len(arguments[0])
        results = [np.empty((rows, *shape[1:]), dtype) for shape, dtype in self._outputs]
        stretch = self._capacity * self._program.steps_between_returns
        for start in range(0, rows, stretch):
            inputs = [array[start : start + stretch] for array in arguments]
            outputs = [array[start : start + stretch] for array in results]
            self._run(self._request(len(inputs[0])), inputs, outputs)
        return results

    def for_rows(self, rows: int, dtype: DType) -> Callable[[NDArray], NDArray] | None:
        """`map_rows` for one argument and one result, with all that can be settled beforehand."""
        if not 0 < rows <= self._capacity * self._program.steps_between_returns:
            return None
        ((shape, result_dtype),) = self._outputs
        result_shape: Any = (rows, *shape[1:])
        steps, run = self._request(rows), self._run

        def call(x: NDArray) -> NDArray:
            result = np.empty(result_shape, result_dtype)
            run(steps, (np.ascontiguousarray(x, dtype),), (result,))
            return result

        return call

    def _check(self, arguments: Sequence[NDArray]) -> None:
        if self._trace.checks:
            self._trace.run_checks(self._graph.inputs[: len(arguments)], arguments)

    def _request(self, rows: int) -> bytes:
        return request(rows, self._capacity, 0, -(-rows // self._capacity))

    def _run(self, steps: bytes, inputs: Sequence[NDArray], outputs: Sequence[NDArray]) -> None:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace(self._program)
        arrays = (*inputs, *map(_array_of, self._parameters), *self._captures, *outputs)
        try:
            workspace.run(steps, arrays)
        except IndexRangeError:
            name_bad_index(self._graph, dict(zip(self._graph.inputs, arrays, strict=False)))
            raise
        self._idle.append(workspace)
