"""Nodes that hold a subgraph and have several results; user-defined derivatives rest on them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from backpass.errors import ShapeError, TraceError
from backpass.graph.elementwise import astype
from backpass.graph.graph import Graph, depending_on, topological_order
from backpass.graph.primitive import CONSTANT, Primitive, constant, placeholder, primitive
from backpass.graph.tensor import Array, DType, Shape, Tensor
from backpass.graph.trace import as_tensor, operation


def trace_subgraph(
    function: Callable[..., Sequence[Tensor]], arguments: Sequence[Tensor]
) -> tuple[Graph, list[Tensor]]:
    """The graph of `function` on stand-ins for `arguments`, and the outer values it also uses.

    The outer values follow the stand-ins among the graph's inputs.
    """
    stand_ins = [placeholder(x.shape, x.dtype) for x in arguments]
    outputs = function(*stand_ins)
    nodes = topological_order(outputs, stand_ins)
    inner = depending_on(stand_ins, nodes)
    used = [*outputs, *(x for node in nodes if node in inner for x in node.inputs)]
    outer = list(dict.fromkeys(x for x in used if x not in inner and x.op is not CONSTANT))
    return Graph([*stand_ins, *outer], outputs), outer


@primitive(
    lambda *inputs, **attrs: ((), np.dtype(object)),
    lambda *arrays, body, **attrs: body.evaluate(arrays),
)
def CALL(
    deltas: dict[int, Tensor], call: Tensor, *inputs: Tensor, rule: Any, **attrs: Any
) -> Sequence[Any]:
    results = call_results(call)
    filled = [deltas.get(index, constant(0, x.shape, x.dtype)) for index, x in enumerate(results)]
    return rule(filled, results, inputs)  # type: ignore[no-any-return]


def _infer_pick(call: Tensor, *, index: int, shape: Shape) -> tuple[Shape, DType]:
    return shape, call.attrs["body"].outputs[index].dtype


PICK = Primitive("pick", _infer_pick, lambda results, *, index, **_: results[index])


def call_results(call: Tensor) -> list[Tensor]:
    outputs = call.attrs["body"].outputs
    return [PICK.node(call, index=index, shape=x.shape) for index, x in enumerate(outputs)]


class Unreachable:
    """Stands for a delta that a user's rule cannot supply; an error only if it is needed."""

    def __init__(self, name: str) -> None:
        self.error = TraceError(
            f"{name} has a custom gradient but also uses a value that needs one from outside its "
            "arguments. Pass that value as an argument and return its delta from the rule."
        )


def custom_gradient(rule: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Give a function its own derivative: `rule(delta, out, *args)` returns each argument's delta.

    Positional arguments are arrays; keyword arguments are fixed options, passed to both. If the
    function returns a tuple, `delta` and `out` are tuples. The rule is written in graph
    operations, so it is compiled too. It may return None for an argument with no gradient.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        name = function.__name__
        full_name = f"{function.__module__}.{name}"

        @operation()
        @functools.wraps(function)
        def call(*args: Array, **options: Any) -> Any:
            arguments = [as_tensor(x) for x in args]
            several = False

            def body(*stand_ins: Tensor) -> list[Tensor]:
                nonlocal several
                result = function(*stand_ins, **options)
                several = isinstance(result, tuple)
                return [as_tensor(x) for x in (result if several else [result])]

            def pack(values: Sequence[Tensor]) -> Any:
                return tuple(values) if several else values[0]

            def backward(deltas: Any, results: Any, inputs: Sequence[Tensor]) -> list[Any]:
                own = inputs[: len(args)]
                returned = rule(pack(deltas), pack(results), *own, **options)
                missing = [Unreachable(name)] * (len(inputs) - len(own))
                return _checked_deltas(name, returned, own) + missing

            graph, outer = trace_subgraph(body, arguments)
            node = CALL.node(*arguments, *outer, name=full_name, body=graph, rule=backward)
            return pack(call_results(node))

        vars(call)["rule"] = rule  # So that jit can watch the values that the rule uses.
        return call

    return decorate


def _checked_deltas(name: str, returned: Any, arguments: Sequence[Tensor]) -> list[Any]:
    given = returned if isinstance(returned, tuple | list) else [returned]
    if len(given) != len(arguments):
        raise TraceError(
            f"The gradient rule of {name} returned {len(given)} deltas for {len(arguments)} "
            "arguments. Return a tuple with one delta, or None, for each."
        )
    deltas = [
        None if delta is None else astype(delta, x.dtype)
        for delta, x in zip(given, arguments, strict=True)
    ]
    for position, (delta, x) in enumerate(zip(deltas, arguments, strict=True)):
        if delta is not None and delta.shape != x.shape:
            raise ShapeError(
                f"The gradient rule of {name} gave shape {delta.shape} for argument {position}, "
                f"which has shape {x.shape}. Sum the delta over any axes that were broadcast."
            )
    return deltas


def argument_of(x: Tensor, function: Callable[..., Any]) -> Tensor | None:
    """What `function`, which has a custom gradient, was applied to if `x` is its result."""
    name = f"{function.__module__}.{function.__name__}"
    return x.inputs[0].inputs[0] if x.op is PICK and x.inputs[0].attrs.get("name") == name else None


def inline_calls(graph: Graph) -> Graph:
    """The same function with every call replaced by its body; custom rules are dropped."""

    def visit(node: Tensor, operands: list[Any], attrs: dict[str, Any]) -> Any:
        if node.op is CALL:
            return attrs["body"].interpret(operands, visit)
        if node.op is PICK and node.inputs[0].op is CALL:
            return operands[0][attrs["index"]]
        if "body" in attrs:
            attrs["body"] = inline_calls(attrs["body"].renewed())
        return node.op.node(*operands, **attrs)

    return Graph(graph.inputs, graph.interpret(graph.inputs, visit))
