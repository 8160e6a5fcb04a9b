"""Tracing: running Python code on tensors to record its graph."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ParamSpec

import numpy as np

from backpass.errors import DataError, TraceError
from backpass.graph import tree
from backpass.graph.context import ACTIVE, active_trace, current_trace
from backpass.graph.graph import Graph
from backpass.graph.parameter import Network, Parameter
from backpass.graph.primitive import COUNT, DTYPE_NAMES, constant, placeholder
from backpass.graph.tensor import OPERATIONS, Array, DType, NDArray, Rows, Tensor

P = ParamSpec("P")

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
BOOL, INT32, INT64 = np.dtype(np.bool_), np.dtype(np.int32), np.dtype(np.int64)


class Trace:
    """What a function touched besides its arguments while it was recorded.

    Parameters, captured arrays and run-time settings all become inputs of the graph, so their
    values never shape the compiled code.
    """

    def __init__(self, float_dtype: DType, *, training: bool = False) -> None:
        self.float_dtype = float_dtype
        self.training = training
        self.key: Tensor | None = None
        """Random bits that differ from step to step. Only a trainer gives them."""
        self.draws = 0
        self.row_places: Tensor | None = None
        """Where each row stands in its batch, if other processes have the rest of that."""
        self.batch_size: int | None = None
        """The trainer's setting, in a training step."""
        self.parameters: dict[Parameter, Tensor] = {}
        self.overrides: dict[Parameter, Tensor] = {}
        """What reading a parameter gives, where that is no longer its stored value."""
        self.captures: dict[Tensor, NDArray] = {}
        self.reusable = True
        """False once an outside array is used: only tracing again can tell its next value."""
        self.checks: list[tuple[Tensor, Callable[[NDArray], object]]] = []
        """Tests of data, for whoever feeds these tensors to run before native code does."""
        self._captured: dict[tuple[int, DType], tuple[Tensor, Any]] = {}

    def __enter__(self) -> Trace:
        self._token = ACTIVE.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        ACTIVE.reset(self._token)

    def read(self, parameter: Parameter) -> Tensor:
        return self.overrides[parameter] if parameter in self.overrides else self.stored(parameter)

    def write(self, parameter: Parameter, value: Array) -> None:
        """Give a parameter the value that it is to have after this training step."""
        if parameter.trainable or not self.training:
            raise TraceError(
                "Traced code may assign only to an nn.Statistic, and only when bp.is_training(). "
                "Assign weights outside forward, grad and jit."
            )
        converted = as_tensor(value, parameter.dtype if parameter.dtype.kind == "f" else None)
        self.overrides[parameter] = OPERATIONS["broadcast_to"](
            converted.astype(parameter.dtype), parameter.shape
        )

    @contextlib.contextmanager
    def overriding(self, values: Mapping[Parameter, Tensor]) -> Iterator[None]:
        """Within the block, reading these parameters gives these tensors."""
        before = self.overrides
        self.overrides = {**before, **values}
        try:
            yield
        finally:
            written = {key: x for key, x in self.overrides.items() if key not in values}
            self.overrides = before | written

    def stored(self, parameter: Parameter) -> Tensor:
        if parameter not in self.parameters:
            self.parameters[parameter] = placeholder(parameter.shape, parameter.dtype)
        return self.parameters[parameter]

    def fixed(self, array: NDArray) -> Tensor:
        """An input for an array that nobody else can change."""
        tensor = placeholder(array.shape, array.dtype)
        self.captures[tensor] = array
        return tensor

    def capture(self, value: Any, float_dtype: DType) -> Tensor:
        key = (id(value), float_dtype)
        if key not in self._captured:
            array = as_array(value)
            # A copy, since the function may go on to change the array it has just used.
            array = array.astype(float_dtype if array.dtype.kind == "f" else array.dtype, order="C")
            self._captured[key] = self.fixed(array), value
            self.reusable &= isinstance(value, np.generic)  # A scalar cannot change.
        elif not np.array_equal(self.captures[self._captured[key][0]], value):
            del self._captured[key]
            return self.capture(value, float_dtype)
        return self._captured[key][0]

    def expect(self, tensor: Tensor, check: Callable[[NDArray], object]) -> None:
        """Have `check` see the values of `tensor` before anything runs, if they are data."""
        if tensor in self.captures:
            check(self.captures[tensor])
        else:
            self.checks.append((tensor, check))

    def run_checks(self, tensors: Sequence[Tensor], arrays: Sequence[NDArray]) -> None:
        """Run the checks on these tensors, and on columns cut from them, such as `y[:, 0]`."""
        if not self.checks:
            return
        given = dict(zip(tensors, arrays, strict=True))
        for checked, check in self.checks:
            source = checked
            while source not in given and _keeps_rows(source):
                (source,) = source.inputs
            if source in given:
                check(Graph([source], [checked]).evaluate([given[source]])[0])

    def close(self, inputs: Iterable[Tensor], outputs: Iterable[Tensor]) -> Graph:
        """The graph, whose inputs are `inputs` and then those of `implicit_values`."""
        return Graph([*inputs, *self.parameters.values(), *self.captures], outputs)

    def implicit_values(self) -> list[NDArray]:
        return [parameter.numpy() for parameter in self.parameters] + list(self.captures.values())


