"""The cases in backpass."""

from collections.abc import Sequence

import backpass as bp
from backpass import nn
from benchmarks.layers.cases import (
    Case,
    Conv,
    Dense,
    Layer,
    Recurrent,
    Residual,
    Shape,
    with_shapes,
)
from benchmarks.stopwatch import Job
from benchmarks.with_backpass import trainer_of


def _module(layer: Layer, shape: Shape) -> nn.Module:
    image, inputs = len(shape) == 3, shape[-1]
    match layer:
        case Conv(outputs, size, stride, padding, bias):
            kind = nn.Conv2d if image else nn.Conv1d
            return kind(inputs, outputs, size, stride=stride, padding=padding, bias=bias)
        case Dense(outputs):
            return nn.Dense(inputs, outputs)
        case Recurrent(name, outputs):
            return nn.Sequential(getattr(nn, name)(inputs, outputs), nn.LastStep())
        case Residual(body, shortcut):
            return nn.Residual(network(body, shape), shortcut=network(shortcut, shape))
        case "norm":
            return nn.BatchNorm(inputs)
        case "pool":
            return nn.MaxPool2d(2) if image else nn.MaxPool1d(2)
    return {"relu": nn.ReLU(), "mean": nn.GlobalAvgPool(), "flatten": nn.Flatten()}[layer]


def network(layers: Sequence[Layer], shape: Shape) -> nn.Sequential:
    return nn.Sequential(*(_module(*pair) for pair in with_shapes(layers, shape)))


def make_trainer(case: Case) -> bp.Trainer:
    return trainer_of(network(case.layers, case.sample), case)


def training(case: Case) -> Job:
    x, y = case.data()
    trainer = make_trainer(case)
    return lambda epochs: trainer.train(x, y, epochs=epochs)
