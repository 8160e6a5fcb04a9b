"""The memory and the compile time that one case costs a process that has only done its imports."""

import multiprocessing
import os
import pkgutil
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor

from benchmarks import stopwatch
from benchmarks.layers.cases import Case
from benchmarks.results import Record


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def _train_twice(factory: str, case: Case, cache: str) -> Record:
    os.environ["BACKPASS_CACHE_DIR"] = cache
    before = _peak_megabytes()
    first = stopwatch.prepare(factory, case)
    start, end = stopwatch.span(factory, 1)
    assert first is not None
    return {"megabytes": _peak_megabytes() - before, "compile": max(first - (end - start), 0)}


def load(factory: str, imports: str) -> Record:
    """Do the imports, and give the memory that they take."""
    pkgutil.resolve_name(factory)
    pkgutil.resolve_name(imports)
    return {"megabytes": _peak_megabytes()}


def measure(factory: str, case: Case) -> Record:
    """The growth of peak resident memory, and how much longer the first epoch is than the next."""
    fork = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as cache, ProcessPoolExecutor(1, fork) as pool:
        return pool.submit(_train_twice, factory, case, cache).result()
