"""`fixed_point`: an equilibrium, with Almeida and Pineda's recurrent backpropagation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from backpass.errors import ConvergenceError, ShapeError
from backpass.graph.backward import pull_back
from backpass.graph.calls import CALL, call_results, trace_subgraph
from backpass.graph.elementwise import FLOATS, IDENTITY, maximum, promote
from backpass.graph.primitive import constant, primitive
from backpass.graph.scan import WHILE, loop_state, results_of
from backpass.graph.tensor import Array, DType, NDArray, Shape, Tensor
from backpass.graph.trace import BOOL, operation
from backpass.settings import check_count, check_number


def _infer_settled(x: Tensor, moving: Tensor, *, message: str) -> tuple[Shape, DType]:
    if moving.dtype != BOOL:
        raise ShapeError("The test of a fixed point must be a mask.")
    return x.shape, x.dtype


def _settled(x: NDArray, moving: NDArray, *, message: str) -> NDArray:
    if moving.any():
        raise ConvergenceError(message)
    return x


@primitive(_infer_settled, _settled)
def SETTLED(delta: Tensor, out: Tensor, x: Tensor, moving: Tensor, *, message: str) -> Any:
    return delta, None


def _relax(
    update: Callable[[Tensor], Tensor],
    start: Tensor,
    floor: float,
    tolerance: float,
    iterations: int,
    message: str,
) -> Tensor:
    """Iterate until no element moves by more than `tolerance` times its sample's largest."""

    def body(_: Tensor, state: Tensor) -> list[Tensor]:
        following = update(state)
        size = abs(following).max(range(int(state.ndim > 1), state.ndim), keepdims=True)
        still = (abs(following - state) <= tolerance * maximum(size, floor)) & (size < np.inf)
        return [~still, following]

    state = [constant(1, start.shape, BOOL), start]
    graph, outer = trace_subgraph(body, state)
    loop = WHILE.node(
        *state, *outer, body=graph, carries=2, sequences=0, length=iterations, reverse=False
    )
    moving, result = results_of(loop)
    return SETTLED.node(result, moving, message=message)


@operation()
def fixed_point(
    function: Callable[[Array], Array],
    start: Array,
    *,
    tolerance: float | None = None,
    max_iterations: int = 1000,
) -> Array:
    """The `h` with `h = function(h)`, found by iterating from `start`.

    Gradients flow to whatever else `function` uses. They come from a second iteration at the
    solution, z = g + z J, so memory does not grow with the number of iterations. If either has not
    settled within `max_iterations`, `ConvergenceError` is raised. The default relative `tolerance`
    is 1e-5 in float32 and 1e-11 in float64.
    """
    (start,) = promote([start], FLOATS)
    default = 1e-5 if start.dtype.itemsize == 4 else 1e-11
    limits = (
        check_number("tolerance", default if tolerance is None else tolerance, above=0),
        check_count("max_iterations", max_iterations),
    )
    return _equilibrium(function, start, 1.0, limits, "A fixed point")


def _equilibrium(
    function: Callable[[Tensor], Array],
    start: Tensor,
    floor: float,
    limits: tuple[float, int],
    subject: str,
) -> Tensor:
    message = (
        f"{subject} did not settle within {limits[1]} iterations. Raise max_iterations or "
        "tolerance, or make the function contract: use smaller recurrent weights, or damp it as "
        "(h + f(h)) / 2."
    )
    step, outer = trace_subgraph(
        lambda h: loop_state([h], None, function(h), "fixed_point"), [start]
    )

    def solve(first: Tensor, *others: Tensor) -> list[Tensor]:
        return [_relax(lambda h: step.replay([h, *others])[0], first, floor, *limits, message)]

    def rule(deltas: Sequence[Tensor], results: Sequence[Tensor], inputs: Sequence[Tensor]) -> Any:
        arguments = [IDENTITY.node(x) for x in (results[0], *inputs[1:])]
        (following,) = step.replay(arguments)

        def update(z: Tensor) -> Any:
            return deltas[0] + pull_back([(following, z)], arguments[:1], arguments)[0]

        # A bare loop has no derivative, so a second gradient would silently leave z out.
        z = _equilibrium(update, deltas[0], 1e-30, limits, "The gradient of a fixed point")
        floats = [x for x in arguments[1:] if x.dtype.kind == "f"]
        pulled = dict(zip(floats, pull_back([(following, z)], floats, arguments), strict=True))
        return [pulled.get(x) for x in arguments]

    body, _ = trace_subgraph(solve, [start, *outer])
    return call_results(
        CALL.node(start, *outer, name=f"{__name__}.fixed_point", body=body, rule=rule)
    )[0]
