"""The same networks and recipes in PyTorch, channels-last and with fused optimisers."""

import importlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import mnist_convolutional as mnist
import torch
import zip_codes
from torch import Tensor, nn, optim
from torch.nn import functional

from benchmarks.digits.curves import Curve, follow

torch.set_flush_denormal(True)
importlib.import_module("torch._dynamo")  # Or the first optimiser would, while the clock runs.


def _accuracy(model: nn.Module, x: Tensor, labels: Tensor) -> float:
    with torch.no_grad():
        guesses = torch.cat([model.eval()(rows).argmax(1) for rows in x.split(500)])
    model.train()
    return int((guesses == labels).sum()) / len(labels)


def _sparing_biases(model: nn.Module) -> list[dict[str, Any]]:
    """Parameter groups, of which only the one with the weights decays."""
    named = dict(model.named_parameters())
    weights = [each for name, each in named.items() if each.ndim > 1 and "bias" not in name]
    others = [each for name, each in named.items() if each.ndim == 1 or "bias" in name]
    return [{"params": weights}, {"params": others, "weight_decay": 0}]


def _squash(x: Tensor) -> Tensor:
    return 1.7159 * torch.tanh(x * (2 / 3))


class _LeCun(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(1, 12, 5, 2, bias=False)
        self.second = nn.Conv2d(24, 12, 5, 2, groups=3, bias=False)
        self.first_bias = nn.Parameter(torch.zeros(12, 8, 8))
        self.second_bias = nn.Parameter(torch.zeros(12, 4, 4))
        self.hidden, self.output = nn.Linear(192, 30), nn.Linear(30, 10)
        for name, parameter in self.named_parameters():
            limit = 0 if "bias" in name else 2.4 / parameter[0].numel()
            nn.init.uniform_(parameter, -limit, limit)

    def forward(self, x: Tensor) -> Tensor:
        x = _squash(self.first(functional.pad(x, (2, 1, 2, 1), value=-1)) + self.first_bias)
        x = functional.pad(torch.cat([x, x], 1), (2, 1, 2, 1), value=-1)
        x = _squash(self.second(x) + self.second_bias)
        return _squash(self.output(_squash(self.hidden(x.flatten(1)))))


def _tensors(x: Any, y: Any) -> tuple[Tensor, Tensor]:
    return torch.tensor(x).movedim(-1, 1), torch.tensor(y)


def zip_curve(data: Path, seed: int) -> Curve:
    x, y = _tensors(*zip_codes.read_part(data, "train"))
    x_test, y_test = _tensors(*zip_codes.read_part(data, "test"))
    samples = list(zip(x.split(1), y.float().split(1), strict=True))
    torch.backends.mkldnn.enabled = False  # At this size, oneDNN's set-up costs more than it saves.

    def train() -> Iterator[Callable[[], float]]:
        torch.manual_seed(seed)
        model = _LeCun()
        optimizer = optim.SGD(_sparing_biases(model), weight_decay=zip_codes.L2, fused=True)
        rates = iter(torch.linspace(zip_codes.RATE, 0, zip_codes.PASSES * len(x) + 1).tolist())
        for _ in range(zip_codes.PASSES):
            for row in torch.randperm(len(samples)).tolist():
                image, target = samples[row]
                optimizer.param_groups[0]["lr"] = optimizer.param_groups[1]["lr"] = next(rates)
                loss = functional.mse_loss(model(image), target, reduction="sum")
                optimizer.zero_grad()
                loss.backward()  # type: ignore[no-untyped-call]
                optimizer.step()
            yield lambda: _accuracy(model, x_test, y_test.argmax(1))

    return follow(train())


def _network(recipe: Any) -> nn.Module:
    layers: list[nn.Module] = []
    inputs, side = 1, 28
    for channels, size, pooled in recipe.convolutions:
        layers += [nn.Conv2d(inputs, channels, size, bias=False), *[nn.MaxPool2d(2)] * pooled]
        layers += [nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]
        inputs, side = channels, (side - size + 1) // (2 if pooled else 1)
    layers += [nn.Flatten(), nn.Dropout(recipe.dropout), nn.Linear(side**2 * inputs, 128, False)]
    model = nn.Sequential(*layers, nn.BatchNorm1d(128), nn.ReLU(inplace=True), nn.Linear(128, 10))
    for parameter in model.parameters():
        if parameter.ndim > 1:
            nn.init.xavier_uniform_(parameter)
    return model.to(memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]


def mnist_curve(data: Path, seed: int, epochs: int) -> Curve:
    recipe = mnist.RECIPES["quick"]._replace(epochs=epochs)
    x, y = _tensors(*mnist.read_images(data, "train"))
    x_test, y_test = _tensors(*mnist.read_images(data, "t10k"))
    # Every shift of every image as a view, so that one gather both fetches and shifts a batch.
    shifts = functional.pad(x[:, 0], [recipe.shift] * 4).unfold(1, 28, 1).unfold(2, 28, 1)

    def train() -> Iterator[Callable[[], float]]:
        torch.manual_seed(seed)
        model = _network(recipe)
        groups = _sparing_biases(model)
        optimizer = optim.AdamW(groups, recipe.rate, weight_decay=mnist.WEIGHT_DECAY, fused=True)
        factors = mnist.schedule(recipe, len(x))(torch.arange(recipe.epochs * len(x)).numpy())
        scheduler = optim.lr_scheduler.LambdaLR(optimizer, factors.item)
        for _ in range(recipe.epochs):
            for rows in torch.randperm(len(x)).split(mnist.BATCH):
                down, across = torch.randint(shifts.shape[1], (2, len(rows)))
                outputs = model(shifts[rows, down, across][..., None].movedim(-1, 1))
                loss = functional.cross_entropy(outputs, y[rows], label_smoothing=mnist.SMOOTHING)
                optimizer.zero_grad()
                loss.backward()  # type: ignore[no-untyped-call]
                optimizer.step()
                scheduler.step()
            yield lambda: _accuracy(model, x_test, y_test)

    return follow(train())
