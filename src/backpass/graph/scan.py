"""`scan`: a loop over time that stays a loop, and backpropagation through it."""

from __future__ import annotations

import functools
import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from backpass.errors import ShapeError, TraceError
from backpass.graph import tree
from backpass.graph.backward import pull_back
from backpass.graph.calls import PICK, trace_subgraph
from backpass.graph.context import current_trace
from backpass.graph.elementwise import astype
from backpass.graph.graph import Graph, topological_order
from backpass.graph.indexing import SCATTER_ADD, iota
from backpass.graph.primitive import INPUT, Primitive, constant, placeholder
from backpass.graph.random import UINT32, mix
from backpass.graph.reductions import CONTRACT, SUM, split_subscripts
from backpass.graph.tensor import DType, NDArray, Shape, Tensor
from backpass.graph.trace import as_tensor, operation
from backpass.graph.views import RESHAPE, TRANSPOSE, fixed_length, moveaxis

_RECOMPUTED = {"constant", "iota", "reshape", "transpose", "broadcast", "slice", "identity", "cast"}
_RECOMPUTED |= {"add", "subtract", "multiply", "negative", "where", "less", "less_equal", "equal"}
"""Cheaper to work out again on the way back than to keep for every step."""


def _infer(
    *inputs: Tensor, body: Graph, carries: int, sequences: int, length: int, reverse: bool
) -> tuple[Shape, DType]:
    """The body maps (state, one slice of each sequence, outer values) to (state, outputs)."""
    expected = [
        ((length, *x.shape) if carries <= position < carries + sequences else x.shape, x.dtype)
        for position, x in enumerate(body.inputs)
    ]
    returned = [(x.shape, x.dtype) for x in body.outputs[:carries]]
    if (
        [(x.shape, x.dtype) for x in inputs] != expected
        or returned != expected[:carries]
        or length < 1
    ):
        raise ShapeError("The inputs of a loop do not fit its body.")
    return (), np.dtype(object)


def _run(
    go_on: Callable[[Sequence[NDArray]], Any],
    *arrays: NDArray,
    body: Graph,
    carries: int,
    sequences: int,
    length: int,
    reverse: bool,
) -> list[NDArray]:
    state, xs, outer = split_inputs(arrays, carries, sequences)
    outputs = []
    for time in range(length)[:: -1 if reverse else 1]:
        results = body.evaluate([*state, *(x[time] for x in xs), *outer])
        state = results[:carries]
        outputs.append(results[carries:])
        if not go_on(state):
            break
    return [*state, *map(np.stack, zip(*outputs[:: -1 if reverse else 1], strict=True))]


def split_inputs(items: Sequence[Any], carries: int, sequences: int) -> tuple[list[Any], ...]:
    end = carries + sequences
    return list(items[:carries]), list(items[carries:end]), list(items[end:])


def results_of(loop: Tensor) -> list[Tensor]:
    """The last state, and then each output stacked over time."""
    carries, length = loop.attrs["carries"], loop.attrs["length"]
    return [
        PICK.node(loop, index=index, shape=x.shape if index < carries else (length, *x.shape))
        for index, x in enumerate(loop.attrs["body"].outputs)
    ]


def _through_time(deltas: dict[int, Tensor], loop: Tensor, *inputs: Tensor, **_: Any) -> list[Any]:
    return _BackwardScan(loop, deltas).input_deltas()


SCAN = Primitive("scan", _infer, functools.partial(_run, lambda state: True), _through_time)
WHILE = Primitive("while", _infer, functools.partial(_run, lambda state: state[0].any()))
"""A scan with no sequences that ends early, once its first state, a mask, is all false."""


