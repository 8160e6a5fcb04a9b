"""Seeded random graphs, and a way to run one both compiled and through the evaluator."""

import random

import numpy as np

import backpass as bp
from backpass.compiler.cpu.program import Workspace, compile_loop, request
from backpass.compiler.loop import Loop, Place
from backpass.graph.backward import backpropagate
from backpass.graph.indexing import iota
from backpass.graph.primitive import placeholder
from backpass.graph.tensor import ROWS, Rows, resolve
from backpass.graph.trace import Trace

# Sizes on both sides of every vector width, so that most loops leave a remainder.
SMALL = (1, 2, 3, 5, 7, 8, 15, 16, 17, 33)
LARGE = (*SMALL, 31, 48, 65, 100, 130, 257)
MOST_ELEMENTS = 70_000

UNARY = (
    bp.tanh,
    bp.sigmoid,
    bp.relu,
    bp.softplus,
    bp.gelu,
    bp.selu,
    bp.sin,
    bp.cos,
    bp.abs,
    lambda x: bp.exp(-x * x),
    lambda x: bp.log(x * x + 1),
    lambda x: bp.sqrt(x * x + 1),
    lambda x: (x * x + 1) ** -0.7,
    lambda x: 0.5 - x,
)
BINARY = (
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: bp.tanh(a) * b,
    lambda a, b: a / (b * b + 1),
    lambda a, b: bp.maximum(a, b + 0.123),
    lambda a, b: bp.where(b > 0.123, a, -b),
)


