"""Deciding which values are worth keeping in memory."""

from __future__ import annotations

from backpass.compiler import costs
from backpass.compiler.geometry import Geometry
from backpass.compiler.simplify import use_counts
from backpass.graph.graph import Graph
from backpass.graph.tensor import Tensor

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


def choose_buffered(graph: Graph, geometry: Geometry) -> set[Tensor]:
    """The nodes that are computed once and kept, where all others are inlined at each use."""
    buffered = {node for node in graph.outputs if node.op.elementwise}
    base: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        name = node.op.name
        if geometry.is_view(node):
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
            and len(geometry.axes(node.shape)[0]) > len(geometry.axes(node.inputs[0].shape)[0])
        )
        if read_repeatedly:
            sources = [base.get(operand, operand) for operand in node.inputs]
            buffered.update(source for source in sources if source.op.elementwise)

    uses = use_counts(graph)
    cycles: dict[Tensor, float] = {}
    depth: dict[Tensor, int] = {}
    # Keeping one of these costs nothing, as it is stored in place of the product it comes from.
    on_a_tile = {node for node in graph.nodes if node.op.name == "contract"}
    for node in graph.nodes:
        if node in buffered or not node.inputs:
            continue
        own = costs.op_cycles(node.op.name) if node.op.elementwise else 0.0
        cycles[node] = own + sum(cycles.get(operand, 0) for operand in set(node.inputs))
        depth[node] = 1 + max(depth.get(operand, 0) for operand in node.inputs)
        if node.op.elementwise and any(uses[x] == 1 and x in on_a_tile for x in node.inputs):
            on_a_tile.add(node)
        shared_and_dear = uses[node] > 1 and (
            cycles[node] > _WORTH_RECOMPUTING or node in on_a_tile
        )
        if shared_and_dear or depth[node] > _LONGEST_INLINE_CHAIN:
            buffered.add(node)
            del cycles[node], depth[node]
    return buffered
