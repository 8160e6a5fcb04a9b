"""The target-neutral passes, in order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from backpass.compiler.copies import skip_copies
from backpass.compiler.costs import CACHE
from backpass.compiler.failures import Failure
from backpass.compiler.kernel import Buffer, Kernel, volume
from backpass.compiler.layout import choose_layouts
from backpass.compiler.limits import MOST_KERNELS, check_graph, check_memory, check_size
from backpass.compiler.loop import Loop, Place
from backpass.compiler.lowering import Lowering
from backpass.compiler.memory import plan_memory
from backpass.compiler.partition import partition
from backpass.compiler.schedule import Phase, schedule
from backpass.compiler.simplify import simplify
from backpass.graph.tensor import DType
from backpass.graph.trace import FLOAT32, FLOAT64

POINTER_BYTES = 8


@dataclass(frozen=True)
class Plan:
    """Fused kernels in phases, over one arena.

    The arena starts with the addresses of callers' arrays. Its last line is left to the back end.
    """

    phases: list[Phase]
    inputs: list[Buffer]
    status: Buffer | None
    arrays: int
    arena_bytes: int
    lanes: int
    failures: list[Failure]
    guards: list[int]

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for phase in self.phases for kernel in phase.kernels]

    @property
    def threads(self) -> int:
        return max((phase.threads for phase in self.phases), default=1)

    @property
    def cycles(self) -> float:
        """Roughly how long a step takes on one core."""
        return sum(kernel.cycles * kernel.repeats for kernel in self.kernels)

    @property
    def bytes_touched(self) -> int:
        return sum(
            min(access.buffer.nbytes, 8 * volume(kernel.extents) * kernel.repeats)
            for kernel in self.kernels
            for access in kernel.reads()
            if access.buffer.nbytes > CACHE
        )

    def __str__(self) -> str:
        lines = []
        for phase in self.phases:
            lines.append(f"phase of {phase.parts} parts on {phase.threads} threads")
            for kernel in phase.kernels:
                vector = kernel.lane if kernel.inner is None else kernel.inner
                lines.append(f"  {kernel}  [lanes: axis {vector}, cut: axis {kernel.split}]")
        return "\n".join(lines)


def _float_bytes(kernels: Sequence[Kernel]) -> int:
    """The precision that most of the work is in, which decides how many lanes a vector has."""
    work: dict[DType, int] = {FLOAT32: 0, FLOAT64: 0}
    for kernel in kernels:
        for dtype in {access.buffer.dtype for access in kernel.reads()} & work.keys():
            work[dtype] += volume(kernel.extents) * kernel.repeats
    return max(work, key=work.__getitem__).itemsize


def make_plan(loop: Loop, vector_bytes: int, threads: int, guarded: bool = False) -> Plan:
    loop, failures = simplify(loop)
    check_graph(loop)
    lowered = Lowering(loop)
    check_size(len(lowered.kernels), MOST_KERNELS, "kernels")
    lanes = vector_bytes // _float_bytes(lowered.kernels)
    kernels = partition(skip_copies(choose_layouts(lowered.kernels, lanes)), lanes)
    phases = schedule(kernels, lanes, threads, loop.elastic)
    kept = [buffer for buffer in lowered.inputs if buffer.place is Place.RESIDENT]
    kept += [lowered.status] if lowered.status else []
    arena_bytes, guards = plan_memory(phases, kept, lanes, lowered.arrays * POINTER_BYTES, guarded)
    check_memory(arena_bytes)
    return Plan(
        phases, lowered.inputs, lowered.status, lowered.arrays, arena_bytes, lanes, failures, guards
    )
