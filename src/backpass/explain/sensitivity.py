"""What the inputs do: gradients, integrated gradients and permutation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from backpass.errors import DataError, SettingError, ShapeError
from backpass.explain.anatomy import VIEWS, Anatomy
from backpass.explain.integration import Line, gradient_piece, row_dots
from backpass.explain.outputs import output_weights
from backpass.explain.subject import Column, Inputs, Subject, subject_of
from backpass.explain.tables import Rows, Tabular
from backpass.graph.backward import pull_back
from backpass.graph.primitive import placeholder
from backpass.graph.tensor import NDArray, Tensor, resolve
from backpass.settings import check_count

_CELLS_AT_ONCE = 1 << 20
_LINEAR_ALWAYS = VIEWS | {"add", "subtract", "negative", "sum", "concatenate"}
_LINEAR_IN_ONE = {"multiply", "contract"}
_COLUMN_BY_COLUMN = VIEWS | {"concatenate"}


@dataclass(frozen=True, repr=False)
class Attribution(Tabular):
    """
    Attributes:
        values: (rows, columns) for a table, and otherwise the shape of the input.
        columns: The columns' names; none for an image or a sequence.
        change: For integrated gradients, each row's output less the baseline's: what its values
            sum to.
        scales: What `overall` multiplies each column's mean size by.
    """

    values: NDArray
    columns: tuple[str, ...]
    change: NDArray | None = None
    scales: NDArray | float = 1.0

    def overall(self) -> dict[str, float]:
        """Each column's mean absolute value, largest first."""
        return self._ranked(np.abs(self.values).mean(0) * self.scales)

    def row(self, position: int = 0) -> dict[str, float]:
        """One row's values by column, largest in size first."""
        return self._ranked(self.values[position])

    def _ranked(self, values: NDArray) -> dict[str, float]:
        if not self.columns:
            raise SettingError("This input has no columns to rank. Read .values instead.")
        order = np.argsort(-np.abs(values), kind="stable")
        return {self.columns[at]: float(values[at]) for at in order}

    def table(self) -> tuple[Sequence[str], Rows]:
        if not self.columns:
            return ["shape of values"], [[str(self.values.shape)]]
        title, ranked = (
            ("value", self.row()) if len(self.values) == 1 else ("overall", self.overall())
        )
        return ["column", title], [[name, f"{value: .4g}"] for name, value in ranked.items()]


def gradients(model: Any, data: Any, *, rows: Any = None, output: Any = None) -> Attribution:
    """The slope of the output by each column, per unit of that column.

    A category or date has no unit, and gets the slope times its difference from the typical row.
    `overall` weighs a number's slope by its standard deviation, so that columns compare.

    Args:
        model: A network, estimator or loaded model.
        rows: The position of a row to explain, or several; by default all.
        output: A class's label, a target's name, or a position among a network's outputs. By
            default it is each row's own likeliest class, or largest output.
    """
    everything, subject = chosen_rows(model, data, rows)
    anatomy, weights = Anatomy(subject.network, subject.inputs), output_weights(subject, output)
    names = tuple(column.name for column in subject.columns)
    values, scales = np.zeros((len(subject), len(names))), np.ones(len(names))
    if any(column.categories or column.parts for column in subject.columns):
        frontier = _features(anatomy)
        features = anatomy.piece(anatomy.inputs, frontier)(*subject.inputs)
        _, *deltas = gradient_piece(anatomy, frontier, frontier)(*features, weights)
        values = _by_column(anatomy, frontier, subject, typical_row(everything), deltas)
    if not names or not all(column.categories for column in subject.columns):
        piece = gradient_piece(anatomy, anatomy.inputs, [float_input(anatomy)])
        slopes = piece(*subject.inputs, weights)[1]
        if not names:
            return Attribution(slopes, names)
    for at, column in enumerate(subject.columns):
        if not (column.categories or column.parts):
            values[:, at] = slopes[:, column.positions[0]]
            known = known_values(everything, column)
            scales[at] = known.std() if len(known) > 1 else 1
    return Attribution(values, names, scales=scales)


def integrated_gradients(
    model: Any, data: Any, *, rows: Any = None, output: Any = None, baseline: Any = None
) -> Attribution:
    """Each input's share of the change in output from a baseline (Sundararajan and others, 2017).

    `baseline` is data like `data`, of one row. For a table model it is by default the median or
    commonest value of each column, and the path is straight in the model's encoded features, so
    that categories and gaps have a share too. For others it is zeros. See `gradients` for the rest.
    """
    everything, subject = chosen_rows(model, data, rows)
    is_table = subject.fitted is not None and bool(subject.columns)
    if len(subject.inputs) > 1 and not is_table:
        raise SettingError("Integrated gradients need a network with one input array.")
    if baseline is not None:
        start = subject_of(subject.fitted or subject.network, baseline).inputs
        if [x.shape for x in start] != [(1, *x.shape[1:]) for x in subject.inputs]:
            raise ShapeError(f"The baseline must be one row like the data's, not {start[0].shape}.")
    else:
        start = typical_row(everything) if is_table else (np.zeros_like(subject.inputs[0][:1]),)

    anatomy = Anatomy(subject.network, subject.inputs)
    both = tuple(map(np.concatenate, zip(start, subject.inputs, strict=True)))
    at_baseline, outputs = np.split(subject.outputs(both), [1])
    weights = output_weights(subject, output, outputs)
    frontier = _features(anatomy) if is_table else _linear_part(anatomy)
    origin = anatomy.piece(anatomy.inputs, frontier)(*start)
    deltas = mean_gradient(anatomy, frontier, origin, subject.inputs, weights)
    if is_table:
        values = _by_column(anatomy, frontier, subject, start, deltas)
    else:
        with anatomy.trace:
            seeds = [placeholder(x.shape, x.dtype) for x in frontier]
            back = pull_back(list(zip(frontier, seeds, strict=True)), anatomy.inputs)
        (slopes,) = anatomy.piece(seeds, back)(*deltas)
        values = slopes * (subject.inputs[0] - start[0])
    change = row_dots(outputs - at_baseline, weights)
    return Attribution(values, tuple(column.name for column in subject.columns), change)


