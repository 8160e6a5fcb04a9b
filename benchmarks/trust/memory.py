"""Whether a process grows with use."""

from __future__ import annotations

import gc
from collections.abc import Callable

import numpy as np
import psutil

import backpass as bp
from backpass import losses, nn, optim


def _mebibytes_by_quarter(act: Callable[[int], object], times: int) -> list[float]:
    sizes = []
    for quarter in range(4):
        for number in range(quarter * times // 4, (quarter + 1) * times // 4):
            act(number)
        gc.collect()
        sizes.append(psutil.Process().memory_info().rss / 2**20)
    return sizes


def during_calls(calls: int) -> list[float]:
    """Resident memory after each quarter of the calls, which take from 1 to 1,000 rows."""
    model = nn.Sequential(nn.Dense(8, 16), nn.ReLU(), nn.Dense(16, 3)).initialize(0)
    x = np.ones((1000, 8), np.float32)
    return _mebibytes_by_quarter(lambda number: model(x[: 1 + number * 37 % 1000]), calls)


def during_fits(fits: int, shapes: int) -> list[float]:
    """The same for new networks, of this many different shapes."""

    def fit(number: int) -> None:
        units, inputs = (1 + each for each in divmod(number % shapes, 40))
        model = nn.Sequential(nn.Dense(inputs, units), nn.ReLU(), nn.Dense(units, 1))
        x = np.ones((8 + number % 100, inputs), np.float32)
        bp.Trainer(model, losses.squared_error, optim.SGD(1e-4), batch_size=8).train(x, x[:, 0])

    return _mebibytes_by_quarter(fit, fits)
