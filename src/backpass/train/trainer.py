"""The trainer: epochs, validation and stopping in Python, around steps in native code."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from backpass.compiler.captures import Surroundings
from backpass.errors import DataError, DivergenceError, SettingError
from backpass.formats.model_file import PathLike
from backpass.graph.tensor import NDArray
from backpass.nn.module import Module
from backpass.optim import Adam, Optimizer
from backpass.optim.schedules import factors
from backpass.settings import check_count, check_number
from backpass.train.checkpoints import Checkpoints, State, digest, labelled, with_label
from backpass.train.dataset import Dataset
from backpass.train.engine import Engine
from backpass.train.history import History
from backpass.train.objective import Objective
from backpass.train.order import Shuffle
from backpass.train.parallel import ParallelEngine
from backpass.train.partners import Sampler, with_partners
from backpass.train.profile import Profile, profile_step
from backpass.train.progress import ProgressBar
from backpass.train.ranks import ALONE, Ranks
from backpass.train.run import Run, RunCheckpoint
from backpass.train.selection import pool_batches, select
from backpass.train.shards import Shard, shard_of
from backpass.train.step import Exchange, StateName, Step, trace_step
from backpass.train.stretches import Stretch, cut_epochs
from backpass.train.truncation import cut_into_windows
from backpass.train.validation import Evaluator, hold_out

Callback = Callable[["Trainer", History], bool | None]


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
        sampler: Draws partners for each row, like `samplers.triplets`. In the objective's batch,
            each array is then followed by its partners' rows.
        truncate: Backpropagate through windows of this many time steps, and carry the recurrent
            layers' states from each window to the next.
        selectivity: Above 0, backpropagate only 1 / (1 + selectivity) of the rows, favouring those
            with a high loss.
        reduction: Whether a step descends the `"mean"` or the `"sum"` of its batch's losses.
        seed: Decides starting weights, shuffling and dropout.
        progress: Whether to show a bar. By default a terminal or notebook gets one.
        ranks: From `bp.mpi()`. Each rank then passes its own shard of the data, and `batch_size`
            counts the rows of all ranks.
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
        sampler: Sampler | None = None,
        truncate: int | None = None,
        selectivity: float = 0.0,
        reduction: str = "mean",
        seed: int = 0,
        progress: bool | None = None,
        ranks: Ranks = ALONE,
    ) -> None:
        self.model, self.loss, self.objective = model, loss, objective
        self.optimizer = Adam() if optimizer is None else optimizer
        self.batch_size, self.shuffle, self.reduction = batch_size, shuffle, reduction
        self.sampler, self.truncate, self.selectivity = sampler, truncate, selectivity
        self.seed, self.progress, self.ranks = seed, progress, ranks
        self._check_settings()
        self.steps = self.epochs = 0
        """How many updates and whole epochs this trainer has made, over all calls."""
        model.initialize(seed, only_missing=True)
        self._engine: Engine | None = None
        self._traced_for: tuple[Hashable, Surroundings] | None = None
        self._saved_state: dict[StateName, NDArray] = {}
        self._state_owner = (model, type(self.optimizer))
        self._evaluator = Evaluator()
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
        checkpoint: PathLike | Checkpoints | None = None,
        row_numbers: Any = None,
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
            checkpoint: A folder in which to keep progress. The same call, on the same data and
                from the same start, carries on from there and ends with the same bits.
            row_numbers: With `ranks`, the places of this shard's rows among all the rows. By
                default the shards stand end to end.
        """
        check_count("epochs", epochs, at_least=0)
        if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
            raise SettingError("callbacks must be a list of functions of (trainer, history).")
        plan = (epochs, self.batch_size, self.seed, self.steps, patience, len(callbacks))
        self.ranks.agree("epochs, batch size, seed, steps taken, patience and callbacks", plan)
        self.ranks.agree("options", (validation is None, checkpoint is None))
        data, held_out = self._datasets(x, y, sample_weight, validation, row_numbers)
        if patience is not None and check_count("patience", patience) and held_out is None:
            raise SettingError("patience needs validation=(x, y), or a share such as 0.1.")
        run, saver = Run(self), None
        history, best = run.history, run.best
        if checkpoint is not None:
            folder = checkpoint if isinstance(checkpoint, Checkpoints) else Checkpoints(checkpoint)
            names = [getattr(each, "__name__", type(each).__name__) for each in callbacks]
            more = [patience, names, *(held_out.arrays if held_out else ())]
            saver = RunCheckpoint(folder, self, data, epochs, more)
            saver.resume(run)
        at_once = 1 if held_out is not None or callbacks else epochs
        bar = ProgressBar(self.ranks.is_first and self.progress, epochs, history)
        try:
            if held_out is not None or callbacks or saver or not epochs:
                self._prepare(data)
            if held_out is not None:
                self._evaluate(held_out)  # Bad validation data should not cost an epoch.
            while history.epochs < epochs and not history.stopped_early:
                self._advance(data, min(at_once, epochs - history.epochs), run, bar, saver)
                if held_out is not None:
                    history.validation_loss.append(self._evaluate(held_out))
                if patience is not None:
                    best.offer(history.validation_loss[-1])
                    history.stopped_early = best.epochs_since >= patience
                for callback in callbacks:
                    answer: object = callback(self, history)
                    history.stopped_early |= answer is True or answer is np.True_
                history.stopped_early = any(self.ranks.gather(history.stopped_early))
            if saver is not None:
                saver.save(run)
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
                data = shard_of(self.ranks, x, y, None, self.model.dtype)
                data.check_finite()
                data = self._arranged(data)
                if engine and data.kind == kind and self._capacity(data) <= engine.capacity:
                    engine.step.trace.run_checks(engine.step.batch, data.arrays)
                else:
                    if engine and not engine.store_weights():
                        self._diverged(data, "a weight", 0)
                    engine, kind = self._prepare(data), data.kind
                for stretch in self._stretches(engine, data, 1, 0):
                    total += float(self._take_steps(engine, data, stretch).sum(dtype=np.float64))
                rows += data.samples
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
        data = shard_of(self.ranks, x, y, sample_weight, self.model.dtype)
        data.check_finite()
        return self._evaluate(data)

    def profile(self, x: Any, y: Any = None, *, seconds: float = 0.2) -> Profile:
        """Time each kernel of a training step on this data. The model is left as it was."""
        data, _ = self._datasets(x, y, None, None)
        data = data.own if isinstance(data, Shard) else data
        return profile_step(self._trace(data), data, self._batch_rows(data), self.seed, seconds)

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
        native: dict[str, Any] = {
            "_engine": None,
            "_traced_for": None,
            "_evaluator": Evaluator(),
            "_known_finite": [],
            "ranks": ALONE,
        }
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
        return Objective(self.model, self.loss, self.objective)

    def _datasets(
        self, x: Any, y: Any, sample_weight: Any, validation: Any, row_numbers: Any = None
    ) -> tuple[Dataset, Dataset | None]:
        dtype = self.model.dtype
        data = shard_of(self.ranks, x, y, sample_weight, dtype, row_numbers=row_numbers)
        # Scanning a large array takes as long as an epoch on it, so the same one is scanned once.
        # Were NaN written into it since, the loss would show it, and `_diverged` looks again.
        data.check_finite(except_for=self._known_finite)
        self._known_finite = [weakref.ref(array) for array in data.arrays]
        data, held_out = hold_out(data, validation, dtype, self.seed, self.ranks)
        return self._arranged(data), held_out

    def _arranged(self, data: Dataset) -> Dataset:
        if self.truncate is not None:
            return cut_into_windows(data, check_count("truncate", self.truncate), self.model)
        return data if self.sampler is None else with_partners(data, self.sampler, self.seed)

    def _batch_rows(self, data: Dataset) -> int:
        return min(self.batch_size or len(data), len(data))

    def _capacity(self, data: Dataset) -> int:
        """A batch cut short by the data is rounded up, so that few row counts need a compile."""
        rows = self._batch_rows(data)
        unit = 1 << max(rows.bit_length() - 3, 0)
        return min(-(-rows // unit) * unit, self.batch_size or 2 * rows)

    def _trace(self, data: Dataset, exchange: Exchange | None = None) -> Step:
        capacity, summed = self._capacity(data), self.reduction == "sum"
        return trace_step(self._objective(), self.optimizer, data, capacity, summed, exchange)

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
            step = self._trace(data, Exchange(self.model.dtype) if self.ranks.size > 1 else None)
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

    def _advance(
        self, data: Dataset, epochs: int, run: Run, bar: ProgressBar, saver: RunCheckpoint | None
    ) -> None:
        engine = self._prepare(data)
        try:
            for stretch in self._stretches(engine, data, epochs, run.steps_into_epoch):
                if saver is not None and saver.checkpoints.due and engine.store_weights():
                    saver.save(run)
                run.record(stretch, self._take_steps(engine, data, stretch), data.samples)
                self.epochs += stretch.epochs
                bar.update(run.history.epochs + run.steps_into_epoch / stretch.steps_an_epoch)
        except IndexError:  # The step that met a bad index is not to be trusted.
            self._engine = None
            raise
        except (KeyboardInterrupt, SettingError):
            self.steps += engine.steps_since(self.steps)
            engine.store_weights()
            raise
        if not engine.store_weights():
            self._diverged(data, "a weight")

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
        losses = self._evaluator.each(self._objective(), data.gather(pool))
        rng = np.random.default_rng([self.seed, self.steps])
        kept = pool[select(losses, self.selectivity, stretch.batch, rng)]
        chosen = replace(stretch, order=kept, steps=-(-len(kept) // stretch.batch))
        # Placed at the end of an epoch, so that native code stops short at their last row.
        self._run(engine, data, chosen, len(data) - len(kept))
        return losses

    def _run(self, engine: Engine, data: Dataset, stretch: Stretch, position: int) -> NDArray:
        rates = factors(self.optimizer.schedule, self.steps + np.arange(stretch.steps))
        first = stretch.first
        losses = engine.run(data, stretch.order, rates, stretch.batch, position)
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

    def _evaluate(self, data: Dataset) -> float:
        if self.sampler is not None:  # The same partners every time, so that scores compare.
            data = self._arranged(data)
            data = data.gather(data.order(False, len(data), self.seed, 0, 1))
        return self._evaluator(self._objective(), data)