def _keeps_rows(node: Tensor) -> bool:
    return node.op.name in ("slice", "reshape") and node.shape[:1] == node.inputs[0].shape[:1]


def as_array(value: Any) -> NDArray:
    """`value` as a C-ordered array of a dtype that graphs hold; a copy only where it must be."""
    array = np.asarray(value)
    dtype = array.dtype
    if dtype not in DTYPE_NAMES:
        if dtype.kind not in "iuf":
            raise DataError(f"Expected an array of numbers, but got values of type {dtype}.")
        if dtype.kind == "f":
            dtype = FLOAT32 if dtype.itemsize <= 4 else FLOAT64
        else:
            dtype = INT32 if dtype.itemsize < 4 else INT64
    return np.asarray(array, dtype, order="C")


def default_float() -> DType:
    trace = active_trace()
    return trace.float_dtype if trace else FLOAT64


def float_dtype_of(values: Iterable[Any]) -> DType:
    """The precision to trace in: float32 if that is all that the arguments hold."""
    widths: set[int] = set()
    for value in values:
        if isinstance(value, Network):
            widths.update(parameter.dtype.itemsize for parameter in value.parameters().values())
        elif isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "f":
            widths.add(value.dtype.itemsize)
    return FLOAT32 if widths and max(widths) <= 4 else FLOAT64


def as_tensor(value: Any, float_dtype: DType | None = None) -> Tensor:
    """`value` as a node. Floats from outside the trace take `float_dtype`, or the trace's."""
    if isinstance(value, Tensor):
        return value
    if value is None:
        raise TraceError("Expected an array, but got None. Does each function return its result?")
    trace = current_trace()
    float_dtype = float_dtype or trace.float_dtype
    if type(value) in (bool, int, float):
        return constant(value, (), {bool: BOOL, int: INT64, float: float_dtype}[type(value)])
    if isinstance(value, Rows):
        return COUNT.node(shape=(value,), dtype=DTYPE_NAMES[float_dtype])
    if isinstance(value, Parameter):
        return trace.read(value)
    return trace.capture(value, float_dtype)


def setting(value: float, dtype: DType | None = None) -> Array:
    """A number that compiled code is given when it runs, so that changing it costs no compile."""
    trace = active_trace()
    return trace.fixed(np.array(value, dtype or trace.float_dtype)) if trace else value


def evaluate_now(function: Callable[[], Any], float_dtype: DType) -> Any:
    """Trace `function()`, and give its result with arrays in place of the tensors."""
    with Trace(float_dtype) as trace:
        leaves, structure = tree.flatten(function())
    graph = trace.close([], [leaf for leaf in leaves if isinstance(leaf, Tensor)])
    check_closed(graph)
    arrays = iter(graph.evaluate(trace.implicit_values()))
    return tree.unflatten(
        structure,
        [np.array(next(arrays))[()] if isinstance(leaf, Tensor) else leaf for leaf in leaves],
    )


def check_closed(graph: Graph) -> None:
    if any(node.op.name == "input" for node in graph.nodes):
        raise TraceError(
            "A traced value was kept and used after its function returned. Return it from the "
            "function in place of storing it."
        )


def operation(*numpy_names: str) -> Callable[[Callable[P, Array]], Callable[P, Array]]:
    """Make a function of tensors work on arrays too, and answer to these NumPy names."""

    def decorate(function: Callable[P, Array]) -> Callable[P, Array]:
        @functools.wraps(function)
        def on_tensors_or_arrays(*args: P.args, **options: P.kwargs) -> Array:
            if active_trace() is not None:
                return function(*args, **options)
            leaves: Sequence[Any] = tree.flatten((args, options))[0]
            return evaluate_now(lambda: function(*args, **options), float_dtype_of(leaves))

        OPERATIONS.update(dict.fromkeys(numpy_names, on_tensors_or_arrays))
        return on_tensors_or_arrays

    return decorate
