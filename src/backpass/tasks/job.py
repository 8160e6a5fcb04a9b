"""A job: all the fits of one command, with their checkpoints and the best model so far.

`learn` finds the job that it runs in, so every kind of data is covered without passing one down.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol

from backpass.train.checkpoints import Checkpoints, State, digest, labelled, with_label
from backpass.train.ranks import current_ranks

if TYPE_CHECKING:
    from backpass.nn.module import Module
    from backpass.tasks.fitted import FittedModel
    from backpass.tasks.plan import Outcome

_current: ContextVar[Job] = ContextVar("job")


class Job:
    def __init__(
        self,
        checkpoints: Checkpoints | None = None,
        announce: Callable[[str], None] = lambda text: None,
    ) -> None:
        self.checkpoints, self.announce = checkpoints, announce
        self.assemble: Callable[[Module, Outcome], FittedModel] | None = None
        """Set by a fit before it learns: how a body that has learned becomes a whole model."""
        self.best: Callable[[], FittedModel] | None = None
        self.unclaimed = bool(checkpoints and checkpoints.files())
        """Whether an earlier command left checkpoints, of which none has been taken up."""

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def offer(self, body: Module, outcome: Outcome, *, finished: bool) -> None:
        """The latest model to finish is the best, and any is better than none."""
        if self.assemble is not None and (finished or self.best is None):
            self.best = functools.partial(self.assemble, body, outcome)


def current_job() -> Job:
    """Outside any job, one that keeps nothing."""
    return _current.get(Job())


class Resumable(Protocol):
    def state(self) -> State: ...

    def set_state(self, state: State) -> None: ...


class Stage:
    """The checkpoint of one training within a job.

    `identity` gives all that decides the training. It is not called until a checkpoint is read or
    written, so a short job pays nothing.
    """

    def __init__(
        self, job: Job, identity: Callable[[], Iterable[Any]], parts: Mapping[str, Resumable]
    ) -> None:
        self._job, self._parts = job, parts
        self._name = functools.cache(lambda: digest(identity()))

    def resume(self) -> None:
        """Under MPI, only the job of rank 0 has checkpoints."""
        state = current_ranks().from_first(self._load())
        if state is not None:
            for label, part in self._parts.items():
                part.set_state(with_label(label, state))

    def _load(self) -> State | None:
        job, checkpoints = self._job, self._job.checkpoints
        if checkpoints is None or not checkpoints.files():
            return None
        state = checkpoints.load(self._name())
        if state is not None:
            job.announce(f"Resuming from {checkpoints.folder}.")
            job.unclaimed = False
        elif job.unclaimed:
            job.announce(f"Starting afresh: {checkpoints.folder} holds no checkpoint of this.")
        return state

    def keep(self, *, finished: bool) -> None:
        """Save if it is time to. Once a job is long, the end of a stage is always kept."""
        checkpoints = self._job.checkpoints
        if checkpoints is not None and (checkpoints.due or (finished and checkpoints.files())):
            state: State = {}
            for label, part in self._parts.items():
                state |= labelled(label, part.state())
            checkpoints.save(self._name(), state)
