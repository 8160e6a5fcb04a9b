"""One training step as a pure graph: fetch a batch, forward, backward, update."""

from __future__ import annotations

import math
from contextlib import nullcontext
from dataclasses import dataclass

from backpass.compiler.loop import ANY_LENGTH, Loop, Place, Status
from backpass.errors import SettingError
from backpass.graph.backward import backpropagate, reached_by_deltas
from backpass.graph.elementwise import astype, where
from backpass.graph.indexing import TAKE
from backpass.graph.parameter import Parameter, select
from backpass.graph.primitive import placeholder
from backpass.graph.random import UINT32, mix
from backpass.graph.tensor import ROWS, DType, Tensor
from backpass.graph.trace import FLOAT64, INT32, Trace, check_closed
from backpass.graph.views import broadcast_to
from backpass.optim.optimizer import Optimizer
from backpass.train.dataset import Dataset
from backpass.train.objective import Objective

StateName = tuple[str, int]
"""A parameter's path (empty for what all share) and a slot of the optimiser."""
_CARRIED = "(carried)"
"""In place of a path: the recurrent states that go from step to step."""


class Exchange:
    """Cuts a step in two, where its values must be summed over several processes.

    Attributes:
        loop: The first half. Its arrays are (order, row_places, *data, batch_rows, seed, counter,
            *weights, *captures, *sent).
        batch_rows: The rows of a batch, in all processes together.
        row_places: Where this process's rows stand among them, which decides their draws.
    """

    loop: Loop

    def __init__(self, dtype: DType) -> None:
        self.batch_rows = placeholder((), dtype)
        self.row_places = placeholder((ROWS,), UINT32)
        self.sent: list[Tensor] = []
        self.received: list[Tensor] = []

    def summed(self, own: Tensor) -> Tensor:
        self.sent.append(astype(own, self.batch_rows.dtype))
        self.received.append(placeholder(own.shape, self.batch_rows.dtype))
        total: Tensor = astype(self.received[-1], own.dtype)
        return total

    def averaged(self, own: Tensor) -> Tensor:
        return self.summed(own * ROWS / self.batch_rows)

    def close(self, trace: Trace, inputs: list[Tensor], capacity: int) -> None:
        graph = trace.close(inputs, self.sent)
        check_closed(graph)
        places = (Place.ROWS, Place.ROWS, *[Place.WHOLE] * (len(graph.inputs) - 2))
        self.loop = Loop(graph, places, (Place.WHOLE,) * len(self.sent), capacity, elastic=True)


@dataclass(frozen=True)
class Step:
    """A loop whose callers' arrays are (order, schedule, *data, losses). All else is resident.

    With an `exchange` it is only the update, and its arrays are (schedule, *received, losses,
    *changing): it also writes out the new weights, for the next gradients.
    """

    loop: Loop
    trace: Trace
    batch: list[Tensor]
    changing: list[Parameter]
    state: dict[StateName, Tensor]
    seed: Tensor
    counter: Tensor
    exchange: Exchange | None


