"""The stretch of each axis that one part of a phase covers, and loops of tiles over it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from backpass.compiler.cpu.builder import Integer, Value, smaller
from backpass.compiler.cpu.expressions import Frame
from backpass.compiler.cpu.tiling import MOST_TILE_ROWS
from backpass.compiler.kernel import Extent, Kernel
from backpass.compiler.schedule import ELASTIC_ROWS, Phase
from backpass.compiler.sharing import granule


@dataclass(frozen=True)
class Span:
    frame: Frame
    extent: Extent
    begin: Integer
    end: Integer
    lengths: tuple[int, ...]
    """The values that `end - begin` takes."""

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


def spans_of(kernel: Kernel, phase: Phase, frame: Frame, part: Integer, lanes: int) -> list[Span]:
    spans = []
    begin: Integer
    for axis, extent in enumerate(kernel.extents):
        if axis == kernel.split:
            size, parts, own = phase.granules[extent], phase.parts, part
            lengths = list({end - begin for begin, end in pairwise(phase.cuts(extent))})
        else:
            size, parts, own = max(granule(kernel, axis, lanes), ELASTIC_ROWS), 1, 0
            lengths = [extent.size]
        pieces: Integer = -(-extent.size // size)
        if phase.elastic and extent.per_row and extent.size % size == 0:
            pieces = (frame.length(extent) + (size - 1)) // size
            # As many as a tile has rows, to show every remainder that it can leave.
            lengths = list(range(max(lengths), -1, -size)[:MOST_TILE_ROWS])
        if parts == 1:
            begin, end = 0, smaller(pieces * size, extent.size)
        else:
            begin, end = (smaller(p * pieces // parts * size, extent.size) for p in (own, own + 1))
        spans.append(Span(frame, extent, begin, end, tuple(lengths)))
    return spans
