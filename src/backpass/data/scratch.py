"""Temporary files with no name, which the system removes however the process ends.

They are read and written, never mapped: mapped pages would count as the process's memory.
"""

import contextlib
import io
import os
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from backpass.data.chunks import frame_of
from backpass.data.table import Table
from backpass.errors import DataError

_RAW_TYPES = (pl.Float64, pl.Float32, pl.Int64, pl.Int32)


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
            self._file = tempfile.TemporaryFile(dir=scratch_folder())  # noqa: SIM115
        weakref.finalize(self, _discard, self._file)
        self._reused = self._released = 0
        self._reading = threading.Lock()

    def write(self, content: Any) -> int:
        """Returns where the bytes start."""
        if self._reused + len(content) <= self._released:
            start = self._file.seek(self._reused)
            self._reused += len(content)
        else:
            start = self._file.seek(0, os.SEEK_END)
        with _writing():
            self._file.write(content)
            self._file.flush()
        return start

    def append(self, parts: Iterable[Any]) -> tuple[int, list[int]]:
        """Write some buffers end to end. Returns where they start, and their sizes."""
        start = self._file.seek(0, os.SEEK_END)
        with _writing():
            sizes = [self._file.write(part) for part in parts]
            self._file.flush()
        return start, sizes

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


def _discard(file: Any) -> None:
    with contextlib.suppress(OSError):  # Closing tries again to write what a full disk refused.
        file.close()


@contextlib.contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(
            f"Cannot keep the table's rows in {scratch_folder()}: {error.strerror}. Set TMPDIR to "
            "a folder with room for 8 to 16 bytes a cell."
        ) from None


class DiskArray:
    """Blocks of values of one type, which are read back in runs."""

    def __init__(self, dtype: np.dtype[Any], file: Scratch) -> None:
        self.dtype, self._file = dtype, file

    def write(self, values: NDArray[Any]) -> int:
        """Returns the block's address."""
        return self._file.write(values.view(np.uint8).data)

    def read(self, blocks: Any, firsts: NDArray[Any], lengths: NDArray[Any]) -> NDArray[Any]:
        """Runs, end to end. Each has its block's address, its place in that, and its length."""
        size = self.dtype.itemsize
        starts, sizes = (blocks + firsts * size).tolist(), (lengths * size).tolist()
        return self._file.read(starts, sizes).view(self.dtype)


@dataclass(frozen=True)
class _Waiting:
    """A chunk's bytes: its lines, each column of `raw` as an array, and then the others."""

    number: int
    hollow: Table
    columns: list[str]
    raw: dict[str, np.dtype[Any]]
    start: int
    sizes: list[int]


class Spool:
    """Chunks that wait until their columns' meaning is known, so that a source is read once."""

    def __init__(self) -> None:
        self.file = Scratch()
        self._kept: deque[_Waiting] = deque()

    def add(self, number: int, chunk: Table) -> None:
        frame = frame_of(chunk)
        # Numbers with no gaps go to the file and back without being copied on the way.
        arrays = {
            cells.name: (cells.shrink_dtype() if cells.dtype.is_integer() else cells).to_numpy()
            for cells in frame
            if cells.dtype in _RAW_TYPES and not cells.has_nulls()
        }
        others = frame.drop(arrays).write_ipc_stream(None, compat_level=pl.CompatLevel.oldest())
        place = self.file.append([chunk.lines, *arrays.values(), others.getbuffer()])
        hollow = replace(chunk, cells=np.empty((0, 0)), lines=np.empty(0, np.int64))
        raw = {name: array.dtype for name, array in arrays.items()}
        self._kept.append(_Waiting(number, hollow, frame.columns, raw, *place))

    def drain(self) -> Iterator[tuple[int, Table]]:
        """The chunks in order. Each leaves its room in `file` to others."""
        while self._kept:
            kept = self._kept.popleft()
            ends = (kept.start + np.cumsum([0, *kept.sizes])).tolist()
            places = zip(ends, kept.sizes, strict=False)
            lines, *arrays, others = (self.file.read([start], [size]) for start, size in places)
            self.file.release(ends[-1])
            columns = pl.read_ipc_stream(io.BytesIO(others)).to_dict()
            for (name, dtype), array in zip(kept.raw.items(), arrays, strict=True):
                columns[name] = pl.Series(name, array.view(dtype))
            frame = pl.DataFrame([columns[name] for name in kept.columns])
            yield kept.number, replace(kept.hollow, cells=frame, lines=lines.view(np.int64))
