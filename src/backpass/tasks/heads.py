"""The end of a network: the loss on its raw outputs, and the way from those to answers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from backpass import losses
from backpass.data import Target
from backpass.errors import SettingError
from backpass.graph.elementwise import astype
from backpass.graph.functions import softmax
from backpass.graph.parameter import Parameter
from backpass.graph.tensor import Array, NDArray
from backpass.graph.trace import FLOAT32, FLOAT64, as_tensor, evaluate_now
from backpass.nn.module import Module
from backpass.tasks.scores import root_mean_square

Loss = Callable[..., Any]

CLASS_LOSSES: dict[str, Loss] = {"cross_entropy": losses.softmax_cross_entropy}
NUMBER_LOSSES: dict[str, Loss] = {
    "squared_error": losses.squared_error,
    "absolute_error": losses.absolute_error,
    "huber": functools.partial(losses.huber, delta=0.25),
}
_NO_SUCH_CLASS = -1e9
_SHARPNESS_RANGE = (0.05, 8.0)
_NEWTON_STEPS = 6
_TINY = 1e-300


def frozen(values: Any, dtype: Any = np.float64) -> Any:
    return Parameter(values, trainable=False, dtype=dtype)


def evaluate(module: Module, inputs: Sequence[NDArray]) -> tuple[NDArray, ...]:
    """A module's outputs, without compiling it."""
    result = evaluate_now(lambda: module.forward(*map(as_tensor, inputs)), module.dtype)
    return tuple(map(np.ascontiguousarray, result if isinstance(result, tuple) else (result,)))


class Head(Module):
    """`forward` turns raw outputs, (rows, width), into what `FittedModel.network` gives."""

    width: int
    baseline: list[float]

    def targets(self, answers: NDArray) -> NDArray:
        """Answers as `loss` takes them."""
        return answers

    def loss(self, raw: Array, targets: Array) -> Array:
        raise NotImplementedError

    def judge(self, raw: NDArray, targets: NDArray, shares: NDArray) -> NDArray:
        """The loss of each held-out row, after any calibration on these rows."""
        return np.asarray(evaluate_now(lambda: self.loss(*map(as_tensor, (raw, targets))), FLOAT32))

    def calibrate(self, raw: NDArray, targets: NDArray, shares: NDArray) -> None:
        """Learn from held-out rows how far to trust raw outputs."""


def make_head(
    target: Target,
    answers: NDArray,
    weights: NDArray,
    loss: str | Loss | None,
    smoothing: float = 0.0,
) -> Head:
    """`loss` is a name, a function, or None for the usual one, which alone takes `smoothing`."""
    named = CLASS_LOSSES if target.task == "classes" else NUMBER_LOSSES
    if not (loss is None or callable(loss) or (isinstance(loss, str) and loss in named)):
        raise SettingError(
            f"The loss for {target.task} must be {' or '.join(named)}, or in Python a function "
            f"loss(outputs, targets), not {loss!r}."
        )
    function = loss if callable(loss) else named[loss or next(iter(named))]
    if target.task == "classes":
        if smoothing and loss is None:
            function = functools.partial(function, smoothing=smoothing)
        counts = [len(labels) for labels in target.classes]
        return ClassHead(counts, answers, weights, function, is_own=callable(loss))
    return NumberHead(answers, weights, function, is_own=callable(loss))


