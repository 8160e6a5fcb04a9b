"""A network's graph laid open: more nodes can be added to it, and pieces cut out of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from backpass.errors import ShapeError
from backpass.graph.calls import PICK
from backpass.graph.context import current_trace
from backpass.graph.elementwise import astype
from backpass.graph.functions import stack
from backpass.graph.graph import Graph, depending_on, topological_order
from backpass.graph.parameter import Parameter
from backpass.graph.primitive import INPUT, placeholder
from backpass.graph.scan import SCAN, split_inputs
from backpass.graph.tensor import ROWS, Array, DType, NDArray, Tensor
from backpass.graph.trace import FLOAT32, FLOAT64, Trace
from backpass.nn.inputs import as_network_input
from backpass.nn.module import Module

VIEWS = frozenset({"reshape", "transpose", "broadcast", "slice", "pad", "identity", "cast"})


def stand_in(array: NDArray) -> Tensor:
    """An input for any number of rows like these."""
    return placeholder((ROWS, *array.shape[1:]), array.dtype)


class Anatomy:
    """The inference graph of a network, for inputs like `examples`.

    It reads nothing but the graph, so a network from a file is like any other. Build further nodes
    under `with anatomy.trace:`. With `unroll`, a loop over time becomes a copy for each step.
    """

    def __init__(self, network: Module, examples: Sequence[NDArray], unroll: bool = False) -> None:
        self.inputs = [stand_in(array) for array in examples]
        with Trace(network.dtype) as self.trace:
            output = network.forward(*(as_network_input(x, network.dtype) for x in self.inputs))
            if not isinstance(output, Tensor) or output.shape[:1] != (ROWS,):
                raise ShapeError("Only a network that gives one array, a row a sample, will do.")
            if unroll:
                graph = self.trace.close(self.inputs, [output])
                (output,) = graph.interpret(graph.inputs, _unrolled)
        self.output: Tensor = output
        self.nodes = topological_order([output])
        paths = {parameter: path for path, parameter in network.parameters().items()}
        self.parameters = {node: each for each, node in self.trace.parameters.items()}
        self.paths = {node: paths[each] for node, each in self.parameters.items() if each in paths}
        self.users: dict[Tensor, list[Tensor]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for operand in dict.fromkeys(node.inputs):
                self.users[operand].append(node)

    def after(self, sources: Sequence[Tensor]) -> set[Tensor]:
        """These nodes, and all that depend on them."""
        return depending_on(sources, self.nodes)

    def frontier(self, is_early: Callable[[Tensor], bool]) -> list[Tensor]:
        """The farthest nodes that the inputs reach by early nodes alone. Every path crosses one."""
        varying, early = self.after(self.inputs), set(self.inputs)
        for node in self.nodes:
            operands = [x for x in node.inputs if x in varying]
            if operands and early.issuperset(operands) and is_early(node):
                early.add(node)
        last = [x for x in self.nodes if x in early and not early.issuperset(self.users[x])]
        return [*last, self.output] if self.output in early else last

    def trained(self) -> set[Tensor]:
        """The nodes that training can change."""
        return self.after([node for node, each in self.parameters.items() if each.trainable])

    def untrained_frontier(self) -> list[Tensor]:
        """Where fixed preparation ends and trainable weights begin."""
        trained = self.trained()
        return self.frontier(lambda node: node not in trained)

    def evaluate(self, nodes: Sequence[Tensor], given: Mapping[Tensor, Any]) -> list[NDArray]:
        """Values by NumPy. `given` holds the inputs, and any node to be overruled."""
        stored = {node: each.numpy() for each, node in self.trace.parameters.items()}
        values = {**given, **stored, **self.trace.captures, **given}
        return Graph(values, nodes).evaluate(list(values.values()))

    def piece(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Piece:
        """The part between two sets of nodes, as a network that shares this one's parameters."""
        stored = {node: each for each, node in self.trace.parameters.items()}
        for node, array in self.trace.captures.items():
            stored[node] = Parameter(array, trainable=False, dtype=array.dtype)
        used = [node for node in topological_order(outputs, inputs) if node.op is INPUT]
        named = {self.paths.get(x, f"constant{at}"): stored[x] for at, x in enumerate(used)}
        return Piece(Graph([*inputs, *used], outputs), named)


class Piece(Module):
    """Part of a graph, which compiles and trains like any network. It always gives a tuple."""

    def __init__(self, graph: Graph, stored: dict[str, Parameter]) -> None:
        self._graph, self._stored = graph, stored

    def _members(self) -> Iterator[tuple[str, Any]]:
        return iter(self._stored.items())

    @property
    def dtype(self) -> DType:
        arguments = self._graph.inputs[: len(self._graph.inputs) - len(self._stored)]
        return FLOAT64 if any(x.dtype == FLOAT64 for x in arguments) else FLOAT32

    def forward(self, *inputs: Array) -> tuple[Tensor, ...]:
        trace = current_trace()
        given = zip(
            [*inputs, *map(trace.read, self._stored.values())], self._graph.inputs, strict=True
        )
        return tuple(self._graph.replay([astype(x, node.dtype) for x, node in given]))


class Body(Module):
    """A network less its fixed preparation of the inputs, which may hold gaps and need run once."""

    def __init__(self, network: Module, examples: Sequence[NDArray]) -> None:
        anatomy = Anatomy(network, examples)
        frontier = anatomy.untrained_frontier()
        self.rest = anatomy.piece(frontier, [anatomy.output])
        is_bare = set(frontier) == set(anatomy.inputs) and len(frontier) == 1
        self.front = None if is_bare else anatomy.piece(anatomy.inputs, frontier)

    @property
    def dtype(self) -> DType:
        return self.rest.dtype

    def prepared(self, inputs: Sequence[NDArray]) -> tuple[NDArray, ...]:
        return tuple(inputs if self.front is None else self.front(*inputs))

    def forward(self, *features: Array) -> Array:
        return self.rest.forward(*features)[0]


def _unrolled(node: Tensor, operands: list[Any], attrs: dict[str, Any]) -> Any:
    if node.op is PICK and node.inputs[0].op is SCAN:
        return operands[0][attrs["index"]]
    if node.op is not SCAN:
        return node.op.node(*operands, **attrs)
    carries, direction = attrs["carries"], -1 if attrs["reverse"] else 1
    state, sequences, outer = split_inputs(operands, carries, attrs["sequences"])
    outputs = []
    for time in range(attrs["length"])[::direction]:
        arguments = [*state, *(x[time] for x in sequences), *outer]
        results = attrs["body"].interpret(arguments, _unrolled)
        state = results[:carries]
        outputs.append(results[carries:])
    return [*state, *(stack(list(each)) for each in zip(*outputs[::direction], strict=True))]
