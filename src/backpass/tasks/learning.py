"""Training by a plan: a schedule, averaged weights, the best checkpoint, and a time budget.

A body is a network that gives (rows, members, width). Each member can hold out its own fold, so
that an ensemble is validated on every row and yet learns from them all.
"""

from __future__ import annotations

import copy
import dataclasses
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from backpass.graph.elementwise import where
from backpass.graph.indexing import iota
from backpass.graph.tensor import Array, NDArray
from backpass.graph.views import broadcast_to
from backpass.nn.module import Module
from backpass.optim import Optimizer
from backpass.tasks.heads import Head
from backpass.tasks.splits import KEPT
from backpass.train.history import History
from backpass.train.progress import ProgressBar
from backpass.train.trainer import Trainer

ROWS_AT_ONCE = 1 << 15
CHECKPOINTS = 20
_WARM_UP = 0.05


@dataclass(frozen=True)
class Rows:
    """Samples to learn from or to validate on.

    Attributes:
        inputs: Gives the body's arguments for chosen positions, so that they need not all be held.
        folds: The member that does not learn from each row, and so may be judged on it. `KEPT`
            rows are learned by all members; in validation they judge the members' mean.
    """

    inputs: Callable[[NDArray], tuple[NDArray, ...]]
    answers: NDArray
    weights: NDArray
    folds: NDArray

    def __len__(self) -> int:
        return len(self.answers)


@dataclass(frozen=True)
class Plan:
    """
    Attributes:
        optimizer: Its rate is the peak of the schedule.
        averaging: The share of the running average of weights that each checkpoint keeps.
        patience: Stop when this share of the schedule has passed since the best checkpoint.
        stop_at: The share of the schedule to run.
        seconds: A budget. The schedule is shortened, as training goes, to end within it.
    """

    optimizer: Optimizer
    epochs: int
    batch_size: int
    averaging: float = 0.0
    patience: float = 1.0
    stop_at: float = 1.0
    seconds: float | None = None
    seed: int = 0
    progress: bool | None = None


@dataclass
class Outcome:
    """The curves, with one entry for each checkpoint, and which checkpoint was kept."""

    history: History = field(default_factory=History)
    epochs: list[float] = field(default_factory=list)
    reached: list[float] = field(default_factory=list)
    kept: int = -1

    def to_json(self) -> dict[str, Any]:
        def plain(curve: list[float]) -> list[float | None]:
            return [float(f"{value:.6g}") if math.isfinite(value) else None for value in curve]

        curves = {"epoch": self.epochs, "loss": self.history.loss}
        curves["validation_loss"] = self.history.validation_loss
        return {
            "epochs": plain(self.epochs)[self.kept],
            "curves": {name: plain(curve) for name, curve in curves.items()},
        }


class _Schedule:
    """A short rise, then a straight fall. Each round sets the stretch that its steps cover."""

    __slots__ = ("first_step", "pace", "start")  # Out of sight of the trainer's watch for changes.

    def cover(self, start: float, end: float, first_step: int, steps: int) -> None:
        self.start, self.first_step, self.pace = start, first_step, (end - start) / steps

    def __call__(self, step: int) -> float:
        done = self.start + (step - self.first_step + 0.5) * self.pace
        return max(min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP)), 0)


class _MemberLoss:
    """The mean loss of the members that are to learn from a row."""

    def __init__(self, head: Head) -> None:
        self.head = head

    def __call__(self, raw: Array, truth: tuple[Array, Array]) -> Array:
        targets, folds = truth
        rows, members, width = raw.shape
        repeated = broadcast_to(targets[:, None], (rows, members, targets.shape[1]))
        each = self.head.loss(raw.reshape(-1, width), repeated.reshape(-1, targets.shape[1]))
        if each.shape not in ((rows * members,), (rows * members, 1)):
            return each[None]  # The trainer explains what a loss must give.
        held_out = iota((rows, members), 1) == folds[:, None]
        return where(held_out, 0, each.reshape(rows, members)).mean(1)


