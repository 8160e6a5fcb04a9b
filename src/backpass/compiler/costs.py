"""Rough cycle counts, good enough to choose between layouts and to tell small work from large.

They depend on shapes and the vector width alone, so the thread count can never change a result.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from backpass.compiler.kernel import Expr, Extent, Kernel, loads_in, volume

CACHE_LINE = 64
CACHE = 1 << 20
"""The bytes that one core keeps to itself."""

SIMPLE = 0.4
_CYCLES_A_VECTOR = {
    "constant": 0.0,
    "identity": 0.0,
    "result": 0.0,
    "negative": 0.1,
    "load": 0.5,
    "divide": 3.5,
    "sqrt": 4.5,
    "exp": 7.0,
    "expm1": 7.0,
    "log": 10.0,
    "log1p": 10.0,
    "tanh": 11.0,
    "sin": 12.0,
    "cos": 12.0,
    "erf": 14.0,
    "general_power": 24.0,
}
STORE = 1.0
_ONE_LANE_AT_A_TIME = 2.0
_FOLD_LANES = 2.5
_KERNEL_START = 12.0
_FIRST_LEVEL_CACHE = 32 * 1024


def op_cycles(name: str) -> float:
    return _CYCLES_A_VECTOR.get(name, SIMPLE)


def expr_cycles(exprs: Iterable[Expr]) -> float:
    return sum(op_cycles(expr.op) for expr in exprs)


def lanes_for(extent: Extent, lanes: int) -> int:
    """The vector width used along an axis: narrower than the machine's if the axis is short."""
    return min(lanes, 1 << max(extent.size - 1, 0).bit_length())


def vector_count(extents: Sequence[Extent], lane: int | None, lanes: int) -> int:
    return math.prod(
        -(-extent.size // lanes) if axis == lane else extent.size
        for axis, extent in enumerate(extents)
    )


def gather_cycles(extents: Sequence[Extent]) -> float:
    """The extra cost of an access whose lanes are not adjacent."""
    return _ONE_LANE_AT_A_TIME * volume(extents)


def transpose_cycles(extents: Sequence[Extent], source: int, target: int, lanes: int) -> float:
    vectors = vector_count(extents, source, lanes) + vector_count(extents, target, lanes)
    in_cache = volume(extents) * 4 <= _FIRST_LEVEL_CACHE
    return _KERNEL_START + vectors * (1.5 if in_cache else 2.5)


def store_cycles_a_vector(kernel: Kernel) -> float:
    return expr_cycles(kernel.store_exprs()) + STORE * len(kernel.stores)


def store_cycles(kernel: Kernel, lane: int | None, lanes: int) -> float:
    return vector_count(kernel.shape, lane, lanes) * store_cycles_a_vector(kernel)


def _lanes_on_two_cores(kernel: Kernel, axis: int, lanes: int) -> int:
    """Threads usually share out the rows, which leaves each half as many vectors of them."""
    return 2 * lanes if kernel.extents[axis].per_row else lanes


def _cycles_beyond_the_cache(kernel: Kernel, axis: int | None, lanes: int) -> float:
    """With rows in the lanes, no part is less than a vector of rows, however large each is."""
    if axis is None or not kernel.extents[axis].per_row:
        return 0.0
    sizes = [a.buffer.nbytes for a in kernel.reads() + kernel.writes() if axis in a.axes]
    too_large = sum(sizes) * lanes > CACHE / 2 * kernel.extents[axis].size * kernel.repeats
    return 2.0 * sum(sizes) / CACHE_LINE / kernel.repeats if too_large else 0.0


def kernel_cycles(kernel: Kernel, lane: int | None, inner: int | None, lanes: int) -> float:
    """The time of a kernel with these axes in the lanes, if all it reads is laid out to suit."""
    outputs = vector_count(kernel.shape, lane, lanes)
    cycles = _KERNEL_START + store_cycles(kernel, lane, lanes)
    vectorised = lane if inner is None else inner
    cycles += _cycles_beyond_the_cache(kernel, vectorised, lanes)
    if kernel.term is None:
        return cycles
    steps = vector_count(kernel.extents, vectorised, lanes)
    if inner is not None:
        cycles += _KERNEL_START + _FOLD_LANES * volume(kernel.shape) + 1.5 * outputs
    if not kernel.is_contraction:
        return cycles + steps * (expr_cycles(kernel.term_exprs()) + SIMPLE)
    # A tile shares each load among its rows or columns; short axes leave less to share.
    loads_a_step = 0.0
    for access in loads_in(kernel.term_exprs()):
        others = [axis for axis in range(kernel.rank) if axis not in access.axes]
        # A tile spans the lane axis and just one other.
        sharing = max((kernel.extents[axis].size for axis in others if axis != lane), default=1)
        if lane in others:
            unit = _lanes_on_two_cores(kernel, lane, lanes) if inner is None else 1
            sharing *= -(-kernel.extents[lane].size // unit)
        loads_a_step += 1 / min(max(sharing, 1), 5)
    # Both operands of a folded product are whole vectors, which strains the caches more.
    return cycles + steps * (0.5 if inner is None else 0.56) * max(1.0, loads_a_step)
