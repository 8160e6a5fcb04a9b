"""A traced graph as something to call with arrays."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from backpass.compiler.cpu.program import Workspace, compile_loop
from backpass.compiler.loop import Loop, Place
from backpass.graph.graph import Graph
from backpass.graph.tensor import NDArray
from backpass.graph.trace import Trace, check_closed


class CompiledFunction:
    """Runs a graph on the caller's arrays and the trace's parameters. Threads may share it.

    With a `capacity`, the arguments and results have a sample axis, worked through in blocks.
    """

    def __init__(self, graph: Graph, trace: Trace, capacity: int | None = None) -> None:
        check_closed(graph)
        implicit = len(trace.parameters) + len(trace.captures)
        place = Place.WHOLE if capacity is None else Place.ROWS
        inputs = (place,) * (len(graph.inputs) - implicit) + (Place.WHOLE,) * implicit
        self._capacity = capacity or 1
        self._program = compile_loop(
            Loop(graph, inputs, (place,) * len(graph.outputs), self._capacity)
        )
        self._parameters = list(trace.parameters)
        self._captures = list(trace.captures.values())
        self._outputs = [(node.shape, node.dtype) for node in graph.outputs]
        self._idle: list[Workspace] = []

    def __call__(self, arguments: Sequence[NDArray]) -> list[NDArray]:
        results = [np.empty(shape, dtype) for shape, dtype in self._outputs]
        self._run((*arguments, *self._implicit(), *results), 1)
        return results

    def map_rows(self, arguments: Sequence[NDArray]) -> list[NDArray]:
        rows = len(arguments[0])
        results = [np.empty((rows, *shape[1:]), dtype) for shape, dtype in self._outputs]
        stretch = self._capacity * self._program.steps_between_returns
        if 0 < rows <= stretch:
            self._run((*arguments, *self._implicit(), *results), rows)
            return results
        for start in range(0, rows, stretch):
            inputs = [array[start : start + stretch] for array in arguments]
            outputs = [array[start : start + stretch] for array in results]
            self._run((*inputs, *self._implicit(), *outputs), len(inputs[0]))
        return results

    def _implicit(self) -> list[NDArray]:
        return [parameter.value for parameter in self._parameters] + self._captures

    def _run(self, arrays: tuple[NDArray, ...], rows: int) -> None:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace(self._program)
        workspace.run(arrays, rows, self._capacity, 0, -(-rows // self._capacity))
        self._idle.append(workspace)