def learn(body: Module, head: Head, rows: Rows, validation: Rows | None, plan: Plan) -> Outcome:
    """Train `body` in place. With `validation`, keep its best checkpoint and calibrate `head`."""
    deadline = time.monotonic() + (math.inf if plan.seconds is None else plan.seconds)
    schedule = _Schedule()
    optimizer = dataclasses.replace(plan.optimizer, schedule=schedule)
    options: dict[str, Any] = {"batch_size": plan.batch_size, "seed": plan.seed, "progress": False}
    trainer = Trainer(body, _MemberLoss(head), optimizer, **options)
    judge = _Judge(body, head, validation, plan.averaging)
    outcome = Outcome()
    bar = ProgressBar(plan.progress, plan.epochs, outcome.history)
    done = epochs_done = 0.0
    durations: list[float] = []
    try:
        started = time.monotonic()
        for (x, y, weights), passes in _rounds(rows, head, plan):
            epochs = passes * len(weights) / len(rows)
            end = done + epochs / plan.epochs
            if durations:
                rounds_left = (deadline - started) / min(durations[-2:])
                end = max(end, done + (1 - done) / max(rounds_left // 1, 1))
            schedule.cover(done, end, trainer.steps, passes * -(-len(weights) // plan.batch_size))
            loss = trainer.train(x, y, passes, sample_weight=weights).loss[-1]
            done, epochs_done = end, epochs_done + epochs
            is_last = done >= plan.stop_at - 1e-9 or time.monotonic() >= deadline
            if is_last or done - max(outcome.reached, default=0) >= 0.75 / CHECKPOINTS:
                outcome.history.loss.append(loss)
                outcome.epochs.append(epochs_done)
                outcome.reached.append(done)
                judge.checkpoint(outcome)
                if is_last or done - outcome.reached[outcome.kept] >= plan.patience - 1e-9:
                    break
            bar.update(done * plan.epochs)
            durations.append(time.monotonic() - started)
            started += durations[-1]
    finally:
        bar.close()
    judge.finish()
    return outcome


def _rounds(rows: Rows, head: Head, plan: Plan) -> Iterator[tuple[tuple[Any, Any, NDArray], int]]:
    """Data for the trainer, and how many passes to make over it, until the plan's epochs end."""

    def arrays(chosen: NDArray) -> tuple[Any, Any, NDArray]:
        truth = (head.targets(rows.answers[chosen]), rows.folds[chosen])
        return rows.inputs(chosen), truth, rows.weights[chosen]

    pieces = -(-len(rows) // max(ROWS_AT_ONCE, plan.batch_size))
    if pieces == 1:
        everything = arrays(np.arange(len(rows)))
        passes = 1 if plan.seconds is not None else -(-plan.epochs // CHECKPOINTS)
        for done in range(0, plan.epochs, passes):
            yield everything, min(passes, plan.epochs - done)
        return
    rng = np.random.default_rng(plan.seed)
    for _ in range(plan.epochs):
        for chosen in np.array_split(rng.permutation(len(rows)), pieces):
            yield arrays(chosen), 1


class _Judge:
    """Keeps a running average of the weights, and the best of its checkpoints."""

    def __init__(self, body: Module, head: Head, rows: Rows | None, averaging: float) -> None:
        self._body, self._head, self._rows, self._averaging = body, head, rows, averaging
        self._average = copy.deepcopy(body)
        self._kept: list[NDArray] = []
        self._kept_raw: NDArray | None = None
        self._least = math.inf
        if rows is not None:
            self._inputs = rows.inputs(np.arange(len(rows)))
            self._truth = head.targets(rows.answers), rows.weights / rows.weights.sum()

    def checkpoint(self, outcome: Outcome) -> None:
        count = len(outcome.epochs)
        share = (1 - self._averaging) / (1 - self._averaging**count)
        averages = self._average.parameters().values()
        for average, current in zip(averages, self._body.parameters().values(), strict=True):
            moves = current.trainable and share < 1
            old, new = average.value, current.value
            average.assign(old + share * (new - old) if moves else new)
        raw = None
        if self._rows is not None:
            raw = self._held_out_outputs(self._rows.folds)
            loss = float(self._truth[1] @ self._head.judge(raw, *self._truth).ravel())
            outcome.history.validation_loss.append(loss)
            if self._kept and not loss <= self._least:
                return
            self._least = loss if math.isfinite(loss) else math.inf
        outcome.kept = count - 1
        self._kept, self._kept_raw = [average.value for average in averages], raw

    def _held_out_outputs(self, folds: NDArray) -> NDArray:
        raw = self._average(*self._inputs)
        own = raw[np.arange(len(raw)), folds]
        return np.where((folds == KEPT)[:, None], raw.mean(1), own)

    def finish(self) -> None:
        for parameter, array in zip(self._body.parameters().values(), self._kept, strict=True):
            parameter.assign(array)
        if self._kept_raw is not None:
            self._head.calibrate(self._kept_raw, *self._truth)
