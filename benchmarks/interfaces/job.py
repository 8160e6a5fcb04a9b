"""What a file of jobs is written with."""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

SIDES = ("backpass", "usual")
Work = Callable[[], object] | list[str]
"""A call to time, or a command to time as a whole process."""


@dataclass(frozen=True)
class Case:
    size: int
    seed: int
    folder: Path
    """For inputs and outputs. All jobs share it."""


@dataclass(frozen=True)
class Job:
    """Each side takes a case, does what should not be timed, and returns the work.

    A side is called first in the main process, so any `kept` file is there before a timed one
    starts. The job is run at `size` and at ten times that.
    """

    name: str
    size: int
    backpass: Callable[[Case], Work]
    usual: Callable[[Case], Work] | None = None

    @classmethod
    def of_both(cls, name: str, size: int, side: Callable[..., Work], **options: object) -> "Job":
        """From one function, `side(which, case, **options)`, that serves each of `SIDES`."""
        return cls(name, size, *(functools.partial(side, which, **options) for which in SIDES))


def kept(suffix: str) -> Callable[[Callable[..., object]], Callable[..., Path]]:
    """Turn `write(path, case, *sizes)` into `path_of(case, *sizes)`, which writes only once."""

    def decorate(write: Callable[..., object]) -> Callable[..., Path]:
        @functools.wraps(write)
        def path_of(case: Case, *sizes: object) -> Path:
            name = "-".join(map(str, (write.__name__, case.seed, *sizes))) + suffix
            path, unfinished = case.folder / name, case.folder / f"unfinished-{name}"
            if not path.exists():
                write(unfinished, case, *sizes)
                unfinished.rename(path)
            return path

        return path_of

    return decorate


def python_module(module: str, *arguments: object) -> list[str]:
    return [sys.executable, "-m", module, *map(str, arguments)]


backpass_command = functools.partial(python_module, "backpass.cli")
