"""Long-lived processes, one a contender, so that no library shares threads with another."""

import os
import pickle
import pkgutil
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

ROOT = Path(__file__).parent.parent
ALL_CORES = len(os.sched_getaffinity(0))
# These would hold NumPy's BLAS below what the machine can do.
BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def environment(cores: int, extra: Mapping[str, str]) -> dict[str, str]:
    """The variables of a process that may run `cores` threads."""
    inherited = {name: value for name, value in os.environ.items() if name not in BLAS_OVERRIDES}
    threads = dict.fromkeys(
        ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(cores)
    )
    return {**inherited, **threads, **extra}


def pinned_python(cores: int) -> list[str]:
    """The command that starts Python on the first `cores` of the cores this process may use."""
    chosen = sorted(os.sched_getaffinity(0))[:cores]
    return ["taskset", "--cpu-list", ",".join(map(str, chosen)), sys.executable]


class Worker:
    """A process pinned to some cores, which runs functions on request and is idle otherwise."""

    def __init__(self, cores: int, variables: Mapping[str, str] | None = None) -> None:
        self._process = subprocess.Popen(
            [*pinned_python(cores), "-m", "benchmarks.workers"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment(cores, variables or {}),
            cwd=ROOT,
        )

    def call(self, function: str, *arguments: object) -> Any:
        """Run `"module:name"` there. Going by name keeps the peers' imports out of this process."""
        assert self._process.stdin and self._process.stdout
        pickle.dump((function, arguments), self._process.stdin)
        self._process.stdin.flush()
        try:
            return pickle.load(self._process.stdout)
        except EOFError:
            raise SystemExit(f"{function} failed in its process; see the error above.") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.kill()
        self._process.communicate()


def _wait_until_idle() -> None:
    """Thread pools spin for a while after a job, which would slow the next contender."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            return


def _serve() -> None:
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # A library's prints must not reach the pipe.
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        function, arguments = pickle.load(sys.stdin.buffer)
        result = pkgutil.resolve_name(function)(*arguments)
        _wait_until_idle()
        pickle.dump(result, replies)
        replies.flush()


if __name__ == "__main__":
    _serve()
