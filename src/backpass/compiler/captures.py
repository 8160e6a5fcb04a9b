"""Telling whether a function would trace the same way again."""

from __future__ import annotations

import contextlib
import dis
import functools
import itertools
import operator
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from backpass.graph.parameter import Network, Parameter

_IMMUTABLE = (int, float, complex, str, bytes, range, type(None), type, ModuleType, Parameter)
_MOST_WATCHED = 256


class Surroundings:
    """The outside values that some functions or objects can reach, as they are now.

    Globals, closures, defaults, attributes and containers are followed. Arrays can change unseen,
    so reaching one (or more values than is worth checking) means that nothing is ever `unchanged`.
    """

    def __init__(self, *roots: Any) -> None:
        self._roots = roots
        self._revision = Network.revision
        self._values = self._reach()

    def unchanged(self) -> bool:
        if self._values is None or self._revision != Network.revision:
            return False
        if not self._roots:
            return True
        now = self._reach()
        return (
            now is not None
            and len(now) == len(self._values)
            and all(map(operator.is_, now, self._values))
        )

    def _reach(self) -> list[Any] | None:
        found, seen = list(self._roots), set()
        for value in found:
            if isinstance(value, _IMMUTABLE) or id(value) in seen:
                continue
            if isinstance(value, np.ndarray) or len(found) > _MOST_WATCHED:
                return None
            seen.add(id(value))
            found.extend(_held_by(value))
        return found


def _held_by(value: Any) -> Iterable[Any]:
    if isinstance(value, FunctionType):
        return _used_by(value)
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, dict):
        return itertools.islice(value.values(), _MOST_WATCHED + 1)
    if isinstance(value, list | tuple):
        return value[: _MOST_WATCHED + 1]
    if isinstance(value, Network):
        return value.loose_ends()
    return getattr(value, "__dict__", {}).values()


def _used_by(function: FunctionType) -> Iterator[Any]:
    if function.__globals__.get("__name__", "").startswith(("backpass.", "numpy")):
        if hasattr(function, "__wrapped__"):
            yield function.__wrapped__
        return
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):
            yield cell.cell_contents
    yield from function.__defaults__ or ()
    yield from (function.__globals__.get(name) for name in _global_names(function.__code__))


@functools.lru_cache(maxsize=1024)
def _global_names(code: CodeType) -> tuple[str, ...]:
    own = [op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL"]
    inner = [_global_names(each) for each in code.co_consts if isinstance(each, CodeType)]
    return tuple(dict.fromkeys(itertools.chain(own, *inner)))
