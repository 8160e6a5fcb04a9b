"""The trainer: epochs, validation and stopping in Python, around steps in native code."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from backpass.errors import DataError, SettingError
from backpass.formats.model_file import PathLike
from backpass.graph.tensor import NDArray
from backpass.nn.module import Module
from backpass.optim import Adam, Optimizer
from backpass.settings import check_count
from backpass.train.checkpoints import Checkpoints
from backpass.train.dataset import Dataset
from backpass.train.history import History
from backpass.train.order import Shuffle
from backpass.train.partners import Sampler, with_partners
from backpass.train.profile import Profile, profile_step
from backpass.train.progress import ProgressBar
from backpass.train.ranks import ALONE, Ranks
from backpass.train.resuming import ChunksCheckpoint, RunCheckpoint
from backpass.train.run import Run
from backpass.train.shards import Shard, shard_of
from backpass.train.stepper import Stepper
from backpass.train.truncation import cut_into_windows
from backpass.train.validation import hold_out

Callback = Callable[["Trainer", History], bool | None]


def _as_checkpoints(given: PathLike | Checkpoints) -> Checkpoints:
    return given if isinstance(given, Checkpoints) else Checkpoints(given)


class Trainer(Stepper):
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
        super().__init__()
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
        run, saver = Run(self.model), None
        history, best = run.history, run.best
        if checkpoint is not None:
            names = [getattr(each, "__name__", type(each).__name__) for each in callbacks]
            more = [patience, names, *(held_out.arrays if held_out else ())]
            saver = RunCheckpoint(_as_checkpoints(checkpoint), self, data, epochs, more)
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

    def train_chunks(
        self, chunks: Iterable[tuple[Any, Any]], *, checkpoint: PathLike | Checkpoints | None = None
    ) -> float:
        """Train for one epoch on data that comes as `(x, y)` chunks, and return its mean loss.

        One chunk is held at a time. Batches and shuffling stay within a chunk, so give each a
        whole number of batches. With `checkpoint`, progress is kept between chunks, and a resumed
        call reads past those that it has learned from.
        """
        saver = None if checkpoint is None else ChunksCheckpoint(_as_checkpoints(checkpoint), self)
        engine, kind, total, rows = None, None, 0.0, 0
        try:
            for data in map(self._chunk, chunks):
                is_done = saver is not None and saver.is_done(data)
                if engine and data.kind == kind and self._capacity(data) <= engine.capacity:
                    engine.step.trace.run_checks(engine.step.batch, data.arrays)
                else:
                    if engine and not engine.store_weights():
                        self._diverged(data, "a weight", 0)
                    engine, kind = self._prepare(data), data.kind
                rows += data.samples
                if saver is not None and is_done:
                    total = saver.resumed_loss
                    continue
                for stretch in self._stretches(engine, data, 1, 0):
                    total += float(self._take_steps(engine, data, stretch).sum(dtype=np.float64))
                if saver is not None and saver.checkpoints.due and engine.store_weights():
                    saver.save(total)
        finally:
            # Unless the engine was discarded, its weights are worth keeping after an error too.
            finite = self._engine is not engine or engine is None or engine.store_weights()
        if not rows:
            raise DataError("There are no chunks to learn from. A generator can be used only once.")
        if not finite:
            self._diverged(data, "a weight", 0)
        if saver is not None:
            saver.save(total)
        self.epochs += 1
        return total / rows

    def evaluate(self, x: Any, y: Any = None, *, sample_weight: Any = None) -> float:
        """The mean loss of these samples, in inference mode.

        A loss in which the rows affect each other is worked out in batches, as in training.
        """
        data = shard_of(self.ranks, x, y, sample_weight, self.model.dtype)
        data.check_finite()
        return self._evaluate(data)

    def profile(self, x: Any, y: Any = None, *, seconds: float = 0.2) -> Profile:
        """Time each kernel of a training step on this data. The model is left as it was."""
        data, _ = self._datasets(x, y, None, None)
        data = data.own if isinstance(data, Shard) else data
        return profile_step(self._trace(data), data, self._batch_rows(data), self.seed, seconds)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_known_finite": []}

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

    def _chunk(self, pair: Any) -> Dataset:
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise DataError("Each chunk must be a pair (x, y), as in train_chunks([(x, y), ...]).")
        data = shard_of(self.ranks, pair[0], pair[1], None, self.model.dtype)
        data.check_finite()
        return self._arranged(data)

    def _arranged(self, data: Dataset) -> Dataset:
        if self.truncate is not None:
            return cut_into_windows(data, check_count("truncate", self.truncate), self.model)
        return data if self.sampler is None else with_partners(data, self.sampler, self.seed)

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
        except (KeyboardInterrupt, SettingError):
            self.steps += engine.steps_since(self.steps)
            engine.store_weights()
            raise
        if not engine.store_weights():
            self._diverged(data, "a weight")

    def _evaluate(self, data: Dataset) -> float:
        if self.sampler is not None:  # The same partners every time, so that scores compare.
            data = self._arranged(data)
            data = data.gather(data.order(False, len(data), self.seed, 0, 1))
        return self._evaluator(self._objective(), data, self.batch_size)
