"""The node of a graph, and the symbolic sample axis that its shape may hold."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np

from backpass.errors import TraceError
from backpass.habits import TENSOR_HABITS, no_attribute

if TYPE_CHECKING:
    from backpass.graph.primitive import Primitive

Array: TypeAlias = Any
"""A NumPy array or number outside a trace, and a `Tensor` inside one."""

NDArray: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]

OPERATIONS: dict[str, Callable[..., Array]] = {}
"""Graph operations by their NumPy name. Operators, methods and NumPy calls look them up here."""


def _method(name: str) -> Callable[..., Tensor]:
    def method(*args: Any, **options: Any) -> Any:
        return OPERATIONS[name](*args, **options)

    return method


def _reflected(name: str) -> Callable[..., Tensor]:
    def method(self: Any, other: Any) -> Any:
        return OPERATIONS[name](other, self)

    return method


class _Arithmetic:
    __slots__ = ()
    __pandas_priority__ = 5000  # Above a DataFrame's, so that `series - tensor` comes here.
    __add__, __radd__ = _method("add"), _reflected("add")
    __sub__, __rsub__ = _method("subtract"), _reflected("subtract")
    __truediv__, __rtruediv__ = _method("divide"), _reflected("divide")
    __pow__, __rpow__ = _method("power"), _reflected("power")
    __lt__, __gt__ = _method("less"), _method("greater")
    __le__, __ge__ = _method("less_equal"), _method("greater_equal")
    __neg__ = _method("negative")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        if method != "__call__":
            _refuse_numpy(f"{ufunc.__name__}.{method}")
        return _numpy_call(ufunc.__name__, args, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return _numpy_call(function.__name__, args, options)


def _numpy_call(name: str, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if name not in OPERATIONS:
        _refuse_numpy(name)
    if "out" in options:
        raise TraceError("A traced value cannot be written into an array. Write a = a + b.")
    return OPERATIONS[name](*args, **options)


def _refuse_numpy(name: str) -> NoReturn:
    raise TraceError(
        f"numpy.{name} cannot run on a traced value. Build it from backpass operations such as "
        "bp.sum, bp.where and bp.exp, or call it outside the traced function."
    )


@dataclass(frozen=True)
class Rows(_Arithmetic):
    """The length of the sample axis (times `factor`), known only when the graph runs."""

    factor: int = 1

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, int | np.integer):
            return Rows(self.factor * int(other))
        return OPERATIONS["multiply"](self, other)

    __rmul__ = __mul__

    def __index__(self) -> int:
        raise TraceError(
            "The number of samples is not known while a network is traced, since one program "
            "serves every batch. x.shape[0] works in arithmetic, reshape, bp.full, bp.arange and "
            "bp.random_normal, but not in len, range or NumPy's functions that make arrays. For "
            "x[arange(n), y], write bp.take_along_axis(x, y[:, None])."
        )

    def __call__(self, *_: Any) -> NoReturn:
        raise TraceError("x.size is a number, as in NumPy. For x.size(axis), write x.shape[axis].")

    def __repr__(self) -> str:
        return "n" if self.factor == 1 else f"{self.factor}n"


ROWS = Rows()
Dim: TypeAlias = int | Rows
Shape: TypeAlias = tuple[Dim, ...]


def size_of(shape: Shape) -> Dim:
    """The number of elements, for a shape with at most one symbolic axis."""
    fixed = math.prod(dim for dim in shape if not isinstance(dim, Rows))
    symbolic = [dim for dim in shape if isinstance(dim, Rows)]
    if len(symbolic) > 1:
        raise TraceError(f"Shape {shape} holds the sample axis twice, so it cannot be flattened.")
    return Rows(symbolic[0].factor * fixed) if symbolic and fixed else fixed


def resolve(shape: Shape, rows: Any) -> tuple[Any, ...]:
    """The shape with `rows` in place of the symbolic sample count."""
    return tuple(rows * dim.factor if isinstance(dim, Rows) else dim for dim in shape)


class Tensor(_Arithmetic):
    """An immutable node: a primitive applied to other nodes. It has a shape but no value.

    A primitive with several results has dtype `object`; `pick` nodes name each result.
    """

    __slots__ = ("attrs", "dtype", "inputs", "op", "shape")

    def __init__(
        self,
        op: Primitive,
        inputs: tuple[Tensor, ...],
        attrs: Mapping[str, Any],
        shape: Shape,
        dtype: DType,
    ) -> None:
        self.op = op
        self.inputs = inputs
        self.attrs = attrs
        self.shape = shape
        self.dtype = dtype

    __mul__, __rmul__ = _method("multiply"), _reflected("multiply")
    __matmul__, __rmatmul__ = _method("matmul"), _reflected("matmul")
    __and__, __rand__ = _method("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _method("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _method("bitwise_xor"), _reflected("bitwise_xor")
    __eq__, __ne__ = _method("equal"), _method("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__
    __abs__, __invert__ = _method("absolute"), _method("invert")
    __getitem__ = _method("getitem")
    sum, mean, var, std = _method("sum"), _method("mean"), _method("var"), _method("std")
    max, min, argmax = _method("max"), _method("min"), _method("argmax")
    astype, clip, dot = _method("astype"), _method("clip"), _method("dot")
    squeeze, swapaxes = _method("squeeze"), _method("swapaxes")
    argmin, any, all = _method("argmin"), _method("any"), _method("all")
    prod, cumsum, cumprod = _method("prod"), _method("cumsum"), _method("cumprod")
    repeat, round = _method("repeat"), _method("round")
    ravel = flatten = _method("ravel")

    def copy(self) -> Tensor:
        return self

    __pos__ = copy

    def reshape(self, *shape: Any) -> Any:
        return OPERATIONS["reshape"](self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Any:
        return OPERATIONS["transpose"](self, axes[0] if len(axes) == 1 else axes or None)

    @property
    def T(self) -> Any:
        return self.transpose()

    @property
    def mT(self) -> Any:
        return self.swapaxes(-1, -2)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return size_of(self.shape)

    def __len__(self) -> int:
        if not self.shape:
            raise TraceError("A scalar has no length.")
        return self.shape[0].__index__()

    def __iter__(self) -> Iterator[Tensor]:
        if self.shape and isinstance(self.shape[0], Rows):
            raise TraceError(
                f"An array of shape {self.shape} cannot be unpacked or looped over, since one "
                "program serves every number of samples. Work on the whole batch. A recurrent "
                "layer gives one array, or a pair with return_state=True."
            )
        return (self[position] for position in range(len(self)))

    def __bool__(self) -> NoReturn:
        raise TraceError(
            "Python cannot branch on a traced value: it has no number yet. Write "
            "bp.where(condition, a, b) for if/else, & and | for and/or, and bp.maximum for max."
        )

    def __float__(self, *args: Any, **options: Any) -> NoReturn:
        raise TraceError(
            "A traced value has no number yet, so it cannot become a float, int or NumPy array. "
            "Use operations such as bp.exp and bp.stack, and return what you need. For "
            "array[traced], write bp.take(array, traced). Turn a data frame into an array first, "
            "with .to_numpy()."
        )

    __int__ = __index__ = __array__ = item = __float__

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TraceError("A traced value cannot be changed in place. Write bp.where(mask, new, x).")

    if not TYPE_CHECKING:  # A type checker would take it to mean that any name exists.

        def __getattr__(self, name):
            raise no_attribute("A traced value", name, TENSOR_HABITS)

    def __repr__(self) -> str:
        return f"Tensor({self.op.name}, shape={self.shape}, dtype={self.dtype})"
