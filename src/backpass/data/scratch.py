"""Temporary files with no name, which the system removes however the process ends.

They are read and written, never mapped: mapped pages would count as the process's memory.
"""

import contextlib
import os
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from backpass.data.chunks import frame_of
from backpass.data.packing import Packing, can_pack, pack
from backpass.data.table import Table
from backpass.errors import DataError


def scratch_folder() -> str:
    """Many systems keep /tmp in memory, and /var/tmp on a disk."""
    on_disk = "/var/tmp"
    if "TMPDIR" not in os.environ and Path(on_disk).is_dir() and os.access(on_disk, os.W_OK):
        return on_disk
    return tempfile.gettempdir()


class Scratch:
    """A file in which what is written next can take the place of what is no longer needed."""

    def __init__(self) -> None:
        with _writing():
            self._file = tempfile.TemporaryFile(buffering=0, dir=scratch_folder())  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._reused = self._released = self._end = 0
        self._reading = threading.Lock()

    def write(self, content: NDArray[Any]) -> int:
        """Returns where the bytes start."""
        if self._reused + content.nbytes <= self._released:
            start, self._reused = self._reused, self._reused + content.nbytes
        else:
            start, self._end = self._end, self._end + content.nbytes
        left = np.ascontiguousarray(content).view(np.uint8).data
        self._file.seek(start)
        with _writing():
            while len(left):
                left = left[self._file.write(left) :]
        return start

    def release(self, end: int) -> None:
        """What was first written before `end` may be overwritten."""
        self._released = end

    def read(self, starts: list[int], sizes: list[int]) -> NDArray[np.uint8]:
        """Those stretches of bytes, end to end. Threads may call this at once."""
        content = np.empty(sum(sizes), np.uint8)
        space = content.data
        with self._reading:
            for start, size in zip(starts, sizes, strict=True):
                self._file.seek(start)
                space = space[self._file.readinto(space[:size]) :]
        assert not len(space)
        return content


@contextlib.contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(
            f"Cannot keep the table's rows in {scratch_folder()}: {error.strerror}. Set TMPDIR to "
            "a folder with room for 4 to 16 bytes a cell."
        ) from None


class DiskArray:
    """Blocks of values of one type, which are read back in runs."""

    def __init__(self, dtype: np.dtype[Any], file: Scratch) -> None:
        self.dtype, self._file = dtype, file

    def write(self, values: NDArray[Any]) -> int:
        """Returns the block's address."""
        return self._file.write(values)

    def read(self, blocks: Any, firsts: NDArray[Any], lengths: NDArray[Any]) -> NDArray[Any]:
        """Runs, end to end. Each has its block's address, its place in that, and its length."""
        size = self.dtype.itemsize
        starts, sizes = (blocks + firsts * size).tolist(), (lengths * size).tolist()
        return self._file.read(starts, sizes).view(self.dtype)


@dataclass(frozen=True)
class _Waiting:
    """`places` has the start and size of a chunk's lines, each packed column, and the others."""

    number: int
    hollow: Table
    columns: list[str]
    packings: dict[str, Packing]
    places: list[tuple[int, int]]


class Spool:
    """Chunks that wait until their columns' meaning is known, so that a source is read once."""

    def __init__(self) -> None:
        self.file = Scratch()
        self._kept: deque[_Waiting] = deque()

    def add(self, number: int, chunk: Table) -> None:
        frame = frame_of(chunk)
        packed = {cells.name: pack(cells) for cells in frame if can_pack(cells)}
        others = frame.drop(packed).write_ipc_stream(None, compat_level=pl.CompatLevel.oldest())
        parts = [
            chunk.lines,
            *(array for array, _ in packed.values()),
            np.asarray(others.getbuffer()),
        ]
        places = [(self.file.write(part), part.nbytes) for part in parts]
        hollow = replace(chunk, cells=np.empty((0, 0)), lines=np.empty(0, np.int64))
        packings = {name: packing for name, (_, packing) in packed.items()}
        self._kept.append(_Waiting(number, hollow, frame.columns, packings, places))

    def drain(self) -> Iterator[tuple[int, Table]]:
        """The chunks in order. Each leaves its room in `file` to others."""
        while self._kept:
            kept = self._kept.popleft()
            lines, *arrays, others = (self.file.read([at], [size]) for at, size in kept.places)
            self.file.release(sum(kept.places[-1]))
            columns = pl.read_ipc_stream(others.tobytes()).to_dict()
            for (name, packing), array in zip(kept.packings.items(), arrays, strict=True):
                columns[name] = packing.unpack(array)
            frame = pl.DataFrame({name: columns[name] for name in kept.columns})
            yield kept.number, replace(kept.hollow, cells=frame, lines=lines.view(np.int64))
