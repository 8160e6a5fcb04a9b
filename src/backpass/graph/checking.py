"""Checking backpropagation against finite differences."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from backpass.errors import GradientError, SettingError
from backpass.graph import tree
from backpass.graph.differentiate import argument_positions, grad
from backpass.graph.parameter import Network
from backpass.graph.tensor import NDArray
from backpass.graph.trace import FLOAT64, as_tensor, evaluate_now

_ENTRIES_CHECKED_SINGLY = 32
_STEPS = (1e-6, 1e-4, 1e-8)
"""Relative steps. A larger one beats rounding and a smaller one slips past a nearby kink."""


def check_gradient(
    function: Callable[..., Any],
    *args: Any,
    argnums: int | Sequence[int] | None = None,
    tolerance: float = 1e-5,
) -> None:
    """Raise `GradientError`, naming the entry, if a gradient differs from finite differences.

    It works in float64 on copies, and checks every float array and module among the arguments
    unless `argnums` chooses. An array result is reduced with fixed random weights. Large arrays
    are checked along random directions, which are halved until a wrong entry is found.
    """
    arguments = tree.map_leaves(_in_float64, list(args))
    if argnums is None:
        argnums = [position for position, x in enumerate(arguments) if _is_differentiable(x)]
    positions = argument_positions(argnums, len(args))
    if not positions:
        raise SettingError("check_gradient needs a float array or a module among the arguments.")

    def cost(*values: Any) -> Any:
        out = as_tensor(function(*values))
        if not out.shape:
            return out
        return (out * np.random.default_rng(1).uniform(0.5, 1.5, np.array(out.shape))).sum()

    def current_cost() -> float:
        # Through grad, so that the function sees tensors wherever it did for the gradient.
        traced = grad(lambda *values: (cost(*values),) * 2, positions, has_aux=True)
        return float(evaluate_now(lambda: traced(*arguments)[1], FLOAT64))

    gradients = grad(cost, positions)(*arguments)
    for position, gradient in zip(positions, gradients, strict=True):
        variables = _variables(arguments[position], f"argument {position}")
        for (name, array), claimed in zip(variables, tree.flatten(gradient)[0], strict=True):
            _check_array(current_cost, name, array, np.asarray(claimed), tolerance)


def _in_float64(leaf: Any) -> Any:
    if isinstance(leaf, Network):
        leaf = copy.deepcopy(leaf)
        for parameter in leaf.parameters().values():
            parameter.convert(FLOAT64)
    elif isinstance(leaf, float | np.ndarray | np.generic) and np.asarray(leaf).dtype.kind == "f":
        return np.array(leaf, FLOAT64, order="C")
    return leaf


def _is_differentiable(argument: Any) -> bool:
    return all(
        isinstance(leaf, Network) or (isinstance(leaf, np.ndarray) and leaf.dtype == FLOAT64)
        for leaf in tree.flatten(argument)[0]
    )


def _variables(argument: Any, name: str) -> Iterator[tuple[str, NDArray]]:
    for path, leaf in zip(tree.leaf_paths(argument, name), tree.flatten(argument)[0], strict=True):
        if isinstance(leaf, Network):
            for key, parameter in leaf.parameters().items():
                if parameter.trainable:
                    yield f"{path}, parameter {key}", parameter.value
        else:
            yield path, leaf


def _check_array(
    cost: Callable[[], float], name: str, array: NDArray, claimed: NDArray, tolerance: float
) -> None:
    flat, slopes = array.reshape(-1), claimed.reshape(-1)
    original = flat.copy()
    rng = np.random.default_rng(0)
    direction = rng.uniform(0.5, 1, flat.size) * rng.choice([-1, 1], flat.size)
    direction *= np.maximum(np.abs(original), 1)

    def mismatch(entries: NDArray) -> float | None:
        """The measured slope along these entries, if it disagrees at every step size."""
        terms = slopes[entries] * direction[entries]
        estimates = []
        for step in _STEPS:
            costs = []
            for signed_step in (step, -step):
                flat[entries] = original[entries] + signed_step * direction[entries]
                costs.append(cost())
            flat[entries] = original[entries]
            estimates.append((costs[0] - costs[1]) / (2 * step))
            rounding = 4 * np.spacing(abs(costs[0])) / max(step, _STEPS[0])
            allowed = tolerance * np.linalg.norm(terms) + rounding + 1e-10
            if abs(estimates[-1] - terms.sum()) <= allowed < np.inf:
                return None
        return estimates[0]

    pending = np.array_split(np.arange(flat.size), min(max(flat.size, 1), _ENTRIES_CHECKED_SINGLY))
    while pending:
        entries = pending.pop(0)
        measured = mismatch(entries)
        if measured is not None and len(entries) > 1:
            pending[:0] = np.array_split(entries, 2)
        elif measured is not None:
            index = [int(each) for each in np.unravel_index(entries[0], array.shape)]
            raise GradientError(
                f"The gradient of {name} is wrong at entry {index}: backpropagation gives "
                f"{slopes[entries[0]]:.8g}, but finite differences give "
                f"{measured / direction[entries[0]]:.8g}."
            )
