"""The trainable part of a network, with the rows to retrain it on and the rows to judge it by."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from backpass import losses, nn, optim
from backpass.explain.anatomy import Body
from backpass.explain.subject import Inputs, Subject
from backpass.graph.elementwise import where
from backpass.graph.tensor import Array, NDArray
from backpass.optim.optimizer import State
from backpass.train.trainer import Trainer

_STEPS = 2000
_STEPS_FOR_MEDIA = 300
"""Their recipes train from nothing in about twice as many."""
_FEWEST_PASSES = 2


@dataclass
class _KeepZeros(optim.AdamW):
    """A pruned weight is one that is exactly zero, and it stays so."""

    def update(
        self, weight: Array, gradient: Array, state: State, rate: Array, common: Any
    ) -> tuple[Array, State]:
        updated, state = super().update(weight, gradient, state, rate, common)
        return where(weight == 0, 0, updated), state


class Chain(nn.Module):
    """Pieces and networks, each of which takes what the one before gives."""

    def __init__(self, *parts: nn.Module) -> None:
        self.parts = parts

    def forward(self, *inputs: Array) -> Array:
        for part in self.parts:
            result = part.forward(*inputs)
            inputs = result if isinstance(result, tuple) else (result,)
        return inputs[0]


class Workshop:
    """Changes `network` in place. Its fixed preparation of the inputs is run only once.

    Attributes:
        body: The rest of the network.
        features, targets: What `body` is retrained on.
        weights: The trainable parameters.
    """

    def __init__(
        self,
        network: nn.Module,
        lessons: tuple[Inputs, NDArray],
        judges: Sequence[Subject],
        seed: int,
    ) -> None:
        self.seed, self.loss = seed, judges[0].loss
        self.body = Body(network, lessons[0])
        self.features, self.targets = self.body.prepared(lessons[0]), lessons[1]
        self._judges = [(judge, self.body.prepared(judge.inputs)) for judge in judges]
        self.weights = [each for each in self.body.parameters().values() if each.trainable]
        is_media = judges[0].fitted is not None and not judges[0].columns
        self._steps, self._retrainings = _STEPS_FOR_MEDIA if is_media else _STEPS, 0

    def scores(self) -> NDArray:
        return np.array([score(judge, self.body(*features)) for judge, features in self._judges])

    def flat(self) -> NDArray:
        return np.concatenate([each.value.ravel() for each in self.weights])

    def assign(self, flat: NDArray) -> None:
        ends = np.cumsum([each.value.size for each in self.weights])
        for each, values in zip(self.weights, np.split(flat, ends[:-1]), strict=True):
            each.assign(values.reshape(each.shape))

    def retrain(self, effort: int = 1) -> None:
        rows = len(self.targets)
        batch = min(32 if rows < 4000 else 128, rows)
        epochs = effort * max(_FEWEST_PASSES, round(self._steps / math.ceil(rows / batch)))
        schedule = optim.linear_decay(epochs * math.ceil(rows / batch))
        rate = min(0.02, 1 / math.sqrt(sum(each.value.size for each in self.weights)))
        optimizer = _KeepZeros(rate, schedule=schedule, weight_decay=0.01)
        self._retrainings += 1
        seed = self.seed + self._retrainings
        trainer = Trainer(
            self.body, self.loss, optimizer, batch_size=batch, seed=seed, progress=False
        )
        trainer.train(self.features, self.targets, epochs)


def predicts_classes(subject: Subject) -> bool:
    if subject.fitted is not None:
        return subject.fitted.task == "classes"
    assert subject.answers is not None
    are_labels = (
        subject.answers.dtype.kind != "f"
        and subject.outputs(subject.take([0]).inputs).size > subject.answers[0].size
    )
    return are_labels or bool(np.isin(subject.answers, (0, 1)).all())


def score(subject: Subject, outputs: NDArray) -> float:
    """Accuracy for classes, and R2 for numbers."""
    answers = subject.answers
    assert answers is not None
    if not predicts_classes(subject):
        errors = ((outputs.reshape(answers.shape) - answers) ** 2).mean(0)
        return float(np.mean(1 - errors / np.where(answers.var(0) > 0, answers.var(0), 1)))
    if outputs.size > answers.size:
        return float((outputs.argmax(-1).reshape(answers.shape) == answers).mean())
    if answers.ndim == 2 and answers.shape[1] > 1 and (answers.sum(1) == 1).all():
        return float((outputs.argmax(1) == answers.argmax(1)).mean())
    middle = 0 if subject.own_loss is losses.sigmoid_cross_entropy else 0.5
    return float(((outputs.reshape(answers.shape) > middle) == answers).mean())
