"""The cases in PyTorch, with fused optimisers. `torch.compile` is no faster at these sizes."""

from functools import partial
from typing import Any

import torch
from torch import nn, optim

from benchmarks.cases import MOMENTUM, WEIGHT_DECAY, Case, Workload
from benchmarks.stopwatch import Job, finite

ACTIVATIONS: dict[str, Any] = {
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "relu": partial(nn.ReLU, inplace=True),
    "leaky_relu": partial(nn.LeakyReLU, inplace=True),
    "selu": partial(nn.SELU, inplace=True),
    "gelu": nn.GELU,
    "softplus": nn.Softplus,
}
OPTIMIZERS: dict[str, Any] = {
    "sgd": partial(optim.SGD, fused=True),
    "momentum": partial(optim.SGD, momentum=MOMENTUM, fused=True),
    "nesterov": partial(optim.SGD, momentum=MOMENTUM, nesterov=True, fused=True),
    "rmsprop": partial(optim.RMSprop, foreach=True),  # It has no fused form.
    "adam": partial(optim.Adam, fused=True),
    "adamw": partial(optim.AdamW, weight_decay=WEIGHT_DECAY, fused=True),
}


def training(case: Case) -> Job:
    torch.manual_seed(0)
    layers: list[nn.Module] = []
    for inputs, outputs in case.layers:
        layers += [nn.Linear(inputs, outputs), ACTIVATIONS[case.activation]()]
    x, y = map(torch.from_numpy, case.data())
    return job_of(nn.Sequential(*layers[:-1]), x, y, case)


def job_of(model: nn.Module, x: torch.Tensor, y: torch.Tensor, case: Workload) -> Job:
    torch.set_flush_denormal(True)
    optimizer = OPTIMIZERS[case.optimizer](model.parameters(), lr=case.rate)

    def train(epochs: int) -> float:
        for _ in range(epochs):
            total = 0.0
            for rows in torch.randperm(len(x)).view(-1, case.batch):
                outputs = model(x.index_select(0, rows))
                loss = nn.functional.cross_entropy(outputs, y.index_select(0, rows))
                optimizer.zero_grad()
                loss.backward()  # type: ignore[no-untyped-call]
                optimizer.step()
                total += loss.item()
        return finite(total * case.batch / len(x))

    return train
