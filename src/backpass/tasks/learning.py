"""Training by a plan: a schedule, averaged weights, the best checkpoint, and a time budget.

A body is a network that gives (rows, members, width). Each member can hold out its own fold, so
that an ensemble is validated on every row and yet learns from them all.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from backpass.errors import DivergenceError
from backpass.graph.elementwise import where
from backpass.graph.indexing import iota
from backpass.graph.tensor import Array, NDArray
from backpass.graph.views import broadcast_to
from backpass.nn.module import Module
from backpass.tasks.heads import Head
from backpass.tasks.job import Stage, current_job
from backpass.tasks.judge import Judge
from backpass.tasks.plan import Outcome, Plan, Rows, StreamedRows
from backpass.train.checkpoints import State
from backpass.train.dataset import Dataset
from backpass.train.progress import ProgressBar
from backpass.train.ranks import current_ranks
from backpass.train.trainer import Trainer

ROWS_AT_ONCE = 1 << 15
CHECKPOINTS = 20
_WARM_UP = 0.05
_PATIENCE_EARNED = 0.65
_MOST_ROWS_A_ROUND = 1 << 20
"""A kill loses the round under way."""


class _Round(NamedTuple):
    """This rank's arrays and where they stand among the round's rows, if not in rank order."""

    arrays: tuple[Any, Any, NDArray]
    rows: int
    passes: int = 1
    numbers: NDArray | None = None


@dataclass
class _Place:
    """How far the plan has come. `done` is the share of its schedule."""

    outcome: Outcome
    rounds: int = 0
    done: float = 0.0
    epochs: float = 0.0
    seconds: float = 0.0
    ended: bool = False

    def state(self) -> State:
        return {name: np.asarray(fields[key]) for name, (fields, key) in self._fields().items()}

    def set_state(self, state: State) -> None:
        for name, (fields, key) in self._fields().items():
            fields[key] = state[name].tolist()

    def _fields(self) -> dict[str, tuple[dict[str, Any], str]]:
        return {
            f"{type(part).__name__}.{key}": (vars(part), key)
            for part in (self, self.outcome, self.outcome.history)
            for key, value in vars(part).items()
            if not dataclasses.is_dataclass(value)
        }


class _Schedule:
    """A short rise, then a straight fall. Each round sets the stretch that its steps cover."""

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


def learn(
    body: Module, head: Head, rows: Rows | StreamedRows, validation: Rows | None, plan: Plan
) -> Outcome:
    """Train `body` in place. With `validation`, keep its best checkpoint and calibrate `head`."""
    started, job, ranks = monotonic(), current_job(), current_ranks()
    schedule = _Schedule()
    # Behind a function, its numbers are out of sight of the trainer's watch for changes.
    optimizer = dataclasses.replace(plan.optimizer, schedule=lambda step: schedule(step))
    options: dict[str, Any] = {"batch_size": plan.batch_size, "seed": plan.seed, "progress": False}
    trainer = Trainer(body, _MemberLoss(head), optimizer, ranks=ranks, **options)
    judge = Judge(body, head, validation, plan)
    outcome = Outcome()
    place = _Place(outcome)
    start = [parameter.value for parameter in body.parameters().values()]
    stage = Stage(
        job,
        lambda: itertools.chain(start, _identity(trainer, head, rows, validation, plan)),
        {"trainer": trainer, "judge": judge, "place": place},
    )
    stage.resume()
    origin = started - place.seconds
    deadline = origin + (math.inf if plan.seconds is None else plan.seconds)
    bar = ProgressBar(ranks.is_first and plan.progress, plan.epochs, outcome.history)
    durations: list[float] = []
    try:
        started, rounds = monotonic(), _rounds(rows, head, plan, place.rounds)
        while not place.ended:
            (x, y, weights), count, passes, numbers = next(rounds)
            epochs, done = passes * count / len(rows), place.done
            end = done + epochs / plan.epochs
            if len(durations) > 1:  # The first round includes the compile.
                rounds_left = (deadline - started) / min(durations[-2:])
                end = max(end, done + (1 - done) / max(rounds_left // 1, 1))
            end = ranks.from_first(end)  # Each rank has a clock of its own.
            schedule.cover(done, end, trainer.steps, passes * -(-count // plan.batch_size))
            loss = trainer.train(x, y, passes, sample_weight=weights, row_numbers=numbers).loss[-1]
            place.rounds, place.done, place.epochs = place.rounds + 1, end, place.epochs + epochs
            place.ended = end >= plan.stop_at - 1e-9 or monotonic() >= deadline
            if place.ended or end - max(outcome.reached, default=0) >= 0.75 / CHECKPOINTS:
                outcome.history.loss.append(loss)
                outcome.epochs.append(place.epochs)
                outcome.reached.append(end)
                judge.checkpoint(outcome)
                place.ended |= _has_stalled(outcome, plan)
            place.ended = ranks.from_first(place.ended)
            bar.update(end * plan.epochs)
            durations.append(monotonic() - started)
            started += durations[-1]
            place.seconds = started - origin
            stage.keep(finished=place.ended)
    except KeyboardInterrupt:
        if trainer.steps:
            outcome.epochs = outcome.epochs or [trainer.steps * plan.batch_size / len(rows)]
            judge.finish()
            job.offer(body, outcome, finished=False)
        raise
    except DivergenceError:
        # The trainer's advice is about scaling and optimisers, which here are not the user's.
        raise DivergenceError(
            f"Training diverged at step {max(trainer.steps, 1)}. Lower the learning rate (now "
            f"{optimizer.rate:g}). A loss or network of your own must give finite numbers."
        ) from None
    finally:
        bar.close()
    judge.finish()
    job.offer(body, outcome, finished=True)
    return outcome


def _has_stalled(outcome: Outcome, plan: Plan) -> bool:
    best, now = outcome.reached[outcome.kept], outcome.reached[-1]
    return plan.patience is not None and now - best >= plan.patience + _PATIENCE_EARNED * best


def _arrays(rows: Rows, head: Head, chosen: NDArray) -> tuple[Any, Any, NDArray]:
    truth = (head.targets(rows.answers[chosen]), rows.folds[chosen])
    return rows.inputs(chosen), truth, rows.weights[chosen]


def _rounds(rows: Rows | StreamedRows, head: Head, plan: Plan, first: int) -> Iterator[_Round]:
    """Data for the trainer, from the `first` round on."""
    if not isinstance(rows, Rows):
        for own, numbers, count in rows.rounds(plan, first):
            yield _Round(_arrays(own, head, np.arange(len(own))), count, numbers=numbers)
        return
    share = current_ranks().share
    pieces = -(-len(rows) // max(ROWS_AT_ONCE, plan.batch_size))
    if pieces == 1:
        everything = _arrays(rows, head, np.arange(len(rows))[share(len(rows))])
        passes = min(-(-plan.epochs // CHECKPOINTS), max(_MOST_ROWS_A_ROUND // len(rows), 1))
        passes = 1 if plan.seconds is not None else passes
        for done in range(first * passes, plan.epochs, passes):
            yield _Round(everything, len(rows), min(passes, plan.epochs - done))
        return
    rng = np.random.default_rng(plan.seed)
    epochs = (np.array_split(rng.permutation(len(rows)), pieces) for _ in range(plan.epochs))
    for chosen in itertools.islice(itertools.chain.from_iterable(epochs), first, None):
        yield _Round(_arrays(rows, head, chosen[share(len(chosen))]), len(chosen))


def _identity(
    trainer: Trainer, head: Head, rows: Rows | StreamedRows, validation: Rows | None, plan: Plan
) -> Iterator[Any]:
    """All that decides a training, apart from its first weights."""
    yield dataclasses.replace(plan, progress=None)
    if not isinstance(rows, Rows):
        yield rows.identity
        rows = rows.example
    yield trainer.fingerprint(Dataset.of(*_arrays(rows, head, np.arange(1)), trainer.model.dtype))
    for each in [rows] if validation is None else [rows, validation]:
        yield len(each)
        for chosen in np.array_split(np.arange(len(each)), -(-len(each) // ROWS_AT_ONCE)):
            inputs, truth, weights = _arrays(each, head, chosen)
            yield from (*inputs, *truth, weights)
