"""Temporary files with no name, which the system removes however the process ends.

They are read and written, never mapped: mapped pages would count as the process's memory.
"""

import contextlib
import io
import os
import tempfile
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


class _Scratch:
    def __init__(self) -> None:
        with _writing():
            self._file = tempfile.TemporaryFile(dir=scratch_folder())  # noqa: SIM115
        self.close = weakref.finalize(self, _discard, self._file)

    def _append(self, content: Any) -> int:
        start = self._file.seek(0, os.SEEK_END)
        with _writing():
            self._file.write(content)
            self._file.flush()
        return start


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
            "a folder with room for about 16 bytes a cell."
        ) from None


class DiskArray(_Scratch):
    """An array of one axis that grows at its end, and is read in runs."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        super().__init__()
        self.dtype = dtype

    def append(self, values: NDArray[Any]) -> int:
        """Returns the position of the first."""
        return self._append(values.view(np.uint8).data) // self.dtype.itemsize

    def read(self, starts: NDArray[Any], lengths: NDArray[Any]) -> NDArray[Any]:
        """Those runs, end to end."""
        values, size = np.empty(lengths.sum(), self.dtype), self.dtype.itemsize
        space = values.view(np.uint8).data
        for start, length in zip(starts.tolist(), lengths.tolist(), strict=True):
            self._file.seek(start * size)
            space = space[self._file.readinto(space[: length * size]) :]
        assert not len(space)
        return values


class Spool(_Scratch):
    """Chunks that wait until their columns' meaning is known, so that a source is read once."""

    def __init__(self) -> None:
        super().__init__()
        self._kept: deque[tuple[int, Table, int]] = deque()

    def add(self, number: int, chunk: Table) -> None:
        frame = frame_of(chunk).with_columns(pl.Series("line", chunk.lines))
        content = frame.write_ipc(None, compat_level=pl.CompatLevel.oldest()).getbuffer()
        self._append(content)
        hollow = replace(chunk, cells=np.empty((0, 0)), lines=np.empty(0, np.int64))
        self._kept.append((number, hollow, len(content)))

    def drain(self) -> Iterator[tuple[int, Table]]:
        """The chunks in order, after which the file is gone."""
        self._file.seek(0)
        while self._kept:
            number, hollow, size = self._kept.popleft()
            frame = pl.read_ipc(io.BytesIO(self._file.read(size)))
            yield number, replace(hollow, cells=frame.drop("line"), lines=frame["line"].to_numpy())
        self.close()
