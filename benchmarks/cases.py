"""The dense networks that are timed, with their data and weights."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

ACTIVATIONS = ("sigmoid", "tanh", "relu", "leaky_relu", "selu", "gelu", "softplus")
OPTIMIZERS = ("sgd", "momentum", "nesterov", "rmsprop", "adam", "adamw")
MOMENTUM = 0.9
WEIGHT_DECAY = 0.01
MOST_VALUES = 8_000_000  # In one array of data: 32 MB.


class Workload(Protocol):
    """What the harness needs to know of a classifier, whatever its layers."""

    @property
    def name(self) -> str: ...
    @property
    def batch(self) -> int: ...
    @property
    def optimizer(self) -> str: ...
    @property
    def rate(self) -> float: ...
    @property
    def step_flops(self) -> int: ...
    def data(self) -> tuple[Floats, NDArray[np.int64]]: ...


@dataclass(frozen=True)
class Case:
    """A classifier trained with softmax cross-entropy on integer labels, in float32."""

    widths: tuple[int, ...]
    batch: int
    activation: str
    optimizer: str

    @property
    def shape(self) -> str:
        return "-".join(map(str, self.widths))

    @property
    def name(self) -> str:
        return f"{self.shape} {self.activation} {self.optimizer} batch={self.batch}"

    @property
    def layers(self) -> list[tuple[int, int]]:
        return list(pairwise(self.widths))

    @property
    def weight_count(self) -> int:
        return sum(inputs * outputs for inputs, outputs in self.layers)

    @property
    def step_flops(self) -> int:
        """Three products a layer, less the gradient of the data, which nobody needs."""
        return 2 * self.batch * (3 * self.weight_count - math.prod(self.layers[0]))

    @property
    def steps(self) -> int:
        """Steps an epoch: as many as a fast contender takes in about 50 ms, within bounds."""
        seconds = self.step_flops / 200e9 + self.weight_count / 2e9
        rows = min(60_000, MOST_VALUES // self.widths[0])
        return max(4, min(2_000, rows // self.batch, int(0.05 / seconds)))

    @property
    def rate(self) -> float:
        """Small enough that wide networks stay stable at a batch of one."""
        plain = min(0.01, 0.5 / max(self.widths))
        return plain if self.optimizer == "sgd" else plain / 10

    def features(self, rows: int) -> Floats:
        return np.random.default_rng(0).standard_normal((rows, self.widths[0]), np.float32)

    def data(self) -> tuple[Floats, NDArray[np.int64]]:
        """An epoch of rows. Labels follow a noisy rule, so there is always something to learn."""
        rng = np.random.default_rng(1)
        x = self.features(self.steps * self.batch)
        score = x[:, :3].sum(axis=1) + rng.standard_normal(len(x))
        ranks = score.argsort().argsort()
        return x, ranks * self.widths[-1] // len(x)

    def parameters(self) -> list[tuple[Floats, Floats]]:
        """A weight (inputs, outputs) and a bias for each layer."""
        rng = np.random.default_rng(2)
        return [
            (
                rng.normal(0, inputs**-0.5, (inputs, outputs)).astype(np.float32),
                rng.normal(0, 0.01, outputs).astype(np.float32),
            )
            for inputs, outputs in self.layers
        ]


STANDARD = [
    Case((4, 5, 3), 1, "sigmoid", "sgd"),
    Case((784, 30, 10), 10, "sigmoid", "sgd"),
    Case((54, 100, 7), 200, "relu", "adam"),
    Case((784, 128, 10), 32, "relu", "adam"),
    Case((64, 256, 256, 256, 10), 256, "relu", "adam"),
    Case((784, 1024, 1024, 10), 256, "relu", "adam"),
]


def log_uniform(rng: np.random.Generator, low: int, high: int) -> int:
    return int(math.exp(rng.uniform(math.log(low), math.log(high + 1))))


def draw_cases(count: int, seed: int) -> list[Case]:
    """Log-uniform widths of 3 to 1,500, batches of 1 to 1,024 and depths of 1 to 5 layers."""
    rng = np.random.default_rng(seed)
    return [
        Case(
            widths=tuple(log_uniform(rng, 3, 1_500) for _ in range(log_uniform(rng, 1, 5) + 1)),
            batch=log_uniform(rng, 1, 1_024),
            activation=str(rng.choice(ACTIVATIONS)),
            optimizer=str(rng.choice(OPTIMIZERS)),
        )
        for _ in range(count)
    ]
