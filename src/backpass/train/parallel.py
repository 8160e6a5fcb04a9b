"""A step in two programs, the gradients and the update, with a sum over the ranks between them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from backpass.compiler.cpu.program import Workspace, compile_loop, request
from backpass.graph.parameter import ALIGNMENT, aligned_empty
from backpass.graph.tensor import DType, NDArray, Tensor
from backpass.train.dataset import Dataset
from backpass.train.engine import Engine
from backpass.train.ranks import Ranks
from backpass.train.shards import Shard
from backpass.train.step import Step


class ParallelEngine(Engine):
    """Each rank takes the rows of a batch that are in its shard, and all make the same update.

    So the batches are those that one process would make of all the rows, whatever the shards.
    """

    def __init__(self, step: Step, previous: Engine | None, ranks: Ranks) -> None:
        super().__init__(step, previous)
        assert step.exchange is not None
        self._ranks, dtype = ranks, step.trace.float_dtype
        self._gradients = Workspace(compile_loop(step.exchange.loop))
        self._message, self._parts = _side_by_side(step.exchange.received, dtype)
        self._weights = {
            node: aligned_empty(self._views[node].shape, node.dtype)
            for node in step.trace.parameters.values()
        }
        self._updated = [self._weights[step.trace.parameters[each]] for each in step.changing]

    @property
    def steps_between_returns(self) -> int:
        """Ranks need not agree on this, as they meet at every step."""
        return self._gradients.program.steps_between_returns

    def load_weights(self, seed: int, steps_taken: int) -> None:
        """Those of rank 0, so that ranks cannot drift apart."""
        super().load_weights(seed, steps_taken)
        for node, array in self._weights.items():
            array[...] = self._views[node]
            self._ranks.copy_from_first(array)
            self._views[node][...] = array

    def run(
        self, data: Dataset, order: NDArray, factors: NDArray, batch: int, position: int
    ) -> NDArray:
        assert isinstance(data, Shard)
        dtype, start = self.step.trace.float_dtype, 0
        losses, factors = np.empty(len(factors), dtype), factors.astype(dtype)
        for step in range(len(factors)):
            rows = min(batch, len(data) - (position + start) % len(data))
            self._find_gradients(data, order[start : start + rows])
            self._ranks.add_up(self._message)
            arrays = (factors[step:], *self._parts, losses[step:], *self._updated)
            self.workspace.run(request(), arrays)
            if self.workspace.stopped:
                return losses[: step + 1]
            start += rows
        return losses

    def _find_gradients(self, data: Shard, batch: NDArray) -> None:
        own, places = data.own_rows(batch), np.flatnonzero(data.holds(batch)).astype(np.uint32)
        if not len(own):
            self._message[:] = 0
            return
        step = self.step
        numbers = (
            np.array(len(batch), step.trace.float_dtype),
            self._views[step.seed].copy(),
            self._views[step.counter].copy(),
        )
        inputs = (own, places, *data.arrays, *numbers, *self._weights.values())
        arrays = (*inputs, *step.trace.captures.values(), *self._parts)
        self._gradients.run(request(len(own), len(own)), arrays)


def _side_by_side(nodes: Sequence[Tensor], dtype: DType) -> tuple[NDArray, list[NDArray]]:
    """One flat array, and an aligned view of it for each node."""
    shapes: list[Any] = [node.shape for node in nodes]
    line = ALIGNMENT // dtype.itemsize
    starts = [0, *itertools.accumulate(-(-math.prod(shape) // line) * line for shape in shapes)]
    flat = aligned_empty((starts[-1],), dtype)
    flat[:] = 0
    places = zip(starts, shapes, strict=False)
    return flat, [flat[start:][: math.prod(shape)].reshape(shape) for start, shape in places]
