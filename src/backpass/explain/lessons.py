"""What `backpass show` walks through: a small network, a sample and a learning rate."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from backpass import losses, nn, optim
from backpass.errors import SettingError, ShapeError
from backpass.explain.anatomy import Body
from backpass.explain.step import Step
from backpass.explain.subject import Loss, Subject, as_explainable, fitted_subject, subject_of
from backpass.graph.elementwise import tanh
from backpass.graph.tensor import Array, NDArray
from backpass.nn.activations import ACTIVATIONS
from backpass.settings import check_count, check_number
from backpass.train.trainer import Trainer

MOST_LAYERS = 12
MOST_UNITS = 1024


@dataclass(frozen=True)
class Lesson:
    """The first row of `subject` is drawn. An update descends the sum of all rows' losses."""

    title: str
    summary: str
    subject: Subject
    rate: float = 0.5
    updates: int = 1000
    momentum: float = 0.0
    digits: int = 4

    def step(self, rows: Any = slice(None)) -> Step:
        return Step(self.subject.take(rows), summed=True)

    def trained(self, updates: int) -> tuple[Lesson, list[float]]:
        """The lesson after the real trainer has made some updates, and the cost before each."""
        subject = replace(self.subject, network=copy.deepcopy(self.subject.network))
        body, optimizer = Body(subject.network, subject.inputs), optim.SGD(self.rate, self.momentum)
        trainer = Trainer(
            body, subject.loss, optimizer, batch_size=None, reduction="sum", progress=False
        )
        history = trainer.train(body.prepared(subject.inputs), subject.targets(), updates)
        return replace(self, subject=subject), [loss * len(subject) for loss in history.loss]


def dense(sizes: Sequence[int], activations: Sequence[str], seed: int = 0) -> nn.Sequential:
    """A float64 network whose weights have two decimals, for checking by hand."""
    if not 2 <= len(sizes) <= MOST_LAYERS + 1 or max(sizes) > MOST_UNITS:
        raise SettingError(
            f"The sizes must be the inputs and then 1 to {MOST_LAYERS} layers, each of at most "
            f"{MOST_UNITS:,} units, such as 3,4,2."
        )
    names = [name.strip().lower() for name in activations]
    names *= len(sizes) - 1 if len(names) == 1 else 1
    if len(names) != len(sizes) - 1 or not set(names) <= set(ACTIVATIONS):
        raise SettingError(
            f"Give one activation, or {len(sizes) - 1}, from {', '.join(ACTIVATIONS)}; "
            f"not {', '.join(activations)}."
        )
    layers: list[nn.Module] = []
    for pair, name in zip(itertools.pairwise(sizes), names, strict=True):
        layers += [nn.Dense(*pair, bias_init=nn.normal(0.2)), ACTIVATIONS[name]()]
    network = nn.Sequential(*layers).astype(np.float64).initialize(seed)
    for parameter in network.parameters().values():
        parameter.assign(parameter.value.round(2))
    return network


def _with_weights(network: nn.Module, *arrays: Any) -> nn.Module:
    for parameter, values in zip(network.parameters().values(), arrays, strict=True):
        parameter.assign(values)
    return network


def _on(network: nn.Module, x: Any, y: Any) -> Subject:
    return subject_of(network, np.array(x, float), np.array(y, float), losses.quadratic)


def _mazur() -> Lesson:
    weights = [[0.15, 0.25], [0.20, 0.30]], 0.35, [[0.40, 0.50], [0.45, 0.55]], 0.60
    network = _with_weights(dense([2, 2, 2], ["sigmoid"]), *weights).freeze("bias")
    summary = "Matt Mazur's 2-2-2 sigmoid network learns one pattern. Its biases stay fixed."
    subject = _on(network, [[0.05, 0.10]], [[0.01, 0.99]])
    return Lesson("Mazur's example", summary, subject, updates=10_000, digits=8)


def _xor() -> Lesson:
    hidden = [[0.432171, -0.038413], [0.448781, 0.036489]], [-0.27659, -0.40250]
    network = _with_weights(
        dense([2, 2, 1], ["sigmoid"]), *hidden, [[0.272080], [0.081714]], 0.27930
    )
    summary = (
        "A 2-2-1 sigmoid network learns exclusive or, from the PDP Handbook's starting weights. "
        "The drawing follows the pattern (1, 1), and the matrices hold all four."
    )
    subject = _on(network, [[1, 1], [1, 0], [0, 1], [0, 0]], [[0], [1], [1], [0]])
    return Lesson("XOR", summary, subject, updates=288, momentum=0.9, digits=6)


def _small() -> Lesson:
    subject = _on(dense([3, 2, 2], ["sigmoid"]), [[1, 0.5, -1]], [[0.9, 0.1]])
    return Lesson("A 3-2-2 network", "Three inputs, two hidden units and two outputs.", subject)


def _deep() -> Lesson:
    subject = _on(dense([2, 3, 2, 1], ["sigmoid"]), [[1, -0.5]], [[0.9]])
    summary = "Watch the deltas shrink on their way back: a sigmoid's slope is at most 0.25."
    return Lesson("Two hidden layers", summary, subject)


def _neuron() -> Lesson:
    network = _with_weights(nn.Dense(1, 1, bias=False, dtype=np.float64), [[0.2]])
    summary = "With one weight, the cost is a parabola, and the gradient is its slope."
    return Lesson("A linear neuron", summary, _on(network, [[2]], [[3]]), rate=0.1, updates=10)


