"""The few native functions that are the same for every program."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable

import numpy as np

from backpass.compiler.cpu import cache
from backpass.compiler.cpu.machine import LoadedCode, current_target
from backpass.graph.tensor import NDArray

MOST_ROWS = 2**31 - 1


@functools.cache
def runtime_code() -> LoadedCode:
    target = current_target()

    def build() -> cache.Entry:
        from backpass.compiler.cpu.build import build_runtime

        return build_runtime(target)

    return LoadedCode(cache.cached(f"runtime {target}", build)[1], target)


@functools.cache
def _permutations() -> tuple[Callable[..., None], LoadedCode]:
    code = runtime_code()
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *[ctypes.c_uint64] * 4)
    return signature(code.address("permutations")), code


def permutations(rows: int, seed: int, first_epoch: int, epochs: int) -> NDArray:
    """A shuffled `range(rows)` for each epoch, end to end. Each depends on seed and epoch alone."""
    order = np.empty(epochs * rows, np.int32)
    fill, _code = _permutations()
    fill(order.ctypes.data, rows, seed, first_epoch, epochs)
    return order
