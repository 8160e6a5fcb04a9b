"""A health check: units that have stopped learning, and gradients that fade or swell."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from backpass.explain.anatomy import Anatomy
from backpass.explain.step import LayerTrace, Step
from backpass.explain.subject import Loss, subject_of
from backpass.explain.tables import Rows, Tabular
from backpass.graph.tensor import ROWS, resolve

_FEWEST_ROWS, _MOST_ROWS = 32, 256
_MOST_CELLS = 500_000
"""Of the widest array, as NumPy keeps every one."""
_STEEPEST = {"sigmoid": 0.25, "tanh": 1.0}
_FLAT = 0.05
_NEARLY_ALWAYS = 0.9
_DEAD_SLOPE = 1e-4
_WORRYING_SHARE = 0.25
_WORRYING_RATIO = 100

_REMEDIES = {
    "dead": "Lower the learning rate, scale the inputs to about 1, or use LeakyReLU or GELU. If "
    "the model is good enough as it is, pruning will remove these units.",
    "saturated": "Scale the inputs to about 1, start from smaller weights, add weight decay, or "
    "use ReLU or GELU in hidden layers.",
    "vanishing": 'Use ReLU with init="he" in place of sigmoid or tanh, use fewer layers or skip '
    "connections, and for long sequences use an LSTM or GRU.",
    "exploding": 'Start from smaller weights (init="glorot" or "he"), lower the learning rate, or '
    "give the optimizer clip_norm=1.",
}


@dataclass(frozen=True)
class LayerHealth:
    """
    Attributes:
        dead: The share of units whose slope is zero on every row.
        saturated: The share of sigmoid or tanh units that are nearly flat on 90% of rows.
        gradient: The length of the layer's delta, as a multiple of the last layer's.
    """

    name: str
    function: str
    units: int
    dead: float
    saturated: float
    gradient: float

    def cells(self) -> list[str]:
        shares = f"{self.dead:.0%}", f"{self.saturated:.0%}"
        return [self.name, self.function, f"{self.units:,}", *shares, f"{self.gradient:.3g}"]


@dataclass(frozen=True)
class Finding:
    """`kind` is `"dead"`, `"saturated"`, `"vanishing"` or `"exploding"`."""

    kind: str
    layer: str
    problem: str

    @property
    def remedy(self) -> str:
        return _REMEDIES[self.kind]


@dataclass(frozen=True, repr=False)
class Health(Tabular):
    """What `health` found in each layer. Print it for a table and remarks."""

    layers: list[LayerHealth]
    findings: list[Finding]
    rows: int

    def table(self) -> tuple[Sequence[str], Rows]:
        rows = [layer.cells() for layer in self.layers]
        return ["layer", "activation", "units", "dead", "saturated", "delta / last delta"], rows

    def remarks(self) -> list[str]:
        found = [f"{each.problem} {each.remedy}" for each in self.findings]
        return found or [f"Nothing is amiss on these {self.rows:,} rows."]


def health(model: Any, x: Any, y: Any = None, loss: Loss | None = None) -> Health:
    """Check each layer on up to 256 rows. The arguments are those of `trace`."""
    subject = subject_of(model, x, y, loss).labelled()
    nodes = Anatomy(subject.network, subject.inputs).nodes
    widest = max(math.prod(resolve(node.shape, 1)) for node in nodes if ROWS in node.shape)
    subject = subject.sample(min(max(_MOST_CELLS // widest, _FEWEST_ROWS), _MOST_ROWS))
    parameters = subject.network.parameters()
    traced = Step(subject, summed=True).layers
    traced = [each for each in traced if parameters[each.connections[0].path].trainable]
    lengths = np.array([np.linalg.norm(each.delta.astype(np.float64)) for each in traced])
    with np.errstate(all="ignore"):
        # With no error left to pass back, every layer is as it should be.
        ratios = lengths / lengths[-1] if traced and lengths[-1] else np.ones(len(traced))
    layers = [_examine(*pair) for pair in zip(traced, ratios.tolist(), strict=True)]
    return Health(layers, _findings(layers), len(subject))


def _examine(layer: LayerTrace, ratio: float) -> LayerHealth:
    shape = layer.delta.shape
    has_members = len(shape) == layer.weight.ndim == 3 and shape[1] == len(layer.weight)
    units = math.prod(shape[1:] if has_members else shape[-1:])
    dead = saturated = 0.0
    if layer.slope is not None:
        slopes = np.abs(layer.slope).reshape(-1, units)
        if layer.function in _STEEPEST:
            flat = slopes < _FLAT * _STEEPEST[layer.function]
            saturated = float((flat.mean(0) >= _NEARLY_ALWAYS).mean())
        else:
            dead = float((slopes < _DEAD_SLOPE).all(0).mean())
    elif layer.activation.size % units == 0:
        dead = float((layer.activation.reshape(-1, units) == 0).all(0).mean())
    return LayerHealth(layer.name, layer.function, units, dead, saturated, ratio)


def _findings(layers: list[LayerHealth]) -> list[Finding]:
    """The worst layer for each kind of trouble. An output layer may rightly be saturated."""
    found = []
    symptoms = {"dead": "never respond on these rows", "saturated": "sit where their curve is flat"}
    for kind, symptom in symptoms.items():
        ill = [each for each in layers[:-1] if getattr(each, kind) >= _WORRYING_SHARE]
        if ill:
            worst = max(ill, key=lambda each: getattr(each, kind))
            others = f" So are many in {len(ill) - 1} more of the layers." if ill[1:] else ""
            problem = (
                f"In layer {worst.name}, {getattr(worst, kind):.0%} of the units are {kind}: "
                f"they {symptom}, so they hardly learn.{others}"
            )
            found.append(Finding(kind, worst.name, problem))
    if not layers:
        return found
    weakest = min(layers, key=lambda each: each.gradient)
    if weakest.gradient < 1 / _WORRYING_RATIO:
        problem = f"The gradient vanishes: {_compared(weakest)}, so it learns slowly."
        found.append(Finding("vanishing", weakest.name, problem))
    strongest = max(
        layers, key=lambda each: math.inf if math.isnan(each.gradient) else each.gradient
    )
    if not strongest.gradient <= _WORRYING_RATIO:
        problem = f"The gradient explodes: {_compared(strongest)}, so its updates overshoot."
        found.append(Finding("exploding", strongest.name, problem))
    return found


def _compared(layer: LayerHealth) -> str:
    size = (
        f"{layer.gradient:.2g} times the last layer's"
        if math.isfinite(layer.gradient)
        else "not finite"
    )
    return f"the delta of layer {layer.name} is {size}"
