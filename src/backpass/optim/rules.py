"""The update rules. See `Optimizer` for the options that they all take."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from backpass.errors import SettingError
from backpass.graph.elementwise import sqrt
from backpass.graph.tensor import Array
from backpass.graph.trace import setting
from backpass.optim.optimizer import Optimizer, State
from backpass.settings import check_number


def _fading_sum(total: Array, sample: Array, decay: float) -> Array:
    """A moving average times 1 / (1 - decay). Leaving that factor in saves a product a weight."""
    return setting(decay, total.dtype) * total + sample


@dataclass
class SGD(Optimizer):
    """Gradient descent: v = momentum * v + g, and then w -= rate * v.

    With `nesterov` the step looks ahead: w -= rate * (g + momentum * v).
    """

    rate: float = 0.01
    momentum: float = 0.0
    nesterov: bool = False

    def check(self) -> None:
        super().check()
        if not check_number("momentum", self.momentum, at_least=0, below=1) and self.nesterov:
            raise SettingError("nesterov=True needs a momentum, such as momentum=0.9.")

    @property
    def slots(self) -> int:
        return int(self.momentum > 0)

    def update(
        self, weight: Array, gradient: Array, state: State, rate: Array, common: Any
    ) -> tuple[Array, State]:
        if not state:
            return weight - rate * gradient, ()
        momentum = setting(self.momentum, weight.dtype)
        velocity = momentum * state[0] + gradient
        direction = momentum * velocity + gradient if self.nesterov else velocity
        return weight - rate * direction, (velocity,)


@dataclass
class RMSProp(Optimizer):
    """Divide the gradient by the root of its moving mean square (Tieleman and Hinton, 2012)."""

    decay: float = 0.9
    epsilon: float = 1e-8

    def check(self) -> None:
        super().check()
        check_number("decay", self.decay, at_least=0, below=1)
        check_number("epsilon", self.epsilon, above=0)

    @property
    def slots(self) -> int:
        return 1

    def update(
        self, weight: Array, gradient: Array, state: State, rate: Array, common: Any
    ) -> tuple[Array, State]:
        scale = (1 - self.decay) ** -0.5
        square = _fading_sum(state[0], gradient * gradient, self.decay)
        direction = gradient / (sqrt(square) + setting(self.epsilon * scale, weight.dtype))
        return weight - (rate * setting(scale, weight.dtype)) * direction, (square,)


@dataclass
class Adam(Optimizer):
    """Divide the gradient's moving mean by the root of its moving mean square.

    Both are corrected for starting at zero (Kingma and Ba, 2015).
    """

    betas: tuple[float, float] = (0.9, 0.999)
    epsilon: float = 1e-8

    def check(self) -> None:
        super().check()
        if not isinstance(self.betas, tuple | list) or len(self.betas) != 2:
            raise SettingError(f"betas must be a pair such as (0.9, 0.999), not {self.betas!r}.")
        for beta in self.betas:
            check_number("Each of betas", beta, at_least=0, below=1)
        check_number("epsilon", self.epsilon, above=0)

    @property
    def slots(self) -> int:
        return 2

    @property
    def shared_slots(self) -> int:
        return 2

    def begin_step(self, shared: State) -> tuple[Any, State]:
        # Dividing by the fading sum of 1 makes an average, corrected for its start at zero.
        first, second = (
            _fading_sum(s, 1, beta) for s, beta in zip(shared, self.betas, strict=True)
        )
        root = sqrt(second)
        return (root / first, root * setting(self.epsilon, second.dtype)), (first, second)

    def update(
        self, weight: Array, gradient: Array, state: State, rate: Array, common: Any
    ) -> tuple[Array, State]:
        correction, epsilon = (number.astype(weight.dtype) for number in common)
        mean = _fading_sum(state[0], gradient, self.betas[0])
        square = _fading_sum(state[1], gradient * gradient, self.betas[1])
        return weight - (rate * correction) * (mean / (sqrt(square) + epsilon)), (mean, square)


@dataclass
class AdamW(Adam):
    """Adam that also shrinks each weight by `rate * weight_decay` (Loshchilov and Hutter, 2019)."""

    weight_decay: float = 0.01

    def check(self) -> None:
        super().check()
        check_number("weight_decay", self.weight_decay, at_least=0)

    def decayed(self, weight: Array, rate: Array) -> Array:
        return weight - (rate * setting(self.weight_decay, weight.dtype)) * weight
