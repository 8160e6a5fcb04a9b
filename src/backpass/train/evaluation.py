"""The loss in inference mode, on the same scale as training reports it."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from backpass.compiler.batched import BatchedFunction, trace_function, treats_rows_alike
from backpass.graph.context import current_trace
from backpass.graph.random import UINT32, mix
from backpass.graph.tensor import ROWS, NDArray, Tensor
from backpass.graph.views import broadcast_to
from backpass.train.dataset import Dataset
from backpass.train.objective import Objective
from backpass.train.shards import Shard


class Evaluator:
    """It keeps its compiled code for as long as that is valid."""

    def __init__(self) -> None:
        self._compiled: dict[Hashable, _Losses] = {}

    def __call__(self, objective: Objective, data: Dataset, batch_size: int | None) -> float:
        if not isinstance(data, Shard):
            return float(self.each(objective, data, batch_size).mean(dtype=np.float64))
        own = self.each(objective, data.own, batch_size) if len(data.own) else np.zeros(0)
        return float(sum(data.ranks.gather(own.sum(dtype=np.float64)))) / len(data)

    def each(self, objective: Objective, data: Dataset, batch_size: int | None) -> NDArray:
        """Each row's loss. If there is one for a whole batch, all its rows get that."""
        watched = [objective.model, objective.loss, objective.custom]
        key = (data.kind, objective.needs_each, *map(id, watched))
        arrays = [np.arange(len(data), dtype=np.int32), *data.arrays]
        losses = self._compiled.get(key)
        if losses is None or not losses.function.current():
            losses = _Losses(objective, arrays, data.inputs, data.weighted, watched)
            self._compiled = {key: losses}
        return losses(arrays, batch_size or len(data))


class _Losses:
    """The compiled objective. Its arrays are the rows' numbers, and then those of the data."""

    def __init__(
        self, objective: Objective, arrays: list[NDArray], inputs: int, weighted: bool, watched: Any
    ) -> None:
        def losses(numbers: Tensor, *batch: Tensor) -> Any:
            # Random numbers differ from batch to batch, but are the same in every evaluation.
            current_trace().key = mix(numbers.max().astype(UINT32))
            return broadcast_to(objective(batch, inputs, weighted), numbers.shape)

        # `BatchedFunction` would fall back on fixed shapes, and let through what training refuses.
        specs = [((ROWS, *array.shape[1:]), array.dtype) for array in arrays]
        self._graph, self._trace, _ = trace_function(losses, specs, objective.model.dtype)
        self._rows_alike = treats_rows_alike(self._graph)
        self.function = BatchedFunction(losses, arrays, objective.model.dtype, watched)

    def __call__(self, arrays: list[NDArray], batch_size: int) -> NDArray:
        if self._rows_alike:
            return np.asarray(self.function(arrays))
        self._trace.run_checks(self._graph.inputs[: len(arrays)], arrays)
        starts = range(0, len(arrays[0]), batch_size)
        batches = ([array[start : start + batch_size] for array in arrays] for start in starts)
        return np.concatenate([self.function(batch) for batch in batches])
