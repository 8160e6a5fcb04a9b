"""What the compiler is asked to build: a graph, run for a number of steps."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, IntEnum

from backpass.graph.graph import Graph

ANY_LENGTH = 2**62
"""The first length of a table whose size is left to run time. Indices into it are trusted."""


class Place(Enum):
    """Where an input comes from, or an output goes."""

    WHOLE = "whole"
    """The caller's array, the same in every step."""
    ROWS = "rows"
    """The caller's array, of which each step takes the next rows."""
    STEP = "step"
    """The caller's array, with one entry for each step."""
    RESIDENT = "resident"
    """An input kept in the program's own memory, laid out as the compiler sees fit."""
    STATUS = "status"
    """An int32 output that ends the loop unless it is `Status.RUNNING`."""


class Status(IntEnum):
    RUNNING = 0
    STOPPED = 1
    FAILED = 2
    """This and higher values number the failures that the compiler has listed."""


@dataclass(frozen=True)
class Loop:
    """A graph with a place for each input and output.

    An output given as a number becomes that resident input's value in the next step. Each step
    handles from 1 to `capacity` rows of the sample axis.
    """

    graph: Graph
    inputs: tuple[Place, ...]
    outputs: tuple[Place | int, ...]
    capacity: int = 1
    elastic: bool = False
    """Steps are often far from full, so threads share out the rows in use, not the capacity."""

    def signature(self) -> str:
        """Text that is equal for two loops exactly when they compile to the same code."""
        return f"{self.inputs}{self.outputs}{self.capacity}{self.elastic}{_signature(self.graph)}"


def _signature(graph: Graph) -> str:
    numbers = {node: index for index, node in enumerate((*graph.inputs, *graph.nodes))}
    parts: list[object] = [(node.shape, node.dtype.char) for node in graph.inputs]
    for node in graph.nodes:
        attrs = node.attrs
        if "body" in attrs:
            attrs = {**attrs, "body": _signature(attrs["body"]), "rule": None}
        parts.append((node.op.name, [numbers[operand] for operand in node.inputs], attrs))
    return repr((parts, [numbers[output] for output in graph.outputs]))
