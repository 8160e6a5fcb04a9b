"""Helper threads. They live in native code while there is work, and sleep in Python otherwise."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import math
import os
import sys
import threading
from pathlib import Path

import numpy as np

from backpass.compiler.cpu.pool_layout import SHARE, SLOT_WORDS, YIELD
from backpass.compiler.cpu.runtime import runtime_code
from backpass.errors import SettingError
from backpass.graph.parameter import Network, aligned_empty

MOST_THREADS = 64

_chosen: int | None = None


def set_threads(count: int | None) -> None:
    """Use at most `count` threads; None returns to the default. No result depends on it."""
    global _chosen
    if count is not None and count not in range(1, MOST_THREADS + 1):
        raise SettingError(f"The thread count must be from 1 to {MOST_THREADS}, not {count!r}.")
    _chosen = count
    Network.changed()


def get_threads() -> int:
    """The count given to `set_threads`, or the cores that this process may use.

    Affinity, a container's CPU quota and `OMP_NUM_THREADS` all lower the default.
    """
    if _chosen is not None:
        return _chosen
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    limit = int(asked) if asked.isdecimal() else 0
    return min(cores or 1, _cpu_quota(), limit or MOST_THREADS, MOST_THREADS)


@functools.cache
def _cpu_quota() -> int:
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):
            text = " ".join(Path("/sys/fs/cgroup", name).read_text() for name in names)
            quota, period = map(int, text.split())
            if quota > 0:
                return math.ceil(quota / period)
    return MOST_THREADS


class Pool:
    """One program at a time has the helpers. Any other runs on its caller's thread alone."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._wanted = threading.Event()
        self._helpers: list[threading.Thread] = []
        self._closing = False
        self._address = 0

    def borrow(self, threads: int) -> int:
        """The address of the shared memory, or 0 if the helpers are busy. Then call `give_back`."""
        if not self._lock.acquire(blocking=False):
            return 0
        if len(self._helpers) < threads - 1:
            try:
                self._hire(threads - 1)
            except BaseException:
                self._lock.release()
                raise
        if not self._wanted.is_set():
            self._wanted.set()
        return self._address

    def give_back(self) -> None:
        self._lock.release()

    def _hire(self, helpers: int) -> None:
        if not self._address:
            self._load()
        while len(self._helpers) < helpers:
            number = len(self._helpers) + 1
            helper = threading.Thread(
                target=self._help, args=[number], name="backpass", daemon=True
            )
            # Where no thread can be started, the caller finds that share unclaimed and runs it.
            with contextlib.suppress(RuntimeError):
                helper.start()
            self._helpers.append(helper)

    def _load(self) -> None:
        self._code = runtime_code()
        signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
        self._serve = signature(self._code.address("serve"))
        if sys.platform == "win32":
            system_yield = ctypes.windll.kernel32.SwitchToThread
        else:
            system_yield = ctypes.CDLL(None).sched_yield
        self._shared = aligned_empty((MOST_THREADS * SLOT_WORDS,), np.dtype(np.uint64))
        self._shared[:] = 0
        self._shared[SHARE] = self._code.address("share")
        self._shared[YIELD] = ctypes.cast(system_yield, ctypes.c_void_p).value
        self._address = self._shared.ctypes.data

    def _help(self, number: int) -> None:
        while not self._closing:
            self._serve(self._address, number)
            self._wanted.clear()
            if not (self._lock.locked() or self._closing):
                self._wanted.wait()

    def close(self) -> None:
        """Bring the helpers out of native code before the interpreter frees it."""
        self._closing = True
        for helper in self._helpers:
            self._wanted.set()
            if helper.is_alive():
                helper.join(timeout=1)

    def forget_helpers(self) -> None:
        """Start afresh in a forked child, which has none of the parent's threads."""
        Pool.__init__(self)


POOL = Pool()
atexit.register(POOL.close)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=POOL.forget_helpers)
