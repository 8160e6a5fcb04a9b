"""Keeping the compiled step true to a trainer's settings, and taking steps with it."""

from __future__ import annotations

import pickle
import random
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from backpass.compiler.captures import Surroundings
from backpass.errors import DivergenceError, SettingError, TraceError
from backpass.graph.indexing import name_bad_index
from backpass.graph.tensor import NDArray
from backpass.nn.module import Module
from backpass.optim import Optimizer
from backpass.optim.schedules import factors
from backpass.settings import check_count, check_number
from backpass.train.checkpoints import State, digest, labelled, with_label
from backpass.train.dataset import Dataset
from backpass.train.engine import Engine
from backpass.train.evaluation import Evaluator
from backpass.train.objective import Objective
from backpass.train.order import Shuffle
from backpass.train.parallel import ParallelEngine
from backpass.train.partners import Sampler
from backpass.train.ranks import ALONE, Ranks
from backpass.train.selection import pool_batches, select
from backpass.train.step import Exchange, StateName, Step, trace_step
from backpass.train.stretches import Stretch, cut_epochs

_TRACES_TO_MEET_A_RANDOM_BRANCH = 16


def _global_generators() -> bytes:
    """The state of Python's and NumPy's global random generators."""
    return pickle.dumps((random.getstate(), np.random.get_state()))