class _BackwardScan:
    """The gradient of a scan: a scan run the other way, on values that the forward one stacks.

    Only the state's delta has to go step by step. A weight's delta is a sum over time of products,
    so the factors are stacked and one large contraction follows the loop.
    """

    def __init__(self, loop: Tensor, deltas: dict[int, Tensor]) -> None:
        self._loop, self._deltas = loop, deltas
        self._body: Graph = loop.attrs["body"]
        self._carries, sequences = loop.attrs["carries"], loop.attrs["sequences"]
        self._state, self._slices, self._outer = split_inputs(
            self._body.inputs, self._carries, sequences
        )
        self._forward = {*self._body.inputs, *self._body.nodes}
        self._stacked = dict(zip(self._slices, loop.inputs[self._carries :], strict=False))
        """For a value in either body, the node that holds it for every step."""

    def input_deltas(self) -> list[Any]:
        body, carries = self._body, self._carries
        flowing = [index for index, x in enumerate(self._state) if x.dtype.kind == "f"]
        given = [index for index in self._deltas if index >= carries]
        seeds = {
            i: placeholder(body.outputs[i].shape, body.outputs[i].dtype) for i in flowing + given
        }
        self._stacked.update((seeds[index], self._deltas[index]) for index in given)
        floats = [x for x in body.inputs if x.dtype.kind == "f"]
        pulled = pull_back(
            [(body.outputs[i], seed) for i, seed in seeds.items()], floats, body.inputs
        )
        step = dict(zip(floats, pulled, strict=True))

        wanted = [step[x] for x in self._slices if x in step]
        for x in self._outer:
            if x in step:
                self._total(step[x], lambda factor: self._note(factor, wanted))
        last = [self._deltas.get(i, constant(0, seeds[i].shape, seeds[i].dtype)) for i in flowing]
        first = self._run_backwards(
            [seeds[i] for i in flowing], last, [step[self._state[i]] for i in flowing], wanted
        )

        by_state = dict(zip(flowing, first, strict=True))
        return [
            *(by_state.get(index) for index in range(carries)),
            *(self._stacked[step[x]] if x in step else None for x in self._slices),
            *(
                self._total(step[x], self._stacked.__getitem__) if x in step else None
                for x in self._outer
            ),
        ]

    def _note(self, factor: Tensor, wanted: list[Tensor]) -> Tensor:
        wanted.append(factor)
        return placeholder((self._loop.attrs["length"], *factor.shape), factor.dtype)

    def _total(self, term: Tensor, stack: Callable[[Tensor], Tensor]) -> Any:
        """The sum of a body's value over time, from the fewest stacked values."""
        if term.op.name == "constant":
            return term * self._loop.attrs["length"]
        if not self._is_forward(term):
            if term.op.name == "add" or term.op in (RESHAPE, TRANSPOSE):
                return term.op.node(*(self._total(x, stack) for x in term.inputs), **term.attrs)
            if term.op is SUM:
                return stack(term.inputs[0]).sum([0, *(axis + 1 for axis in term.attrs["axes"])])
            if term.op is SCATTER_ADD:
                return SCATTER_ADD.node(*map(stack, term.inputs), **term.attrs)
            if term.op is CONTRACT:
                subscripts = term.attrs["subscripts"]
                time = next(letter for letter in string.ascii_letters if letter not in subscripts)
                left, right, result = split_subscripts(subscripts)
                return CONTRACT.node(
                    *map(stack, term.inputs), subscripts=f"{time}{left},{time}{right}->{result}"
                )
        return stack(term).sum(0)

    def _is_forward(self, node: Tensor) -> bool:
        return node in self._forward or (node.op is PICK and node.inputs[0] in self._forward)

    def _run_backwards(
        self, seeds: list[Tensor], last: list[Tensor], following: list[Tensor], wanted: list[Tensor]
    ) -> list[Tensor]:
        """Stack everything in `wanted`, and give the delta of the first state."""
        wanted = [x for x in dict.fromkeys(wanted) if x not in self._stacked]
        made = [x for x in wanted if not self._is_forward(x)]
        read = self._kept_values([*following, *made])
        kept = list(dict.fromkeys([*read, *(x for x in wanted if self._is_forward(x))]))
        forward = Graph(self._body.inputs, [*self._body.outputs, *kept])
        again = SCAN.node(*self._loop.inputs, **{**self._loop.attrs, "body": forward})
        sequences = [*self._stacked, *read]
        self._stacked.update(zip(kept, results_of(again)[len(self._body.outputs) :], strict=True))

        outer = self._loop.inputs[len(self._body.inputs) - len(self._outer) :]
        inputs, outputs = [*seeds, *sequences, *self._outer], [*following, *made]
        # A user's rule may read a setting or an array that the forward body did not.
        extra = [node for node in topological_order(outputs, inputs) if node.op is INPUT]
        backward = SCAN.node(
            *last,
            *(self._stacked[x] for x in sequences),
            *outer,
            *extra,
            body=Graph([*inputs, *extra], outputs),
            carries=len(seeds),
            sequences=len(sequences),
            length=self._loop.attrs["length"],
            reverse=not self._loop.attrs["reverse"],
        )
        results = results_of(backward)
        self._stacked.update(zip(made, results[len(seeds) :], strict=True))
        return results[: len(seeds)]

    def _kept_values(self, needed: Sequence[Tensor]) -> list[Tensor]:
        """The values of the forward body from which the backward one can compute `needed`."""
        at_hand = {*self._stacked, *self._outer}
        dear = [
            node
            for node in [*self._state, *topological_order(needed, self._body.inputs)]
            if self._is_forward(node) and node.dtype != object
            if node in set(self._state) or node.op.name not in _RECOMPUTED
        ]
        reached = {x for node in topological_order(needed, [*dear, *at_hand]) for x in node.inputs}
        reached.update(needed)
        return [node for node in dear if node in reached]


