"""What `learn` is given and what it gives back: rows, a plan, and the curves."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from backpass.graph.tensor import NDArray
from backpass.optim import Optimizer
from backpass.train.history import History


@dataclass(frozen=True)
class Rows:
    """Samples to learn from or to validate on.

    Attributes:
        inputs: Gives the body's arguments for chosen positions, so that they need not all be held.
            The same positions must always give the same arrays.
        folds: The member that does not learn from each row, and so may be judged on it. `KEPT`
            rows are learned by all members; in validation they judge the members' mean.
    """

    inputs: Callable[[NDArray], tuple[NDArray, ...]]
    answers: NDArray
    weights: NDArray
    folds: NDArray

    def __len__(self) -> int:
        return len(self.answers)


class StreamedRows(Protocol):
    """Samples that are too many to list, and so come a round at a time."""

    @property
    def identity(self) -> str:
        """A digest of them all."""

    @property
    def example(self) -> Rows: ...

    def __len__(self) -> int: ...

    def rounds(self, plan: Plan, first: int) -> Iterator[tuple[Rows, NDArray, int]]:
        """From the `first` round on: this rank's rows, their places in the round, and its size."""


@dataclass(frozen=True)
class Plan:
    """
    Attributes:
        optimizer: Its rate is the peak of the schedule.
        averaging: The share of the running average of weights that each checkpoint keeps.
        patience: Stop when this share of the schedule has passed since the best checkpoint, and
            more the later that came. With None the last checkpoint is kept, not the best.
        stop_at: The share of the schedule to run.
        seconds: A budget. The schedule is shortened, as training goes, to end within it.
        most_rows_interpreted: NumPy judges so few rows sooner than they could be compiled for.
    """

    optimizer: Optimizer
    epochs: int
    batch_size: int
    averaging: float = 0.0
    patience: float | None = 1.0
    stop_at: float = 1.0
    seconds: float | None = None
    most_rows_interpreted: int = 0
    seed: int = 0
    progress: bool | None = None


@dataclass
class Outcome:
    """The curves, with one entry for each checkpoint, and which checkpoint was kept."""

    history: History = field(default_factory=History)
    epochs: list[float] = field(default_factory=list)
    reached: list[float] = field(default_factory=list)
    kept: int = -1

    def after(self, earlier: Outcome | None) -> Outcome:
        """The curves of a training that went on from an earlier one, with those before them."""
        if earlier is None:
            return self
        count = earlier.kept + 1
        history = History(
            loss=earlier.history.loss[:count] + self.history.loss,
            validation_loss=earlier.history.validation_loss[:count] + self.history.validation_loss,
        )
        later = [earlier.epochs[earlier.kept] + epoch for epoch in self.epochs]
        return Outcome(history, earlier.epochs[:count] + later, kept=count + self.kept)

    def to_json(self) -> dict[str, Any]:
        def plain(curve: list[float]) -> list[float | None]:
            return [float(f"{value:.6g}") if math.isfinite(value) else None for value in curve]

        curves = {"epoch": self.epochs, "loss": self.history.loss}
        curves["validation_loss"] = self.history.validation_loss
        return {
            "epochs": plain(self.epochs)[self.kept],
            "curves": {name: plain(curve) for name, curve in curves.items()},
        }
