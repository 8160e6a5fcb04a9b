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
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from backpass.data.chunks import frame_of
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

    def append_frame(self, frame: pl.DataFrame) -> tuple[int, int]:
        """Returns where its bytes start, and how many they are."""
        start = self._file.seek(0, os.SEEK_END)
        with _writing():
            frame.write_ipc(self._file, compat_level=pl.CompatLevel.oldest())
        return start, self._file.seek(0, os.SEEK_END) - start

    def release(self, end: int) -> None:
        """What was first written before `end` may be overwritten."""
        self._released = end

    def read_bytes(self, start: int, size: int) -> bytes:
        self._file.seek(start)
        return self._file.read(size)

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
    except (OSError, pl.exceptions.ComputeError) as error:
        why = getattr(error, "strerror", None) or error
        raise DataError(
            f"Cannot keep the table's rows in {scratch_folder()}: {why}. Set TMPDIR to "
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


class Spool:
    """Chunks that wait until their columns' meaning is known, so that a source is read once."""

    def __init__(self) -> None:
        self.file = Scratch()
        self._kept: deque[tuple[int, Table, int, int]] = deque()

    def add(self, number: int, chunk: Table) -> None:
        frame = frame_of(chunk).with_columns(pl.Series("line", chunk.lines))
        hollow = replace(chunk, cells=np.empty((0, 0)), lines=np.empty(0, np.int64))
        self._kept.append((number, hollow, *self.file.append_frame(frame)))

    def drain(self) -> Iterator[tuple[int, Table]]:
        """The chunks in order. Each leaves its room in `file` to others."""
        while self._kept:
            number, hollow, start, size = self._kept.popleft()
            frame = pl.read_ipc(self.file.read_bytes(start, size))
            self.file.release(start + size)
            yield number, replace(hollow, cells=frame.drop("line"), lines=frame["line"].to_numpy())
