"""Where the time of a training step goes."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from backpass.train.dataset import Dataset
from backpass.train.engine import Engine
from backpass.train.step import Step


@dataclass(frozen=True)
class KernelTime:
    """A kernel's time in one step, on the thread that took longest over it."""

    phase: int
    kernel: str
    threads: int
    microseconds: float


@dataclass(frozen=True)
class Profile:
    """The kernels of one step in order. Threads meet between phases. Print it for a table."""

    kernels: list[KernelTime]
    microseconds: float

    def __str__(self) -> str:
        lines = [f"{'us':>9} {'share':>6} {'phase':>5} {'threads':>7}  kernel"]
        for each in self.kernels:
            share = each.microseconds / self.microseconds
            figures = f"{each.microseconds:9.3f} {share:6.1%} {each.phase:5} {each.threads:7}"
            lines.append(f"{figures}  {each.kernel}")
        rest = self.microseconds - sum(each.microseconds for each in self.kernels)
        lines.append(
            f"{rest:9.3f} {rest / self.microseconds:6.1%} {'':13}  waiting, and the timers"
        )
        return "\n".join([*lines, f"{self.microseconds:9.3f} us a step"])


def profile_step(step: Step, data: Dataset, batch: int, seed: int, seconds: float) -> Profile:
    engine = Engine(step, timed=True)
    engine.load_weights(seed, 0)
    rates = np.ones(min(len(data) // batch, engine.workspace.program.steps_between_returns))
    engine.run(data, data.order(True, batch, seed, 0, 1), rates, batch, 0)
    engine.workspace.reset_timers()  # The first steps find cold caches and sleeping threads.
    taken, spent = 0, 0.0
    while not taken or spent < seconds:
        order = data.order(True, batch, seed, taken, 1)
        started = time.perf_counter()
        taken += len(engine.run(data, order, rates, batch, 0))
        spent += time.perf_counter() - started
    return _make_profile(*engine.workspace.timers(), 1e6 * spent / taken)


def _make_profile(
    timers: Sequence[tuple[int, int, str, list[int]]], total_ticks: int, microseconds: float
) -> Profile:
    kernels = []
    for phase, threads, kernel, ticks in timers:
        cuts = [len(ticks) * thread // threads for thread in range(threads + 1)]
        slowest = max(sum(ticks[begin:end]) for begin, end in pairwise(cuts))
        used = threads if any(ticks[1:]) else 1
        kernels.append(KernelTime(phase, kernel, used, microseconds * slowest / total_ticks))
    return Profile(kernels, microseconds)
