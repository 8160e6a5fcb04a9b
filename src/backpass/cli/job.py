"""Running a long command so that neither Ctrl-C nor a kill loses its work."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

import typer

from backpass.cli.text import INTERRUPTED, note
from backpass.compiler.cpu.cache import cache_folder
from backpass.errors import SettingError
from backpass.settings import check_number
from backpass.tasks.job import Job
from backpass.tasks.saving import save
from backpass.train.checkpoints import Checkpoints, digest
from backpass.train.ranks import current_ranks


@contextlib.contextmanager
def long_job(output: Path | None, wanted: bool, every: float | None) -> Iterator[None]:
    """Checkpoints last until the block has ended well, so save the model within it."""
    if every is not None:
        check_number("--checkpoint-every", every, at_least=0)
    if not current_ranks().is_first:
        output, wanted = None, False
    job = Job(_checkpoints(output, every) if wanted else None, note)
    try:
        with job.running():
            yield
    except KeyboardInterrupt:
        note("Interrupted.")
        if output is not None and job.best is not None:
            path = _spare_earlier_file(output)
            save(job.best(), path)
            note(f"Saved the best model so far as {path}.")
        if job.checkpoints is not None and job.checkpoints.files():
            note("Run the same command again to carry on.")
        raise typer.Exit(INTERRUPTED) from None
    if job.checkpoints is not None:
        job.checkpoints.remove()


def _checkpoints(output: Path | None, every: float | None) -> Checkpoints | None:
    path = output and output.expanduser()
    if path is not None and (path.is_file() or not path.exists()):
        return Checkpoints(path.with_name(f"{path.name}.checkpoints"), every=every)
    command = digest([str(Path.cwd()), *sys.argv[1:]])
    with contextlib.suppress(SettingError):  # A read-only cache must not stop a command.
        return Checkpoints(cache_folder() / f"{command}.checkpoints", every=every)
    return None


def _spare_earlier_file(output: Path) -> Path:
    """A half-trained model must not replace a finished one."""
    if output.expanduser().is_file():
        return output.with_name(f"{output.stem}.interrupted{output.suffix}")
    return output
