"""The cases in PyTorch, in both memory formats. Its LSTM is oneDNN's fused one."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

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
from benchmarks.with_torch import job_of


class _LastStep(nn.Module):
    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: torch.Tensor) -> Any:
        state = self.layer(x)[1]
        return (state[0] if isinstance(state, tuple) else state)[0]


class _Sum(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut

    def forward(self, x: torch.Tensor) -> Any:
        return self.body(x).add_(self.shortcut(x))


def _module(layer: Layer, shape: Shape) -> nn.Module:
    def pair(value: int, neutral: int) -> tuple[int, int]:
        """A signal is an image one row high, since only images can be channels-last."""
        return value if len(shape) == 3 else neutral, value

    inputs = shape[-1]
    match layer:
        case Conv(outputs, size, stride, padding, bias):
            geometry = pair(size, 1), pair(stride, 1), pair(padding, 0)
            return nn.Conv2d(inputs, outputs, *geometry, bias=bias)
        case Dense(outputs):
            return nn.Linear(inputs, outputs)
        case Recurrent(name, outputs):
            return _LastStep(getattr(nn, name)(inputs, outputs, batch_first=True))
        case Residual(body, shortcut):
            return _Sum(network(body, shape), network(shortcut, shape))
        case "norm":
            return nn.BatchNorm2d(inputs)
        case "pool":
            return nn.MaxPool2d(pair(2, 1))
        case "mean":
            return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    return {"relu": nn.ReLU(inplace=True), "flatten": nn.Flatten()}[layer]


def network(layers: Sequence[Layer], shape: Shape) -> nn.Sequential:
    return nn.Sequential(*(_module(*pair) for pair in with_shapes(layers, shape)))


def training(case: Case) -> Job:
    """Channels-last, for a network that has channels."""
    torch.manual_seed(0)
    model = network(case.layers, case.sample)
    x, y = map(torch.from_numpy, case.data())
    if isinstance(case.layers[0], Recurrent):
        return job_of(model, x, y, case)
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    model.register_forward_pre_hook(lambda _, inputs: inputs[0].movedim(-1, 1))
    return job_of(model, x if x.ndim == 4 else x[:, None], y, case)


def training_channels_first(case: Case) -> Job | None:
    if isinstance(case.layers[0], Recurrent):
        return None
    torch.manual_seed(0)
    x, y = map(torch.from_numpy, case.data())
    x = (x if x.ndim == 4 else x[:, None]).movedim(-1, 1).contiguous()
    return job_of(network(case.layers, case.sample), x, y, case)
