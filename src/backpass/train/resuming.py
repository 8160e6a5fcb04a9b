"""Saving a call of `train` or `train_chunks` under way, and carrying on from there."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from backpass.errors import SettingError
from backpass.graph.tensor import NDArray
from backpass.optim.schedules import factors
from backpass.train.checkpoints import Checkpoints, State, digest, labelled, with_label
from backpass.train.dataset import Dataset
from backpass.train.run import Run
from backpass.train.shards import Shard

if TYPE_CHECKING:
    from backpass.train.trainer import Trainer

_SCHEDULE_SAMPLES = 2048


def _starting_point(trainer: Trainer) -> list[NDArray]:
    return [array for _, array in sorted(trainer.state().items())]


def _sampled_steps(first: int, count: int) -> NDArray:
    """The steps at which two schedules are compared."""
    last = min(max(count - 1, 0), 2**53)
    return first + np.unique(np.linspace(0, last, _SCHEDULE_SAMPLES).astype(np.int64))


def _load(checkpoints: Checkpoints, name: str, trainer: Trainer) -> State | None:
    ranks = trainer.ranks
    state: State | None = ranks.from_first(checkpoints.load(name) if ranks.is_first else None)
    if state is None and ranks.is_first and not trainer.steps and checkpoints.files():
        warnings.warn(
            f"Starting afresh: the checkpoints in {checkpoints.folder} are of other data, weights "
            "or settings.",
            stacklevel=4,
        )
    return state


def _replay_shuffle(trainer: Trainer, data: Dataset, epochs: int) -> None:
    """Bring a user's shuffle to where it was, by asking it again."""
    if callable(trainer.shuffle):
        batch = min(trainer.batch_size or len(data), len(data))
        for _ in range(epochs):
            data.order(trainer.shuffle, batch, trainer.seed, 0, 1)


class RunCheckpoint:
    """The checkpoint of one `train` call. `more` is whatever else decides how the call ends."""

    def __init__(
        self,
        checkpoints: Checkpoints,
        trainer: Trainer,
        data: Dataset,
        epochs: int,
        more: Iterable[Any],
    ) -> None:
        self.checkpoints, self._trainer, self._data = checkpoints, trainer, data
        steps = epochs * -(-len(data) // (trainer.batch_size or len(data)))
        self._sampled_steps, start = _sampled_steps(trainer.steps, steps), _starting_point(trainer)
        arrangement = data.order(False, len(data), trainer.seed, 0, 1)  # Of partners or windows.
        self._name = digest([self._settings(), *start, *data.arrays, arrangement, epochs, *more])
        if isinstance(data, Shard):
            self._name = digest(data.ranks.gather(digest([self._name, data.places])))

    def resume(self, run: Run) -> None:
        trainer = self._trainer
        state = _load(self.checkpoints, self._name, trainer)
        if state is None:
            return
        for name, number in with_label("optimizer", state).items():
            if getattr(trainer.optimizer, name) != number:
                setattr(trainer.optimizer, name, number.item())
        if not np.array_equal(state["settings"], _as_array(self._settings())):
            raise SettingError(
                f"The run in {self.checkpoints.folder} cannot be resumed: a callback had changed "
                "more than the optimizer's numbers. Delete the folder, and make such changes "
                "between calls of train."
            )
        trainer.set_state(with_label("trainer", state))
        run.set_state(state)
        _replay_shuffle(trainer, self._data, run.history.epochs)

    def save(self, run: Run) -> None:
        if not self._trainer.ranks.is_first:
            return
        options = vars(self._trainer.optimizer).items()
        state = {
            **run.state(),
            **labelled("trainer", self._trainer.state()),
            **labelled("optimizer", {name: x for name, x in options if isinstance(x, Real)}),
            "settings": _as_array(self._settings()),
        }
        self.checkpoints.save(self._name, state)

    def _settings(self) -> str:
        trainer = self._trainer
        rates = factors(trainer.optimizer.schedule, self._sampled_steps)
        return digest([trainer.fingerprint(self._data), rates])


class ChunksCheckpoint:
    """The checkpoint of one `train_chunks` call.

    Only the first chunk is at hand to name it. The others that it has learned from are read again
    on resuming, and compared by their digest.
    """

    def __init__(self, checkpoints: Checkpoints, trainer: Trainer) -> None:
        self.checkpoints, self._trainer = checkpoints, trainer
        self._start, self._first_step = trainer.state(), trainer.steps
        self._name = self._chunks_digest = ""
        self._chunks_read = 0
        self._resumed: State = {}

    @property
    def resumed_loss(self) -> float:
        """The summed loss of all the chunks that are done."""
        return float(self._resumed["loss"])

    def is_done(self, chunk: Dataset) -> bool:
        """Take note of the next chunk, and tell whether the checkpoint has learned from it."""
        trainer = self._trainer
        own = digest([self._chunks_digest, *chunk.arrays])
        self._chunks_digest = digest(trainer.ranks.gather(own))
        self._chunks_read += 1
        if self._chunks_read == 1:
            start = _starting_point(trainer)
            self._name = digest([trainer.fingerprint(chunk), *start, self._chunks_digest])
            self._resumed = _load(self.checkpoints, self._name, trainer) or {}
            if self._resumed:
                trainer.set_state(with_label("trainer", self._resumed))
        if self._chunks_read > self._resumed.get("chunks", 0):
            return False
        _replay_shuffle(trainer, chunk, 1)
        if self._chunks_read == self._resumed["chunks"]:
            self._check_the_same()
        return True

    def save(self, loss: float) -> None:
        """`loss` is the sum over all the chunks so far."""
        if self._chunks_read <= self._resumed.get("chunks", 0):
            self._check_the_same()  # The chunks may have run out too soon.
        elif self._trainer.ranks.is_first:
            progress = {"chunks": self._chunks_read, "loss": loss}
            state = {name: np.asarray(value) for name, value in progress.items()}
            state["so_far"] = _as_array(self._so_far())
            self.checkpoints.save(self._name, state | labelled("trainer", self._trainer.state()))

    def _so_far(self) -> str:
        steps = _sampled_steps(self._first_step, self._trainer.steps - self._first_step)
        return digest([self._chunks_digest, factors(self._trainer.optimizer.schedule, steps)])

    def _check_the_same(self) -> None:
        if not np.array_equal(self._resumed["so_far"], _as_array(self._so_far())):
            self._trainer.set_state(self._start)
            raise SettingError(
                f"The run in {self.checkpoints.folder} cannot be resumed: it had other chunks "
                "after the first, or another schedule. Delete the folder to start afresh."
            )


def _as_array(name: str) -> NDArray:
    """A digest in the form that a checkpoint can hold."""
    return np.frombuffer(bytes.fromhex(name), np.uint8)
