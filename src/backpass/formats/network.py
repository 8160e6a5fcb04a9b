"""A network as a description and named arrays, and the module that those become again."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from backpass.compiler.batched import trace_function
from backpass.errors import DataError, ModelFileError, SettingError, ShapeError, TraceError
from backpass.formats.graph_json import graph_from_json, graph_to_json
from backpass.formats.limits import check_demands
from backpass.formats.node_rules import require
from backpass.graph import tree
from backpass.graph.calls import inline_calls
from backpass.graph.context import current_trace
from backpass.graph.elementwise import astype
from backpass.graph.graph import Graph, topological_order
from backpass.graph.parameter import Parameter, Statistic
from backpass.graph.tensor import ROWS, Array, DType, NDArray, Rows, Shape, Tensor
from backpass.graph.trace import INT32, INT64, Trace, check_closed
from backpass.nn.inputs import InputSpec, as_network_input
from backpass.nn.module import Module
from backpass.nn.sequences import lengths_among, steps_left


def describe_network(
    model: Module, specs: Sequence[InputSpec]
) -> tuple[dict[str, Any], dict[str, NDArray]]:
    """The inference graph, for any number of rows, and every array that goes with it."""
    if not specs:
        raise SettingError(
            "The shape of this network's input is not known yet. Train it or call it once, or "
            "write bp.save(model, path, example=x)."
        )
    if isinstance(model, SavedNetwork) and (unchanged := model.as_read()):
        return unchanged
    parameters = model.parameters()
    graph, trace, structure = _trace_for_saving(model, specs)
    check_closed(graph)
    paths = {parameter: path for path, parameter in parameters.items()}
    names = [paths.get(parameter) for parameter in trace.parameters] + [None] * len(trace.captures)
    names = [name or f"constant:{position}" for position, name in enumerate(names)]
    arrays = {path: parameter.value for path, parameter in parameters.items()}
    arrays.update(zip(map(str, names), trace.implicit_values(), strict=True))
    description = {
        "graph": graph_to_json(graph),
        "arrays": names,
        "trainable": {path: parameter.trainable for path, parameter in parameters.items()},
        "statistics": [path for path, each in parameters.items() if isinstance(each, Statistic)],
        "result": tree.unflatten(structure, range(len(graph.outputs))),
    }
    if lengths_among(model, range(len(specs))) == 1 and _is_checked(graph.inputs[1], trace):
        description["padded"] = True
    return description, arrays


def _trace_for_saving(model: Module, specs: Sequence[InputSpec]) -> tuple[Graph, Trace, Any]:
    """Whole numbers in the last call must not make a saved network round what it is given later.

    So an input is of integers only if it was in that call, and the network takes nothing else.
    """
    dtype = model.dtype

    def forward(*inputs: Tensor) -> Any:
        return model.forward(*(as_network_input(x, dtype) for x in inputs))

    def traced(whole: Sequence[bool]) -> tuple[Graph, Trace, Any]:
        inputs: list[tuple[Shape, DType]] = [
            ((ROWS, *shape), INT64 if is_whole else dtype)
            for (shape, _), is_whole in zip(specs, whole, strict=True)
        ]
        return trace_function(forward, inputs, dtype)

    seen_whole = [seen in (INT32, INT64) for _, seen in specs]
    try:
        graph, trace, structure = traced([False] * len(specs))
    except TraceError:
        return traced(seen_whole)
    whole = [
        seen and _is_checked(x, trace) for seen, x in zip(seen_whole, graph.inputs, strict=False)
    ]
    return traced(whole) if any(whole) else (graph, trace, structure)


def _is_checked(given: Tensor, trace: Trace) -> bool:
    """Whether a layer has asked for a check on it, which layers do for indices and lengths."""
    return given in set(topological_order(tensor for tensor, _ in trace.checks))


def checked_graph(description: Mapping[str, Any], arrays: Mapping[str, NDArray]) -> Graph:
    """The graph that a description gives, if it is safe to compile and run on these arrays."""
    graph, names = graph_from_json(description["graph"]), description["arrays"]
    samples = len(graph.inputs) - len(names)
    require(samples > 0 and graph.outputs, "its graph has no input or no output")
    for node in graph.inputs[:samples]:
        sample_axes = [dim for dim in node.shape if isinstance(dim, Rows)]
        require(sample_axes == [*node.shape[:1]] == [ROWS], "an input has no sample axis")
    for node, name in zip(graph.inputs[samples:], names, strict=True):
        fits = (node.shape, node.dtype) == (arrays[name].shape, arrays[name].dtype)
        require(fits, f"array {name!r:.60} does not fit the graph")
    results = tree.flatten(description["result"])[0]
    require(
        repr(sorted(results)) == repr(list(range(len(graph.outputs)))),
        "its results are not those of its graph",
    )
    check_demands(graph, max((array.size for array in arrays.values()), default=0))
    return graph


class SavedNetwork(Module):
    """A network read from a file. It needs none of the classes that it was written with."""

    def __init__(self, description: Mapping[str, Any], arrays: Mapping[str, NDArray]) -> None:
        graph, names = inline_calls(checked_graph(description, arrays)), description["arrays"]
        samples = len(graph.inputs) - len(names)
        trainable, statistics = description["trainable"], set(description.get("statistics", []))
        self._arrays = {
            name: (Statistic if name in statistics else Parameter)(
                arrays[name], trainable=trainable.get(name) is True, dtype=arrays[name].dtype
            )
            for name in dict.fromkeys([*trainable, *names])
        }
        self._names, self._graph, self._result = names, graph, description["result"]
        self._padded = description.get("padded") is True
        require(samples > 1 or not self._padded, "it has padded sequences but no lengths")
        self._description = json.dumps(description)  # As text, it is no part of the network.
        self._seen_inputs[:] = [(node.shape[1:], node.dtype) for node in graph.inputs[:samples]]  # type: ignore[misc]

    @property
    def output(self) -> Tensor | None:
        """The node of the result, if that is a single array."""
        return self._graph.outputs[0] if self._result == 0 else None

    def as_read(self) -> tuple[dict[str, Any], dict[str, NDArray]] | None:
        """The file's own description, whose calls have their names, unless a dtype has changed."""
        stored = zip(self._graph.inputs[len(self.input_specs()) :], self._names, strict=True)
        if any(node.dtype != self._arrays[name].dtype for node, name in stored):
            return None
        description = json.loads(self._description)
        paths = description["trainable"]
        description["trainable"] = {path: self._arrays[path].trainable for path in paths}
        return description, {name: each.value for name, each in self._arrays.items()}

    def _members(self) -> Iterator[tuple[str, Any]]:
        return iter(self._arrays.items())

    def note_inputs(self, arrays: Sequence[NDArray]) -> None:
        """The file has fixed them."""

    def forward(self, *inputs: Array) -> Any:
        specs, trace = self.input_specs(), current_trace()
        single = [x.shape for x in inputs] == [shape for shape, _ in specs]
        if single:
            return tree.map_leaves(lambda out: out[0], self.forward(*(x[None] for x in inputs)))
        if [x.shape[1:] for x in inputs] != [shape for shape, _ in specs] or not inputs[0].ndim:
            wanted = " and ".join(str((ROWS, *shape)) for shape, _ in specs)
            given = " and ".join(str(x.shape) for x in inputs)
            raise ShapeError(
                f"This network takes input of shape {wanted}, but was given {given}. A file fixes "
                "all but the number of rows. For sequences or images of another size, build the "
                "network and use bp.load(path, like=network)."
            )
        if any(
            x.dtype.kind == "f" != dtype.kind for x, (_, dtype) in zip(inputs, specs, strict=True)
        ):
            raise DataError("This network takes whole numbers as input, but was given floats.")
        if self._padded:
            steps_left(*inputs[:2])  # For its check of the lengths, which a graph cannot hold.
        if self._padded and trace.training and any(x.ndim > 2 for x in self._graph.outputs):
            raise SettingError(
                "A loaded network cannot tell a trainer which of its outputs are padding. Build "
                "the network, and train bp.load(path, like=network)."
            )
        given_and_stored = [*inputs, *(trace.read(self._arrays[name]) for name in self._names)]
        pairs = zip(given_and_stored, self._graph.inputs, strict=True)
        outputs = self._graph.replay([astype(x, node.dtype) for x, node in pairs])
        result = tree.map_leaves(outputs.__getitem__, self._result)
        return tuple(result) if isinstance(result, list) else result

    def __getstate__(self) -> dict[str, Any]:
        # Nodes refer to primitives by identity, so a copy is rebuilt from the description.
        return {**super().__getstate__(), "_graph": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        graph = graph_from_json(json.loads(state["_description"])["graph"])
        vars(self).update(state, _graph=inline_calls(graph))


def load_weights(
    model: Module, description: Mapping[str, Any], arrays: Mapping[str, NDArray]
) -> None:
    """Copy a file's weights into `model`: all of them, or none if any does not fit."""
    parameters = model.parameters()
    saved = {path: arrays[path].shape for path in description["trainable"]}
    own = {path: parameter.shape for path, parameter in parameters.items()}
    for path in {**saved, **own}:
        if saved.get(path) != own.get(path):
            raise ModelFileError(
                f"The file is of another network: parameter {path!r} is "
                f"{saved.get(path, 'absent')} there, and {own.get(path, 'absent')} in like=."
            )
    for path, parameter in parameters.items():
        parameter.assign(arrays[path])
