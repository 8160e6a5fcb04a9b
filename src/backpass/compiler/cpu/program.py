"""Compiled loops, and the memory that they run in."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import struct
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np

from backpass.compiler.cpu import cache
from backpass.compiler.cpu.machine import LoadedCode, Target, current_target
from backpass.compiler.cpu.threads import POOL, get_threads
from backpass.compiler.loop import Loop, Status
from backpass.errors import ConvergenceError, IndexRangeError
from backpass.graph.parameter import ALIGNMENT, aligned_empty
from backpass.graph.tensor import NDArray, Tensor

_PROGRAMS_KEPT_LOADED = 128
_CYCLES_BETWEEN_RETURNS = 1.5e8
"""About 50 ms, after which native code comes back to Python for Ctrl-C and progress."""
_FAILURES = {kind.__name__: kind for kind in (IndexRangeError, ConvergenceError)}
_GUARD_BYTE = 0xFF
"""It makes NaN, so a guard that is read shows up in the results."""
_HUGE_PAGE = 2 << 20
_RUN = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p, ctypes.py_object)


def request(epoch_rows: int = 1, batch: int = 1, position: int = 0, steps: int = 1) -> bytes:
    """Ask for `steps` steps, at least one. Packed, as ctypes is slow over each argument.

    Steps take `batch` rows, but never cross the end of an epoch of `epoch_rows`. The first starts
    `position` rows into one.
    """
    return struct.pack("4q", epoch_rows, batch, position, steps)


class Program:
    """The machine code of a loop. It holds no state, so any number of workspaces can share it."""

    def __init__(self, facts: dict[str, Any], code: bytes, target: Target) -> None:
        self.facts = facts
        self._code = LoadedCode(code, target)
        self.run = _RUN(self._code.address("run"))
        # A step that outgrows the caches waits on memory, at about 4 bytes a cycle.
        cycles = max(facts["cycles"], facts["bytes_touched"] / 4) + 100
        self.steps_between_returns = max(1, int(_CYCLES_BETWEEN_RETURNS / cycles))


_loaded: OrderedDict[str, Program] = OrderedDict()


def compile_loop(loop: Loop, *, timed: bool = False) -> Program:
    """The program for `loop`: from memory, from the disk cache, or else newly built."""
    target, threads = current_target(), get_threads()
    guarded = bool(os.environ.get("BACKPASS_CHECK"))
    description = f"{target} {threads} {timed} {guarded} {loop.signature()}"

    def build() -> cache.Entry:
        # A warm cache never needs the passes, so it does not pay for importing them.
        from backpass.compiler.cpu.build import build

        return build(loop, target, threads, timed, guarded)

    program = _loaded.pop(description, None) or Program(*cache.cached(description, build), target)
    _loaded[description] = program
    if len(_loaded) > _PROGRAMS_KEPT_LOADED:
        _loaded.popitem(last=False)
    return program


def _zeroed_arena(size: int) -> NDArray:
    if size < _HUGE_PAGE // 8 or not hasattr(mmap, "MADV_HUGEPAGE"):
        arena = aligned_empty((size,), np.dtype(np.uint8))
        arena[:] = 0
        return arena
    # Huge pages are contiguous in physical memory, so the cache holds them without conflicts.
    pages = mmap.mmap(-1, size + 2 * _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    raw = np.frombuffer(pages, np.uint8)
    return raw[-raw.ctypes.data % _HUGE_PAGE :][:size]


def _guarded(run: Callable[..., int], arena: NDArray, guards: list[int]) -> Any:
    """`run`, followed by a check that it wrote to none of the lines between buffers."""
    zones = np.add.outer(guards, np.arange(ALIGNMENT))
    arena[zones] = _GUARD_BYTE

    def checked(*arguments: Any) -> int:
        taken = run(*arguments)
        if (arena[zones] != _GUARD_BYTE).any():
            raise AssertionError("Compiled code wrote outside a buffer. This is a bug in backpass.")
        return taken

    return checked


class Workspace:
    """One arena for a program. Only one thread may use it at a time."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._arena = _zeroed_arena(program.facts["arena_bytes"])
        self._address = self._arena.ctypes.data
        self._run, self._without_pool = program.run, struct.pack("2P", 0, self._address)
        self._threads = program.facts["threads"]
        if program.facts["guards"]:
            self._run = _guarded(program.run, self._arena, program.facts["guards"])
        offset = program.facts["status"]
        self._status = (
            None if offset is None else ctypes.c_int32.from_address(self._address + offset)
        )

    def resident(self, position: int, node: Tensor) -> NDArray:
        """A view of the resident input at this position among the graph's inputs."""
        offset, strides = self.program.facts["residents"][position]
        steps = iter(strides)
        byte_strides = [0 if dim == 1 else next(steps) * node.dtype.itemsize for dim in node.shape]
        shape: Any = node.shape
        return np.ndarray(shape, node.dtype, self._arena, offset, byte_strides)

    def run(self, request: bytes, arrays: tuple[NDArray, ...]) -> int:
        """Take the steps, and return how many. Fewer than asked means that the loop stopped itself.

        `arrays` are the inputs and then the outputs that are not resident: C-ordered, and of the
        shapes and dtypes that the loop was built for.
        """
        if self._threads > 1 and (pool := POOL.borrow(self._threads)):
            try:
                taken = self._run(request + struct.pack("2P", pool, self._address), arrays)
            finally:
                POOL.give_back()
        else:
            taken = self._run(request + self._without_pool, arrays)
        if self._status is not None and self._status.value >= Status.FAILED:
            kind, message = self.program.facts["failures"][self._status.value - Status.FAILED]
            raise _FAILURES[kind](message)
        return taken  # type: ignore[no-any-return]

    @property
    def stopped(self) -> bool:
        return self._status is not None and self._status.value == Status.STOPPED

    def reset_timers(self) -> None:
        self._arena[self.program.facts["timers_start"] :] = 0

    def timers(self) -> tuple[list[tuple[int, int, str, list[int]]], int]:
        """Each kernel's phase, threads, description and ticks by part; and the ticks of it all."""
        ticks = self._arena.view(np.int64)
        kernels = [
            (phase, threads, kernel, [int(ticks[offset // 8]) for offset in offsets])
            for phase, threads, kernel, offsets in self.program.facts["timers"]
        ]
        return kernels, int(ticks[-1])