class ClassHead(Head):
    """A softmax for each target, whose logits are scaled so that its probabilities hold up."""

    def __init__(
        self, counts: list[int], answers: NDArray, weights: NDArray, loss: Loss, *, is_own: bool
    ) -> None:
        self._shape = (len(counts), max(counts))
        self._loss, self._is_own = loss, is_own
        self.width = len(counts) * max(counts)
        self.baseline = [int(np.bincount(column, weights).argmax()) for column in answers.T]
        self.sharpness = frozen(1.0)
        self.favour = self.padding = None
        if min(counts) < max(counts):
            exists = np.arange(max(counts)) < np.array(counts)[:, None]
            self.padding = frozen(np.where(exists, 0, _NO_SUCH_CLASS), np.float32)

    def _logits(self, raw: Array) -> Array:
        logits = raw.reshape(-1, *self._shape)
        return logits if self.padding is None else logits + self.padding

    def forward(self, raw: Array) -> Array:
        logits = astype(self._logits(raw), FLOAT64) * self.sharpness
        return softmax(logits if self.favour is None else logits + self.favour)

    def weigh_classes(self, answers: NDArray, before: NDArray, after: NDArray) -> None:
        """Give the probabilities that would hold had the rows' weights been `after`.

        This is Bayes' rule. Training on the weights themselves overfits a rare class's few rows.
        """
        favour = np.zeros(self._shape)
        for at, column in enumerate(answers.T):
            old, new = (np.bincount(column, each, self._shape[1]) for each in (before, after))
            favour[at] = np.log(np.maximum(new, _TINY) / np.where(old > 0, old, 1))
        self.favour = frozen(favour)

    def loss(self, raw: Array, targets: Array) -> Array:
        if self._shape[0] == 1:
            return self._loss(raw, targets.reshape(-1))
        return self._loss(self._logits(raw), targets)

    def judge(self, raw: NDArray, targets: NDArray, shares: NDArray) -> NDArray:
        if self._is_own:
            return super().judge(raw, targets, shares)
        # Judged after scaling, a network that is still learning is not stopped for overconfidence.
        return _sharpen(self._logits(raw), targets, shares)[1]

    def calibrate(self, raw: NDArray, targets: NDArray, shares: NDArray) -> None:
        self.sharpness = _sharpen(self._logits(raw), targets, shares)[0]


def _sharpen(logits: NDArray, labels: NDArray, shares: NDArray) -> tuple[float, NDArray]:
    """The factor on logits that gives the least cross-entropy, and each row's with that factor.

    This is temperature scaling (Guo and others, 2017), solved by Newton's method. A few rows
    without a mistake do not justify certainty, so the loss counts one mistake more.
    """
    logits = logits - logits.max(-1, keepdims=True)
    chosen = np.take_along_axis(logits, labels[..., None], -1)[..., 0]
    runner_up = np.partition(logits, -2)[..., -2]
    doubt = shares @ shares
    wanted = chosen + doubt * (runner_up - chosen)
    factor = 1.0
    for _ in range(_NEWTON_STEPS):
        odds = np.exp(np.float32(factor) * logits)
        odds /= odds.sum(-1, keepdims=True)
        mean = (odds * logits).sum(-1)
        slope = shares @ (mean - wanted).sum(-1)
        curvature = shares @ ((odds * logits * logits).sum(-1) - mean**2).sum(-1)
        step = np.clip(slope / max(curvature, 1e-12), -factor, factor / 2)
        factor = float(np.clip(factor - step, *_SHARPNESS_RANGE))
    totals = np.exp(np.float32(factor) * logits).sum(-1)
    return factor, (np.log(totals) - factor * chosen).sum(-1)


class NumberHead(Head):
    """The network works in standard deviations from the mean, whatever the target's units."""

    def __init__(self, answers: NDArray, weights: NDArray, loss: Loss, *, is_own: bool) -> None:
        shares = weights / weights.sum()
        self._loss, self._is_own = loss, is_own
        self.width = answers.shape[1]
        self.centre = frozen(answers[0] + shares @ (answers - answers[0]))
        self.spread = frozen([root_mean_square(each, shares) for each in (answers - self.centre).T])
        self.baseline = self.centre.tolist()

    def forward(self, raw: Array) -> Array:
        return astype(raw, FLOAT64) * self.spread + self.centre

    def targets(self, answers: NDArray) -> NDArray:
        if not self._is_own:
            answers = (answers - self.centre) / np.where(self.spread > 0, self.spread, 1)
        return answers.astype(np.float32)

    def loss(self, raw: Array, targets: Array) -> Array:
        # A user's loss, such as a relative error, may only make sense in the target's own units.
        if self._is_own:
            raw = raw * astype(self.spread, FLOAT32) + astype(self.centre, FLOAT32)
        return self._loss(raw, targets)
