"""The timing, as it runs in a new process that has imported next to nothing."""

import importlib
import re
import resource
import subprocess
import time
import warnings
from collections.abc import Callable
from pathlib import Path

from benchmarks.interfaces.job import Case
from benchmarks.stopwatch import seconds

_MOST_REPEATS = 200


def call(module: str, name: str, side: str, case: Case, patience: float) -> dict[str, float]:
    """The first call, the best of `patience` seconds of later ones, and the memory they added."""
    warnings.simplefilter("ignore")
    job = next(job for job in importlib.import_module(module).JOBS if job.name == name)
    work = getattr(job, side)(case)
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
    before = _peak_mib()
    first = seconds(work)
    added = _peak_mib() - before
    return {"first": first, "again": _best(work, first, patience), "mib": added}


def command(arguments: list[str], patience: float) -> dict[str, float]:
    """The same for a whole process, with all of its memory."""

    def work() -> None:
        finished = subprocess.run(arguments, capture_output=True, text=True)
        if finished.returncode:
            raise SystemExit(finished.stderr)

    first = seconds(work)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    return {"first": first, "again": _best(work, first, patience), "mib": peak}


def _best(work: Callable[[], object], first: float, patience: float) -> float:
    times, deadline = [first], time.perf_counter() + patience
    while time.perf_counter() < deadline and len(times) <= _MOST_REPEATS:
        times.append(seconds(work))
    return min(times)


def _peak_mib() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