def permutation(
    model: Any, data: Any, *, rows: Any = None, output: Any = None, repeats: int = 5, seed: int = 0
) -> Attribution:
    """How far the output moves, on average, when a column's cell comes from another row."""
    everything, subject = chosen_rows(model, data, rows)
    subject.need_columns("Permutations")
    if len(everything) < 2:
        raise DataError("Permutation needs other rows to draw from. Give them all, with rows=0.")
    outputs = subject.outputs()
    weights = output_weights(subject, output, outputs)
    rng = np.random.default_rng(check_count("seed", seed, at_least=0))
    values = np.zeros((len(subject), len(subject.columns)))
    for _ in range(check_count("repeats", repeats)):
        donors = everything.take(np.resize(rng.permutation(len(everything)), len(subject))).inputs
        for at, column in enumerate(subject.columns):
            moved = subject.outputs(column.replaced(subject.inputs, donors)) - outputs
            values[:, at] += np.abs(row_dots(moved, weights)) / repeats
    return Attribution(values, tuple(column.name for column in subject.columns))


def mean_gradient(
    anatomy: Anatomy, frontier: Sequence[Tensor], origin: Inputs, inputs: Inputs, weights: NDArray
) -> list[NDArray]:
    """The mean delta of each frontier node, on the line from `origin` to its value for each row."""
    front, line = anatomy.piece(anatomy.inputs, frontier), Line(anatomy, frontier)
    block = max(_CELLS_AT_ONCE // _width(frontier), 1)
    blocks = []
    for first in range(0, len(weights), block):
        rows = slice(first, first + block)
        blocks.append(line.mean_gradient(origin, front(*(x[rows] for x in inputs)), weights[rows]))
    return [np.concatenate(each) for each in zip(*blocks, strict=True)]


def known_values(subject: Subject, column: Column, part: int = 0) -> NDArray:
    values = subject.inputs[column.array][:, column.positions[part]]
    return np.asarray(values[~np.isnan(values)])


def typical_row(subject: Subject) -> Inputs:
    """Each column's median or commonest value."""
    row = tuple(x[:1].copy() for x in subject.inputs)
    for column in subject.columns:
        cells = subject.inputs[column.array][:, column.positions]
        if column.categories:
            row[column.array][0, column.positions] = np.bincount(cells[:, 0]).argmax()
        elif known := np.count_nonzero(~np.isnan(cells[:, 0])):
            row[column.array][0, column.positions] = cells[np.argsort(cells[:, 0])[known // 2]]
    return row


def chosen_rows(model: Any, data: Any, rows: Any) -> tuple[Subject, Subject]:
    """All the rows, and those to explain."""
    subject = subject_of(model, data)
    if rows is None:
        return subject, subject
    try:
        positions = np.atleast_1d(np.arange(len(subject))[rows])
    except IndexError:
        positions = np.arange(0)
    if not len(positions):
        raise SettingError(f"rows must be positions from 0 to {len(subject) - 1}, not {rows!r}.")
    return subject, subject.take(positions)


def _width(nodes: Sequence[Tensor]) -> int:
    return sum(math.prod(resolve(node.shape, 1)) for node in nodes)


def float_input(anatomy: Anatomy) -> Tensor:
    if anatomy.inputs[0].dtype.kind != "f":
        raise DataError("Only floats have a gradient, but this input holds whole numbers.")
    return anatomy.inputs[0]


def _features(anatomy: Anatomy) -> list[Tensor]:
    """A table's encoded features and embeddings: floats, each of which comes from one column."""
    trained = anatomy.trained()

    def is_encoding(node: Tensor) -> bool:
        if node.op.name == "broadcast":
            return node.dtype.kind != "f"
        simple = node.op.elementwise or node.op.name in _COLUMN_BY_COLUMN
        return node.op.name == "take" or (simple and node not in trained)

    return anatomy.frontier(is_encoding)


def _linear_part(anatomy: Anatomy) -> list[Tensor]:
    """A straight path stays straight through linear nodes, so they are crossed once a row."""
    inputs, varying = [float_input(anatomy)], anatomy.after(anatomy.inputs)

    def is_linear(node: Tensor) -> bool:
        alone = sum(x in varying for x in node.inputs) == 1
        linear = node.op.name in _LINEAR_ALWAYS or (alone and node.op.name in _LINEAR_IN_ONE)
        return linear and node.dtype.kind == "f"

    frontier = anatomy.frontier(is_linear)
    is_simple = len(frontier) == 1 and frontier[0].shape[:1] == inputs[0].shape[:1]
    return frontier if is_simple and _width(frontier) <= _width(inputs) else inputs


def _by_column(
    anatomy: Anatomy, frontier: list[Tensor], subject: Subject, start: Inputs, deltas: list[NDArray]
) -> NDArray:
    """The deltas times the move of the features that each column accounts for."""
    front = anatomy.piece(anatomy.inputs, frontier)
    features = front(*subject.inputs)
    values = np.zeros((len(subject), len(subject.columns)))
    for at, column in enumerate(subject.columns):
        without = front(*column.replaced(subject.inputs, start))
        for delta, own, other in zip(deltas, features, without, strict=True):
            values[:, at] += row_dots(delta, own - other)
    return values
