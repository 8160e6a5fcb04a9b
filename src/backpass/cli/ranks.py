"""Running `backpass train` under `mpiexec`, where rank 0 alone speaks and saves."""

from __future__ import annotations

import contextlib
import io
import sys
import time
import traceback
from collections.abc import Iterator
from pathlib import Path

import typer

from backpass.cli.text import note
from backpass.errors import BackpassError, SettingError

_SECONDS_FOR_RANK_0 = 2.0


@contextlib.contextmanager
def on_all_ranks(command: str) -> Iterator[None]:
    from backpass.train.ranks import launched_together, mpi

    if not launched_together():
        yield
        return
    from backpass.train.checkpoints import digest

    if command != "train":
        raise SettingError(
            f"Only train shares its work among ranks. Run {command} without mpiexec, or each "
            "rank would repeat it."
        )
    with mpi(_report) as ranks:
        ranks.agree("command (by its digest)", digest(sys.argv[1:]))
        with contextlib.ExitStack() as silence:
            if not ranks.is_first:
                silence.enter_context(contextlib.redirect_stdout(io.StringIO()))
                silence.enter_context(contextlib.redirect_stderr(io.StringIO()))
            yield


def check_all_ranks_can_read(*sources: str | None) -> None:
    """A pipe's rows reach one rank, and the others would wait for theirs for ever."""
    for source in filter(None, sources):
        if Path(source).is_fifo():
            raise SettingError(
                f"{source} is a pipe, but under mpiexec every rank reads the data. Save it as a "
                "file first."
            )


def _report(error: BaseException) -> None:
    from backpass.train.ranks import current_ranks

    ranks = current_ranks()
    if not ranks.is_first:
        # Most mistakes stop every rank, and rank 0 then ends the job with a single message.
        time.sleep(_SECONDS_FOR_RANK_0)
    if isinstance(error, BackpassError | OSError):
        note(f"Error{'' if ranks.is_first else f' on rank {ranks.rank}'}: {error}")
    elif isinstance(error, typer.TyperException):
        note(f"Error: {error}")
    elif not isinstance(error, typer.Exit | KeyboardInterrupt):
        traceback.print_exception(error)
