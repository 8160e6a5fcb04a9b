"""A step as units and the weights between them, and the paths along those from weight to cost."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from backpass.errors import SettingError
from backpass.explain.step import Connection, LayerTrace, Step
from backpass.explain.tables import Rows, Tabular
from backpass.graph.tensor import NDArray

MOST_PATHS = 10_000


class Diagram:
    """The dense layers that end a network, as matrices. Of an ensemble it holds the first member.

    `layers` is keyed by position in the step. What feeds the first of them counts as input.
    """

    def __init__(self, step: Step) -> None:
        self.layers: dict[int, LayerTrace] = {}
        wanted = {len(step.layers) - 1}
        for at in reversed(range(len(step.layers))):
            layer = _as_matrices(step.layers[at]) if at in wanted else None
            if layer is not None and self._explains_delta(at, layer):
                self.layers = {at: layer, **self.layers}
                wanted |= {each.source for each in layer.connections if each.source is not None}
        if not self.layers:
            raise SettingError("This network does not end in a dense layer. Use explain.trace.")
        self.last = max(self.layers)
        self.is_whole = len(self.layers) == len(step.layers) and step.layers[-1].delta.ndim == 2

    def _explains_delta(self, at: int, layer: LayerTrace) -> bool:
        """Whether the layers after it account for all of its effect on the cost."""
        if not self.layers:
            return True
        sent = sum(self.layers[to].delta @ each.weight.T for to, each in self.onward(at))
        return layer.slope is not None and _close(np.asarray(sent), layer.activation_delta)

    def onward(self, at: int) -> list[tuple[int, Connection]]:
        """The connections that leave a layer, each with the layer that it enters."""
        pairs = ((to, each) for to, layer in self.layers.items() for each in layer.connections)
        return [(to, each) for to, each in pairs if each.source == at]

    def routes(self, at: int, unit: int, row: int = 0) -> Iterator[Path]:
        """Each way from a unit's weighted input to the cost. Their products sum to its delta."""
        layer, stop = self.layers[at], ((at, unit),)
        if layer.slope is None:
            yield Path(stop, (("delta", float(layer.delta[row, unit])),))
            return
        slope = ("slope", float(layer.slope[row, unit]))
        if at == self.last:
            yield Path(stop, (slope, ("cost", float(layer.activation_delta[row, unit]))))
        for to, connection in self.onward(at):
            for other, weight in enumerate(connection.weight[unit].tolist()):
                for rest in self.routes(to, other, row):
                    yield Path(stop + rest.units, (slope, ("weight", weight), *rest.factors))


def _close(a: NDArray, b: NDArray) -> bool:
    return bool(np.abs(a - b).max() <= 1e-3 * np.abs(b).max() + 1e-30)


def _as_matrices(layer: LayerTrace) -> LayerTrace | None:
    """None unless the weighted input is inputs times weights plus a bias."""
    has_members = layer.delta.ndim == 3
    if any(each.weight.ndim != layer.delta.ndim for each in layer.connections):
        return None
    if has_members:
        layer = _first_member(layer)
    shape = layer.delta.shape
    for each in layer.connections:
        if (
            len(shape) != 2
            or each.inputs.ndim != 2
            or each.weight.shape != (each.inputs.shape[1], shape[1])
        ):
            return None
    total = sum(each.inputs @ each.weight for each in layer.connections)
    if layer.bias is not None:
        if layer.bias.shape != shape[1:]:
            return None
        total = total + layer.bias
    return layer if _close(np.asarray(total), layer.weighted_input) else None


def _first_member(layer: LayerTrace) -> LayerTrace:
    connections = tuple(
        replace(
            each,
            inputs=each.inputs[:, 0] if each.inputs.ndim == 3 else each.inputs,
            weight=each.weight[0],
            gradient=each.gradient[0],
        )
        for each in layer.connections
    )
    arrays = {name: x for name, x in vars(layer).items() if isinstance(x, np.ndarray)}
    own: dict[str, Any] = {
        name: x[0] if name.startswith("bias") else x[:, 0] for name, x in arrays.items()
    }
    return replace(layer, connections=connections, **own)


@dataclass(frozen=True)
class Path:
    """
    Attributes:
        units: The (layer, unit) pairs that it passes.
        factors: The chain rule's factors, each with its kind: `"input"`, `"slope"`, `"weight"`,
            and `"cost"` for the derivative of the cost by the last activation.
    """

    units: tuple[tuple[int, int], ...]
    factors: tuple[tuple[str, float], ...]
    row: int = 0

    @property
    def product(self) -> float:
        return math.prod(value for _, value in self.factors)


@dataclass(frozen=True, repr=False)
class Paths(Tabular):
    """Every path from one weight to the cost, and the gradient that backpropagation gave."""

    paths: list[Path]
    gradient: float

    @property
    def total(self) -> float:
        return math.fsum(path.product for path in self.paths)

    def table(self) -> tuple[Sequence[str], Rows]:
        rows = [
            [
                str(path.row),
                " > ".join(f"{layer}:{unit}" for layer, unit in path.units),
                " x ".join(f"{kind} {value:.4g}" for kind, value in path.factors),
                f"{path.product: .6g}",
            ]
            for path in self.paths
        ]
        return ["row", "layer:unit", "factors", "product"], rows

    def remarks(self) -> list[str]:
        return [f"The products sum to {self.total:.9g}. The gradient is {self.gradient:.9g}."]


def paths(step: Step, weight: str, index: tuple[int, int]) -> Paths:
    """The paths from entry `index` of the parameter named `weight`, such as `"0.weight"`."""
    diagram = Diagram(step)
    uses = [
        (at, each)
        for at, layer in diagram.layers.items()
        for each in layer.connections
        if each.path == weight and step.gradients[weight].ndim == 2
    ]
    if not uses or len(uses) < sum(x.path == weight for at in step.layers for x in at.connections):
        known = dict.fromkeys(x.path for at in diagram.layers.values() for x in at.connections)
        raise SettingError(f"Paths start at a weight of the last dense layers: {', '.join(known)}.")
    shape = step.gradients[weight].shape
    if np.shape(index) != (2,) or not all(
        0 <= at < size for at, size in zip(index, shape, strict=True)
    ):
        raise SettingError(f"Index {index} is not one entry of shape {shape}.")
    every = (
        Path(route.units, (("input", float(inputs[index[0]])), *route.factors), row)
        for at, connection in uses
        for row, inputs in enumerate(connection.inputs)
        for route in diagram.routes(at, index[1], row)
    )
    found = list(islice(every, MOST_PATHS + 1))
    if len(found) > MOST_PATHS:
        raise SettingError(f"There are over {MOST_PATHS:,} paths. Use fewer rows or a later layer.")
    return Paths(found, float(step.gradients[weight][tuple(index)]))
