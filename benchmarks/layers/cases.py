"""The networks that are timed, described once for every contender. Shapes are channels-last."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from benchmarks.cases import MOST_VALUES, Floats, log_uniform

CLASSES = 10
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Conv:
    outputs: int
    size: int
    stride: int = 1
    padding: int = 0
    bias: bool = True


@dataclass(frozen=True)
class Dense:
    outputs: int


@dataclass(frozen=True)
class Recurrent:
    """A recurrent layer and its last step."""

    kind: str
    outputs: int


@dataclass(frozen=True)
class Residual:
    body: tuple[Layer, ...]
    shortcut: tuple[Layer, ...]


Layer = Conv | Dense | Recurrent | Residual | str
"""The names are "relu", "norm" (BatchNorm), "pool" (the largest of 2), "mean" and "flatten"."""


def shape_after(layer: Layer, shape: Shape) -> Shape:
    match layer:
        case Conv(outputs, size, stride, padding):
            return (*((side + 2 * padding - size) // stride + 1 for side in shape[:-1]), outputs)
        case Dense(outputs) | Recurrent(_, outputs):
            return (outputs,)
        case Residual(body):
            return shape_after(*with_shapes(body, shape)[-1])
        case "pool":
            return (*(side // 2 for side in shape[:-1]), shape[-1])
        case "mean":
            return shape[-1:]
        case "flatten":
            return (math.prod(shape),)
    return shape


def with_shapes(layers: Sequence[Layer], shape: Shape) -> list[tuple[Layer, Shape]]:
    """Each layer with the shape of one sample of its input."""
    pairs = []
    for layer in layers:
        pairs.append((layer, shape))
        shape = shape_after(layer, shape)
    return pairs


def _products(layers: Sequence[Layer], first: Shape) -> list[int]:
    """The multiply-adds of each product in one sample's forward pass."""
    counts = []
    for layer, shape in with_shapes(layers, first):
        match layer:
            case Conv(size=size):
                taps = size ** (len(shape) - 1) * shape[-1]
                counts.append(taps * math.prod(shape_after(layer, shape)))
            case Dense(outputs):
                counts.append(shape[-1] * outputs)
            case Recurrent(kind, outputs):
                counts += [shape[0] * each * GATES[kind] * outputs for each in (shape[1], outputs)]
            case Residual(body, shortcut):
                counts += _products(body, shape) + _products(shortcut, shape)
    return counts


@dataclass(frozen=True)
class Case:
    """A classifier trained with softmax cross-entropy on integer labels, in float32."""

    title: str
    sample: Shape
    layers: tuple[Layer, ...]
    batch: int = 32
    optimizer: str = "adam"
    rate: float = 1e-3

    @property
    def name(self) -> str:
        return f"{self.title} on {'x'.join(map(str, self.sample))} batch={self.batch}"

    @property
    def step_flops(self) -> int:
        """Three times each product, less the gradient of the data, which nobody needs."""
        counts = _products(self.layers, self.sample)
        return 2 * self.batch * (3 * sum(counts) - counts[0])

    @property
    def steps(self) -> int:
        """Steps an epoch: as many as a fast contender takes in about 20 ms, within bounds."""
        fitting = MOST_VALUES // (self.batch * math.prod(self.sample))
        return max(4, min(100, fitting, int(0.02 * 200e9 / self.step_flops)))

    def data(self) -> tuple[Floats, NDArray[np.int64]]:
        rng, rows = np.random.default_rng(1), self.steps * self.batch
        return rng.standard_normal((rows, *self.sample), np.float32), rng.integers(0, CLASSES, rows)


def _normalised(outputs: int, size: int = 3, stride: int = 1) -> tuple[Layer, ...]:
    return Conv(outputs, size, stride, size // 2, bias=False), "norm"


def _resnet18() -> tuple[Layer, ...]:
    """The usual form for 32x32 images: a 3x3 stem, and no first pool."""
    layers: list[Layer] = [*_normalised(64), "relu"]
    for width in (64, 128, 256, 512):
        for stride in (1 if width == 64 else 2, 1):
            body = (*_normalised(width, 3, stride), "relu", *_normalised(width))
            layers += [Residual(body, _normalised(width, 1, 2) if stride == 2 else ()), "relu"]
    return (*layers, "mean", Dense(CLASSES))


def _lenet() -> tuple[Layer, ...]:
    features = (Conv(6, 5), "relu", "pool", Conv(16, 5), "relu", "pool", "flatten")
    return (*features, Dense(120), "relu", Dense(84), "relu", Dense(CLASSES))


def _small_vgg() -> tuple[Layer, ...]:
    layers: list[Layer] = []
    for width in (32, 64):
        layers += [*_normalised(width), "relu", *_normalised(width), "relu", "pool"]
    return (*layers, "flatten", Dense(CLASSES))


def _conv1d() -> tuple[Layer, ...]:
    features = (Conv(32, 5, 1, 2), "relu", "pool", Conv(64, 5, 1, 2), "relu")
    return (*features, "mean", Dense(CLASSES))


STANDARD = [
    Case("LeNet", (28, 28, 1), _lenet()),
    Case("3x3-BatchNorm", (32, 32, 3), _small_vgg()),
    Case("ResNet-18", (32, 32, 3), _resnet18(), batch=16, optimizer="momentum"),
    Case("Conv1d", (128, 16), _conv1d()),
    *(Case(kind, (50, 16), (Recurrent(kind, 64), Dense(CLASSES))) for kind in GATES),
]


def _draw_convolutional(rng: np.random.Generator, sample: Shape) -> Case:
    layers: list[Layer] = []
    words = []
    for _ in range(rng.integers(1, 4)):
        side = shape_after(*with_shapes(layers, sample)[-1])[0] if layers else sample[0]
        width, size = log_uniform(rng, 4, 96), int(rng.choice([3, 3, 5]))
        norm = bool(rng.integers(2))
        shrink = str(rng.choice(["", "/2", "+pool"])) if side >= 4 else ""
        layers.append(Conv(width, size, 2 if shrink == "/2" else 1, size // 2, bias=not norm))
        layers += ["norm"] * norm + ["relu"] + ["pool"] * (shrink == "+pool")
        words.append(f"{width}k{size}{'+norm' * norm}{shrink}")
    head = str(rng.choice(["mean", "flatten"]))
    title = "-".join([f"Conv{len(sample) - 1}d", *words, head])
    return Case(title, sample, (*layers, head, Dense(CLASSES)), log_uniform(rng, 4, 128))


def _draw_case(rng: np.random.Generator, family: int) -> Case:
    if family == 0:
        side = log_uniform(rng, 8, 48)
        return _draw_convolutional(rng, (side, side, log_uniform(rng, 1, 8)))
    sample = (log_uniform(rng, 10, 200), log_uniform(rng, 1, 64))
    if family == 1:
        return _draw_convolutional(rng, sample)
    layer = Recurrent(str(rng.choice(list(GATES))), log_uniform(rng, 8, 256))
    title = f"{layer.kind}-{layer.outputs}"
    return Case(title, sample, (layer, Dense(CLASSES)), log_uniform(rng, 4, 128))


def draw_cases(count: int, seed: int) -> list[Case]:
    """Images, signals and recurrent networks in turn, with log-uniform sizes."""
    rng = np.random.default_rng(seed)
    return [_draw_case(rng, number % 3) for number in range(count)]
