"""The processes that train one model together, and the few things that they say to each other."""

from __future__ import annotations

import contextlib
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

from backpass.compiler.cpu.threads import get_threads, set_threads
from backpass.errors import SettingError
from backpass.extras import missing_extra
from backpass.graph.tensor import NDArray

T = TypeVar("T")

_LAUNCH_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
_SECONDS_TO_BE_HEARD = 0.1
"""At an abort, mpiexec drops whatever output it has not yet passed on."""
_LEFT = "(this rank has left)"


class Ranks:
    """`bp.mpi()` gives these. Every rank must make the same calls on them, in the same order.

    Attributes:
        rank: This process's number, from 0.
        size: How many processes there are.
    """

    def __init__(self, communicator: Any = None) -> None:
        self._world = communicator
        self.rank: int = 0 if communicator is None else communicator.rank
        self.size: int = 1 if communicator is None else communicator.size

    @property
    def is_first(self) -> bool:
        """Whether this is rank 0, which reports and saves."""
        return self.rank == 0

    def share(self, rows: int) -> slice:
        """This rank's part of so many rows, when they are shared out evenly and in order."""
        return slice(rows * self.rank // self.size, rows * (self.rank + 1) // self.size)

    def gather(self, value: T) -> list[T]:
        """Every rank's value."""
        values: list[T] = [value] if self.size == 1 else self._world.allgather(value)
        gone = [isinstance(each, str) and each == _LEFT for each in values]
        if any(gone) and not gone[self.rank]:
            raise SettingError(f"Rank {gone.index(True)} has finished, and the others have not.")
        return values

    def from_first(self, value: T) -> T:
        """The value that rank 0 gives."""
        return self.gather(value if self.is_first else None)[0]  # type: ignore[return-value]

    def deal(self, values: list[T]) -> T:
        """This rank's entry in the list that rank 0 gives."""
        return values[0] if self.size == 1 else self._world.scatter(values)

    def agree(self, what: str, value: Any) -> None:
        values = self.gather(value)
        for rank, other in enumerate(values):
            if other != values[0]:
                raise SettingError(
                    f"All ranks need the same {what}, but rank 0 has {values[0]} and rank {rank} "
                    f"has {other}."
                )

    def add_up(self, array: NDArray) -> None:
        """Replace a contiguous array by its sum over the ranks."""
        if self.size > 1:
            self._world.Allreduce(sys.modules["mpi4py.MPI"].IN_PLACE, array)

    def copy_from_first(self, array: NDArray) -> None:
        """Overwrite a contiguous array with that of rank 0."""
        if self.size > 1:
            self._world.Bcast(array)


ALONE = Ranks()
_current: ContextVar[Ranks] = ContextVar("ranks", default=ALONE)
current_ranks = _current.get


def launched_together() -> bool:
    """Whether `mpiexec` started this process as one of several."""
    return any(os.environ.get(name, "1") != "1" for name in _LAUNCH_SIZES)


def _print_traceback(error: BaseException) -> None:
    traceback.print_exception(error)


@contextlib.contextmanager
def mpi(report: Callable[[BaseException], None] = _print_traceback) -> Iterator[Ranks]:
    """Join the other processes that `mpiexec` started. A process on its own is one rank.

    Within the block, estimators train on all ranks, as does a `Trainer` that is given `ranks`. An
    exception that leaves the block is given to `report`, and then ends every rank, since the
    others would wait for this one for ever.
    """
    ranks, threads = Ranks(_world()), get_threads()
    own_threads = _threads_for(ranks)
    if own_threads != threads:
        set_threads(own_threads)
    token = _current.set(ranks)
    try:
        yield ranks
        ranks.gather(_LEFT)
    except BaseException as error:
        if ranks.size > 1:
            try:
                report(error)
                sys.stdout.flush()
                sys.stderr.flush()
                time.sleep(_SECONDS_TO_BE_HEARD)
            finally:
                ranks._world.Abort(1)
                os._exit(1)  # MPICH's abort can return, and the error would then be told twice.
        raise
    finally:
        _current.reset(token)
        if own_threads != threads:
            set_threads(threads)


def _world() -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError):  # mpi4py raises the second if it finds no MPI library.
        raise SettingError(missing_extra("mpi", "Training under mpiexec")) from None
    if launched_together() and MPI.COMM_WORLD.size == 1:
        raise SettingError(
            "This mpiexec belongs to another MPI than the one that mpi4py uses, so each process "
            "would train alone. Use the mpiexec in this Python environment."
        )
    return MPI.COMM_WORLD


def _threads_for(ranks: Ranks) -> int:
    """Ranks that may run on the same cores share them out, as threads that wait would spin."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    place = (sys.modules["mpi4py.MPI"].Get_processor_name(), cores)
    count = len(cores) if cores else os.cpu_count() or 1
    return min(get_threads(), max(count // ranks.gather(place).count(place), 1))
