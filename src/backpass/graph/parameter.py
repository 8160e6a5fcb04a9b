"""Arrays that a network owns and training changes."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from fnmatch import fnmatchcase
from typing import Any, ClassVar, TypeAlias

import numpy as np

from backpass.errors import DataError, SettingError, ShapeError
from backpass.graph.context import active_trace
from backpass.graph.primitive import DTYPE_NAMES
from backpass.graph.tensor import Array, DType, NDArray

Initializer: TypeAlias = Callable[["np.random.Generator", tuple[int, ...]], Any]

ALIGNMENT = 64
MOST_WEIGHTS = 2**31


def aligned_empty(shape: tuple[int, ...], dtype: DType) -> NDArray:
    """An uninitialised array that starts on a cache line."""
    raw = np.empty(math.prod(shape) * dtype.itemsize + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % ALIGNMENT)


class Parameter:
    """A weight array: `Parameter(values)`, or `Parameter(shape=..., init=...)` to draw it later.

    Assign one to an attribute of a module to make it part of the network. The same object in
    two places is one tied weight.
    """

    def __init__(
        self,
        values: Any = None,
        *,
        shape: Sequence[int] | None = None,
        init: Initializer | None = None,
        trainable: bool = True,
        dtype: Any = np.float32,
    ) -> None:
        if values is None and (shape is None or init is None):
            raise SettingError("A Parameter needs values, or both a shape and an init function.")
        self.shape: tuple[int, ...] = np.shape(values) if shape is None else tuple(shape)
        if self.size > MOST_WEIGHTS:
            raise SettingError(
                f"A parameter of shape {self.shape} has {self.size:,} numbers, and the "
                f"limit is {MOST_WEIGHTS:,}. Use narrower layers."
            )
        self.dtype: DType = np.dtype(dtype)
        if self.dtype not in DTYPE_NAMES:
            raise SettingError(f"A parameter cannot hold {self.dtype}. Use float32 or float64.")
        self.init = init
        self._trainable = trainable
        self.array: NDArray | None = None
        if values is not None:
            self.assign(values)

    @property
    def trainable(self) -> bool:
        return self._trainable

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self._trainable = trainable
        Network.changed()

    @property
    def size(self) -> int:
        """How many numbers it holds."""
        return math.prod(self.shape)

    @property
    def value(self) -> Array:
        """The numbers, to read or assign. In traced code they are a tensor, with a gradient."""
        trace = active_trace()
        return trace.read(self) if trace else self.numpy()

    @value.setter
    def value(self, values: Array) -> None:
        if trace := active_trace():
            trace.write(self, values)
        else:
            self.assign(values)

    def numpy(self) -> NDArray:
        if self.array is None:
            raise SettingError(
                "This network has no weights yet. Call model.initialize(seed), or train it."
            )
        return self.array

    def assign(self, values: Any) -> None:
        """Take a copy of `values`: an array of this parameter's shape, or one number for all."""
        given = np.asarray(values)
        if given.dtype.kind not in "biuf":
            raise DataError(f"A parameter holds numbers, not values of type {given.dtype}.")
        if given.shape not in (self.shape, ()):
            hint = " A weight is (inputs, outputs)." if given.shape == self.shape[::-1] else ""
            raise ShapeError(
                f"This parameter has shape {self.shape}, but the new value has {given.shape}.{hint}"
            )
        array = aligned_empty(self.shape, self.dtype)
        array[...] = given
        self.array = array

    def convert(self, dtype: DType) -> None:
        """Change the precision, unless the parameter holds integers."""
        if self.dtype.kind == "f":
            self.dtype = dtype
            if self.array is not None:
                self.assign(self.array)
            Network.changed()

    def __repr__(self) -> str:
        frozen = "" if self.trainable else ", frozen"
        return f"Parameter(shape={self.shape}, dtype={self.dtype}{frozen})"


class Statistic(Parameter):
    """A parameter that `forward` updates, such as a running mean. It is never trainable."""

    @property
    def trainable(self) -> bool:
        return False

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        """`unfreeze` passes it over."""


def matches(path: str, pattern: str) -> bool:
    """Whether `pattern` is `path`, a module on the way to it, or its last name. It may hold `*`."""
    name = path.rpartition(".")[2]
    by_name = not name.isdecimal() and fnmatchcase(name, pattern)  # "0" means the first layer.
    return by_name or fnmatchcase(f"{path}.", f"{pattern}.*")


def select(paths: Collection[str], pattern: str) -> list[str]:
    if not isinstance(pattern, str):
        raise SettingError(f"A pattern is text such as '0' or '0.weight', not {pattern!r}.")
    chosen = [path for path in paths if matches(path, pattern)]
    if not chosen:
        raise SettingError(f"No parameter matches {pattern!r}. There are: {', '.join(paths)}.")
    return chosen


class Network(ABC):
    """What the graph needs to know of a module: its parameters, and when any module changes."""

    revision: ClassVar[int] = 0
    """Grows with every change to any network's structure, so that old traces are not reused."""

    @staticmethod
    def changed() -> None:
        Network.revision += 1

    @abstractmethod
    def parameters(self) -> dict[str, Parameter]:
        """Every parameter by its path; a tied one appears once."""

    @abstractmethod
    def loose_ends(self) -> list[Any]:
        """The user's code and containers in the network, whose changes `revision` cannot see."""