def trace_step(
    objective: Objective,
    optimizer: Optimizer,
    data: Dataset,
    capacity: int,
    *,
    batch_size: int | None,
    summed: bool,
    exchange: Exchange | None = None,
) -> Step:
    model = objective.model
    dtype, parameters = model.dtype, model.parameters()
    for pattern in optimizer.rates:
        select(parameters, pattern)
    order, factor = placeholder((ROWS, *data.order_shape), INT32), placeholder((), dtype)
    tables = [placeholder((ANY_LENGTH, *x.shape[1:]), x.dtype) for x in data.arrays]
    seed, counter = placeholder((), UINT32), placeholder((), UINT32)

    with Trace(dtype, training=True) as trace:
        trace.key = mix(mix(counter) ^ seed)
        trace.batch_size = batch_size
        trace.row_places = None if exchange is None else exchange.row_places
        batch = list(map(TAKE.node, tables, data.rows_in(order)))
        with data.carry(order, capacity) or nullcontext() as carry:
            losses = objective(batch, data.inputs, data.weighted)
        carried = carry.following if carry else {}
        # The loss that is reported is always a sum, so that a short last batch counts for less.
        total = losses.sum() if losses.shape else losses * ROWS
        cost = losses if not losses.shape else total if summed else total / ROWS
        if exchange is not None and cost is not total:
            cost = total / exchange.batch_rows

        weights = _trainable(parameters, trace, cost)
        gradients = dict(zip(weights, backpropagate(cost, list(weights.values())), strict=True))
        overrides = trace.overrides
        if exchange is not None:
            total = exchange.summed(total)
            gradients = {path: exchange.summed(each) for path, each in gradients.items()}
            overrides = {parameter: exchange.averaged(new) for parameter, new in overrides.items()}
        slots = {
            path: [placeholder(weight.shape, weight.dtype) for _ in range(optimizer.slots)]
            for path, weight in weights.items()
        }
        slots[""] = [placeholder((), FLOAT64) for _ in range(optimizer.shared_slots)]
        updated, shared = optimizer.step(weights, gradients, slots, slots[""], factor)

        following = {trace.stored(parameter): new for parameter, new in overrides.items()}
        following |= carried
        following[counter] = counter + 1
        following.update(zip(slots[""], shared, strict=True))
        for path, (weight, own) in updated.items():
            following.update(zip((weights[path], *slots[path]), (weight, *own), strict=True))
        following = {
            old: broadcast_to(astype(new, old.dtype), old.shape) for old, new in following.items()
        }
        status = astype(
            where(abs(total) < math.inf, int(Status.RUNNING), int(Status.STOPPED)), INT32
        )
        reported = astype(total, dtype)

    state = {(path, slot): x for path, own in slots.items() for slot, x in enumerate(own)}
    state |= {(_CARRIED, slot): x for slot, x in enumerate(carried)}
    arrays = {order: Place.ROWS, factor: Place.STEP} | dict.fromkeys(tables, Place.WHOLE)
    if exchange is not None:
        exchange.close(
            trace,
            [order, exchange.row_places, *tables, exchange.batch_rows, seed, counter],
            capacity,
        )
        arrays = {factor: Place.STEP} | dict.fromkeys(exchange.received, Place.WHOLE)
    explicit = [*arrays, seed, counter, *state.values()]
    changing = [parameter for parameter, node in trace.parameters.items() if node in following]
    copies = [following[trace.parameters[each]] for each in changing] if exchange else []
    graph = trace.close(explicit, [reported, status, *following.values(), *copies])
    check_closed(graph)
    places = tuple(arrays.values())
    position = {node: index for index, node in enumerate(graph.inputs)}
    loop = Loop(
        graph,
        places + (Place.RESIDENT,) * (len(graph.inputs) - len(places)),
        (
            Place.STEP,
            Place.STATUS,
            *(position[old] for old in following),
            *[Place.WHOLE] * len(copies),
        ),
        capacity,
    )
    return Step(loop, trace, batch, changing, state, seed, counter, exchange)


def _trainable(parameters: dict[str, Parameter], trace: Trace, cost: Tensor) -> dict[str, Tensor]:
    """The parameters that have a gradient, by their paths."""
    reached = reached_by_deltas(cost)
    learning = {
        each for each, node in trace.parameters.items() if each.trainable and node in reached
    }
    if not learning <= set(parameters.values()):
        raise SettingError(
            "The loss uses a trainable parameter that is not part of the model, so it would never "
            "be trained. Create layers in __init__ and keep them as attributes. To use another "
            "network without training it, write other.call_frozen(x)."
        )
    if not learning:
        raise SettingError(
            "The loss has no gradient for any trainable parameter. Is everything frozen, or does "
            "every path pass through argmax, a comparison, floor or stop_gradient?"
        )
    return {path: trace.parameters[each] for path, each in parameters.items() if each in learning}
