"""How far one `train` call has come."""

from __future__ import annotations

import numpy as np

from backpass.graph.tensor import NDArray
from backpass.nn.module import Module
from backpass.train.checkpoints import State, labelled, with_label
from backpass.train.history import History
from backpass.train.stretches import Stretch
from backpass.train.validation import BestWeights


class Run:
    """The epochs finished, the best of them, and the steps taken in the one under way."""

    def __init__(self, model: Module) -> None:
        self.history, self.best = History(), BestWeights(model)
        self.steps_into_epoch, self._total = 0, 0.0

    def record(self, stretch: Stretch, losses: NDArray, rows: int) -> None:
        totals = self._total + losses.reshape(stretch.epochs or 1, -1).sum(1, np.float64)
        if stretch.epochs:
            self.history.loss.extend((totals / rows).tolist())
            self.steps_into_epoch, self._total = 0, 0.0
        else:
            self.steps_into_epoch, self._total = stretch.first + stretch.steps, float(totals[0])

    def state(self) -> State:
        counts = {"steps": self.steps_into_epoch, "since_best": self.best.epochs_since}
        losses = {"total": self._total, "least": self.best.loss}
        own = labelled("run", {**vars(self.history), **counts, **losses})
        return own | labelled("best", self.best.arrays)

    def set_state(self, state: State) -> None:
        own = {name: array.tolist() for name, array in with_label("run", state).items()}
        vars(self.history).update({name: own[name] for name in vars(self.history)})
        self.steps_into_epoch, self._total = own["steps"], own["total"]
        self.best.loss, self.best.epochs_since = own["least"], own["since_best"]
        self.best.arrays = with_label("best", state)