class _UnrolledRNN(nn.Module):
    def __init__(self) -> None:
        self.read = nn.Dense(1, 2)
        self.remember = nn.Dense(2, 2, bias=False)
        self.answer = nn.Dense(2, 1)

    def forward(self, x: Array) -> Array:
        state = tanh(self.read(x[:, :1]))
        for time in range(1, x.shape[1]):
            state = tanh(self.read(x[:, time : time + 1]) + self.remember(state))
        return self.answer(state)


def _rnn() -> Lesson:
    weights = [[0.5, -0.3]], [0.1, 0.2], [[0.6, -0.4], [0.3, 0.8]], [[0.7], [-0.5]], [0.1]
    network = _with_weights(_UnrolledRNN().astype(np.float64), *weights)
    summary = (
        "Unrolled over three time steps, a recurrent network is a deep one whose layers share "
        "their weights. A shared weight's gradient is the sum over its uses."
    )
    subject = _on(network, [[1, -0.5, 0.8]], [[0.2]])
    return Lesson("An unrolled RNN", summary, subject, rate=0.1, updates=20)


EXAMPLES: dict[str, Callable[[], Lesson]] = {
    "mazur": _mazur,
    "xor": _xor,
    "small": _small,
    "deep": _deep,
    "neuron": _neuron,
    "rnn": _rnn,
}


def make_lesson(
    model: Any = None,
    x: Any = None,
    y: Any = None,
    loss: Loss | None = None,
    *,
    sizes: Sequence[int] | None = None,
    activations: Sequence[str] | None = None,
    row: int = 0,
    rate: float | None = None,
    seed: int = 0,
) -> Lesson:
    """See `show` for the arguments."""
    rng = np.random.default_rng(check_count("seed", seed, at_least=0))
    if (sizes is None and activations is not None) or (sizes is not None and model is not None):
        raise SettingError("Give an example or a model; or else sizes, with any activations.")
    if sizes is not None:
        network = dense(sizes, activations or ["sigmoid"], seed)
        title = f"A {'-'.join(map(str, sizes))} network"
        lesson = Lesson(title, "", _sample(network, x, y, loss, rng), rate=0.1)
    elif model is None or isinstance(model, str):
        if (model or "mazur") not in EXAMPLES:
            raise SettingError(f"{model!r} is no model file, nor one of {', '.join(EXAMPLES)}.")
        lesson = EXAMPLES[model or "mazur"]()
        if x is not None or y is not None:
            own = lesson.subject.take(0)
            x, y = own.inputs[0] if x is None else x, own.answers if y is None else y
            lesson = replace(lesson, subject=_sample(own.network, x, y, loss, rng), summary="")
    elif isinstance(model, nn.Module):
        lesson = Lesson("Your network", "", _sample(model, x, y, loss, rng), rate=0.01, updates=100)
    else:
        summary = "It is drawn from its encoded features on."
        if x is None:
            summary += " No data was given, so the sample and its answer are made up."
        lesson = Lesson("Your model", summary, _row(model, x, y, row), rate=0.01, updates=100)
    if rate is not None:
        return replace(lesson, rate=check_number("rate", rate, above=0))
    is_example = sizes is None and isinstance(model, str | None) and x is None and y is None
    return lesson if is_example else replace(lesson, rate=_safe_rate(lesson))


def _safe_rate(lesson: Lesson) -> float:
    """The lesson's rate, or less if the gradient says that one update would overshoot zero cost."""
    step, parameters = lesson.step(), lesson.subject.network.parameters()
    moving = [each for path, each in step.gradients.items() if parameters[path].trainable]
    steepness = sum(float(np.square(each, dtype=np.float64).sum()) for each in moving)
    limit = step.cost / steepness if steepness else 0
    return float(f"{limit:.0e}") if 0 < limit < lesson.rate else lesson.rate


def _sample(
    network: nn.Module, x: Any, y: Any, loss: Loss | None, rng: np.random.Generator
) -> Subject:
    """One sample. What is not given is made up."""
    specs = network.input_specs()
    if x is None and len(specs) != 1:
        raise SettingError("The shape of this network's input is not known. Give a sample.")
    inputs = rng.uniform(-1, 1, specs[0][0]).round(2) if x is None else np.asarray(x, float)
    if specs:
        inputs = _shaped(inputs, specs[0][0], "inputs")
    shape = network(inputs[None]).shape[1:]
    if y is None:
        y = np.arange(np.prod(shape)) == 0
    if np.ndim(y) or np.prod(shape) == 1:
        y = _shaped(np.asarray(y, float), shape, "targets")
    return subject_of(network, inputs[None], np.asarray(y)[None], loss)


def _shaped(values: NDArray, shape: tuple[int, ...], what: str) -> NDArray:
    if values.size != np.prod(shape) or not np.isfinite(values).all():
        raise ShapeError(f"The sample needs {np.prod(shape)} finite {what}, not {values.ravel()}.")
    return values.reshape(shape)


def _row(model: Any, data: Any, y: Any, row: int) -> Subject:
    fitted = as_explainable(model)
    if data is None:
        specs = fitted.encoder.input_specs()
        gap = np.nan if fitted.encoder.kind == "table" else 0
        inputs = [
            np.full((1, *shape), gap if dtype.kind == "f" else 1, dtype) for shape, dtype in specs
        ]
        outputs = fitted.network(*inputs)
        answers = (
            outputs.argmax(-1) == 0 if fitted.task == "classes" else np.array([fitted.baseline])
        )
        return fitted_subject(fitted, inputs, answers.astype(float))
    if isinstance(data, list) and np.ndim(data) == 1:
        raise SettingError("This model reads named columns or files. Give its sample as --data.")
    subject = subject_of(fitted, data, y)
    if not 0 <= row < len(subject):
        raise SettingError(f"There is no such row: the data has {len(subject):,} rows.")
    return subject.take([row]).labelled()
