"""A forecaster in ONNX: its network, in the loop that feeds predictions back to it."""

from __future__ import annotations

from collections.abc import Sequence

from backpass.compiler.batched import trace_function
from backpass.formats.onnx.builder import Builder
from backpass.formats.onnx.translate import translate
from backpass.graph.elementwise import astype, isnan, where
from backpass.graph.functions import concatenate
from backpass.graph.graph import Graph
from backpass.graph.scan import scan
from backpass.graph.tensor import ROWS, Array, Shape
from backpass.graph.trace import FLOAT64
from backpass.graph.views import pad
from backpass.tasks.series.encoder import SeriesEncoder


def add_forecast(
    onnx: Builder, encoder: SeriesEncoder, network: Graph, stored: Sequence[str]
) -> None:
    """Each row of the inputs is the end of one series, and gives one forecast."""
    shapes: dict[str, Shape] = {"x": (ROWS, encoder.window, len(encoder.channels))}
    if encoder.known:
        shapes["known"] = (ROWS, encoder.horizon, len(encoder.known))
    inputs = [onnx.input(name, shape, FLOAT64) for name, shape in shapes.items()]
    specs = [(shape, FLOAT64) for shape in shapes.values()]
    specs += [(node.shape, node.dtype) for node in network.inputs[1:]]

    def forecasts(history: Array, *rest: Array) -> list[Array]:
        ahead, weights = (rest[0], rest[1:]) if encoder.known else (None, rest)
        values = _iterate(encoder, network, weights, _filled(history), ahead)
        return [values[..., column] for column in range(len(encoder.targets))]

    graph, _, _ = trace_function(forecasts, specs, FLOAT64)
    for name, result in zip(
        encoder.targets, translate(onnx, graph, [*inputs, *stored]), strict=True
    ):
        prefix = f"{name}: " if len(encoder.targets) > 1 else ""
        onnx.output(f"{prefix}prediction", result, (ROWS, encoder.horizon), FLOAT64)


def _filled(history: Array) -> Array:
    def step(before: Array, now: Array) -> tuple[Array, Array]:
        value = where(isnan(now), before, now)
        return value, value

    return scan(step, history[:, 0], history, axis=1)[1]


def _iterate(
    encoder: SeriesEncoder, network: Graph, weights: Sequence[Array], history: Array, ahead: Array
) -> Array:
    """As in `Series.steps`, each time goes with what is known of the next."""
    if ahead is not None:
        forecast = len(encoder.targets + encoder.using)
        known = concatenate([history[:, 1:, forecast:], ahead[:, :1]], 1)
        history = concatenate([history[..., :forecast], known], 2)
        ahead = pad(ahead, [(0, 0), (0, 1), (0, 0)])[:, 1:]

    def step(window: Array, known: Array) -> tuple[Array, Array]:
        (following,) = network.replay([astype(window, network.inputs[0].dtype), *weights])
        following = astype(following, FLOAT64)
        row = following if known is None else concatenate([following, known], 1)
        return concatenate([window[:, 1:], row[:, None]], 1), following

    return scan(step, history, ahead, length=encoder.horizon, axis=1)[1]
