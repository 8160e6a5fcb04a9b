"""What a node in a file must satisfy, beyond its primitive's shape rule.

Shape rules take on trust what tracing always gets right, and so does native code. A file can say
anything, so here each of those things is checked.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from backpass.errors import ShapeError
from backpass.graph.calls import CALL
from backpass.graph.graph import Graph
from backpass.graph.primitive import DTYPE_NAMES, PRIMITIVES
from backpass.graph.tensor import Rows, Tensor

MOST_AXES = 16
_LARGEST_NUMBER = 2**31 - 1

_SLIDING = "sizes strides dilations"
_FORMS = [
    ("constant", 0, "shape dtype value"),
    ("iota", 0, "shape dtype axis"),
    ("count", 0, "shape dtype"),
    ("negative absolute sqrt exp expm1 log log1p tanh sin cos erf floor", 1, ""),
    ("identity stop_gradient", 1, ""),
    ("add subtract multiply divide maximum minimum general_power take", 2, ""),
    ("less less_equal equal not_equal bitwise_and bitwise_or bitwise_xor right_shift", 2, ""),
    ("where multiply_add", 3, ""),
    ("cast", 1, "dtype"),
    ("reshape broadcast", 1, "shape"),
    ("transpose sum max", 1, "axes"),
    ("slice pad", 1, "shape starts steps"),
    ("windows", 1, _SLIDING),
    ("overlap_add", 1, f"shape {_SLIDING}"),
    ("contract", 2, "subscripts"),
    ("scatter_add", 2, "length"),
    ("settled", 2, "message"),
    ("pick", 1, "index shape"),
    ("concatenate", None, "axis"),
    ("call", None, "name body"),
    ("scan while", None, "body carries sequences length reverse"),
]
FORMS = {
    name: (operands, set(attrs.split()))
    for names, operands, attrs in _FORMS
    for name in names.split()
}
"""Each primitive that a file may hold, how many operands it takes, and its attributes."""


def require(holds: Any, problem: str) -> None:
    if not holds:
        raise ShapeError(problem)


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value <= _LARGEST_NUMBER


def _is_length(dim: Any) -> bool:
    return _is_count(dim.factor) and dim.factor > 0 if isinstance(dim, Rows) else _is_count(dim)


def _for_each_axis(test: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: type(value) is tuple and len(value) <= MOST_AXES and all(map(test, value))


def _is_text(value: Any, pattern: str) -> bool:
    return type(value) is str and re.fullmatch(pattern, value) is not None


_ATTRIBUTES: dict[str, Callable[[Any], bool]] = {
    "shape": _for_each_axis(_is_length),
    "dtype": lambda value: value in DTYPE_NAMES.values(),
    "value": lambda value: type(value) in (bool, int, float),
    "subscripts": lambda value: _is_text(value, "[A-Za-z]*,[A-Za-z]*->[A-Za-z]*"),
    "name": lambda value: _is_text(value, ".{1,1000}"),
    "message": lambda value: _is_text(value, "[ -~]{1,1000}"),
    "reverse": lambda value: type(value) is bool,
    "body": lambda value: isinstance(value, Graph),
    **dict.fromkeys(("axis", "index", "length", "carries", "sequences"), _is_count),
    **dict.fromkeys(("axes", "sizes", "strides", "dilations"), _for_each_axis(_is_count)),
    **dict.fromkeys(
        ("starts", "steps"), _for_each_axis(lambda each: type(each) is int and _is_count(abs(each)))
    ),
}


def check_attributes(attrs: Mapping[str, Any]) -> None:
    for key, value in attrs.items():
        require(_ATTRIBUTES[key](value), f"a node's {key} is out of range")


def checked_node(name: Any, operands: Sequence[Tensor], attrs: Mapping[str, Any]) -> Tensor:
    require(name in FORMS, f"{name!r:.40} is no operation that this backpass knows")
    count, keys = FORMS[name]
    require(count in (None, len(operands)), f"{name} has the wrong number of operands")
    require(attrs.keys() == keys, f"{name} has the wrong attributes")
    check_attributes(attrs)
    require(
        all((x.dtype == object) == (name == "pick") for x in operands),
        "a node with several results can be used only by pick, and pick uses no other",
    )
    node = PRIMITIVES[name].node(*operands, **attrs)
    require(name not in _RULES or _RULES[name](node), f"the parts of a {name} do not fit together")
    require(_ATTRIBUTES["shape"](node.shape), f"{name} gives too many axes, or too long a one")
    return node


def _constant_fits(node: Tensor) -> bool:
    value = node.attrs["value"]
    with np.errstate(over="ignore"):
        return repr(node.dtype.type(value).item()) == repr(value)


def _pick_fits(node: Tensor) -> bool:
    (source,) = node.inputs
    index, attrs = node.attrs["index"], source.attrs
    shape = attrs["body"].outputs[index].shape
    is_stacked = source.op is not CALL and index >= attrs["carries"]
    return bool(node.shape == ((attrs["length"], *shape) if is_stacked else shape))


def _call_fits(node: Tensor) -> bool:
    given, wanted = node.inputs, node.attrs["body"].inputs
    return [(x.shape, x.dtype) for x in given] == [(x.shape, x.dtype) for x in wanted]


def _scan_fits(node: Tensor) -> bool:
    return bool(node.attrs["carries"] + node.attrs["sequences"] <= len(node.inputs))


def _while_fits(node: Tensor) -> bool:
    attrs = node.attrs
    return (
        (attrs["sequences"], attrs["reverse"]) == (0, False)
        and 0 < attrs["carries"] == len(attrs["body"].outputs)
        and node.inputs[0].dtype.kind == "b"
    )


_RULES: dict[str, Callable[[Tensor], bool]] = {
    "constant": _constant_fits,
    "iota": lambda node: node.attrs["axis"] < node.ndim and node.dtype.kind != "b",
    "count": lambda node: node.dtype.kind != "b",
    "pick": _pick_fits,
    "call": _call_fits,
    "scan": _scan_fits,
    "while": _while_fits,
}
