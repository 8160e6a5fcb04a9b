"""The stretch of each axis that one part of a phase covers, and loops of tiles over it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from backpass.compiler.cpu.builder import Integer, Value, smaller
from backpass.compiler.cpu.expressions import Frame
from backpass.compiler.kernel import Extent, Kernel
from backpass.compiler.schedule import Phase


def _cut(extent: Extent, granule: int, part: Integer, parts: int) -> Integer:
    pieces = -(-extent.size // granule)
    return smaller(part * pieces // parts * granule, extent.size)


@dataclass(frozen=True)
class Span:
    frame: Frame
    extent: Extent
    begin: Integer
    end: Integer
    lengths: tuple[int, ...]
    """What `end - begin` is in each part."""

    @property
    def end_in_use(self) -> Integer:
        """`end`, or sooner on a sample axis that this step does not fill."""
        return smaller(self.end, self.frame.length(self.extent))

    def rounded_up(self, multiple: int) -> Span:
        """The span run on to a whole number of vectors."""
        if not any(length % multiple for length in self.lengths):
            return self
        end = self.begin + (self.end - self.begin + (multiple - 1)) // multiple * multiple
        lengths = tuple(-(-length // multiple) * multiple for length in self.lengths)
        return Span(self.frame, self.extent, self.begin, end, lengths)

    def tiles(self, size: int, body: Callable[[Integer, int], None]) -> None:
        """Call `body(position, length)` for whole tiles and then for what is left over.

        Each length gets its own code. A tile may pass the last row in use, but never `end`.
        """
        builder = self.frame.builder
        limit = self.frame.length(self.extent)
        leftovers = {length % size for length in self.lengths}
        if max(self.lengths) >= size:
            if set(self.lengths) == {size}:
                body(self.begin, size)
            else:
                stop = self.end - (size - 1)
                stop = smaller(stop, limit) if self.extent.per_row else stop
                builder.loop(self.begin, stop, size, lambda position, _: body(position, size))
        for leftover in sorted(leftovers - {0}):
            position = self.end - leftover
            wanted: Value | bool = True
            if len(leftovers) > 1:
                length = builder.integer(self.end - self.begin)
                wanted = length.binary("urem", size).equals(leftover)
            if self.extent.per_row and max(self.lengths) > size:
                in_use = builder.integer(position) < limit
                wanted = in_use if wanted is True else in_use & wanted
            builder.when(wanted, lambda: body(position, leftover))  # noqa: B023


def spans_of(kernel: Kernel, phase: Phase, frame: Frame, part: Integer) -> list[Span]:
    spans = [Span(frame, extent, 0, extent.size, (extent.size,)) for extent in kernel.extents]
    if kernel.split is not None and phase.parts > 1:
        extent = kernel.extents[kernel.split]
        granule = phase.granules[extent]
        lengths = tuple(end - begin for begin, end in pairwise(phase.cuts(extent)))
        begin, end = (_cut(extent, granule, each, phase.parts) for each in (part, part + 1))
        spans[kernel.split] = Span(frame, extent, begin, end, lengths)
    return spans
