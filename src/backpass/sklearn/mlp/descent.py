"""The trainer behind the `"adam"` and `"sgd"` solvers, kept from one call to the next."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

import backpass as bp
from backpass.graph.tensor import DType, NDArray
from backpass.optim import Optimizer
from backpass.sklearn.mlp.network import Cost, Perceptron, Samples, Weights, predict
from backpass.sklearn.mlp.packing import PackedCost, is_worth_packing, packed_chunks
from backpass.sklearn.mlp.rules import Dial
from backpass.train.dataset import Dataset
from backpass.train.order import Shuffle

_ELEMENTS_MADE_DENSE = 1 << 19
_FEWEST_ROWS_COMPILED = 256
_LARGEST_BATCH_COMPILED_WHOLE = 256


class _Deck:
    """Row numbers that are shuffled again for each epoch, as scikit-learn would with this seed."""

    def __init__(self, random: np.random.RandomState) -> None:
        self._random = random
        self._order = np.arange(0)

    def __call__(self, rows: int) -> NDArray:
        self._order = self._order.copy() if len(self._order) == rows else np.arange(rows)
        self._random.shuffle(self._order)
        return self._order


class _Trainer(bp.Trainer):
    def _capacity(self, data: Dataset) -> int:
        """One program for all short batches, since `partial_fit` may get any number of rows."""
        if self.batch_size and self.batch_size <= _LARGEST_BATCH_COMPILED_WHOLE:
            return self.batch_size
        return super()._capacity(data)


class Descent:
    """What training carries on from: the optimiser's state, its rate and the order of rows."""

    def __init__(self, model: Perceptron, cost: Cost, random: np.random.RandomState) -> None:
        self.model, self.dial = model, Dial()
        self._deck = _Deck(random)
        self._cost = cost
        self._rule: Optimizer | None = None
        self._trainer = _Trainer(model, objective=cost, progress=False)

    def suits(self, weights: Weights, activation: str) -> bool:
        shapes = [(layer.inputs, layer.outputs) for layer in self.model.layers]
        return activation == self.model.activation and shapes == list(map(np.shape, weights.coefs))

    def resume(self, weights: Weights, dtype: DType, cost: Cost, rule: Optimizer) -> None:
        """Take up today's weights and settings. Those that are unchanged cost no new trace."""
        if self.model.layers[0].weight.dtype != dtype:
            self.model.astype(dtype)
        self.model.load(weights)
        self._cost = cost
        if rule != self._rule:
            self._rule, self.dial.factor = rule, 1.0
            self._trainer.optimizer = type(rule)(**{**vars(rule), "schedule": self.dial})

    def run(self, samples: Samples, epochs: int, batch_size: int, shuffle: bool) -> list[float]:
        """Train, and give the cost of each epoch."""
        trainer, rows = self._trainer, len(samples.y)
        orders = (self._deck(rows) if shuffle else np.arange(rows) for _ in range(epochs))
        if is_worth_packing(samples.x):
            self._configure(PackedCost(self._cost), 1, shuffle=False)
            size = min(batch_size, max(rows, _LARGEST_BATCH_COMPILED_WHOLE))
            return [trainer.train_chunks(packed_chunks(samples, each, size)) for each in orders]
        if sparse.issparse(samples.x) and rows > _chunk_rows(samples, batch_size):
            self._configure(self._cost, batch_size, shuffle=False)
            return [trainer.train_chunks(_chunks(samples, each, batch_size)) for each in orders]
        self._configure(self._cost, batch_size, shuffle=shuffle and self._deck)
        return trainer.train(*_dense(samples), epochs).loss

    def _configure(self, objective: Cost | PackedCost, batch_size: int, shuffle: Shuffle) -> None:
        if objective != self._trainer.objective:
            self._trainer.objective = objective
        self._trainer.batch_size, self._trainer.shuffle = batch_size, shuffle

    def raw_outputs(self, x: Any) -> NDArray:
        if sparse.issparse(x) or len(x) < _FEWEST_ROWS_COMPILED:
            return predict(x, self.model.weights(), self.model.activation, "identity")
        return np.asarray(self.model(x))


def _dense(samples: Samples) -> tuple[NDArray, Any]:
    """The trainer's `x` and `y`. Weights go with `y`, since `Cost` scales them batch by batch."""
    x, y, weight = samples
    return x.toarray() if sparse.issparse(x) else x, y if weight is None else (y, weight)


def _chunk_rows(samples: Samples, batch_size: int) -> int:
    return batch_size * max(_ELEMENTS_MADE_DENSE // (batch_size * int(samples.x.shape[1])), 1)


def _chunks(samples: Samples, order: NDArray, batch_size: int) -> Iterator[tuple[NDArray, Any]]:
    step = _chunk_rows(samples, batch_size)
    for start in range(0, len(order), step):
        yield _dense(samples.take(order[start : start + step]))
