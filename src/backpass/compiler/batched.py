"""A function of rows, compiled once for any number of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from backpass.compiler.captures import Surroundings
from backpass.compiler.function import CompiledFunction
from backpass.errors import ShapeError, TraceError
from backpass.graph import tree
from backpass.graph.graph import Graph
from backpass.graph.primitive import placeholder
from backpass.graph.tensor import ROWS, DType, NDArray, Rows, Shape, Tensor, resolve
from backpass.graph.trace import Trace, as_tensor

Shortcut = tuple[Callable[[], bool], Callable[[NDArray], NDArray]]
"""A test of whether it still holds, and the function."""

_CAPACITIES = (1, 4, 16, 64, 256, 1024, 4096)
_CACHED_ELEMENTS = 1 << 20
_MOST_ELEMENTS = 1 << 24
_SHAPES_KEPT = 32


def trace_function(
    function: Callable[..., Any], specs: Sequence[tuple[Shape, DType]], float_dtype: DType
) -> tuple[Graph, Trace, Any]:
    """The graph of `function` on arguments of these shapes, its trace, and its result's nesting."""
    inputs = [placeholder(shape, dtype) for shape, dtype in specs]
    with Trace(float_dtype) as trace:
        results, structure = tree.flatten(function(*inputs))
        outputs = [as_tensor(result) for result in results]
    return trace.close(inputs, outputs), trace, structure


def _sample_axes(shape: Shape) -> int:
    return sum(isinstance(dim, Rows) for dim in shape)


def treats_rows_alike(graph: Graph) -> bool:
    """Whether each row of each output comes from that row of the inputs alone."""
    return not _mixes_rows(graph) and all(node.shape[:1] == (ROWS,) for node in graph.outputs)


def _mixes_rows(graph: Graph) -> bool:
    def mixes(node: Tensor) -> bool:
        if "body" in node.attrs:
            return _mixes_rows(node.attrs["body"])
        axes = _sample_axes(node.shape)
        return (
            axes > 1
            or any(_sample_axes(operand.shape) > axes for operand in node.inputs)
            or (node.op.name == "count" and _sample_axes(node.attrs["shape"]) > 0)
            or (node.op.name == "iota" and isinstance(node.shape[node.attrs["axis"]], Rows))
        )

    return any(map(mixes, graph.nodes))


class BatchedFunction:
    """`function` for arguments with the dtypes and trailing shapes of `examples`.

    Rows go through in blocks that fit the cache, so a few programs serve every row count. If rows
    affect each other, there is a program for each row count instead.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        examples: Sequence[NDArray],
        float_dtype: DType,
        watched: Sequence[Any],
    ) -> None:
        self._function, self._float_dtype = function, float_dtype
        self._by_capacity: dict[int, CompiledFunction] = {}
        self._by_shape: dict[Any, tuple[CompiledFunction, Any]] = {}
        self._largest = 0
        self._reusable = True
        if examples and all(example.ndim for example in examples):
            self._trace_any_rows(examples)
        if not self._largest:
            self._exactly(examples)
        self._surroundings = Surroundings(*watched)

    def _trace_any_rows(self, examples: Sequence[NDArray]) -> None:
        specs = [((ROWS, *example.shape[1:]), example.dtype) for example in examples]
        try:
            self._graph, self._trace, self._structure = trace_function(
                self._function, specs, self._float_dtype
            )
        except (ShapeError, TraceError):
            return  # Real shapes may succeed, and if not they give the clearer message.
        self._reusable = self._trace.reusable
        if treats_rows_alike(self._graph):
            nodes = [*self._graph.inputs, *self._graph.nodes]
            a_row = sum(math.prod(resolve(x.shape, 1)) for x in nodes if _sample_axes(x.shape))
            # Large weights are laid out afresh for each block, so they call for longer blocks.
            weights = sum(math.prod(x.shape) for x in self._trace.parameters)
            room = max(_CACHED_ELEMENTS, min(16 * weights, _MOST_ELEMENTS))
            fitting = [size for size in _CAPACITIES if size * a_row <= room]
            self._largest = max([*fitting, 256 if a_row < 1 << 16 else 16])

    def current(self) -> bool:
        return self._reusable and self._surroundings.unchanged()

    def __call__(self, arguments: Sequence[NDArray]) -> Any:
        rows = len(arguments[0]) if self._largest else -1
        if rows < 0 or (len(arguments) > 1 and any(len(x) != rows for x in arguments)):
            function, structure = self._exactly(arguments)
            return tree.unflatten(structure, function(arguments))
        capacity = self._capacity(rows)
        if capacity not in self._by_capacity:
            try:
                self._by_capacity[capacity] = CompiledFunction(self._graph, self._trace, capacity)
            except TraceError:
                self._largest = 0
                return self(arguments)
        results = self._by_capacity[capacity].map_rows(arguments)
        return results[0] if self._structure is None else tree.unflatten(self._structure, results)

    def _capacity(self, rows: int) -> int:
        """The next power of 4."""
        return min(1 << ((max(rows - 1, 0).bit_length() + 1) & ~1), self._largest)

    def shortcut(self, x: NDArray) -> Shortcut | None:
        """A quicker way to repeat the call just made with `x`, on arrays of the same shape."""
        if not self._largest or not self._reusable or self._trace.checks or self._structure:
            return None
        call = self._by_capacity[self._capacity(len(x))].for_rows(len(x), x.dtype)
        return None if call is None else (self._surroundings.unchanged, call)

    def _exactly(self, arguments: Sequence[NDArray]) -> tuple[CompiledFunction, Any]:
        specs = tuple((argument.shape, argument.dtype) for argument in arguments)
        found = self._by_shape.get(specs)
        if found is None:
            graph, trace, structure = trace_function(self._function, specs, self._float_dtype)
            self._reusable = trace.reusable
            if len(self._by_shape) >= _SHAPES_KEPT:
                self._by_shape.clear()
            found = self._by_shape[specs] = CompiledFunction(graph, trace), structure
        return found
