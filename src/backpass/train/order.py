"""The order in which epochs take the rows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from backpass.compiler.cpu.runtime import permutations
from backpass.errors import SettingError
from backpass.graph.tensor import NDArray

Shuffle: TypeAlias = bool | Callable[[int], Any]


def row_order(shuffle: Shuffle, rows: int, seed: int, first_epoch: int, epochs: int) -> NDArray:
    """The row numbers of some epochs, end to end. Native code trusts them to be in range."""
    if not shuffle:
        return np.tile(np.arange(rows, dtype=np.int32), epochs)
    if not callable(shuffle):
        return permutations(rows, seed, first_epoch, epochs)
    order = np.empty((epochs, rows), np.int32)
    for epoch in order:
        given = np.asarray(shuffle(rows))
        whole = given.shape == (rows,) and given.dtype.kind in "iu"
        if not (whole and given.min() >= 0 and given.max() < rows):
            raise SettingError(f"shuffle({rows}) must give {rows} integers from 0 to {rows - 1}.")
        epoch[:] = given
    return order.reshape(-1)
