"""A network or a fitted model as a whole ONNX model, with named inputs and outputs."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from backpass.formats.network import checked_graph
from backpass.formats.onnx.builder import TEXT, Builder
from backpass.formats.onnx.translate import translate
from backpass.graph import tree
from backpass.graph.graph import Graph
from backpass.graph.tensor import ROWS, NDArray, Tensor
from backpass.nn.module import Module
from backpass.tasks.saving import as_fitted, describe

if TYPE_CHECKING:
    from backpass.data import Target
    from backpass.tasks.fitted import FittedModel


def to_onnx(model: Any, example: Any) -> bytes:
    description, arrays = describe(model, example)
    network = description["network"]
    graph = checked_graph(network, arrays)
    data = graph.inputs[: len(graph.inputs) - len(network["arrays"])]
    onnx = Builder()
    if isinstance(model, Module):
        inputs = _array_inputs(onnx, [(x.shape[1:], x.dtype) for x in data])
        results = _network(onnx, graph, inputs, network["arrays"], arrays)
        names = tree.leaf_paths(network["result"], "output")
        for name, number in zip(names, tree.flatten(network["result"])[0], strict=True):
            node = graph.outputs[number]
            onnx.output(name, results[number], node.shape, node.dtype)
        return onnx.serialize({})

    fitted = as_fitted(model)
    encoded = zip(_raw_inputs(onnx, fitted), fitted.encoder.input_specs(), data, strict=True)
    inputs = [onnx.cast(value, dtype, node.dtype) for value, (_, dtype), node in encoded]
    (result,) = _network(onnx, graph, inputs, network["arrays"], arrays)
    metadata = _answers(onnx, result, graph.outputs[0], fitted.target)
    return onnx.serialize({**metadata, "input": json.dumps(description["model"]["input"])})


def _array_inputs(onnx: Builder, specs: Sequence[Any]) -> list[str]:
    return [
        onnx.input("x" if len(specs) == 1 else f"x[{position}]", (ROWS, *shape), dtype)
        for position, (shape, dtype) in enumerate(specs)
    ]


def _raw_inputs(onnx: Builder, fitted: FittedModel) -> list[str]:
    """A table comes as its columns. ONNX cannot decode files, so other data comes as arrays."""
    from backpass.tasks.table.encoder import TableEncoder
    from backpass.tasks.table.onnx import table_inputs

    if isinstance(fitted.encoder, TableEncoder):
        return table_inputs(onnx, fitted.encoder.schema)
    return _array_inputs(onnx, fitted.encoder.input_specs())


def _network(
    onnx: Builder, graph: Graph, inputs: list[str], names: list[str], arrays: Mapping[str, NDArray]
) -> list[str]:
    stored = [onnx.constant(arrays[name], arrays[name].dtype, f"/{name}") for name in names]
    return translate(onnx, graph, [*inputs, *stored])


def _answers(onnx: Builder, result: str, node: Tensor, target: Target) -> dict[str, str]:
    """Declare the outputs for each target, and give the metadata that names the classes."""
    metadata, classes = {}, target.classes
    for column, name in enumerate(target.names):
        prefix = f"{name}: " if len(target.names) > 1 else ""
        own = onnx.op("Gather", result, onnx.constant(column), axis=1)
        if not classes:
            onnx.output(f"{prefix}prediction", own, (ROWS,), node.dtype)
            continue
        labels = classes[column]
        metadata[f"{prefix}classes"] = json.dumps(labels.tolist())
        if labels.dtype.kind in "OU":
            labels = labels.astype(str).astype(TEXT)
        shares = onnx.op("Slice", own, *(onnx.constant([each]) for each in (0, len(labels), 1)))
        best = onnx.op("ArgMax", shares, axis=1, keepdims=0)
        label = onnx.op("Gather", onnx.constant(labels, labels.dtype), best)
        onnx.output(f"{prefix}prediction", label, (ROWS,), labels.dtype)
        onnx.output(f"{prefix}probabilities", shares, (ROWS, len(labels)), node.dtype)
    return metadata
