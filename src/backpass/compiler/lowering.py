"""From graph nodes to kernels: views become index arithmetic, and cheap work is inlined."""

from __future__ import annotations

from collections.abc import Sequence

from backpass.compiler.buffering import choose_buffered
from backpass.compiler.fusion import Block, Work, fuse
from backpass.compiler.geometry import Geometry, Indices, slide, window
from backpass.compiler.kernel import (
    Access,
    Buffer,
    Expr,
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
from backpass.graph.graph import Graph
from backpass.graph.reductions import split_subscripts
from backpass.graph.tensor import Dim, DType, Shape, Tensor
from backpass.graph.trace import INT64


class Lowering:
    """One kernel for each node that needs a buffer, and then those kernels fused."""

    def __init__(self, loop: Loop) -> None:
        self._geometry = Geometry(loop.capacity)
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
        buffered = choose_buffered(graph, self._geometry)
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
            self._write(results[-1], shape, x, (_time(repeat), *self._geometry.axes(x.shape)[1]))
        commits = [
            copy_kernel(self._temporary(x), state)
            for x, state in zip(body.outputs[:carries], results, strict=False)
        ]
        kernels = fuse(self._work, commits)
        for kernel in kernels:
            kernel.loops = (repeat, *kernel.loops)
        self._work = [*outside, Block(kernels)]
        return results

    def _new_buffer(self, shape: Shape, dtype: DType, place: Place | None = None) -> Buffer:
        buffer = Buffer(self._geometry.axes(shape)[0], dtype, place)
        if buffer.external:
            buffer.slot, self.arrays = self.arrays, self.arrays + 1
        return buffer

    def _input(self, node: Tensor, place: Place) -> Buffer:
        buffer = self._buffers[node] = self._new_buffer(node.shape, node.dtype, place)
        if place is Place.ROWS and self._geometry.capacity > 1:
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
        sealed = place is Place.ROWS and self._geometry.capacity > 1
        self._work.append(copy_kernel(source, target, sealed=sealed))
        return None

    def _value(self, node: Tensor, indices: Indices) -> Expr:
        key = (id(node), indices)
        if key not in self._exprs:
            if node in self._buffers:
                self._exprs[key] = Expr.load(
                    self._buffers[node], self._geometry.squeeze(node.shape, indices)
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
            return Expr(
                name, node.dtype, detail=[self._geometry.extent(dim) for dim in attrs["shape"]]
            )
        if name == "iota":
            index = indices[attrs["axis"]]
            lookups = tuple(v for v, _ in index.terms if isinstance(v, Expr))
            return Expr("position", node.dtype, lookups, index)
        return self._value(node.inputs[0], self._geometry.through_view(node, indices))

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
                self._accumulate(
                    buffer, node, slide(node, self._geometry.axes(node.inputs[0].shape)[1])
                )
            case "assemble":
                self._assemble(buffer, node)
            case "reshape" if not self._geometry.is_view(node):
                return self._merge_axes(node)
            case _:
                self._write(buffer, node.shape, node)
        return buffer

    def _write(
        self, buffer: Buffer, shape: Shape, source: Tensor, at: Sequence[Index] | None = None
    ) -> Kernel:
        """Store every element of `source` in `buffer`, in the same position or else `at`."""
        self._exprs.clear()
        extents, indices = self._geometry.axes(source.shape)
        target = Access(buffer, self._geometry.squeeze(shape, indices if at is None else at))
        store = Store(target, self._value(source, indices))
        kernel = Kernel(extents, len(extents), [store])
        self._work.append(kernel)
        return kernel

    def _reduce(self, buffer: Buffer, node: Tensor) -> None:
        source, reduced = node.inputs[0], list(node.attrs["axes"])
        order = [axis for axis in range(source.ndim) if axis not in reduced] + reduced
        extents, indices = self._geometry.axes(tuple(source.shape[axis] for axis in order))
        term = self._value(source, tuple(indices[order.index(a)] for a in range(source.ndim)))
        self._work.append(reduction_kernel(buffer, node.op.name, extents, term))

    def _contract(self, buffer: Buffer, node: Tensor) -> None:
        (a, b), (left, right, result) = node.inputs, split_subscripts(node.attrs["subscripts"])
        lengths = dict(zip(left + right, a.shape + b.shape, strict=True))
        labels = list(dict.fromkeys(result + left + right))
        extents, indices = self._geometry.axes(tuple(lengths[label] for label in labels))
        factors = tuple(
            self._value(operand, tuple(indices[labels.index(label)] for label in term))
            for operand, term in ((a, left), (b, right))
        )
        product = Expr("multiply", node.dtype, factors)
        self._work.append(reduction_kernel(buffer, "contract", extents, product))

    def _lookup(self, positions: Tensor, indices: Indices, length: Dim) -> Index:
        if positions in self._streamed:
            value = Expr.load(
                self._streamed[positions], self._geometry.squeeze(positions.shape, indices)
            )
        else:
            value = self._value(positions, indices)
        return Index.of(Expr("clamp", value.dtype, (value,), length))

    def _take(self, buffer: Buffer, node: Tensor) -> None:
        table, positions = node.inputs
        _, indices = self._geometry.axes(node.shape)
        row = self._lookup(positions, indices[: positions.ndim], table.shape[0])
        value = self._value(table, (row, *indices[positions.ndim :]))
        self._work.append(fill_kernel(buffer, value, sealed=True))

    def _scatter_add(self, buffer: Buffer, node: Tensor) -> None:
        updates, positions = node.inputs
        _, indices = self._geometry.axes(updates.shape)
        row = self._lookup(positions, indices[: positions.ndim], node.shape[0])
        self._accumulate(buffer, node, (row, *indices[positions.ndim :]))

    def _accumulate(self, buffer: Buffer, node: Tensor, at: Indices) -> None:
        self._work.append(fill_kernel(buffer, Expr("constant", buffer.dtype, (), 0), sealed=True))
        kernel = self._write(buffer, node.shape, node.inputs[0], at)
        kernel.sealed = kernel.stores[0].accumulate = True

    def _assemble(self, buffer: Buffer, node: Tensor) -> None:
        written = 0
        for part, placing in zip(node.inputs, node.attrs["windows"], strict=True):
            extents, indices = self._geometry.axes(part.shape)
            self._write(buffer, node.shape, part, window(indices, *placing))
            written += volume(extents)
        # The arena starts as zeros, so the gaps need only be left alone.
        buffer.kept = written < volume(buffer.extents)

    def _merge_axes(self, node: Tensor) -> Buffer:
        """A reshape that joins axes is a copy, since memory may hold padding between them."""
        source = node.inputs[0]
        buffer = self._new_buffer(node.shape, node.dtype)
        if 0 in source.shape:
            return buffer
        indices = self._geometry.axes(source.shape)[1]
        groups = list(self._geometry.groups(source.shape, node.shape))
        at = tuple(self._geometry.flat(source.shape, old, indices) for old, _ in groups)
        merged = Buffer(
            tuple(self._geometry.joined(source.shape, old) for old, _ in groups), node.dtype
        )
        self._write(merged, (2,) * len(at), source, at)
        if all(len(new) == 1 for _, new in groups):
            return merged
        indices = self._geometry.axes(node.shape)[1]
        split = tuple(self._geometry.flat(node.shape, new, indices) for _, new in groups)
        self._work.append(fill_kernel(buffer, Expr.load(merged, split)))
        return buffer


def _time(repeat: Repeat) -> Index:
    return Index.of(Expr("time", INT64, (), repeat))
