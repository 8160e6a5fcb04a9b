"""Adam and SGD in the forms that scikit-learn uses."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import backpass as bp
from backpass import optim
from backpass.graph.tensor import Array
from backpass.optim.optimizer import State


@dataclass
class UncorrectedEpsilonAdam(optim.Adam):
    """Adam whose epsilon is added before the correction for starting at zero, and not after."""

    def begin_step(self, shared: State) -> tuple[Any, State]:
        (correction, _), shared = super().begin_step(shared)
        return (correction, bp.setting(self.epsilon / (1 - self.betas[1]) ** 0.5)), shared


@dataclass
class VelocitySGD(optim.Optimizer):
    """v = momentum * v - rate * g, and then w += v. A new rate leaves the old velocity as it is."""

    momentum: float = 0.0
    nesterov: bool = False

    @property
    def slots(self) -> int:
        return 1

    def update(
        self, weight: Array, gradient: Array, state: State, rate: Array, common: Any
    ) -> tuple[Array, State]:
        momentum, push = bp.setting(self.momentum), rate * gradient
        velocity = momentum * state[0] - push
        return weight + (momentum * velocity - push if self.nesterov else velocity), (velocity,)


class Dial:
    """A schedule that is turned by hand between epochs."""

    # The trainer traces its step again when it sees a change, and it does not look into slots.
    __slots__ = ("factor",)

    def __init__(self) -> None:
        self.factor = 1.0

    def __call__(self, step: int) -> float:
        return self.factor
