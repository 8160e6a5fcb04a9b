"""The drawing of the network at each step, as plain shapes that a page or a GIF can show."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from backpass.explain.diagram import Diagram, Path
from backpass.explain.pages.frames import Frame, Line, Script
from backpass.explain.pages.notation import UNITS_DRAWN, indexed, number
from backpass.explain.step import Connection

RADIUS = 36
COLOURS = {
    "ink": "#1b2430",
    "faint": "#5b6675",
    "positive": "#2563c9",
    "negative": "#d9770b",
    "forward": "#0f766e",
    "backward": "#be1e52",
    "update": "#6d35c4",
}
_COLUMN, _NARROW_COLUMN, _MARGIN = 240, 225, 70
_LEAST_ROW, _TALLEST_ROW = 136, 172
_MOST_WEIGHTS_LABELLED = 9
_PATHS_LISTED = 4
_TONES = {"forward": "forward", "cost": "forward", "delta": "backward", "gradient": "backward"}

Point = tuple[float, float]


@dataclass(frozen=True)
class Label:
    at: Point
    text: str
    tone: str = "ink"
    is_name: bool = False


@dataclass(frozen=True)
class Edge:
    """`key` names its chain of factors."""

    key: str
    start: Point
    end: Point
    width: float
    tone: str
    active: bool
    label: Label | None


@dataclass
class Scene:
    tone: str
    edges: list[Edge] = field(default_factory=list)
    units: list[tuple[Point, bool]] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)


@dataclass(frozen=True)
class Chain:
    """A weight's gradient, and the paths that make it up: each its factors and their product."""

    line: Line
    paths: list[tuple[list[tuple[str, str]], str]]
    has_more: bool