class RandomGraph:
    """Each output, and the gradient of a mix of them all with respect to every float input."""

    def __init__(self, seed, dtype, symbolic, empty=False, special=(), most_steps=9):
        self.special = special
        self.random = random.Random(seed)
        self.rng = np.random.default_rng(seed)
        self.dtype = np.dtype(dtype)
        self.sizes = self.random.choice((SMALL, LARGE))
        self.sizes += (0, 0, 1, 1) if empty else ()
        self.capacity = (
            self.random.choice((1, 4, 10, 16, 37, 64, 200, 256, 2500)) if symbolic else 1
        )
        self.rows = self.random.choice((self.capacity, self.random.randint(1, self.capacity)))
        self.elastic = self.random.random() < 0.5
        self.inputs, self.arrays = [], []
        with Trace(self.dtype) as trace:
            lead = [ROWS] if symbolic else []
            values = [self.new_input(self.fitting(lead + self.some_sizes(0 if symbolic else 1)))]
            for _ in range(self.random.randint(2, most_steps)):
                x = self.random.choice(values[-3:])
                values.append(self.random.choice(self.steps(0 in x.shape))(x, values))
            outputs = [values[-1], self.random.choice(values)]
            cost = sum(bp.sin(x).sum() / (1 + self.size(x.shape)) for x in outputs)
            outputs += backpropagate(cost, [x for x in self.inputs if x.dtype.kind == "f"])
        self.graph = trace.close(self.inputs, [self.rows_first(x) for x in outputs])

    def rows_first(self, x):
        with Trace(self.dtype):
            return bp.transpose(x, sorted(range(x.ndim), key=lambda a: not self.is_rows(x, a)))

    def is_rows(self, x, axis):
        return isinstance(x.shape[axis], Rows)

    def some_sizes(self, least=0):
        return [self.random.choice(self.sizes) for _ in range(self.random.randint(least, 3))]

    def size(self, shape):
        return int(np.prod(resolve(shape, self.capacity)))

    def fitting(self, shape):
        return self.fitting(shape[:-1]) if self.size(shape) > MOST_ELEMENTS else tuple(shape)

    def new_input(self, shape, below=None):
        order = sorted(range(len(shape)), key=lambda axis: not isinstance(shape[axis], Rows))
        stored = tuple(shape[axis] for axis in order)
        size = resolve(stored, self.rows)
        if below is None:
            array = np.array(self.rng.normal(size=size), self.dtype)
            if self.special and array.size and self.random.random() < 0.4:
                array.flat[self.rng.integers(array.size)] = self.random.choice(self.special)
        else:
            array = self.rng.integers(0, below, size, self.random.choice((np.int32, np.int64)))
        self.arrays.append(np.asarray(array))
        self.inputs.append(placeholder(stored, array.dtype))
        return bp.transpose(self.inputs[-1], np.argsort(order).tolist())

    def fixed_axis(self, x):
        axes = [axis for axis in range(x.ndim) if not self.is_rows(x, axis)]
        return self.random.choice(axes) if axes else None

    def steps(self, empty):
        if empty:  # An empty axis has no maximum or window, and nothing to take from.
            return (
                self.unary,
                self.binary,
                self.product,
                self.total,
                self.transpose,
                self.pad,
                self.concatenate,
            )
        return (
            *[self.unary, self.binary, self.product, self.reduce] * 2,
            self.transpose,
            self.reshape,
            self.slice,
            self.pad,
            self.concatenate,
            self.take,
            self.count,
            self.convolve,
            self.pool,
            self.scan,
            self.fixed_point,
        )

    def unary(self, x, _):
        return self.random.choice(UNARY)(x)

    def binary(self, x, values):
        alike = [other for other in values if other.shape == x.shape and other is not x]
        if alike and self.random.random() < 0.5:
            return self.random.choice(BINARY)(x, self.random.choice(alike))
        shape = [self.random.choice((dim, dim, 1)) for dim in x.shape]
        return self.random.choice(BINARY)(x, self.new_input(shape))

    def product(self, x, _):
        left = "abcdefgh"[: x.ndim]
        shared = [label for label in left if self.random.random() < 0.6]
        kept = [label for label in left if label not in shared or self.random.random() < 0.2]
        lengths = dict(zip(left, x.shape, strict=True), z=self.random.choice(self.sizes))
        right, result = [*shared, "z"], [*kept, "z"]
        if max(self.size([lengths[a] for a in term]) for term in (right, result)) > MOST_ELEMENTS:
            return x
        self.random.shuffle(right)
        self.random.shuffle(result)
        other = self.new_input([lengths[label] for label in right])
        scale = (1 + self.size([lengths[label] for label in shared if label not in kept])) ** -0.5
        return bp.einsum(f"{left},{''.join(right)}->{''.join(result)}", x, other) * scale

    def reduce(self, x, _):
        axes = [axis for axis in range(x.ndim) if self.random.random() < 0.5]
        kind = self.random.choice((bp.mean, bp.mean, bp.max, bp.logsumexp))
        if kind is bp.max:
            x = x + self.new_input(x.shape)  # Near ties would make the gradient a matter of luck.
        reduced = kind(x, axes, keepdims=True)
        return self.random.choice((x - 0.5 * reduced, reduced, kind(x, axes)))

    def total(self, x, _):
        return x.sum([axis for axis in range(x.ndim) if self.random.random() < 0.5]) * 0.1

    def transpose(self, x, _):
        return bp.transpose(x, self.random.sample(range(x.ndim), x.ndim))

    def reshape(self, x, _):
        x = self.rows_first(x)
        if x.ndim < 2:
            return x[..., None]
        axis = self.random.randrange(x.ndim - 1)
        first, second = x.shape[axis : axis + 2]
        swapped = (second, first) if not isinstance(first, Rows) else (-1,)
        return x.reshape(
            *x.shape[:axis], *self.random.choice(((-1,), swapped)), *x.shape[axis + 2 :]
        )

    def slice(self, x, _):
        axis = self.fixed_axis(x)
        if axis is None:
            return x
        start = self.random.randrange(x.shape[axis])
        piece = self.random.choice((start, slice(start, None, self.random.choice((1, 1, 2, -1)))))
        return x[(slice(None),) * axis + (piece,)]

    def pad(self, x, _):
        axis = self.fixed_axis(x)
        widths = [(self.random.randrange(4), 2) if a == axis else (0, 0) for a in range(x.ndim)]
        return bp.pad(x, widths) if x.ndim else x

    def concatenate(self, x, _):
        axis = self.fixed_axis(x)
        if axis is None:
            return x
        shape = [
            self.random.choice(SMALL[:5]) if a == axis else dim for a, dim in enumerate(x.shape)
        ]
        return bp.concatenate([self.new_input(shape), x, bp.tanh(x)], axis)

    def take(self, x, _):
        axis = self.fixed_axis(x)
        if axis is None:
            return x
        with_rows = ROWS in self.inputs[0].shape and not any(isinstance(d, Rows) for d in x.shape)
        shape = [ROWS] if with_rows else [self.random.choice(SMALL)]
        if self.size(x.shape) // x.shape[axis] * self.size(shape) > MOST_ELEMENTS:
            return x
        return bp.take(x, self.new_input(shape, below=x.shape[axis]), axis)

    def count(self, x, _):
        return x + bp.sin(iota(x.shape, self.random.randrange(x.ndim))) if x.ndim else x

    def image(self, x):
        """`x` as (samples, one or two positions, channels), or None."""
        x = self.rows_first(x)
        return x if x.ndim in (3, 4) else x[..., None] if x.ndim == 2 else None

    def convolve(self, x, _):
        image, pick = self.image(x), self.random.choice
        if image is None or self.size(image.shape) > MOST_ELEMENTS // 4:
            return x
        axes, channels = range(image.ndim - 2), image.shape[-1]
        groups = pick([count for count in (1, 1, 2, 3, channels) if channels % count == 0])
        sizes, gaps = [pick((1, 2, 3, 5)) for _ in axes], [pick((1, 1, 2)) for _ in axes]
        short = [max((sizes[a] - 1) * gaps[a] + 1 - image.shape[a + 1], 0) for a in axes]
        padding = [(pick((0, 1, 3)), short[a] + pick((0, 1))) for a in axes]
        kernel = self.new_input([*sizes, channels // groups, groups * pick((1, 2, 5, 17))])
        out = bp.convolve(image, kernel, [pick((1, 1, 2, 3)) for _ in axes], padding, gaps, groups)
        return (
            out * self.size(kernel.shape[:-1]) ** -0.5
            if self.size(out.shape) < MOST_ELEMENTS
            else x
        )

    def pool(self, x, _):
        image = self.image(x)
        if image is None:
            return x
        sizes = [min(dim, self.random.choice((2, 3))) for dim in image.shape[1:-1]]
        pieces = bp.windows(image, sizes, self.random.choice((1, 2, sizes)))
        return bp.tanh(pieces).mean(range(1 + len(sizes), 1 + 2 * len(sizes)))

    def scan(self, x, _):
        axis = self.fixed_axis(x)
        if axis is None or x.ndim < 2 or self.is_rows(x, -1) or axis == x.ndim - 1:
            return x
        width, shape = x.shape[-1], x.shape[:axis] + x.shape[axis + 1 :]
        weight, bias = self.new_input([width, 2 * width]) * width**-0.5, self.new_input([2 * width])
        nested = self.random.random() < 0.2

        def step(state, piece):
            h, other = state
            z = h @ weight * 0.5 + bias
            h = bp.sigmoid(z[..., :width] + other) * bp.tanh(z[..., width:] + piece)
            if nested:
                h = bp.scan(lambda inner, _: (bp.tanh(inner + piece), None), h, length=2)[0]
            return (h, state[0]), h * piece

        start = (self.new_input(shape), bp.full(shape, 0.0))
        (last, _), ys = bp.scan(step, start, x, axis=axis, reverse=self.random.random() < 0.3)
        return self.random.choice((last, ys, ys + bp.expand_dims(last, axis)))

    def fixed_point(self, x, _):
        if (
            self.special
            or self.dtype != np.float64
            or not x.ndim
            or self.is_rows(x, -1)
            or x.shape[-1] > 130
        ):
            return x
        weight = self.new_input([x.shape[-1]] * 2) * (0.1 * x.shape[-1] ** -0.5)
        return bp.fixed_point(lambda h: bp.tanh(h @ weight + x), bp.zeros_like(x), tolerance=1e-13)

    def compiled(self):
        def place(node):
            return Place.ROWS if node.shape and isinstance(node.shape[0], Rows) else Place.WHOLE

        inputs, outputs = self.graph.inputs, self.graph.outputs
        loop = Loop(
            self.graph,
            tuple(map(place, inputs)),
            tuple(map(place, outputs)),
            self.capacity,
            self.elastic,
        )
        guarded = [Guarded(resolve(x.shape, self.rows), x.dtype) for x in outputs]
        results = [each.array for each in guarded]
        Workspace(compile_loop(loop)).run(request(self.rows, self.rows), (*self.arrays, *results))
        assert all(each.untouched() for each in guarded), "a store went outside its array"
        return results

    def check(self):
        tolerance = 1e-10 if self.dtype == np.float64 else 2e-4
        results = self.compiled()
        for got, expected in zip(results, self.graph.evaluate(self.arrays), strict=True):
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=1e-3)
            np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance * scale)
        return results


class Guarded:
    """An output array with marked bytes on both sides."""

    MARGIN, MARK = 256, 0xA5

    def __init__(self, shape, dtype):
        size = int(np.prod(shape)) * dtype.itemsize
        self.bytes = np.full(size + 2 * self.MARGIN, self.MARK, np.uint8)
        self.array = np.ndarray(shape, dtype, self.bytes, self.MARGIN)

    def untouched(self):
        return (np.r_[self.bytes[: self.MARGIN], self.bytes[-self.MARGIN :]] == self.MARK).all()
