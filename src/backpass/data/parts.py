"""A table that is saved as many files: those of a pattern, or the Parquet files of a folder."""

import functools
import glob
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from backpass.data.chunks import Marks, Reader, Stream, frame_of, join
from backpass.data.table import Table
from backpass.data.wording import quote
from backpass.errors import DataError

_BOOKKEEPING = ("_SUCCESS", "_metadata", "_common_metadata", "_temporary", "_delta_log")
_LINES_A_FILE = 1 << 40
"""Each file's lines are numbered from a multiple of this, so that none need be counted first."""


def matching_files(pattern: str) -> list[str]:
    """The files of a folder, or of a name with `*`, `?` or `[`, in order. A file is none."""
    path = Path(pattern).expanduser()
    if path.is_dir():
        if (path / "_delta_log").exists():
            raise DataError(
                f"{pattern} is a Delta table, whose files may hold rows that have since been "
                "changed or deleted. Export its current rows as Parquet."
            )
        found = [x for x in path.rglob("*.parquet") if not _is_hidden(x.relative_to(path))]
        if not found:
            raise DataError(
                f"{pattern} is a folder with no Parquet files. For text files, give a pattern in "
                f"quotes, such as {quote(str(Path(pattern, '*.csv')))}."
            )
    elif set("*?[") & set(pattern) and not path.exists():
        found = list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    else:
        return []
    unwanted = {*_BOOKKEEPING} - {*path.parts}
    files = sorted(str(x) for x in found if x.is_file() and unwanted.isdisjoint(x.parts))
    if not files:
        raise DataError(f"No file matches {pattern}.")
    return files


def _is_hidden(path: Path) -> bool:
    """Writers keep unfinished parts and logs in folders such as `_temporary`."""
    return any(part.startswith(("_", ".")) for part in path.parts)


def check_same_columns(files: tuple[str, str], names: tuple[Sequence[str], Sequence[str]]) -> None:
    if odd := sorted({*names[0]} ^ {*names[1]}):
        raise DataError(
            f"Only one of {files[0]} and {files[1]} has a column {quote(odd[0])}. The files of "
            "one table need the same columns."
        )


def open_parts(
    files: Sequence[str], source: str, open_one: Callable[[str], Table | Stream]
) -> Table | Stream:
    """Text files, each with its own header, whose columns match by name."""
    starts = tuple(zip(itertools.count(0, _LINES_A_FILE), files))
    opened = map(open_one, files)
    top = next(opened)
    first = top if isinstance(top, Table) else top.first

    def as_part(start: int, read: Reader, marks: Marks) -> Table:
        part = read(marks)
        if part.named != first.named:
            headed, bare = (first, part) if first.named else (part, first)
            raise DataError(
                f"{headed.source} starts with column names, but {bare.source} does not. Give each "
                "file the header, or join them into one file."
            )
        check_same_columns((first.source, part.source), (first.names, part.names))
        cells = frame_of(part)[:, [part.positions[name] for name in first.names]]
        cells.columns = frame_of(first).columns
        lines = part.lines + start
        return replace(
            part, source=source, names=first.names, cells=cells, lines=lines, files=starts
        )

    def readers() -> Iterator[Reader]:
        for (start, _), each in zip(starts, itertools.chain([top], opened), strict=True):
            stream = Stream(each, iter(())) if isinstance(each, Table) else each
            yield from (functools.partial(as_part, start, read) for read in stream.readers())

    parts = readers()
    if isinstance(top, Table):
        return join([read({}) for read in parts])
    return Stream(next(parts)({}), parts)
