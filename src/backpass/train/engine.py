"""A compiled training step, with the weights and optimiser state that live in its arena."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from backpass.compiler.cpu.program import Workspace, compile_loop, request
from backpass.graph.tensor import NDArray
from backpass.train.dataset import Dataset
from backpass.train.step import StateName, Step


class Engine:
    def __init__(self, step: Step, previous: Engine | None = None, *, timed: bool = False) -> None:
        self.step, self.capacity = step, step.loop.capacity
        program = compile_loop(step.loop, timed=timed)
        reused = previous is not None and previous.workspace.program is program
        self.workspace: Workspace = (
            previous.workspace if previous and reused else Workspace(program)
        )
        self._views = {
            node: self.workspace.resident(position, node)
            for position, node in enumerate(step.loop.graph.inputs)
            if program.facts["residents"][position] is not None
        }
        for node, array in step.trace.captures.items():
            self._views[node][...] = array

    @property
    def steps_between_returns(self) -> int:
        return self.workspace.program.steps_between_returns

    def state(self) -> dict[StateName, NDArray]:
        """A copy of the optimiser's state."""
        return {name: self._views[node].copy() for name, node in self.step.state.items()}

    def set_state(self, state: Mapping[StateName, NDArray]) -> None:
        """Carry on from `state`, or start afresh if it was made for other parameters."""
        shapes = {name: node.shape for name, node in self.step.state.items()}
        fits = shapes == {name: array.shape for name, array in state.items()}
        for name, node in self.step.state.items():
            self._views[node][...] = state[name] if fits else 0

    def load_weights(self, seed: int, steps_taken: int) -> None:
        for parameter, node in self.step.trace.parameters.items():
            self._views[node][...] = parameter.value
        self._views[self.step.seed][...] = (seed ^ seed >> 32) % 2**32
        self._views[self.step.counter][...] = steps_taken % 2**32

    def steps_since(self, steps_taken: int) -> int:
        """By native code's own count, which Ctrl-C cannot come too early for."""
        return (int(self._views[self.step.counter]) - steps_taken) % 2**32

    def store_weights(self) -> bool:
        """Give the model the trained weights and return True, unless any is not finite."""
        parameters = self.step.changing
        before = [parameter.array for parameter in parameters]
        for parameter in parameters:
            parameter.assign(self._views[self.step.trace.parameters[parameter]])
        if all(np.isfinite(parameter.value).all() for parameter in parameters):
            return True
        for parameter, array in zip(parameters, before, strict=True):
            parameter.array = array
        return False

    def run(
        self, data: Dataset, order: NDArray, factors: NDArray, batch: int, position: int
    ) -> NDArray:
        """Take a step for each factor, and give each step's summed loss, up to one not finite."""
        dtype = self.step.trace.float_dtype
        losses = np.empty(len(factors), dtype)
        arrays = (order, factors.astype(dtype), *data.arrays, losses)
        return losses[
            : self.workspace.run(request(len(data), batch, position, len(factors)), arrays)
        ]
