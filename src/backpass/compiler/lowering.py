"""From graph nodes to kernels: views become index arithmetic, and cheap work is inlined."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from backpass.compiler import costs
from backpass.compiler.fusion import Block, Work, fuse
from backpass.compiler.kernel import (
    Access,
    Buffer,
    Expr,
    Extent,
    Index,
    Kernel,
    Repeat,
    Store,
    copy_kernel,
    fill_kernel,
    reduction_kernel,
    volume,
    without_dead_stores,
)
from backpass.compiler.loop import Loop, Place
from backpass.compiler.scans import is_loop
from backpass.compiler.simplify import use_counts
from backpass.errors import TraceError
from backpass.graph.graph import Graph
from backpass.graph.reductions import split_subscripts
from backpass.graph.tensor import Dim, DType, Rows, Shape, Tensor
from backpass.graph.trace import INT64

Indices: TypeAlias = tuple[Index, ...]

_VIEWS = ("reshape", "transpose", "broadcast", "slice", "windows")
_OWN_KERNEL = (
    "sum",
    "max",
    "contract",
    "take",
    "scatter_add",
    "overlap_add",
    "assemble",
    "scan",
    "while",
)
_WORTH_RECOMPUTING = 2.0
_LONGEST_INLINE_CHAIN = 40


class Lowering:
    """One kernel for each node that needs a buffer, and then those kernels fused."""

    def __init__(self, loop: Loop) -> None:
        self._capacity = loop.capacity
        self._buffers: dict[Tensor, Buffer] = {}
        self._exprs: dict[tuple[int, Indices], Expr] = {}
        self._streamed: dict[Tensor, Buffer] = {}
        self._outer: dict[Tensor, tuple[Tensor, Repeat | None]] = {}
        """What an input of a loop's body stands for: an outer node, or its slice at each time."""
        self._results: dict[Tensor, list[Buffer]] = {}
        self._work: list[Work] = []
        self.arrays = 0
        self.status: Buffer | None = None
        self.inputs = list(map(self._input, loop.graph.inputs, loop.inputs))
        self._lower(loop.graph)
        commits = list(map(self._output, loop.graph.outputs, loop.outputs))
        self.kernels = without_dead_stores(fuse(self._work, [each for each in commits if each]))

    def _lower(self, graph: Graph) -> None:
        buffered = self._choose_buffered(graph)
        for node in graph.nodes:
            if is_loop(node):
                self._results[node] = self._repeat(node)
            elif node.op.name == "pick":
                self._buffers[node] = self._results[node.inputs[0]][node.attrs["index"]]
            elif node in buffered:
                self._buffers[node] = self._materialise(node)

    def _repeat(self, node: Tensor) -> list[Buffer]:
        """Lower a loop, and give the buffers of its last state and its stacked outputs."""
        body, carries, sequences = (node.attrs[key] for key in ("body", "carries", "sequences"))
        repeat = Repeat(node.attrs["length"], node.attrs["reverse"])
        results = [self._new_buffer(x.shape, x.dtype) for x in body.inputs[:carries]]
        for position, (inner, operand) in enumerate(zip(body.inputs, node.inputs, strict=True)):
            if position < carries:
                results[position].kept = True
                self._buffers[inner] = results[position]
                self._write(results[position], operand.shape, operand)
            else:
                self._outer[inner] = operand, repeat if position < carries + sequences else None
        if node.op.name == "while":
            repeat.condition = results[carries - 1]

        outside, self._work = self._work, []
        self._lower(body)
        for x in body.outputs[carries:]:
            shape = (repeat.length, *x.shape)
            results.append(self._new_buffer(shape, x.dtype))
            self._write(results[-1], shape, x, (_time(repeat), *self._axes(x.shape)[1]))
        commits = [
            copy_kernel(self._temporary(x), state)
            for x, state in zip(body.outputs[:carries], results, strict=False)
        ]
        kernels = fuse(self._work, commits)
        for kernel in kernels:
            kernel.loops = (repeat, *kernel.loops)
        self._work = [*outside, Block(kernels)]
        return results

    def _extent(self, dim: Dim) -> Extent:
        if isinstance(dim, Rows):
            return Extent(dim.factor * self._capacity, dim.factor if self._capacity > 1 else 0)
        return Extent(dim)

    def _is_unit(self, dim: Dim) -> bool:
        return self._extent(dim).size == 1

    def _new_buffer(self, shape: Shape, dtype: DType, place: Place | None = None) -> Buffer:
        buffer = Buffer(self._axes(shape)[0], dtype, place)
        if buffer.external:
            buffer.slot, self.arrays = self.arrays, self.arrays + 1
        return buffer

    def _axes(self, shape: Shape) -> tuple[tuple[Extent, ...], Indices]:
        """Loop extents that cover `shape`, and each of its positions in terms of those loops."""
        extents, indices = list[Extent](), []
        for dim in shape:
            indices.append(Index() if self._is_unit(dim) else Index.of(len(extents)))
            extents += [] if self._is_unit(dim) else [self._extent(dim)]
        return tuple(extents), tuple(indices)

    def _squeeze(self, shape: Shape, indices: Sequence[Index]) -> Indices:
        return tuple(i for dim, i in zip(shape, indices, strict=True) if not self._is_unit(dim))

    def _input(self, node: Tensor, place: Place) -> Buffer:
        buffer = self._buffers[node] = self._new_buffer(node.shape, node.dtype, place)
        if place is Place.ROWS and self._capacity > 1:
            # Kernels run into padding, which the caller's array does not have.
            self._streamed[node], self._buffers[node] = (
                buffer,
                self._new_buffer(node.shape, node.dtype),
            )
            self._work.append(copy_kernel(buffer, self._buffers[node], sealed=True))
        return buffer

    def _temporary(self, node: Tensor) -> Buffer:
        """A buffer with the node's value that no commit will overwrite."""
        buffer = self._buffers.get(node)
        if buffer is None or node.op.name == "input":
            buffer = self._new_buffer(node.shape, node.dtype)
            self._write(buffer, node.shape, node)
        return buffer

    def _output(self, node: Tensor, place: Place | int) -> Kernel | None:
        """Copy an output to its place. The copy into a resident input is returned, as a commit."""
        source = self._temporary(node)
        if isinstance(place, int):
            return copy_kernel(source, self.inputs[place])
        target = self._new_buffer(node.shape, node.dtype, place)
        self.status = target if place is Place.STATUS else self.status
        sealed = place is Place.ROWS and self._capacity > 1
        self._work.append(copy_kernel(source, target, sealed=sealed))
        return None

    def _is_view(self, node: Tensor) -> bool:
        if node.op.name == "reshape":
            return all(len(old) == 1 for old, _ in self._groups(node.inputs[0].shape, node.shape))
        return node.op.name in _VIEWS

    def _choose_buffered(self, graph: Graph) -> set[Tensor]:
        """The nodes that are computed once and kept, where all others are inlined at each use."""
        buffered = {node for node in graph.outputs if node.op.elementwise}
        base: dict[Tensor, Tensor] = {}
        for node in graph.nodes:
            name = node.op.name
            if self._is_view(node):
                base[node] = base.get(node.inputs[0], node.inputs[0])
            elif name in _OWN_KERNEL or name in ("reshape", "pick"):
                buffered.add(node)
            read_repeatedly = name in (
                "contract",
                "take",
                "scatter_add",
                "windows",
                "scan",
                "while",
            ) or (
                name == "broadcast"
                and len(self._axes(node.shape)[0]) > len(self._axes(node.inputs[0].shape)[0])
            )
            if read_repeatedly:
                sources = [base.get(operand, operand) for operand in node.inputs]
                buffered.update(source for source in sources if source.op.elementwise)

        uses = use_counts(graph)
        cycles: dict[Tensor, float] = {}
        depth: dict[Tensor, int] = {}
        for node in graph.nodes:
            if node in buffered or not node.inputs:
                continue
            own = costs.op_cycles(node.op.name) if node.op.elementwise else 0.0
            cycles[node] = own + sum(cycles.get(operand, 0) for operand in set(node.inputs))
            depth[node] = 1 + max(depth.get(operand, 0) for operand in node.inputs)
            shared_and_dear = uses[node] > 1 and cycles[node] > _WORTH_RECOMPUTING
            if shared_and_dear or depth[node] > _LONGEST_INLINE_CHAIN:
                buffered.add(node)
                del cycles[node], depth[node]
        return buffered

    def _groups(self, old: Shape, new: Shape) -> Iterator[tuple[list[int], list[int]]]:
        """The runs of axes that a reshape turns into each other."""
        sides = [[a for a, dim in enumerate(s) if not self._is_unit(dim)] for s in (old, new)]
        if 0 in old:
            yield [], []
            return
        while sides[0]:
            runs: tuple[list[int], list[int]] = ([], [])
            sizes = [1, 1]
            while not runs[0] or sizes[0] != sizes[1]:
                side = int(sizes[1] < sizes[0])
                runs[side].append(sides[side].pop(0))
                sizes[side] *= self._extent((old, new)[side][runs[side][-1]]).size
            symbolic = [
                [bool(self._extent(shape[axis]).per_row) for axis in run]
                for shape, run in zip((old, new), runs, strict=True)
            ]
            if symbolic[0][0] != symbolic[1][0] or any(symbolic[0][1:] + symbolic[1][1:]):
                raise TraceError(
                    f"Reshaping {old} to {new} mixes the sample axis with an axis before it. "
                    "Keep the sample axis first."
                )
            yield runs

    def _flat(self, shape: Shape, axes: Sequence[int], indices: Indices) -> Index:
        position = Index()
        for axis in axes:
            position = position.times(self._extent(shape[axis]).size).plus(indices[axis])
        return position

    def _value(self, node: Tensor, indices: Indices) -> Expr:
        key = (id(node), indices)
        if key not in self._exprs:
            if node in self._buffers:
                self._exprs[key] = Expr.load(
                    self._buffers[node], self._squeeze(node.shape, indices)
                )
            elif node in self._outer:
                source, repeat = self._outer[node]
                self._exprs[key] = self._value(
                    source, (_time(repeat), *indices) if repeat else indices
                )
            else:
                self._exprs[key] = self._formula(node, indices)
        return self._exprs[key]

    def _formula(self, node: Tensor, indices: Indices) -> Expr:
        name, attrs = node.op.name, node.attrs
        if node.op.elementwise:
            return Expr(name, node.dtype, tuple(self._value(x, indices) for x in node.inputs))
        if name == "constant":
            return Expr(name, node.dtype, detail=attrs["value"])
        if name == "count":
            return Expr(name, node.dtype, detail=[self._extent(dim) for dim in attrs["shape"]])
        if name == "iota":
            index = indices[attrs["axis"]]
            lookups = tuple(v for v, _ in index.terms if isinstance(v, Expr))
            return Expr("position", node.dtype, lookups, index)
        return self._value(node.inputs[0], self._through_view(node, indices))

    def _through_view(self, node: Tensor, indices: Indices) -> Indices:
        source = node.inputs[0]
        if node.op.name == "transpose":
            return tuple(indices[node.attrs["axes"].index(axis)] for axis in range(source.ndim))
        if node.op.name == "broadcast":
            kept = zip(source.shape, indices[node.ndim - source.ndim :], strict=True)
            return tuple(Index() if dim == 1 else index for dim, index in kept)
        if node.op.name == "slice":
            return _window(indices, node.attrs["starts"], node.attrs["steps"])
        if node.op.name == "windows":
            return _slide(node, indices)
        inner = [Index()] * source.ndim
        for (axis,), pieces in self._groups(source.shape, node.shape):
            inner[axis] = self._flat(node.shape, pieces, indices)
        return tuple(inner)

    def _materialise(self, node: Tensor) -> Buffer:
        self._exprs.clear()
        buffer = self._new_buffer(node.shape, node.dtype)
        match node.op.name:
            case "sum" | "max":
                self._reduce(buffer, node)
            case "contract":
                self._contract(buffer, node)
            case "take":
                self._take(buffer, node)
            case "scatter_add":
                self._scatter_add(buffer, node)
            case "overlap_add":
                self._accumulate(buffer, node, _slide(node, self._axes(node.inputs[0].shape)[1]))
            case "assemble":
                self._assemble(buffer, node)
            case "reshape" if not self._is_view(node):
                return self._merge_axes(node)
            case _:
                self._write(buffer, node.shape, node)
        return buffer

    def _write(
        self, buffer: Buffer, shape: Shape, source: Tensor, at: Sequence[Index] | None = None
    ) -> Kernel:
        """Store every element of `source` in `buffer`, in the same position or else `at`."""
        self._exprs.clear()
        extents, indices = self._axes(source.shape)
        target = Access(buffer, self._squeeze(shape, indices if at is None else at))
        store = Store(target, self._value(source, indices))
        kernel = Kernel(extents, len(extents), [store])
        self._work.append(kernel)
        return kernel

    def _reduce(self, buffer: Buffer, node: Tensor) -> None:
        source, reduced = node.inputs[0], list(node.attrs["axes"])
        order = [axis for axis in range(source.ndim) if axis not in reduced] + reduced
        extents, indices = self._axes(tuple(source.shape[axis] for axis in order))
        term = self._value(source, tuple(indices[order.index(a)] for a in range(source.ndim)))
        self._work.append(reduction_kernel(buffer, node.op.name, extents, term))

    def _contract(self, buffer: Buffer, node: Tensor) -> None:
        (a, b), (left, right, result) = node.inputs, split_subscripts(node.attrs["subscripts"])
        lengths = dict(zip(left + right, a.shape + b.shape, strict=True))
        labels = list(dict.fromkeys(result + left + right))
        extents, indices = self._axes(tuple(lengths[label] for label in labels))
        factors = tuple(
            self._value(operand, tuple(indices[labels.index(label)] for label in term))
            for operand, term in ((a, left), (b, right))
        )
        product = Expr("multiply", node.dtype, factors)
        self._work.append(reduction_kernel(buffer, "contract", extents, product))

    def _lookup(self, positions: Tensor, indices: Indices, length: Dim) -> Index:
        if positions in self._streamed:
            value = Expr.load(self._streamed[positions], self._squeeze(positions.shape, indices))
        else:
            value = self._value(positions, indices)
        return Index.of(Expr("clamp", value.dtype, (value,), length))

    def _take(self, buffer: Buffer, node: Tensor) -> None:
        table, positions = node.inputs
        _, indices = self._axes(node.shape)
        row = self._lookup(positions, indices[: positions.ndim], table.shape[0])
        value = self._value(table, (row, *indices[positions.ndim :]))
        self._work.append(fill_kernel(buffer, value, sealed=True))

    def _scatter_add(self, buffer: Buffer, node: Tensor) -> None:
        updates, positions = node.inputs
        _, indices = self._axes(updates.shape)
        row = self._lookup(positions, indices[: positions.ndim], node.shape[0])
        self._accumulate(buffer, node, (row, *indices[positions.ndim :]))

    def _accumulate(self, buffer: Buffer, node: Tensor, at: Indices) -> None:
        self._work.append(fill_kernel(buffer, Expr("constant", buffer.dtype, (), 0), sealed=True))
        kernel = self._write(buffer, node.shape, node.inputs[0], at)
        kernel.sealed = kernel.stores[0].accumulate = True

    def _assemble(self, buffer: Buffer, node: Tensor) -> None:
        written = 0
        for part, window in zip(node.inputs, node.attrs["windows"], strict=True):
            extents, indices = self._axes(part.shape)
            self._write(buffer, node.shape, part, _window(indices, *window))
            written += volume(extents)
        # The arena starts as zeros, so the gaps need only be left alone.
        buffer.kept = written < volume(buffer.extents)

    def _merge_axes(self, node: Tensor) -> Buffer:
        """A reshape that joins axes is a copy, since memory may hold padding between them."""
        source = node.inputs[0]
        buffer = self._new_buffer(node.shape, node.dtype)
        if 0 in source.shape:
            return buffer
        indices = self._axes(source.shape)[1]
        groups = list(self._groups(source.shape, node.shape))
        at = tuple(self._flat(source.shape, old, indices) for old, _ in groups)
        merged = Buffer(tuple(self._joined(source.shape, old) for old, _ in groups), node.dtype)
        self._write(merged, (2,) * len(at), source, at)
        if all(len(new) == 1 for _, new in groups):
            return merged
        indices = self._axes(node.shape)[1]
        split = tuple(self._flat(node.shape, new, indices) for _, new in groups)
        self._work.append(fill_kernel(buffer, Expr.load(merged, split)))
        return buffer

    def _joined(self, shape: Shape, axes: Sequence[int]) -> Extent:
        size, per_row = self._extent(shape[axes[0]])
        for axis in axes[1:]:
            length = self._extent(shape[axis]).size
            size, per_row = size * length, per_row * length
        return Extent(size, per_row)


def _window(indices: Indices, starts: Sequence[int], steps: Sequence[int]) -> Indices:
    along = zip(indices, starts, steps, strict=True)
    return tuple(index.times(step).plus(Index(start)) for index, start, step in along)


def _slide(node: Tensor, indices: Indices) -> Indices:
    """From (sample, places, taps, rest) in a set of windows to the array that they slide over."""
    count = len(node.attrs["sizes"])
    places, taps = indices[1 : 1 + count], indices[1 + count : 1 + 2 * count]
    along = zip(places, node.attrs["strides"], taps, node.attrs["dilations"], strict=True)
    positions = [place.times(stride).plus(tap.times(gap)) for place, stride, tap, gap in along]
    return (indices[0], *positions, *indices[1 + 2 * count :])


def _time(repeat: Repeat) -> Index:
    return Index.of(Expr("time", INT64, (), repeat))
