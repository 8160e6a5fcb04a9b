"""A network or a fitted model as a whole ONNX model, with named inputs and outputs."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from backpass.errors import ExportError
from backpass.formats.network import checked_graph
from backpass.formats.onnx.builder import TEXT, Builder
from backpass.formats.onnx.translate import translate
from backpass.graph import tree
from backpass.graph.graph import Graph
from backpass.graph.tensor import ROWS, Tensor
from backpass.nn.module import Module
from backpass.tasks.saving import as_fitted, describe

if TYPE_CHECKING:
    from backpass.data import Target
    from backpass.tasks.fitted import FittedModel


def to_onnx(model: Any, example: Any) -> bytes:
    description, arrays = describe(model, example)
    network, onnx = description["network"], Builder()
    graph = checked_graph(network, arrays)
    stored = [onnx.constant(arrays[x], arrays[x].dtype, f"/{x}") for x in network["arrays"]]
    if isinstance(model, Module):
        _add_network(onnx, graph, stored, network["result"])
        return onnx.serialize({})
    metadata = _add_fitted(onnx, graph, stored, as_fitted(model))
    return onnx.serialize({**metadata, "input": json.dumps(description["model"]["input"])})


def _add_network(onnx: Builder, graph: Graph, stored: list[str], nesting: Any) -> None:
    data = graph.inputs[: len(graph.inputs) - len(stored)]
    inputs = _array_inputs(onnx, [(x.shape[1:], x.dtype) for x in data])
    results = translate(onnx, graph, [*inputs, *stored])
    names = tree.leaf_paths(nesting, "output")
    for name, number in zip(names, tree.flatten(nesting)[0], strict=True):
        node = graph.outputs[number]
        onnx.output(name, results[number], node.shape, node.dtype)


def _add_fitted(
    onnx: Builder, graph: Graph, stored: list[str], fitted: FittedModel
) -> dict[str, str]:
    """Gives the metadata that goes with the outputs."""
    from backpass.tasks.media.embedder import Embedder
    from backpass.tasks.series.forecaster import Forecaster
    from backpass.tasks.series.onnx import add_forecast

    if isinstance(fitted, Forecaster):
        add_forecast(onnx, fitted.encoder, graph, stored)
        return {}
    specs = fitted.encoder.input_specs()
    encoded = zip(_raw_inputs(onnx, fitted), specs, graph.inputs, strict=False)
    inputs = [onnx.cast(value, dtype, node.dtype) for value, (_, dtype), node in encoded]
    (result,), (node,) = translate(onnx, graph, [*inputs, *stored]), graph.outputs
    if isinstance(fitted, Embedder):
        onnx.output("embedding", result, node.shape, node.dtype)
        return {"threshold": json.dumps(fitted.threshold)}
    if fitted.use is not None:
        raise ExportError(f"A model for {fitted.use} cannot be exported to ONNX.")
    return _answers(onnx, result, node, fitted.target)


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
