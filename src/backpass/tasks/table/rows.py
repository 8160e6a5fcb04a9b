"""The rows of a table as training wants them: copies merged, in a fixed order, evenly weighted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from backpass.data import Target
from backpass.data.wording import quote, quote_all
from backpass.errors import SettingError
from backpass.graph.tensor import NDArray
from backpass.settings import check_number
from backpass.tasks.splits import Cases, rank_rows

_HEAVIEST_ROW = 3.0
_TWINS_BY_CHANCE = 0.25


def find_twins(inputs: Sequence[NDArray]) -> NDArray:
    """A number for each row, which it shares with its copies.

    Rows of a few categories recur by chance, as they will in new data, and are not copies.
    """
    ranks = rank_rows(*inputs)
    distinct = int(ranks.max()) + 1
    if distinct < len(ranks) and recur_by_chance(inputs, len(ranks)):
        return np.argsort(np.argsort(ranks, kind="stable"))
    return ranks


def recur_by_chance(inputs: Sequence[NDArray], among: int) -> bool:
    """Whether `among` rows like these would often be equal with each column shuffled alone."""
    rows = len(inputs[0])
    expected = among - 1.0
    for column in (column for array in inputs for column in array.T):
        counts = np.unique(column, return_counts=True)[1].astype(float)
        expected *= counts @ (counts - 1) / max(rows * (rows - 1), 1)
    return bool(expected > _TWINS_BY_CHANCE)


def merge_copies(cases: Cases) -> tuple[NDArray, Cases]:
    """One row for each set of equal ones, with their total weight, and its position in `cases`.

    The order depends on the rows' values alone, so sorting a table does not change its model.
    """
    keys = (cases.twins, cases.answers, cases.groups, cases.times)
    ranks = rank_rows(*(key for key in keys if key is not None))
    _, firsts = np.unique(ranks, return_index=True)
    return firsts, replace(cases.take(firsts), weights=np.bincount(ranks, cases.weights))


def spread_heavy_rows(weights: NDArray) -> tuple[NDArray, NDArray]:
    """Positions and weights in which a heavy row comes several times, lest it jolt one batch."""
    times = np.ceil(weights / (_HEAVIEST_ROW * weights.mean()) * (1 - 1e-9)).astype(int).clip(1)
    return np.repeat(np.arange(len(weights)), times), np.repeat(weights / times, times)


def class_weights(
    choice: str | Mapping[Any, float], target: Target, answers: NDArray, weights: NDArray
) -> NDArray:
    """The factor on each row's weight. Those of several targets are multiplied."""
    if target.task != "classes":
        raise SettingError("Class weights need a target of classes, and this one holds numbers.")
    factors = np.ones(len(answers))
    if isinstance(choice, str):
        for column in answers.T:
            factors *= weights.sum() / np.bincount(column, weights)[column]
        return factors
    labels = [each.tolist() for each in target.classes]
    for label, weight in choice.items():
        check_number(f"The weight of class {quote(label)}", weight, at_least=0)
        if not any(label in own for own in labels):
            raise SettingError(
                f"class_weight names {label!r}, but the classes are {quote_all(labels[0])}."
            )
    for own, column in zip(labels, answers.T, strict=True):
        factors *= np.array([choice.get(label, 1.0) for label in own])[column]
    if not factors.any():
        raise SettingError("class_weight gives every row a weight of zero.")
    return factors
