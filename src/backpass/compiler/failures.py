"""Making a step report what went wrong in it. Native code cannot raise, so it sets a status."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

from backpass.compiler.loop import ANY_LENGTH, Loop, Place, Status
from backpass.compiler.scans import is_loop
from backpass.graph.calls import PICK
from backpass.graph.elementwise import astype, maximum, where
from backpass.graph.fixed_point import SETTLED
from backpass.graph.graph import Graph, rebuilt
from backpass.graph.indexing import OUT_OF_RANGE, SCATTER_ADD, TAKE
from backpass.graph.primitive import constant, placeholder
from backpass.graph.scan import WHILE, results_of
from backpass.graph.tensor import Tensor
from backpass.graph.trace import BOOL, FLOAT32, INT32, Trace

Failure = tuple[str, str]
"""The name of an exception, and its message."""


def report_failures(loop: Loop) -> tuple[Loop, list[Failure]]:
    """The loop with status `Status.FAILED + k` for the k-th of the failures listed."""
    failures: list[Failure] = []
    with Trace(FLOAT32):
        outputs, statuses = _instrument(loop.graph, failures)
        places = list(loop.outputs)
        if statuses and Place.STATUS in places:
            statuses.append(outputs.pop(places.index(Place.STATUS)))
            places.remove(Place.STATUS)
        if statuses:
            outputs, places = [*outputs, _worst(statuses)], [*places, Place.STATUS]
    return replace(loop, graph=Graph(loop.graph.inputs, outputs), outputs=tuple(places)), failures


def _worst(statuses: list[Tensor]) -> Tensor:
    return functools.reduce(maximum, statuses)


def _any(mask: Tensor) -> Any:
    return where(mask, 1.0, 0.0).sum() > 0


def _instrument(graph: Graph, failures: list[Failure]) -> tuple[list[Tensor], list[Tensor]]:
    """The graph's outputs, and a status for each thing in it that can fail."""
    statuses: list[Tensor] = []

    def check(mask: Tensor, failure: Failure) -> None:
        if failure not in failures:
            failures.append(failure)
        statuses.append(
            astype(where(_any(mask), Status.FAILED + failures.index(failure), 0), INT32)
        )

    def visit(node: Tensor, operands: list[Any], attrs: dict[str, Any]) -> Any:
        if node.op is PICK:
            return operands[0][attrs["index"]]
        if is_loop(node):
            return _instrument_loop(node, operands, failures, statuses)
        if node.op is SETTLED:
            check(operands[1], ("ConvergenceError", attrs["message"]))
            return operands[0]
        if node.op in (TAKE, SCATTER_ADD):
            # Kernels clamp their indices, so they stay in bounds meanwhile.
            length = operands[0].shape[0] if node.op is TAKE else node.shape[0]
            if length != ANY_LENGTH:
                check(
                    (operands[1] < 0) | (operands[1] >= length), ("IndexRangeError", OUT_OF_RANGE)
                )
        return rebuilt(node, operands, attrs)

    return graph.interpret(graph.inputs, visit), statuses


def _instrument_loop(
    node: Tensor, operands: list[Tensor], failures: list[Failure], statuses: list[Tensor]
) -> list[Tensor]:
    """The loop's results. Its state gains a status and, for `while`, lastly whether to go on."""
    body, carries = node.attrs["body"], node.attrs["carries"]
    outputs, inner = _instrument(body, failures)
    extra = []
    if inner:
        status = placeholder((), INT32)
        extra.append((constant(0, (), INT32), status, _worst([status, *inner])))
    if node.op is WHILE:
        extra.append((constant(1, (), BOOL), placeholder((), BOOL), _any(outputs[0])))
    operands, inputs, outputs = (
        [*items[:carries], *(added[kind] for added in extra), *items[carries:]]
        for kind, items in enumerate((operands, body.inputs, outputs))
    )
    attrs = {**node.attrs, "body": Graph(inputs, outputs), "carries": carries + len(extra)}
    results = results_of(node.op.node(*operands, **attrs))
    statuses += results[carries : carries + bool(inner)]
    return results[:carries] + results[carries + len(extra) :]