class Stepper:
    """The base of `Trainer`, which documents these settings. Any may change between steps."""

    model: Module
    loss: Callable[..., Any] | None
    objective: Callable[..., Any] | None
    optimizer: Optimizer
    batch_size: int | None
    shuffle: Shuffle
    sampler: Sampler | None
    truncate: int | None
    selectivity: float
    reduction: str
    seed: int
    ranks: Ranks

    def __init__(self) -> None:
        self._check_settings()
        self.steps = self.epochs = 0
        """How many updates and whole epochs this trainer has made, over all calls."""
        self.model.initialize(self.seed, only_missing=True)
        self._engine: Engine | None = None
        self._traced_for: tuple[Hashable, Surroundings] | None = None
        self._saved_state: dict[StateName, NDArray] = {}
        self._state_owner = (self.model, type(self.optimizer))
        self._evaluator = Evaluator()

    def state(self) -> State:
        """All that training has changed, as named arrays: weights, optimiser state and counts."""
        weights = {path: parameter.value for path, parameter in self.model.parameters().items()}
        slots = {f"{path}:{slot}": array for (path, slot), array in self._slots().items()}
        counts = {"steps": self.steps, "epochs": self.epochs}
        return labelled("weights", weights) | labelled("slots", slots) | labelled("counts", counts)

    def set_state(self, state: State) -> None:
        """Carry on from the `state` of a trainer like this one."""
        weights, counts = with_label("weights", state), with_label("counts", state)
        for path, parameter in self.model.parameters().items():
            parameter.assign(weights[path])
        slots = ((name.rpartition(":"), x) for name, x in with_label("slots", state).items())
        self._saved_state = {(path, int(slot)): array for (path, _, slot), array in slots}
        self._engine, self._state_owner = None, (self.model, type(self.optimizer))
        self.steps, self.epochs = int(counts["steps"]), int(counts["epochs"])

    def fingerprint(self, data: Dataset) -> str:
        """A digest of what a step on such data does, apart from its schedule and `state`."""
        step, own = self._trace(data), set(self.model.parameters().values())
        borrowed = [each.value for each in step.trace.parameters if each not in own]
        order = "own" if callable(self.shuffle) else bool(self.shuffle)
        settings = (step.loop.signature(), self._batch_rows(data), order, int(self.seed))
        options = (float(self.selectivity), getattr(self.sampler, "__name__", None))
        return digest([*settings, *options, *step.trace.captures.values(), *borrowed])

    def __getstate__(self) -> dict[str, Any]:
        native = {"_engine": None, "_traced_for": None, "_evaluator": Evaluator(), "ranks": ALONE}
        return {**vars(self), **native, "_saved_state": self._slots()}

    def _slots(self) -> dict[StateName, NDArray]:
        return self._engine.state() if self._engine else self._saved_state

    def _check_settings(self) -> None:
        if not isinstance(self.model, Module):
            raise SettingError(f"The model must be an nn.Module, not {self.model!r}.")
        if not isinstance(self.optimizer, Optimizer):
            raise SettingError(f"optimizer must be like optim.Adam(1e-3), not {self.optimizer!r}.")
        if self.reduction not in ("mean", "sum"):
            raise SettingError(f"reduction must be 'mean' or 'sum', not {self.reduction!r}.")
        if self.batch_size is not None:
            check_count("batch_size", self.batch_size)
        check_count("seed", self.seed, at_least=0)
        if self.truncate is not None:
            check_count("truncate", self.truncate)
            if self.sampler or self.selectivity:
                raise SettingError("truncate cannot be used with a sampler or selectivity.")
        if self.sampler is not None and not (callable(self.sampler) and self.objective):
            raise SettingError("A sampler is a function, and needs an objective(model, batch).")
        if check_number("selectivity", self.selectivity, at_least=0) and not self.batch_size:
            raise SettingError("selectivity chooses the rows of batches, so it needs a batch_size.")
        if not isinstance(self.ranks, Ranks):
            raise SettingError(
                f"ranks must come from `with bp.mpi() as ranks`, not {self.ranks!r}."
            )
        if self.ranks.size > 1 and (self.sampler or self.truncate or self.selectivity):
            raise SettingError("Several ranks cannot use a sampler, truncate or selectivity.")
        self.optimizer.check()
        self._objective()

    def _objective(self) -> Objective:
        in_use = {
            'reduction="sum"': self.reduction == "sum",
            "selectivity": self.selectivity,
            "truncate": self.truncate,
        }
        needs_each = next((name for name, value in in_use.items() if value), None)
        return Objective(self.model, self.loss, self.objective, needs_each)

    def _batch_rows(self, data: Dataset) -> int:
        return min(self.batch_size or len(data), len(data))

    def _capacity(self, data: Dataset) -> int:
        """A batch cut short by the data is rounded up, so that few row counts need a compile."""
        rows = self._batch_rows(data)
        unit = 1 << max(rows.bit_length() - 3, 0)
        return min(-(-rows // unit) * unit, self.batch_size or 2 * rows)

    def _trace(self, data: Dataset, exchange: Exchange | None = None) -> Step:
        return trace_step(
            self._objective(),
            self.optimizer,
            data,
            self._capacity(data),
            batch_size=self.batch_size,
            summed=self.reduction == "sum",
            exchange=exchange,
        )

    def _prepare(self, data: Dataset) -> Engine:
        """The engine for this data and today's settings, holding the model's weights."""
        kind = (
            data.kind,
            self._capacity(data),
            (self.reduction, self.batch_size, self.seed, self.selectivity),
            id(self.model),
            id(self.loss),
            id(self.objective),
            id(self.optimizer),
        )
        engine = self._engine
        if engine is None or not (
            self._traced_for
            and self._traced_for[0] == kind
            and engine.step.trace.reusable
            and self._traced_for[1].unchanged()
        ):
            self._check_settings()
            self.model.initialize(self.seed, only_missing=True)
            generators = _global_generators()
            step = self._trace(data, Exchange(self.model.dtype) if self.ranks.size > 1 else None)
            if generators != _global_generators():
                self._refuse_python_draws(data, _TRACES_TO_MEET_A_RANDOM_BRANCH)
            elif engine is None and not step.trace.reusable:  # An array that it used may be noise.
                self._refuse_python_draws(data, 2)
            step.trace.run_checks(step.batch, data.arrays)
            state = self._slots()
            owner = (self.model, type(self.optimizer))
            if owner != self._state_owner:  # One rule's state means nothing to another.
                state, self._state_owner = {}, owner
            engine = self._engine = (
                ParallelEngine(step, engine, self.ranks) if step.exchange else Engine(step, engine)
            )
            engine.set_state(state)
            self._saved_state = {}
            self._traced_for = (
                kind,
                Surroundings(self.model, self.loss, self.objective, self.optimizer),
            )
            if self.loss is not None:
                self.model.note_inputs(data.arrays[: data.inputs])
        else:
            engine.step.trace.run_checks(engine.step.batch, data.arrays)
        engine.load_weights(self.seed, self.steps)
        return engine

    def _refuse_python_draws(self, data: Dataset, traces: int) -> None:
        if len({self.fingerprint(data) for _ in range(traces)}) > 1:
            raise TraceError(
                "The network or loss comes out differently each time that it is traced, as when it "
                "draws random numbers with NumPy or Python. Every step would reuse one draw. Write "
                "bp.random_uniform(shape) or bp.random_normal(shape), with bp.where for a choice."
            )

    def _stretches(
        self, engine: Engine, data: Dataset, epochs: int, first_step: int
    ) -> Iterator[Stretch]:
        rows, batch = len(data), self._batch_rows(data)

        def order(count: int) -> NDArray:
            return data.order(self.shuffle, batch, self.seed, self.epochs, count)

        most_steps = engine.steps_between_returns
        if self.selectivity:
            most_steps = pool_batches(rows, batch, self.selectivity)
        return cut_epochs(rows, batch, epochs, first_step, most_steps, order)

    def _take_steps(self, engine: Engine, data: Dataset, stretch: Stretch) -> NDArray:
        """Each step's summed loss; or with selectivity, each candidate's loss."""
        if not self.selectivity:
            return self._run(engine, data, stretch, stretch.first * stretch.batch)
        if not engine.store_weights():
            self._diverged(data, "a weight", 0)
        pool = stretch.order[: stretch.steps * stretch.batch]
        losses = self._evaluator.each(self._objective(), data.gather(pool), self.batch_size)
        rng = np.random.default_rng([self.seed, self.steps])
        kept = pool[select(losses, self.selectivity, stretch.batch, rng)]
        chosen = replace(stretch, order=kept, steps=-(-len(kept) // stretch.batch))
        # Placed at the end of an epoch, so that native code stops short at their last row.
        self._run(engine, data, chosen, len(data) - len(kept))
        return losses

    def _run(self, engine: Engine, data: Dataset, stretch: Stretch, position: int) -> NDArray:
        rates = factors(self.optimizer.schedule, self.steps + np.arange(stretch.steps))
        first = stretch.first
        try:
            losses = engine.run(data, stretch.order, rates, stretch.batch, position)
        except IndexError:
            self._engine = None  # The step that met a bad index is not to be trusted.
            batch = dict(zip(engine.step.batch, data.arrays, strict=True))
            name_bad_index(engine.step.loop.graph, batch)
            raise
        self.steps += len(losses)
        if engine.workspace.stopped:
            self._diverged(data, "the loss", (first + len(losses) - 1) // stretch.steps_an_epoch)
        return losses

    def _diverged(self, data: Dataset, what: str, epochs_ahead: int = -1) -> NoReturn:
        self._engine = None  # Its optimiser state is spoilt.
        data.check_finite()
        if self.steps == 1 and what == "the loss":
            self.steps = 0
            raise DivergenceError(
                "The loss was not finite at step 1, before any update, though the data is. Check "
                "that the outputs suit the loss (a log or root needs positive ones, as from "
                "Sigmoid, Softmax or Softplus), and scale large inputs and targets to about 1."
            )
        raise DivergenceError(
            f"Training diverged at step {self.steps} (epoch {self.epochs + epochs_ahead + 1}): "
            f"{what} is no longer finite. Lower the learning rate (now {self.optimizer.rate:g}), "
            "scale the inputs and targets to about 1, or give the optimizer clip_norm=1. The model "
            "keeps weights from before the divergence."
        )
