"""Holding rows out, and keeping the weights that scored best on them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from backpass.errors import DataError, SettingError
from backpass.graph.tensor import DType, NDArray
from backpass.nn.module import Module
from backpass.settings import check_number
from backpass.train.dataset import Dataset
from backpass.train.ranks import Ranks
from backpass.train.shards import shard_of


def hold_out(
    data: Dataset, validation: Any, dtype: DType, seed: int, ranks: Ranks
) -> tuple[Dataset, Dataset | None]:
    """The rows to train on and those to validate on, for `train`'s option `validation`."""
    if validation is None:
        return data, None
    if isinstance(validation, tuple | list) and 1 <= len(validation) <= 3:
        x, y, sample_weight = (*validation, None, None)[:3]
        held_out = shard_of(ranks, x, y, sample_weight, dtype, "validation ")
        held_out.check_finite()
        return data, held_out
    if not isinstance(validation, float):
        raise SettingError("validation must be (x, y), or a share of the rows such as 0.1.")
    count = math.ceil(len(data) * check_number("validation", validation, above=0, below=1))
    if count == len(data):
        raise DataError(f"Holding out {validation} of {count} rows leaves none to train on.")
    rows = np.random.default_rng(seed).permutation(len(data))
    return data.take(np.sort(rows[count:])), data.take(np.sort(rows[:count]))


class BestWeights:
    """The weights of the epoch with the lowest validation loss so far."""

    def __init__(self, model: Module) -> None:
        self._model = model
        self.arrays: dict[str, NDArray] = {}
        self.loss = math.inf
        self.epochs_since = 0

    def offer(self, loss: float) -> None:
        self.epochs_since += 1
        if loss < self.loss:
            self.loss, self.epochs_since = loss, 0
            self.arrays = {path: p.value.copy() for path, p in self._model.parameters().items()}

    def restore(self) -> None:
        if self.arrays:
            for path, parameter in self._model.parameters().items():
                parameter.assign(self.arrays.get(path, parameter.value))
