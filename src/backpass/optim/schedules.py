"""Schedules: functions from the step number to a factor on the learning rate.

A step is one batch, and the count runs on from one `train` call to the next. Any Python function
of one integer will do. Its values reach the native loop as a table, so it is never compiled.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from backpass.errors import SettingError
from backpass.graph.tensor import NDArray
from backpass.settings import check_count, check_number

Schedule: TypeAlias = Callable[[Any], Any]


@dataclass(frozen=True)
class _Formula:
    """A schedule that works on a whole array of steps at once."""

    function: Callable[..., Any]
    settings: tuple[Any, ...]

    def __call__(self, step: Any) -> Any:
        return self.function(np.asarray(step), *self.settings)


def factors(schedule: Schedule | None, steps: NDArray) -> NDArray:
    """The schedule's value at each of these steps."""
    if schedule is None:
        return np.ones(steps.shape)
    if isinstance(schedule, _Formula):
        return np.asarray(schedule(steps))
    values = np.array([schedule(step) for step in steps.ravel().tolist()], float)
    if values.shape != (steps.size,) or not np.all((values >= 0) & (values < np.inf)):
        raise SettingError("A schedule must give one finite number, 0 or more, for each step.")
    return values.reshape(steps.shape)


def _linear(step: NDArray, steps: int, final: float) -> Any:
    return 1 + (final - 1) * np.minimum(step / steps, 1)


def linear_decay(steps: int, final: float = 0.0) -> Schedule:
    """A straight line from 1 to `final` over `steps` steps."""
    return _Formula(
        _linear, (check_count("steps", steps), check_number("final", final, at_least=0))
    )


def _cosine(step: NDArray, steps: int, final: float) -> Any:
    return final + (1 - final) * (1 + np.cos(np.pi * np.minimum(step / steps, 1))) / 2


def cosine_decay(steps: int, final: float = 0.0) -> Schedule:
    """Half a cosine wave from 1 to `final` over `steps` steps."""
    return _Formula(
        _cosine, (check_count("steps", steps), check_number("final", final, at_least=0))
    )


def _exponential(step: NDArray, every: int, factor: float, smooth: bool) -> Any:
    return factor ** (step / every if smooth else step // every)


def step_decay(every: int, factor: float = 0.1) -> Schedule:
    """Multiply by `factor` after each `every` steps."""
    return _Formula(
        _exponential, (check_count("every", every), check_number("factor", factor, above=0), False)
    )


def exponential_decay(half_life: int) -> Schedule:
    """Fall smoothly, by half in each `half_life` steps."""
    return _Formula(_exponential, (check_count("half_life", half_life), 0.5, True))


def _warmup(step: NDArray, steps: int, then: Schedule | None) -> Any:
    return np.minimum((step + 1) / steps, 1) * factors(then, np.maximum(step - steps, 0))


def warmup(steps: int, then: Schedule | None = None) -> Schedule:
    """Rise in a straight line to 1 over `steps` steps, and then follow another schedule."""
    return _Formula(_warmup, (check_count("steps", steps), then))
