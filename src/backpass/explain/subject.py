"""What is being explained: a network or a fitted model, with data in the form that it takes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from backpass import losses
from backpass.errors import DataError, SettingError
from backpass.explain.anatomy import Anatomy
from backpass.explain.layers import find_layers
from backpass.graph.elementwise import log
from backpass.graph.indexing import one_hot
from backpass.graph.tensor import Array, NDArray
from backpass.nn.inputs import as_network_array
from backpass.nn.module import Module
from backpass.settings import check_count
from backpass.tasks.saving import as_fitted

if TYPE_CHECKING:
    from backpass.data import EncodedTarget
    from backpass.tasks.fitted import FittedModel

Loss = Callable[..., Any]
Inputs = tuple[NDArray, ...]

_LEAST_PROBABILITY = 1e-30
_SHARE_OF_CELLS_SWAPPED = 0.3
_LOSS_AFTER = {"softmax": losses.kullback_leibler, "sigmoid": losses.cross_entropy}


@dataclass(frozen=True)
class Column:
    """One of the user's columns, and where it lies among the network's inputs."""

    name: str
    array: int
    positions: tuple[int, ...]
    categories: tuple[str, ...] = ()
    """The name of each code, if it holds categories."""
    parts: tuple[str, ...] = ()
    """What each position holds, if it is a date."""

    def replaced(self, inputs: Inputs, donors: Inputs) -> Inputs:
        """`inputs` with this column taken from `donors`, which has as many rows or one."""
        changed = inputs[self.array].copy()
        changed[:, self.positions] = donors[self.array][:, self.positions]
        return tuple(changed if at == self.array else x for at, x in enumerate(inputs))


@dataclass(frozen=True)
class Subject:
    """
    Attributes:
        answers: The right answers, if known. A fitted model's are (rows, targets), and are NaN
            where a row has none that the model could give.
        columns: Empty unless the input is a table or one flat array.
        spread: For a fitted model of numbers, the size of each target, to measure errors by.
    """

    network: Module
    inputs: Inputs
    answers: NDArray | None
    columns: tuple[Column, ...]
    fitted: FittedModel | None = None
    own_loss: Loss | None = None
    spread: NDArray | float = 1.0

    def __len__(self) -> int:
        return len(self.inputs[0])

    def take(self, rows: Any) -> Subject:
        answers = None if self.answers is None else self.answers[rows]
        return replace(self, inputs=tuple(x[rows] for x in self.inputs), answers=answers)

    def sample(self, most: int, seed: int = 0) -> Subject:
        """At most this many rows, drawn at random."""
        if len(self) <= most:
            return self
        return self.take(np.sort(np.random.default_rng(seed).choice(len(self), most, False)))

    def split(self, seed: int) -> tuple[Subject, Subject]:
        """Rows to work on, and a quarter held out. The copies of a row stay together."""
        cells = np.hstack(
            [np.ascontiguousarray(x).reshape(len(self), -1).view(np.uint8) for x in self.inputs]
        )
        first: dict[bytes, int] = {}
        twins = np.array([first.setdefault(row.tobytes(), len(first)) for row in cells])
        if len(first) < 8:
            raise DataError(f"{len(first)} different rows are too few to hold any out. Give 8.")
        rng = np.random.default_rng(check_count("seed", seed, at_least=0))
        held_out = rng.permutation(len(first))[twins] < len(first) // 4
        return self.take(~held_out), self.take(held_out)

    def with_invented_rows(self, total: int, seed: int) -> Inputs:
        """The inputs, and enough more for `total`: real rows with some cells from other rows."""
        rng, count = np.random.default_rng(seed), max(total - len(self), 0)
        starts = rng.integers(len(self), size=count)
        made = [x[starts] for x in self.inputs]
        for column in self.columns:
            rows = np.flatnonzero(rng.random(count) < _SHARE_OF_CELLS_SWAPPED)
            donors = rng.integers(len(self), size=len(rows))
            cells = self.inputs[column.array][donors[:, None], column.positions]
            made[column.array][rows[:, None], column.positions] = cells
        return tuple(map(np.concatenate, zip(self.inputs, made, strict=True)))

    def outputs(self, inputs: Inputs | None = None) -> NDArray:
        return np.asarray(self.network(*(inputs or self.inputs)))

    def labelled(self) -> Subject:
        """The rows that have an answer."""
        if self.answers is not None:
            known = ~np.isnan(self.answers.reshape(len(self), -1)).any(1)
            if known.any():
                return self if known.all() else self.take(known)
        if self.fitted is None:
            raise DataError("This needs the right answers. Give y.")
        names = ", ".join(map(repr, self.fitted.target.names))
        raise DataError(f"This needs the right answers, but the data has none for {names}.")

    def targets(self, outputs: NDArray | None = None) -> NDArray:
        """What `loss` takes: the answers, or else a fitted model's `outputs` to imitate."""
        wanted = self.answers if outputs is None else outputs
        assert wanted is not None
        if self.fitted is None:
            return wanted
        if self.fitted.task == "numbers":
            return np.asarray((wanted - self.fitted.baseline) / self.spread)
        if outputs is not None:
            return outputs
        classes = np.arange(max(map(len, self.fitted.target.classes)))
        return np.asarray(wanted[..., None] == classes, np.float64)

    def loss(self, outputs: Array, targets: Array) -> Array:
        """One value a row."""
        if self.fitted is not None and self.fitted.task == "classes":
            return -(targets * log(outputs + _LEAST_PROBABILITY)).sum((1, 2))
        if self.fitted is not None:
            standard = (outputs - np.array(self.fitted.baseline)) / self.spread
            return 0.5 * ((standard - targets) ** 2).sum(1)
        return (self.own_loss or losses.quadratic)(outputs, targets)

    def need_columns(self, purpose: str) -> None:
        if not self.columns:
            raise SettingError(
                f"{purpose} need a table. For images and sounds, backpass explain shows which "
                "parts matter (saliency in Python)."
            )


