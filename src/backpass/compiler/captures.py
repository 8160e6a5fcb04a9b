"""Telling whether a function would trace the same way again."""

from __future__ import annotations

import contextlib
import dis
import functools
import gc
import operator
from collections.abc import Iterable, Iterator
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from backpass.graph.parameter import Network, Parameter

_ATOMS = (
    *(int, float, complex, str, bytes, range, type(None), np.generic, np.dtype, np.ufunc),
    *(BuiltinFunctionType, MemberDescriptorType, Parameter),
)
"""Values that are not looked into."""
_WRAPPERS = (MethodType, functools.partial, staticmethod, classmethod)
_TRUSTED = {"backpass", "numpy", "builtins", "abc", "enum", "math", "functools", "typing"}
_MOST_WATCHED = 512


class Surroundings:
    """The outside values that some functions or objects can reach, as they are now.

    Globals, closures, defaults, attributes, classes and containers are followed. Arrays and random
    generators can change unseen, so reaching one (or more values than is worth checking) means
    that nothing is ever `unchanged`.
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
        found, seen, modules = list(self._roots), set(), _ModuleAttributes()
        for value in found:
            if id(value) in seen or isinstance(value, _ATOMS):
                continue
            is_code = isinstance(value, CodeType | ModuleType)
            held = modules.meet(value) if is_code else _held_by(value)
            if held is None or len(found) > _MOST_WATCHED:
                return None
            seen.add(id(value))
            found += [*held, None]  # The None tells [a], [b] from [a, b], [].
        return found


def _held_by(value: Any) -> Iterable[Any] | None:
    """The values inside `value`, or None if it has state that Python cannot see."""
    if isinstance(value, FunctionType):
        return _used_by(value)
    if isinstance(value, Network):
        return value.loose_ends()
    if isinstance(value, type):
        return _class_members(value)
    if isinstance(value, dict):
        return (*value, *value.values()) if len(value) < _MOST_WATCHED else None
    if isinstance(value, list | tuple | set | frozenset):
        return value if len(value) < _MOST_WATCHED else None
    if isinstance(value, np.ndarray) or hasattr(type(value), "random"):  # Any generator.
        return None
    if hasattr(value, "__dict__") and not isinstance(value, _WRAPPERS):
        return type(value), *vars(value).values()
    return gc.get_referents(value) or None


def _is_trusted(module_name: Any) -> bool:
    """Whether this code depends on its arguments alone."""
    return str(module_name).partition(".")[0] in _TRUSTED


def _class_members(kind: type) -> Iterator[Any]:
    for base in kind.__mro__:
        if not _is_trusted(base.__module__):
            for name, member in vars(base).items():
                if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_")):
                    yield member


def _used_by(function: FunctionType) -> list[Any]:
    if _is_trusted(function.__globals__.get("__name__")):
        return [vars(function).get("__wrapped__"), vars(function).get("rule")]
    global_names, _ = _names(function.__code__)
    used = [function.__code__, *map(function.__globals__.get, global_names)]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):
            used.append(cell.cell_contents)
    used += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    used += vars(function).values()
    return used


class _ModuleAttributes:
    """The attributes of the Python modules met so far that the code met so far mentions."""

    def __init__(self) -> None:
        self._modules: list[dict[str, Any]] = []
        self._names: list[str] = []

    def meet(self, value: CodeType | ModuleType) -> list[Any]:
        if isinstance(value, CodeType):
            names = _names(value)[1]
            self._names += names
            return [module[name] for module in self._modules for name in names if name in module]
        if _is_trusted(value.__name__):
            return []
        module = vars(value)
        self._modules.append(module)
        return [module[name] for name in self._names if name in module]


@functools.lru_cache(maxsize=1024)
def _names(code: CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The globals that `code` and the functions inside it read, and every name they mention."""
    read = [op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL"]
    mentioned = list(code.co_names)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            read += _names(inner)[0]
            mentioned += _names(inner)[1]
    return tuple(dict.fromkeys(read)), tuple(dict.fromkeys(mentioned))
