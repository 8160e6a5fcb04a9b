"""One step of backpropagation, with the value and the delta of every layer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from backpass.errors import SettingError
from backpass.explain.anatomy import Anatomy, stand_in
from backpass.explain.layers import Layer, find_layers
from backpass.explain.subject import Loss, Subject, subject_of
from backpass.explain.tables import Rows, Tabular, listed
from backpass.graph import tree
from backpass.graph.backward import backpropagate, pull_back
from backpass.graph.primitive import constant
from backpass.graph.tensor import ROWS, NDArray, Tensor
from backpass.settings import check_number

_PRINTED = ("weighted_input", "activation", "delta", "weight_gradient", "bias_gradient")


@dataclass(frozen=True, eq=False)
class Connection:
    """One use of a weight.

    Attributes:
        source: The position of the layer whose activation it multiplies, if it is one's.
        gradient: This use's share. A weight that is used again has the sum of its shares.
    """

    path: str
    source: int | None
    inputs: NDArray
    weight: NDArray
    gradient: NDArray


@dataclass(frozen=True, eq=False)
class LayerTrace:
    """A layer's numbers. Those of its units have one row a sample.

    Attributes:
        delta: The derivative of the cost by the weighted input.
        activation_delta: The derivative of the cost by the activation.
        slope: The derivative of the activation by the weighted input; None if units interact.
    """

    name: str
    function: str
    connections: tuple[Connection, ...]
    bias_path: str | None
    weighted_input: NDArray
    activation: NDArray
    delta: NDArray
    activation_delta: NDArray
    slope: NDArray | None
    bias: NDArray | None
    bias_gradient: NDArray | None

    @property
    def weight(self) -> NDArray:
        return self.connections[0].weight

    @property
    def weight_gradient(self) -> NDArray:
        return self.connections[0].gradient


@dataclass(frozen=True)
class Nudge:
    """How the cost really changed, beside the nudge times the derivative."""

    by: float
    predicted: float
    actual: float


class Step(Tabular):
    """What `trace` gives.

    Attributes:
        cost: The mean or sum of the rows' losses.
        outputs: What the network gave.
        layers: A `LayerTrace` for each layer, first to last.
        gradients: The cost's gradient for each parameter, by path, whether frozen or not.
    """

    def __init__(self, subject: Subject, summed: bool) -> None:
        anatomy = self._anatomy = Anatomy(subject.network, subject.inputs, unroll=True)
        self._layers = find_layers(anatomy)
        targets = subject.targets()
        wanted = stand_in(targets)
        self._given = {**dict(zip(anatomy.inputs, subject.inputs, strict=True)), wanted: targets}
        stored = [node for node in anatomy.paths if node.dtype.kind == "f"]
        with anatomy.trace:
            total = subject.loss(anatomy.output, wanted).sum()
            self._cost = total if summed else total / ROWS
            watched = stored + [
                x for each in self._layers for x in (each.weighted, each.activation)
            ]
            deltas = dict(zip(watched, backpropagate(self._cost, watched), strict=True))
            described = [_describe(layer, deltas) for layer in self._layers]
        anatomy.trace.run_checks([wanted], [targets])
        self._deltas = deltas
        gradients = {anatomy.paths[node]: deltas[node] for node in stored}
        cost, self.outputs, self.gradients, layers = self._evaluate(
            (self._cost, anatomy.output, gradients, described)
        )
        self.cost = float(cost)
        self.layers = [self._named(*pair) for pair in zip(self._layers, layers, strict=True)]

    def _evaluate(self, nested: Any) -> Any:
        leaves, structure = tree.flatten(nested)
        arrays = iter(self._anatomy.evaluate([x for x in leaves if x is not None], self._given))
        return tree.unflatten(
            structure, [x if x is None else np.array(next(arrays)) for x in leaves]
        )

    def _named(self, layer: Layer, arrays: dict[str, Any]) -> LayerTrace:
        paths = self._anatomy.paths
        sources = {each.activation: at for at, each in enumerate(self._layers)}
        connections = tuple(
            Connection(paths[term.weight], sources.get(term.source), *own)
            for term, own in zip(layer.terms, arrays.pop("terms"), strict=True)
        )
        bias_path = None if layer.bias is None else paths[layer.bias]
        return LayerTrace(layer.name, layer.function, connections, bias_path, **arrays)

    def nudge(
        self, layer: int, index: Any, by: float = 1e-3, *, what: str = "weighted_input"
    ) -> Nudge:
        """Add `by` to one number and run the rest of the network again.

        `layer` is a position in `layers`. `what` is `"weighted_input"` or `"activation"`, whose
        `index` is (row, unit); or `"weight"` or `"bias"`.
        """
        check_number("by", by)
        if not -len(self._layers) <= layer < len(self._layers):
            raise SettingError(f"There is no layer {layer}: there are {len(self._layers)}, from 0.")
        own = self._layers[layer]
        nodes = {"weighted_input": own.weighted, "activation": own.activation}
        nodes["weight"] = own.terms[0].weight
        if own.bias is not None:
            nodes["bias"] = own.bias
        if what not in nodes:
            raise SettingError(f"what must be one of {', '.join(nodes)}, not {what!r}.")
        value, delta = self._evaluate((nodes[what], self._deltas[nodes[what]]))
        place = tuple(np.atleast_1d(index))
        if len(place) != value.ndim or any(
            not -size <= at < size for at, size in zip(place, value.shape, strict=True)
        ):
            raise SettingError(f"Index {index} is not one entry of shape {value.shape}.")
        value[place] += by
        (cost,) = self._anatomy.evaluate([self._cost], {**self._given, nodes[what]: value})
        return Nudge(by, float(delta[place]) * by, float(cost) - self.cost)

    def table(self) -> tuple[Sequence[str], Rows]:
        rows = []
        for layer in self.layers:
            title = f"{layer.name} ({layer.function})"
            for name in _PRINTED:
                if (values := getattr(layer, name)) is not None:
                    rows.append([title, name.replace("_", " "), str(values.shape), listed(values)])
                    title = ""
        return ["layer", "quantity", "shape", "values"], rows

    def remarks(self) -> list[str]:
        return [f"Cost: {self.cost:.9g}"]


def _describe(layer: Layer, deltas: dict[Tensor, Tensor]) -> dict[str, Any]:
    """The nodes that hold a `LayerTrace`'s arrays."""
    z, a = layer.weighted, layer.activation
    others = [term.source for term in layer.terms]
    stored = [term.weight for term in layer.terms] + ([] if layer.bias is None else [layer.bias])
    # Stopping at the sources leaves out any earlier use of the same weights.
    shares = pull_back([(z, deltas[z])], stored, stop=others)
    (slope,) = pull_back([(a, constant(1, a.shape, a.dtype))], [z], stop=[z])
    terms = [(x.source, x.weight, share) for x, share in zip(layer.terms, shares, strict=False)]
    return {
        "terms": terms,
        "weighted_input": z,
        "activation": a,
        "delta": deltas[z],
        "activation_delta": deltas[a],
        "slope": slope if layer.unitwise else None,
        "bias": layer.bias,
        "bias_gradient": None if layer.bias is None else shares[-1],
    }


def trace(
    model: Any, x: Any, y: Any = None, loss: Loss | None = None, *, reduction: str = "mean"
) -> Step:
    """Run a batch forward and backward, and keep every layer's numbers. No weight changes.

    Args:
        model: Any network, estimator or loaded model. Dropout is off.
        x, y: Arrays for a network; raw data for the others, where `y` may be a column of it.
        loss: For a network. By default cross-entropy for labels, and else quadratic.
        reduction: Whether the cost is the `"mean"` or the `"sum"` of the rows' losses.
    """
    if reduction not in ("mean", "sum"):
        raise SettingError(f"reduction must be 'mean' or 'sum', not {reduction!r}.")
    return Step(subject_of(model, x, y, loss).labelled(), reduction == "sum")