def subject_of(model: Any, data: Any, y: Any = None, loss: Loss | None = None) -> Subject:
    """A network takes arrays. An estimator or fitted model takes whatever it predicts from."""
    if isinstance(data, Subject):
        return data
    if isinstance(model, Module):
        subject = _of_network(model, data, y, loss)
    else:
        subject = _of_fitted(as_explainable(model), data, y)
    if not len(subject):
        raise DataError("The data has no rows.")
    if subject.answers is not None and len(subject.answers) != len(subject):
        raise DataError(f"The data has {len(subject)} rows, but y has {len(subject.answers)}.")
    return subject


def as_explainable(model: Any) -> FittedModel:
    from backpass.tasks.fitted import FittedModel  # It needs Polars, which networks do not.

    fitted = as_fitted(model)
    if type(fitted) is not FittedModel:
        raise SettingError(
            f"This needs a model that gives a class or a number, and this one gives {fitted.use}s. "
            "backpass explain reports on it. In Python, pass its .network and arrays."
        )
    return fitted


def _of_network(network: Module, x: Any, y: Any, loss: Loss | None) -> Subject:
    given = x if isinstance(x, tuple) else (x,)
    arrays = (as_network_array(each, network.dtype) for each in given)
    inputs = tuple(x.astype(network.dtype) if x.dtype.itemsize == 1 else x for x in arrays)
    answers = None if y is None else as_network_array(y, network.dtype)
    if any(each.ndim < 2 for each in inputs) or (answers is not None and not answers.ndim):
        raise DataError("x and y need one row a sample. For one sample, write [x] and [y].")
    columns: list[Column] = []
    if len(inputs) == 1 and inputs[0].ndim == 2:
        names = getattr(x, "columns", [f"x{at}" for at in range(inputs[0].shape[1])])
        columns = [Column(str(name), 0, (at,)) for at, name in enumerate(names)]
    if loss is None and answers is not None:
        loss = _usual_loss(Anatomy(network, inputs), answers)
    return Subject(network, inputs, answers, tuple(columns), own_loss=loss)


def _usual_loss(anatomy: Anatomy, answers: NDArray) -> Loss:
    """Quadratic, unless the answers are labels: then the cross-entropy that suits the outputs."""
    output = anatomy.output
    if answers.dtype.kind == "f" or answers.ndim >= output.ndim or output.shape[-1] == 1:
        return losses.quadratic
    ending = [each.function for each in find_layers(anatomy) if each.activation is output]
    divergence = _LOSS_AFTER.get(ending[-1]) if ending else None
    if divergence is None:
        return losses.softmax_cross_entropy
    return lambda outputs, labels: divergence(outputs, one_hot(labels, outputs.shape[-1]))


def _of_fitted(fitted: FittedModel, data: Any, y: Any) -> Subject:
    data = fitted.encoder.read(data)
    truth = None if y is None else fitted.target.encode_values(y)
    if truth is None:
        with contextlib.suppress(DataError):  # `labelled` objects, where answers are needed.
            truth = fitted.encoder.answers(data, fitted.target)
    answers = None if truth is None else usable_answers(fitted, truth)
    return fitted_subject(fitted, fitted.encoder.inputs(data), answers)


def usable_answers(fitted: FittedModel, truth: EncodedTarget) -> NDArray:
    """NaN where a row has no answer, or a class that the model does not know."""
    usable = truth.present[:, None] & ((truth.values >= 0) | (fitted.task == "numbers"))
    return np.where(usable, truth.values, np.nan)


def fitted_subject(fitted: FittedModel, inputs: Sequence[NDArray], answers: Any) -> Subject:
    subject = Subject(fitted.network, tuple(inputs), answers, _table_columns(fitted), fitted)
    if fitted.task == "classes" or not len(subject):
        return subject
    deviations = subject.outputs(subject.sample(4096).inputs) - fitted.baseline
    spread = np.sqrt((deviations**2).mean(0))
    return replace(subject, spread=np.where(spread > 0, spread, 1))


def _table_columns(fitted: FittedModel) -> tuple[Column, ...]:
    schema = getattr(fitted.encoder, "schema", None)
    if schema is None:
        return ()
    numbers: dict[str, list[int]] = {}
    for at, feature in enumerate(schema.number_features):
        numbers.setdefault(feature.column, []).append(at)
    codes = {feature.column: at for at, feature in enumerate(schema.category_features)}
    columns = []
    for each in schema.columns:
        if each.name in numbers:
            parts = getattr(each, "parts", ())
            columns.append(Column(each.name, 0, tuple(numbers[each.name]), parts=parts))
        elif each.name in codes:
            names = ("(other)", *(name or "(empty)" for name in each.categories))
            columns.append(Column(each.name, int(bool(numbers)), (codes[each.name],), names))
    return tuple(columns)
