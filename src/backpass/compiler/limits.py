"""What the compiler refuses, because building or running it would swamp the machine."""

from __future__ import annotations

import math
import os

from backpass.compiler.loop import Loop
from backpass.errors import ShapeError
from backpass.graph.graph import Graph
from backpass.graph.tensor import resolve

MOST_NODES = 30_000
MOST_KERNELS = 4_000
MOST_ELEMENTS = 2**40


def check_graph(loop: Loop) -> None:
    graphs: list[Graph] = [loop.graph]
    nodes = 0
    for graph in graphs:
        nodes += len(graph.nodes)
        for node in graph.nodes:
            graphs += [node.attrs["body"]] if "body" in node.attrs else []
            if math.prod(resolve(node.shape, loop.capacity)) > MOST_ELEMENTS:
                raise ShapeError(
                    f"An array of shape {node.shape} is too large to compute. "
                    "Check for axes that broadcast against each other by mistake."
                )
    check_size(nodes, MOST_NODES, "operations")


def check_size(count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise ShapeError(
            f"This graph has {count:,} {unit}, and the limit is {limit:,}. A Python loop is traced "
            "once for each pass, so write long ones with bp.scan."
        )


def check_memory(planned: int) -> None:
    if hasattr(os, "sysconf") and planned > (
        total := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    ):
        raise ShapeError(
            f"This computation needs {planned / 2**30:,.1f} GiB, but the machine has "
            f"{total / 2**30:.1f}. Use a smaller batch_size, input or network."
        )
