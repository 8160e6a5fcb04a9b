"""Choosing among the checkpoints of a training, by the rows that were held out."""

from __future__ import annotations

import copy
import math

import numpy as np

from backpass.graph.tensor import NDArray
from backpass.nn.module import Module
from backpass.tasks.heads import Head, evaluate
from backpass.tasks.plan import Outcome, Plan, Rows
from backpass.tasks.splits import KEPT
from backpass.train.checkpoints import State, labelled, with_label


class Judge:
    """Keeps a running average of the weights, and the best of its checkpoints."""

    def __init__(self, body: Module, head: Head, rows: Rows | None, plan: Plan) -> None:
        self._body, self._head, self._rows = body, head, rows
        self._averaging, self._keeps_best = plan.averaging, plan.patience is not None
        self._most_rows_interpreted = plan.most_rows_interpreted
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
            if self._keeps_best and self._kept and not loss <= self._least:
                return
            self._least = loss if math.isfinite(loss) else math.inf
        outcome.kept = count - 1
        self._kept, self._kept_raw = [average.value for average in averages], raw

    def _held_out_outputs(self, folds: NDArray) -> NDArray:
        if len(folds) <= self._most_rows_interpreted:
            (raw,) = evaluate(self._average, self._inputs)
        else:
            raw = self._average(*self._inputs)
        own = raw[np.arange(len(raw)), folds]
        return np.where((folds == KEPT)[:, None], raw.mean(1), own)

    def state(self) -> State:
        average = {path: each.value for path, each in self._average.parameters().items()}
        state = labelled("average", average) | {"least": np.asarray(self._least)}
        state |= labelled("kept", dict(zip(average, self._kept, strict=False)))
        return state if self._kept_raw is None else state | {"raw": self._kept_raw}

    def set_state(self, state: State) -> None:
        parameters, kept = self._average.parameters(), with_label("kept", state)
        for path, array in with_label("average", state).items():
            parameters[path].assign(array)
        self._kept = [kept[path] for path in parameters if kept]
        self._least, self._kept_raw = float(state["least"]), state.get("raw")

    def finish(self) -> None:
        """Before the first checkpoint nothing has been kept, and the body stays as it is."""
        for parameter, array in zip(self._body.parameters().values(), self._kept, strict=False):
            parameter.assign(array)
        if self._kept_raw is not None:
            self._head.calibrate(self._kept_raw, *self._truth)
