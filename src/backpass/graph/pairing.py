"""Refusing `model(x) - y` with shapes (k, 1) and (k,) in a cost that is given to `grad`.

A trainer knows its sample axis, so `broadcast_shapes` can refuse that there. Here k is a plain
number, and NumPy's rule must hold for other arrays, so the test is where each side came from.
"""

from __future__ import annotations

from backpass.graph.elementwise import pairing_error
from backpass.graph.graph import depending_on, topological_order
from backpass.graph.primitive import INPUT
from backpass.graph.tensor import Tensor
from backpass.graph.trace import Trace
from backpass.graph.views import BROADCAST, RESHAPE


def refuse_paired_samples(cost: Tensor, trace: Trace) -> None:
    if not trace.parameters:
        return
    nodes, weights = topological_order([cost]), set(trace.parameters.values())
    uses_weights = depending_on(weights, nodes)
    uses_data = depending_on([x for x in nodes if x.op is INPUT and x not in weights], nodes)
    for node in nodes:
        if not node.op.elementwise or node.ndim != 2 or node.shape[0] != node.shape[1]:
            continue
        sides = {x.inputs[0].shape: x.inputs[0] for x in node.inputs if x.op is BROADCAST}
        vector, column = sides.get(node.shape[:1]), sides.get((node.shape[0], 1))
        if vector is None or column is None or column.op is RESHAPE:  # As in x[:, None].
            continue
        outputs_meet_targets = (vector in uses_weights) != (column in uses_weights)
        if outputs_meet_targets and {vector, column} <= uses_data:
            raise pairing_error(vector.shape, column.shape)
