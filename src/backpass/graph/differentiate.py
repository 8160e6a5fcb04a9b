"""`grad` and `value_and_grad`: backpropagation applied to Python functions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from backpass.errors import SettingError, ShapeError, TraceError
from backpass.graph import tree
from backpass.graph.backward import backpropagate
from backpass.graph.context import current_trace
from backpass.graph.elementwise import IDENTITY
from backpass.graph.pairing import refuse_paired_samples
from backpass.graph.parameter import Network, Parameter
from backpass.graph.tensor import Tensor
from backpass.graph.trace import Trace, as_array, as_tensor, operation


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that returns `(function(...), gradient)`; see `grad`.

    With `has_aux` it returns `((cost, aux), gradient)`.
    """

    @operation()
    @functools.wraps(function)
    def differentiated(*args: Any, **options: Any) -> Any:
        trace = current_trace()
        positions = argument_positions(argnums, len(args))
        arguments = list(args)
        watched: dict[Parameter, Tensor] = {}
        variables = {}
        for position in dict.fromkeys(positions):
            arguments[position], variables[position] = _watch(args[position], trace, watched)
        with trace.overriding(watched):
            result = function(*arguments, **options)
        cost, aux = _split_result(result, has_aux)
        refuse_paired_samples(cost, trace)
        leaves, structure = tree.flatten(tuple(variables[position] for position in positions))
        gradients = tree.unflatten(structure, backpropagate(cost, leaves))
        value = (cost, aux) if has_aux else cost
        return value, gradients if isinstance(argnums, Sequence) else gradients[0]

    return differentiated


def grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that returns the gradient of `function`, which must give one number.

    The gradient has the nesting, shapes and dtypes of argument `argnums` (a tuple, for several).
    For a module it is a dict from each trainable parameter's path to its gradient. With
    `has_aux`, `function` returns `(cost, aux)` and the result is `(gradient, aux)`.
    """
    with_value = value_and_grad(function, argnums, has_aux)

    @functools.wraps(function)
    def gradient_of(*args: Any, **options: Any) -> Any:
        value, gradient = with_value(*args, **options)
        return (gradient, value[1]) if has_aux else gradient

    return gradient_of


def argument_positions(argnums: int | Sequence[int], count: int) -> list[int]:
    positions = list(argnums) if isinstance(argnums, Sequence) else [argnums]
    if not all(-count <= position < count for position in positions):
        raise SettingError(f"argnums is {argnums}, but there are {count} positional arguments.")
    return [position % count for position in positions]


def _watch(argument: Any, trace: Trace, watched: dict[Parameter, Tensor]) -> tuple[Any, Any]:
    """The argument to call with, and the nodes in it whose gradients are wanted.

    Each is a fresh node, so that a nested `grad` cannot confuse its variable with an outer one.
    """
    leaves, structure = tree.flatten(argument)
    passed, variables = list[Any](), list[Any]()
    for leaf in leaves:
        if isinstance(leaf, Network):
            trainable = {path: p for path, p in leaf.parameters().items() if p.trainable}
            for parameter in trainable.values():
                watched.setdefault(parameter, IDENTITY.node(trace.read(parameter)))
            passed.append(leaf)
            variables.append({path: watched[parameter] for path, parameter in trainable.items()})
        else:
            passed.append(IDENTITY.node(_as_variable(leaf)))
            variables.append(passed[-1])
    return tree.unflatten(structure, passed), tree.unflatten(structure, variables)


def _as_variable(value: Any) -> Tensor:
    if type(value) in (int, float):
        return as_tensor(float(value))
    dtype = value.dtype if isinstance(value, Tensor) else as_array(value).dtype
    if dtype.kind != "f":
        raise TraceError(f"Only floats have a gradient, but this is {dtype}. Use x.astype(float).")
    return as_tensor(value, dtype)


def _split_result(result: Any, has_aux: bool) -> tuple[Tensor, Any]:
    if has_aux != isinstance(result, tuple | list) or (has_aux and len(result) != 2):
        raise TraceError(
            "The function must return one number, or the pair (number, aux) with has_aux=True."
        )
    cost, aux = result if has_aux else (result, None)
    cost = as_tensor(cost)
    if cost.shape != ():
        raise ShapeError(
            f"A gradient needs one number, but the function returned shape {cost.shape}. "
            "Reduce it with bp.sum or bp.mean."
        )
    if cost.dtype.kind != "f":
        raise TraceError(f"A gradient needs a float, but the function returned {cost.dtype}.")
    return cost, aux
