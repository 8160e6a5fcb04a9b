"""The trainer: epochs, validation and stopping in Python, around steps in native code."""

from __future__ import annotations

import math
import time
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from backpass.compiler.batched import BatchedFunction
from backpass.compiler.captures import Surroundings
from backpass.compiler.cpu.runtime import permutations
from backpass.errors import DataError, DivergenceError, SettingError
from backpass.graph.parameter import Parameter
from backpass.graph.tensor import NDArray, Tensor
from backpass.graph.views import broadcast_to
from backpass.nn.module import Module
from backpass.optim import Adam, Optimizer
from backpass.optim.schedules import factors
from backpass.settings import check_count, check_number
from backpass.train.dataset import Dataset
from backpass.train.engine import Engine
from backpass.train.history import History
from backpass.train.objective import Objective
from backpass.train.order import Shuffle, row_order
from backpass.train.profile import Profile, make_profile
from backpass.train.progress import ProgressBar
from backpass.train.step import StateName, Step, trace_step

Callback = Callable[["Trainer", History], bool | None]

_MOST_STEPS_AT_ONCE = 1 << 15
_MOST_ROWS_SHUFFLED_AHEAD = 1 << 17


class Trainer:
    """Trains a model by backpropagation, with the loop over batches in native code.

    Args:
        model: The network. Parameters that have no value yet are drawn from `seed`.
        loss: `loss(outputs, targets)`, which gives one value for each sample.
        optimizer: `optim.Adam()` by default. Its settings may be changed at any time.
        objective: In place of `loss`: `objective(model, batch)`, where `batch` is the tuple of this
            step's rows of `x` and `y`. It gives one value for each sample, or one for the batch.
        batch_size: 1 is online learning, and None is full-batch learning.
        shuffle: Whether each epoch takes the rows in a new random order; or a function from the
            number of rows to that many row numbers, in the order that the next epoch takes them.
        reduction: Whether a step descends the `"mean"` or the `"sum"` of its batch's losses.
        seed: Decides starting weights, shuffling and dropout.
        progress: Whether to show a bar. By default a terminal or notebook gets one.
    """

    def __init__(
        self,
        model: Module,
        loss: Callable[..., Any] | None = None,
        optimizer: Optimizer | None = None,
        *,
        objective: Callable[..., Any] | None = None,
        batch_size: int | None = 32,
        shuffle: Shuffle = True,
        reduction: str = "mean",
        seed: int = 0,
        progress: bool | None = None,
    ) -> None:
        self.model, self.loss, self.objective = model, loss, objective
        self.optimizer = Adam() if optimizer is None else optimizer
        self.batch_size, self.shuffle, self.reduction = batch_size, shuffle, reduction
        self.seed, self.progress = seed, progress
        self._check_settings()
        self.steps = self.epochs = 0
        """How many updates and whole epochs this trainer has made, over all calls."""
        model.initialize(seed, only_missing=True)
        self._engine: Engine | None = None
        self._traced_for: tuple[Hashable, Surroundings] | None = None
        self._saved_state: dict[StateName, NDArray] = {}
        self._state_owner = (model, type(self.optimizer))
        self._evaluators: dict[Hashable, BatchedFunction] = {}
        self._known_finite: list[weakref.ref[NDArray]] = []

    def train(
        self,
        x: Any,
        y: Any = None,
        epochs: int = 1,
        *,
        sample_weight: Any = None,
        validation: tuple[Any, ...] | float | None = None,
        patience: int | None = None,
        callbacks: Sequence[Callback] = (),
    ) -> History:
        """Train for `epochs` more epochs, and return their history.

        Args:
            x, y: Arrays with one row a sample, or tuples of them. float32 arrays are not copied.
            sample_weight: How much each row counts. Only the ratios matter.
            validation: `(x, y)` or `(x, y, sample_weight)` to score after each epoch, or the share
                of rows to hold out for that.
            patience: Stop when the validation loss has not improved for this many epochs. The
                model ends with the weights of its best epoch, however the training ends.
            callbacks: Each is called as `callback(trainer, history)` after each epoch, and stops
                the training by returning True.
        """
        check_count("epochs", epochs, at_least=0)
        if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
            raise SettingError("callbacks must be a list of functions of (trainer, history).")
        data, held_out = self._datasets(x, y, sample_weight, validation)
        if patience is not None and check_count("patience", patience) and held_out is None:
            raise SettingError("patience needs validation=(x, y), or a share such as 0.1.")
        history, best = History(), _BestWeights(self.model)
        bar = ProgressBar(self.progress, epochs, history)
        try:
            if held_out is None and not callbacks:
                self._advance(data, epochs, history, bar)
                return history
            self._prepare(data)
            if held_out is not None:
                self._evaluate(held_out)  # Bad validation data should not cost an epoch.
            while history.epochs < epochs and not history.stopped_early:
                self._advance(data, 1, history, bar)
                if held_out is not None:
                    history.validation_loss.append(self._evaluate(held_out))
                if patience is not None:
                    best.offer(history.validation_loss[-1])
                    history.stopped_early = best.epochs_since >= patience
                for callback in callbacks:
                    answer: object = callback(self, history)
                    history.stopped_early |= answer is True or answer is np.True_
            return history
        finally:
            best.restore()
            bar.close()

    def train_chunks(self, chunks: Iterable[tuple[Any, Any]]) -> float:
        """Train for one epoch on data that comes as `(x, y)` chunks, and return its mean loss.

        One chunk is held at a time. Batches and shuffling stay within a chunk, so give each a
        whole number of batches.
        """
        engine, kind, total, rows = None, None, 0.0, 0
        try:
            for x, y in chunks:
                data = Dataset.of(x, y, None, self.model.dtype)
                data.check_finite()
                if engine and data.kind == kind and self._capacity(data) <= engine.capacity:
                    engine.step.trace.run_checks(engine.step.batch, data.arrays)
                else:
                    if engine and not engine.store_weights():
                        self._diverged(data, "a weight", 0)
                    engine, kind = self._prepare(data), data.kind
                (losses,) = self._epoch_losses(engine, data, 1, lambda done: None)
                total, rows = total + float(losses[0]) * len(data), rows + len(data)
        except IndexError:
            self._engine = None
            raise
        finally:
            # Unless the engine was discarded, its weights are worth keeping after an error too.
            finite = self._engine is not engine or engine is None or engine.store_weights()
        if not rows:
            raise DataError("There are no chunks to learn from. A generator can be used only once.")
        if not finite:
            self._diverged(data, "a weight", 0)
        self.epochs += 1
        return total / rows

    def evaluate(self, x: Any, y: Any = None, *, sample_weight: Any = None) -> float:
        """The mean loss of these samples, in inference mode."""
        data = Dataset.of(x, y, sample_weight, self.model.dtype)
        data.check_finite()
        return self._evaluate(data)

    def profile(self, x: Any, y: Any = None, *, seconds: float = 0.2) -> Profile:
        """Time each kernel of a training step on this data. The model is left as it was."""
        data, _ = self._datasets(x, y, None, None)
        batch = self._batch_rows(data)
        engine = Engine(self._trace(data), timed=True)
        engine.load_weights(self.seed, self.steps)
        steps = len(data) // batch
        steps = min(steps, engine.workspace.program.steps_between_returns)
        engine.run(data, permutations(len(data), self.seed, 0, 1), np.ones(steps), batch, 0)
        engine.workspace.reset_timers()  # The first steps find cold caches and sleeping threads.
        taken, spent = 0, 0.0
        while not taken or spent < seconds:
            order = permutations(len(data), self.seed, taken, 1)
            started = time.perf_counter()
            taken += len(engine.run(data, order, np.ones(steps), batch, 0))
            spent += time.perf_counter() - started
        return make_profile(*engine.workspace.timers(), 1e6 * spent / taken)

    def __getstate__(self) -> dict[str, Any]:
        state = self._engine.state() if self._engine else self._saved_state
        native: dict[str, Any] = {
            "_engine": None,
            "_traced_for": None,
            "_evaluators": {},
            "_known_finite": [],
        }
        return {**vars(self), **native, "_saved_state": state}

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
        self.optimizer.check()
        self._objective()

    def _objective(self) -> Objective:
        return Objective(self.model, self.loss, self.objective)

    def _datasets(
        self, x: Any, y: Any, sample_weight: Any, validation: Any
    ) -> tuple[Dataset, Dataset | None]:
        dtype = self.model.dtype
        data, held_out = Dataset.of(x, y, sample_weight, dtype), None
        # Scanning a large array takes as long as an epoch on it, so the same one is scanned once.
        # Were NaN written into it since, the loss would show it, and `_diverged` looks again.
        data.check_finite(except_for=self._known_finite)
        self._known_finite = [weakref.ref(array) for array in data.arrays]
        if isinstance(validation, tuple | list) and 1 <= len(validation) <= 3:
            x, y, sample_weight = (*validation, None, None)[:3]
            held_out = Dataset.of(x, y, sample_weight, dtype, "validation ")
            held_out.check_finite()
        elif validation is not None:
            if not isinstance(validation, float):
                raise SettingError("validation must be (x, y), or a share of the rows such as 0.1.")
            count = math.ceil(len(data) * check_number("validation", validation, above=0, below=1))
            if count == len(data):
                raise DataError(
                    f"Holding out {validation} of {count} rows leaves none to train on."
                )
            rows = np.random.default_rng(self.seed).permutation(len(data))
            data, held_out = data.take(np.sort(rows[count:])), data.take(np.sort(rows[:count]))
        return data, held_out

    def _batch_rows(self, data: Dataset) -> int:
        return min(self.batch_size or len(data), len(data))

    def _capacity(self, data: Dataset) -> int:
        """A batch cut short by the data is rounded up, so that few row counts need a compile."""
        rows = self._batch_rows(data)
        unit = 1 << max(rows.bit_length() - 3, 0)
        return min(-(-rows // unit) * unit, self.batch_size or 2 * rows)

    def _trace(self, data: Dataset) -> Step:
        summed = self.reduction == "sum"
        return trace_step(self._objective(), self.optimizer, data, self._capacity(data), summed)

    def _prepare(self, data: Dataset) -> Engine:
        """The engine for this data and today's settings, holding the model's weights."""
        kind = (
            data.kind,
            self._capacity(data),
            (self.reduction, self.batch_size, self.seed),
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
            step = self._trace(data)
            step.trace.run_checks(step.batch, data.arrays)
            state = engine.state() if engine else self._saved_state
            owner = (self.model, type(self.optimizer))
            if owner != self._state_owner:  # One rule's state means nothing to another.
                state, self._state_owner = {}, owner
            engine = self._engine = Engine(step, engine)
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

    def _advance(self, data: Dataset, epochs: int, history: History, bar: ProgressBar) -> None:
        engine = self._prepare(data)
        try:
            for losses in self._epoch_losses(
                engine, data, epochs, lambda done: bar.update(history.epochs + done)
            ):
                history.loss.extend(losses.tolist())
                self.epochs += len(losses)
        except IndexError:  # The step that met a bad index is not to be trusted.
            self._engine = None
            raise
        except (KeyboardInterrupt, SettingError):
            engine.store_weights()
            raise
        if not engine.store_weights():
            self._diverged(data, "a weight")

    def _epoch_losses(
        self, engine: Engine, data: Dataset, epochs: int, report: Callable[[float], None]
    ) -> Iterator[NDArray]:
        """Run epochs in groups, so that short ones cost little Python, and give their losses."""
        rows, batch = len(data), self._batch_rows(data)
        steps_an_epoch = -(-rows // batch)
        stretch = min(engine.workspace.program.steps_between_returns, _MOST_STEPS_AT_ONCE)
        group = max(min(_MOST_ROWS_SHUFFLED_AHEAD // rows, stretch // steps_an_epoch), 1)
        for done in range(0, epochs, group):
            count = min(group, epochs - done)
            order = row_order(batch < rows and self.shuffle, rows, self.seed, self.epochs, count)
            totals = np.zeros(count)
            for first in range(0, count * steps_an_epoch, stretch):
                numbers = self.steps + np.arange(min(stretch, count * steps_an_epoch - first))
                rates = factors(self.optimizer.schedule, numbers)
                losses = engine.run(data, order[first * batch :], rates, batch, first * batch)
                self.steps += len(losses)
                if engine.workspace.stopped:
                    self._diverged(data, "the loss", (first + len(losses) - 1) // steps_an_epoch)
                totals += losses.reshape(count, -1).sum(1, np.float64)
                report((first + len(losses)) / steps_an_epoch)
            yield totals / rows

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

    def _evaluate(self, data: Dataset) -> float:
        objective = self._objective()
        key = (data.kind, id(self.model), id(self.loss), id(self.objective))
        evaluator = self._evaluators.get(key)
        if evaluator is None or not evaluator.current():
            inputs, weighted = data.inputs, data.weighted

            def losses(*batch: Tensor) -> Any:
                return broadcast_to(objective(batch, inputs, weighted), batch[0].shape[:1])

            watched = [self.model, self.loss, self.objective]
            evaluator = BatchedFunction(losses, data.arrays, self.model.dtype, watched)
            self._evaluators = {key: evaluator}
        return float(evaluator(data.arrays).mean(dtype=np.float64))


class _BestWeights:
    """The weights of the epoch with the lowest validation loss so far."""

    def __init__(self, model: Module) -> None:
        self._model = model
        self._arrays: dict[Parameter, NDArray] = {}
        self._loss = math.inf
        self.epochs_since = 0

    def offer(self, loss: float) -> None:
        self.epochs_since += 1
        if loss < self._loss:
            self._loss, self.epochs_since = loss, 0
            self._arrays = {p: p.value.copy() for p in self._model.parameters().values()}

    def restore(self) -> None:
        for parameter, array in self._arrays.items():
            parameter.assign(array)