def loop_state(before: Sequence[Tensor], structure: Any, returned: Any, name: str) -> list[Tensor]:
    """The state that a loop's function returned, which must be like the one that it was given."""
    leaves, returned_structure = tree.flatten(returned)
    after = [as_tensor(leaf) for leaf in leaves if leaf is not None]
    shapes = [x.shape for x in before], [x.shape for x in after]
    if shapes[0] != shapes[1] or (structure is None) != (returned_structure is None):
        raise ShapeError(
            f"The function given to {name} was passed a state of shapes {shapes[0]} and returned "
            f"one of {shapes[1]}. Start from a state of the full shape, such as "
            "bp.full((x.shape[0], units), 0.0)."
        )
    if any(old.dtype.kind != "f" == new.dtype.kind for old, new in zip(before, after, strict=True)):
        raise ShapeError(
            f"The state of {name} starts as integers but becomes floats. Start from 0.0."
        )
    return [astype(new, old.dtype) for old, new in zip(before, after, strict=True)]


@operation()
def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    state: Any,
    xs: Any = None,
    *,
    length: int | None = None,
    reverse: bool = False,
    axis: int = 0,
) -> tuple[Any, Any]:
    """Run `state, y = step(state, x)` for each slice `x` of `xs`; give the last state and the `y`s.

    States, slices and outputs may be arrays, or nested tuples, lists and dicts of them, or None.
    Time is `axis` of `xs` and of the stacked outputs. Without `xs`, give `length`. The step is
    traced once, so neither the graph nor the time to compile it grows with the length.
    """
    trace = current_trace()
    leaves, state_structure = tree.flatten(state)
    initial = [as_tensor(leaf) for leaf in leaves if leaf is not None]
    x_leaves, x_structure = tree.flatten(xs)
    sequences = [moveaxis(leaf, axis, 0) for leaf in x_leaves if leaf is not None]
    lengths = {fixed_length(x.shape[0], "scanned") for x in sequences}
    if length is not None:
        lengths.add(length)
    if len(lengths) != 1 or not min(lengths):
        raise ShapeError(f"scan needs one length of at least 1, but was given {sorted(lengths)}.")
    (steps,) = lengths
    outer_key, y_form = trace.key, list[Any]()
    # Each step draws its own random numbers.
    sequences += [] if outer_key is None else [iota((steps,), 0, UINT32)]

    def body(*stand_ins: Tensor) -> list[Tensor]:
        before, slices, _ = split_inputs(stand_ins, len(initial), len(sequences))
        trace.key = None if outer_key is None else mix(outer_key + mix(slices[-1] + 1))
        result = step(
            _rebuild(state_structure, leaves, before), _rebuild(x_structure, x_leaves, slices)
        )
        if not isinstance(result, tuple) or len(result) != 2:
            raise ShapeError("The function given to scan must return the pair (state, output).")
        y_form[:] = tree.flatten(result[1])
        after = loop_state(before, state_structure, result[0], "scan") if initial else []
        return after + [as_tensor(leaf) for leaf in y_form[0] if leaf is not None]

    overrides = dict(trace.overrides)
    try:
        graph, outer = trace_subgraph(body, [*initial, *(x[0] for x in sequences)])
    finally:
        trace.key = outer_key
    if list(map(id, overrides.values())) != list(map(id, trace.overrides.values())):
        raise TraceError(
            "A parameter cannot be assigned inside scan. Carry the value in the state."
        )
    attrs = {"carries": len(initial), "sequences": len(sequences), "length": steps}
    results = results_of(
        SCAN.node(*initial, *sequences, *outer, body=graph, reverse=reverse, **attrs)
    )
    ys = [moveaxis(y, 0, min(axis, y.ndim - 1)) for y in results[len(initial) :]]
    return _rebuild(state_structure, leaves, results), _rebuild(y_form[1], y_form[0], ys)


def _rebuild(structure: Any, leaves: Sequence[Any], values: Sequence[Tensor]) -> Any:
    """The tree with `values` in place of its leaves, other than None."""
    remaining = iter(values)
    return tree.unflatten(structure, [None if leaf is None else next(remaining) for leaf in leaves])