class Stage:
    """Where each unit stands. Inputs that enter at several layers stand below the others."""

    def __init__(self, script: Script) -> None:
        self._script, self._names = script, script.names
        layers = script.one.layers
        counts = {at: layer.delta.shape[1] for at, layer in layers.items()}
        inputs = [
            (at, x) for at in layers for x in layers[at].connections if self._names.is_input(x)
        ]
        most, most_inputs = (3, 2) if self._names.side_inputs else (UNITS_DRAWN, UNITS_DRAWN)
        below = min(max(x.inputs.shape[1] for _, x in inputs), most_inputs)
        tall = min(max(counts.values()), most)
        tall, below = (tall, below) if self._names.side_inputs else (max(tall, below), 0)
        self._row = _TALLEST_ROW if tall + below <= 3 else _LEAST_ROW
        self._pitch = _COLUMN if len(layers) < 4 else _NARROW_COLUMN
        self._places = {
            at: self._column(self._names.numbers[at], count, 0, tall)
            for at, count in counts.items()
        }
        self._inputs = {
            each: self._column(
                self._names.numbers[at] - 1,
                each.inputs.shape[1],
                (tall + 0.1) * bool(below),
                below or tall,
            )
            for at, each in inputs
        }
        self.width = 2 * _MARGIN + self._pitch * len(layers) + 68
        cut = max(counts.values()) > tall or any(
            len(self._inputs[x]) < len(x.weight) for _, x in inputs
        )
        self.height = self._row * (tall + below) + 14 + 36 * cut

    def _column(self, column: int, count: int, top: float, room: int) -> list[Point]:
        count = min(count, room)
        first = top + (room - count) / 2 + 0.55
        return [
            (_MARGIN + self._pitch * column, round(self._row * (first + row)))
            for row in range(count)
        ]

    def scenes(self, frames: Sequence[Frame]) -> Iterator[Scene]:
        """What a step has worked out stays in view in the later ones."""
        done: set[tuple[str, int | None]] = set()
        for frame in frames:
            done.add((frame.kind, frame.layer))
            scene = Scene(_TONES.get(frame.kind, "update"))
            script = self._script
            shown = {"update": script.after, "training": script.at_last}.get(frame.kind, script.one)
            for at, layer in script.one.layers.items():
                self._add_units(scene, frame, shown, at, done)
                for position, each in enumerate(layer.connections):
                    self._add_edges(scene, frame, at, position, shown)
                    if each in self._inputs:
                        self._add_inputs(scene, at, each)
            yield scene

    def _add_inputs(self, scene: Scene, at: int, connection: Connection) -> None:
        places = self._inputs[connection]
        for unit, (x, y) in enumerate(places):
            scene.units.append(((x, y), False))
            name = indexed(self._names.source(at, connection), unit)
            scene.labels.append(Label((x - RADIUS - 14, y - 22), name, "faint", True))
            scene.labels.append(Label((x, y), _short(connection.inputs[0, unit])))
        _add_remainder(scene, places, connection.inputs.shape[1])

    def _add_units(
        self, scene: Scene, frame: Frame, shown: Diagram, at: int, done: set[tuple[str, int | None]]
    ) -> None:
        layer, targets = shown.layers[at], self._script.targets[0]
        for unit, (x, y) in enumerate(self._places[at]):
            scene.units.append(((x, y), frame.layer == at))
            if ("forward", at) in done:
                scene.labels.append(Label((x, y), _short(layer.activation[0, unit])))
            else:
                name = indexed(self._names.of("a", at), unit)
                scene.labels.append(Label((x, y), name, "faint", True))
            if layer.bias is not None:
                scene.labels.append(
                    Label((x, y - RADIUS - 12), f"b = {_short(layer.bias[unit])}", "faint")
                )
            if ("delta", at) in done and shown is self._script.one:
                delta = f"δ = {number(layer.delta[0, unit], 3)}"
                scene.labels.append(Label((x, y + RADIUS + 14), delta, "backward"))
            if at == shown.last and targets.size == layer.delta.shape[1]:
                wanted = f"y = {_short(targets.flat[unit])}"
                scene.labels.append(Label((x + RADIUS + 50, y), wanted, "faint"))
        _add_remainder(scene, self._places[at], layer.delta.shape[1])

    def _add_edges(
        self, scene: Scene, frame: Frame, at: int, position: int, shown: Diagram
    ) -> None:
        own, connection = (x.layers[at].connections[position] for x in (self._script.one, shown))
        starts, ends = self._starts(own), self._places[at]
        active = frame.layer is None or (own.source if frame.kind == "delta" else at) == frame.layer
        active &= frame.kind != "cost"
        has_room = len(starts) * len(ends) <= _MOST_WEIGHTS_LABELLED
        if self._names.side_inputs:
            has_room = active and len(starts) * len(ends) <= 4
        largest = np.abs(connection.weight[: len(starts), : len(ends)]).max() or 1
        for source, unit in np.ndindex(len(starts), len(ends)):
            weight = float(connection.weight[source, unit])
            start, end = _shortened(starts[source], ends[unit])
            label = None
            if has_room:
                share = 0.5 if min(len(starts), len(ends)) == 1 else 0.3
                share = 0.3 if self._names.side_inputs and own in self._inputs else share
                place = _between(start, end, share)
                text, tone = number(weight), "ink" if shown is self._script.one else "update"
                if active and frame.kind == "gradient":
                    text, tone = number(float(connection.gradient[source, unit]), 3), "backward"
                label = Label(place, text, tone)
            tone = "negative" if weight < 0 else "positive"
            width = 1.5 + 3.5 * abs(weight) / largest
            key = f"{at}-{position}-{source}-{unit}"
            scene.edges.append(Edge(key, start, end, round(width, 1), tone, active, label))

    def _starts(self, connection: Connection) -> list[Point]:
        source = connection.source
        return self._places[source] if source in self._places else self._inputs[connection]

    def chains(self) -> dict[str, Chain]:
        chains = {}
        for at, layer in self._script.one.layers.items():
            for position, each in enumerate(layer.connections):
                for source, unit in np.ndindex(len(self._starts(each)), len(self._places[at])):
                    chains[f"{at}-{position}-{source}-{unit}"] = self._chain(at, each, source, unit)
        return chains

    def _chain(self, at: int, connection: Connection, source: int, unit: int) -> Chain:
        routes = list(islice(self._script.one.routes(at, unit), _PATHS_LISTED + 1))
        name, value = self._names.source(at, connection), float(connection.inputs[0, source])
        paths = [
            (
                [(indexed(name, source), number(value)), *self._factors(x)],
                number(value * x.product, 6),
            )
            for x in routes[:_PATHS_LISTED]
        ]
        line = self._script.gradient_line(at, connection, source, unit)
        return Chain(line, paths, len(routes) > _PATHS_LISTED)

    def _factors(self, route: Path) -> Iterator[tuple[str, str]]:
        names, stops = self._names, iter(route.units)
        at, unit = next(stops)
        for kind, value in route.factors:
            if kind == "weight":
                to, other = next(stops)
                path = next(x.path for y, x in self._script.one.onward(at) if y == to)
                name, at, unit = indexed(names.parameters[path], unit, other), to, other
            elif kind == "slope":
                name = names.slope(at, indexed(names.of("z", at), unit))
            else:
                name = indexed(names.of("∂C/∂a" if kind == "cost" else "δ", at), unit)
            yield name, number(value)


def _add_remainder(scene: Scene, places: list[Point], count: int) -> None:
    if count > len(places):
        x, y = places[-1]
        scene.labels.append(
            Label((x, y + RADIUS + 34), f"and {count - len(places):,} more", "faint")
        )


def _between(start: Point, end: Point, share: float) -> Point:
    x, y = (round(a + share * (b - a), 1) for a, b in zip(start, end, strict=True))
    return x, y


def _shortened(start: Point, end: Point) -> tuple[Point, Point]:
    """The part of a line that lies outside the circles at its ends."""
    share = (RADIUS + 2) / math.dist(start, end)
    return _between(start, end, share), _between(start, end, 1 - share)


def _short(value: float) -> str:
    """A number that fits a circle."""
    return number(round(float(value), 3 if value < 0 else 4), 4 if value >= 0 else 3)
