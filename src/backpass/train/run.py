"""How far one `train` call has come, and keeping that in a checkpoint."""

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
from backpass.train.history import History
from backpass.train.shards import Shard
from backpass.train.stretches import Stretch
from backpass.train.validation import BestWeights

if TYPE_CHECKING:
    from backpass.train.trainer import Trainer

_SCHEDULE_SAMPLES = 2048


class Run:
    """The epochs finished, the best of them, and the steps taken in the one under way."""

    def __init__(self, trainer: Trainer) -> None:
        self.history, self.best = History(), BestWeights(trainer.model)
        self.steps_into_epoch, self._total = 0, 0.0

    def record(self, stretch: Stretch, losses: NDArray, rows: int) -> None:
        totals = self._total + losses.reshape(stretch.epochs or 1, -1).sum(1, np.float64)
        if stretch.epochs:
            self.history.loss.extend((totals / rows).tolist())
            self.steps_into_epoch, self._total = 0, 0.0
        else:
            self.steps_into_epoch, self._total = stretch.first + stretch.steps, float(totals[0])

    def state(self) -> State:
        counts = {"steps": self.steps_into_epoch, "since_best": self.best.epochs_since}
        losses = {"total": self._total, "least": self.best.loss}
        own = labelled("run", {**vars(self.history), **counts, **losses})
        return own | labelled("best", self.best.arrays)

    def set_state(self, state: State) -> None:
        own = {name: array.tolist() for name, array in with_label("run", state).items()}
        vars(self.history).update({name: own[name] for name in vars(self.history)})
        self.steps_into_epoch, self._total = own["steps"], own["total"]
        self.best.loss, self.best.epochs_since = own["least"], own["since_best"]
        self.best.arrays = with_label("best", state)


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
        steps = max(epochs * -(-len(data) // (trainer.batch_size or len(data))) - 1, 0)
        sampled = np.unique(np.linspace(0, min(steps, 2**53), _SCHEDULE_SAMPLES).astype(np.int64))
        self._sampled_steps = trainer.steps + sampled
        start = [array for _, array in sorted(trainer.state().items())]
        arrangement = data.order(False, len(data), trainer.seed, 0, 1)  # Of partners or windows.
        self._name = digest([self._settings(), *start, *data.arrays, arrangement, epochs, *more])
        if isinstance(data, Shard):
            self._name = digest(data.ranks.gather(digest([self._name, data.places])))

    def resume(self, run: Run) -> None:
        trainer, ranks = self._trainer, self._trainer.ranks
        state = ranks.from_first(self.checkpoints.load(self._name) if ranks.is_first else None)
        if state is None:
            if ranks.is_first and not trainer.steps and self.checkpoints.files():
                warnings.warn(
                    f"Starting afresh: the checkpoints in {self.checkpoints.folder} are of other "
                    "data, weights or settings.",
                    stacklevel=3,
                )
            return
        for name, number in with_label("optimizer", state).items():
            if getattr(trainer.optimizer, name) != number:
                setattr(trainer.optimizer, name, number.item())
        if state["settings"].tobytes().hex() != self._settings():
            raise SettingError(
                f"The run in {self.checkpoints.folder} cannot be resumed: a callback had changed "
                "more than the optimizer's numbers. Delete the folder, and make such changes "
                "between calls of train."
            )
        trainer.set_state(with_label("trainer", state))
        run.set_state(state)
        # A user's shuffle is brought to where it was by being asked again.
        if callable(trainer.shuffle):
            batch = min(trainer.batch_size or len(self._data), len(self._data))
            for _ in range(run.history.epochs):
                self._data.order(trainer.shuffle, batch, trainer.seed, 0, 1)

    def save(self, run: Run) -> None:
        if not self._trainer.ranks.is_first:
            return
        options = vars(self._trainer.optimizer).items()
        state = {
            **run.state(),
            **labelled("trainer", self._trainer.state()),
            **labelled("optimizer", {name: x for name, x in options if isinstance(x, Real)}),
            "settings": np.frombuffer(bytes.fromhex(self._settings()), np.uint8),
        }
        self.checkpoints.save(self._name, state)

    def _settings(self) -> str:
        trainer = self._trainer
        rates = factors(trainer.optimizer.schedule, self._sampled_steps)
        return digest([trainer.fingerprint(self._data), rates])
