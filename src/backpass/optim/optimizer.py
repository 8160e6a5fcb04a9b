"""What all optimisers share: rates, schedules, penalties and clipping."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeAlias

from backpass.errors import SettingError
from backpass.graph.elementwise import astype, clip, maximum, sign, sqrt
from backpass.graph.parameter import matches
from backpass.graph.tensor import Array
from backpass.graph.trace import setting
from backpass.habits import NAMES_FOR_THE_RATE
from backpass.optim.schedules import Schedule
from backpass.settings import check_number

State: TypeAlias = Sequence[Array]


@dataclass
class Optimizer(ABC):
    """A rule for turning gradients into new weights. It holds settings; the trainer holds state.

    Args:
        rate: The learning rate.
        schedule: A function from the step number, counted from 0, to a factor on every rate.
        rates: Other rates for groups of parameters, by pattern: `{"0": 1e-4, "bias": 0.1}`.
            The first match counts.
        l1, l2: Add `l1 * sum(|w|) + l2 * sum(w^2) / 2` to the loss that is minimised.
        spare: Patterns of the parameters that no penalty or weight decay touches.
        clip_value: Hold each entry of the loss's gradient within this distance of 0.
        clip_norm: Scale the loss's whole gradient down to this length, where it is longer.
    """

    rate: float = 1e-3
    _: KW_ONLY
    schedule: Schedule | None = None
    rates: Mapping[str, float] = field(default_factory=dict)
    l1: float = 0.0
    l2: float = 0.0
    spare: Sequence[str] = ("bias", "recurrent_bias", "gain")
    clip_value: float | None = None
    clip_norm: float | None = None

    def __post_init__(self) -> None:
        self.check()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in NAMES_FOR_THE_RATE:  # Nothing would read it.
            raise SettingError(f"An optimizer has no {name}. Set optimizer.rate.")
        super().__setattr__(name, value)

    def check(self) -> None:
        """Raise `SettingError` for a setting out of range."""
        if isinstance(self.rate, Mapping) or callable(self.rate):
            raise SettingError(
                "An optimizer's first argument is the learning rate, as in optim.Adam(1e-3). The "
                "Trainer gives it the parameters, and a schedule goes in schedule=."
            )
        if not (self.schedule is None or callable(self.schedule)):
            raise SettingError(f"schedule must be a function of the step, not {self.schedule!r}.")
        if isinstance(self.spare, str):
            raise SettingError(f"spare is a list of patterns. Write spare=[{self.spare!r}].")
        for name in ("rate", "l1", "l2"):
            check_number(name, getattr(self, name), at_least=0)
        for pattern, rate in self.rates.items():
            check_number(f"The rate for {pattern!r}", rate, at_least=0)
        for name in ("clip_value", "clip_norm"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), above=0)

    @property
    def slots(self) -> int:
        """How many arrays of state, which start at zero, go with each parameter."""
        return 0

    @property
    def shared_slots(self) -> int:
        """How many numbers of state, which start at zero, serve all parameters."""
        return 0

    def begin_step(self, shared: State) -> tuple[Any, State]:
        """What `update` needs that is the same for every parameter, and the next shared state."""
        return None, shared

    @abstractmethod
    def update(
        self, weight: Array, gradient: Array, state: State, rate: Array, common: Any
    ) -> tuple[Array, State]:
        """One parameter's next value and next state, in graph operations."""

    def decayed(self, weight: Array, rate: Array) -> Array:
        """The weight that `update` starts from, unless it is spared."""
        return weight

    def step(
        self,
        weights: Mapping[str, Array],
        gradients: Mapping[str, Array],
        states: Mapping[str, State],
        shared: State,
        factor: Array,
    ) -> tuple[dict[str, tuple[Array, State]], State]:
        """Each parameter's next value and state, and the next shared state.

        `factor` is this step's value of the schedule.
        """
        common, shared = self.begin_step(shared)
        rates = {pattern: factor * setting(rate) for pattern, rate in self.rates.items()}
        usual, updated = factor * setting(self.rate), {}
        for path, gradient in self._clipped(gradients).items():
            weight = weights[path]
            own = (rate for pattern, rate in rates.items() if matches(path, pattern))
            rate = astype(next(own, usual), weight.dtype)
            if not any(matches(path, pattern) for pattern in self.spare):
                gradient = self._penalised(gradient, weight)
                weight = self.decayed(weight, rate)
            updated[path] = self.update(weight, gradient, states[path], rate, common)
        return updated, shared

    def _clipped(self, gradients: Mapping[str, Array]) -> Mapping[str, Array]:
        if self.clip_value is not None:
            limit = setting(self.clip_value)
            gradients = {path: clip(each, -limit, limit) for path, each in gradients.items()}
        if self.clip_norm is not None:
            limit = setting(self.clip_norm)
            norm = sqrt(sum((each * each).sum() for each in gradients.values()))
            gradients = {
                path: each * (limit / maximum(norm, limit)) for path, each in gradients.items()
            }
        return gradients

    def _penalised(self, gradient: Array, weight: Array) -> Array:
        if self.l1:
            gradient = gradient + setting(self.l1, weight.dtype) * sign(weight)
        if self.l2:
            gradient = gradient + setting(self.l2, weight.dtype) * weight
        return gradient
