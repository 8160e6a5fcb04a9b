"""The side of a race that runs in a contender's process."""

import math
import pkgutil
import time
from collections.abc import Callable

Job = Callable[[int], object]  # Does its work (an epoch, a prediction) this many times.

_jobs: dict[str, tuple[Job, int]] = {}


def seconds(function: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def prepare(factory: str, *arguments: object) -> float | None:
    """Build a job and return the seconds of its first call, or None if it is not supported."""
    job = pkgutil.resolve_name(factory)(*arguments)
    if job is None:
        return None
    _jobs[factory] = job, 1
    return seconds(job, 1)


def take_turn(factory: str, duration: float) -> float:
    """Seconds for one repeat, from a call that lasts about `duration` or longer."""
    job, repeats = _jobs[factory]
    while (taken := seconds(job, repeats)) < duration / 2:
        repeats = round(repeats * duration / taken)
    _jobs[factory] = job, repeats
    return taken / repeats


def span(factory: str, repeats: int) -> tuple[float, float]:
    """When a call started and ended, on a clock that all processes share."""
    job, _ = _jobs[factory]
    start = time.monotonic()
    job(repeats)
    return start, time.monotonic()


def finite(loss: float) -> float:
    if not math.isfinite(loss):
        raise FloatingPointError("Training diverged, so its time would mean nothing.")
    return loss
