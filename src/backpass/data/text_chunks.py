"""A large text file as chunks, each of which goes through the reader of whole files."""

import codecs
import contextlib
import csv
import functools
import io
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import polars as pl

from backpass.data.cells import cast_plainly
from backpass.data.chunks import SIZES, WHOLE, Marks, Reader, Stream, frame_of
from backpass.data.delimited import (
    BLANKS,
    NEWLINE,
    SEPARATORS,
    count_of,
    detect_encoding,
    encoding_notes,
    find_separator,
    has_standard_quotes,
    split_rows,
    with_plain_line_ends,
)
from backpass.data.header import Expected
from backpass.data.layout import Layout, find_layout, refuse_totals
from backpass.data.numbers import best_reading, read_numbers
from backpass.data.table import Table
from backpass.errors import DataError

_MOST_BLOCKS_A_ROW = 16
_BYTES_MEASURED = 1 << 16
_LINES_AT_THE_ENDS = 4000
_TYPES = {".": pl.Float64(), WHOLE: pl.Int64()}


@dataclass(frozen=True)
class _Piece:
    """Whole rows, in UTF-8."""

    data: bytes
    first_line: int
    separator: str
    encoding: str
    is_last: bool


def stream_text(
    blocks: Callable[[int], Iterator[bytes]],
    source: str,
    header: bool | None,
    expected: Expected | None,
) -> Stream:
    """`blocks` reads the file from its start, about so many bytes at a time."""
    if not (start := next(blocks(_BYTES_MEASURED), b"")):
        raise DataError(f"{source} is empty.")
    size = _block_size(start)
    pieces = _pieces(blocks, size, source)
    top = next(pieces)
    grid = split_rows(top.data, source, top.separator, encoding_notes(top.encoding))
    layout, body = find_layout(replace(grid, is_chunk=True), header, expected)
    first = layout.cut(body)

    def sum_before(line: int, column: int) -> tuple[float, int]:
        """Reads the file again, which only a last row that looks like totals calls for."""
        earlier = itertools.takewhile(
            lambda piece: piece.first_line < line, _pieces(blocks, size, source)
        )
        total, count = 0.0, 0
        for piece in earlier:
            chunk = first if piece.first_line == 1 else _parse(piece, source, layout, {})
            values = best_reading(frame_of(chunk).to_series(column)).values
            total, count = total + float(values.sum()), count + values.count()
        return total, count

    awkward: set[str] = set()  # One gap written as a word makes Polars refuse a whole chunk.

    def read(piece: _Piece, marks: Marks) -> Table:
        direct = {name: mark for name, mark in marks.items() if name not in awkward}
        chunk = _parse(piece, source, layout, {} if piece.is_last else direct)
        if piece.is_last:
            refuse_totals(chunk, functools.partial(sum_before, piece.first_line))
        columns = frame_of(chunk).get_columns()
        for name, mark in marks.items():
            if (cells := columns[chunk.positions[name]]).dtype == pl.String:
                columns[chunk.positions[name]] = _as_numbers(cells, mark)
                if name in direct and mark in _TYPES and cast_plainly(cells, _TYPES[mark]) is None:
                    awkward.add(name)
        return replace(chunk, cells=pl.DataFrame(columns))

    if top.is_last:
        refuse_totals(first)
    readers: Iterator[Reader] = (functools.partial(read, piece) for piece in pieces)
    return Stream(first, readers)


def _parse(piece: _Piece, source: str, layout: Layout, marks: Marks) -> Table:
    places = zip(layout.kept, layout.names, strict=True)
    numbers = {at: _TYPES[marks[name]] for at, name in places if marks.get(name) in _TYPES}
    notes = encoding_notes(piece.encoding)
    grid = split_rows(
        piece.data, source, piece.separator, notes, piece.first_line, layout.widest, numbers
    )
    return layout.cut(replace(grid, is_chunk=True))


def _as_numbers(cells: pl.Series, mark: str) -> pl.Series:
    """Text stays text unless every cell is a plain, finite number or a gap."""
    if mark == WHOLE:
        is_code = cells.str.contains("^ *0[0-9]").any()
        return cells if is_code or (whole := cast_plainly(cells, _TYPES[mark])) is None else whole
    reading = read_numbers(cells, mark)
    is_plain = not reading.words and reading.units is None and reading.values.is_finite().all()
    return reading.values.alias(cells.name) if is_plain else cells


def _block_size(start: bytes) -> int:
    """Short cells take far more room parsed than written, so they come in smaller blocks."""
    cells = sum(map(start.count, f"{SEPARATORS}{BLANKS}\n".encode())) + 1
    return min(SIZES.chunk_bytes, SIZES.chunk_cells * len(start) // cells)


def _pieces(blocks: Callable[[int], Iterator[bytes]], size: int, source: str) -> Iterator[_Piece]:
    decoder, left, line, separator = _Decoder(source), b"", 1, ""
    for block, is_last in _marking_last(blocks(size), size):
        data = left + decoder.utf8(block, is_last, line + left.count(b"\n"))
        # The line feed of a Windows line end may be in the next block.
        held = b"\r" if data.endswith(b"\r") and not is_last else b""
        data = with_plain_line_ends(data.removesuffix(held))
        separator = separator or find_separator(data)
        if is_last and not data.endswith(b"\n"):
            data += b"\n"
        end = len(data) if is_last else _end_of_last_row(data, separator)
        data, left = data[:end], data[end:] + held
        if len(left) > _MOST_BLOCKS_A_ROW * SIZES.chunk_bytes:
            raise DataError(f"{source}, line {line}: this row has no end. Is the file a table?")
        parts = _with_short_ends(data, separator, line == 1, is_last)
        for part in parts:
            yield _Piece(part, line, separator, decoder.encoding, is_last and part is parts[-1])
            line += count_of(part, NEWLINE)


def _with_short_ends(data: bytes, separator: str, is_first: bool, is_last: bool) -> list[bytes]:
    """The first and last chunks are parsed as text, which is slow, so they are kept short."""
    if is_first == is_last:
        return [data] if data else []
    size = _LINES_AT_THE_ENDS * len(data) // max(count_of(data, NEWLINE), 1)
    end = _end_of_last_row(data[: size if is_first else max(len(data) - size, 0)], separator)
    return [part for part in (data[:end], data[end:]) if part]


def _marking_last(blocks: Iterator[bytes], size: int) -> Iterator[tuple[bytes, bool]]:
    """A short last block joins the one before, so that a row of totals has rows above it."""
    held = next(blocks)
    for block in blocks:
        if len(block) < size // 2:
            held += block
        else:
            yield held, False
            held = block
    yield held, True


def _end_of_last_row(data: bytes, separator: str) -> int:
    """A line may end inside a quoted cell, and a row may not."""
    end = data.rfind(b"\n") + 1
    if b'"' not in data:
        return end
    even, quotes = end, data.count(b'"', 0, end)
    while quotes % 2 and even > end // 2:
        before = data.rfind(b"\n", 0, even - 1) + 1
        even, quotes = before, quotes - data.count(b'"', before, even)
    if separator != BLANKS and even and has_standard_quotes(data[:even], separator):
        return even

    # With inch marks about, only a parser knows which quotation marks open a cell.
    text = io.StringIO(data[:end].decode(), newline="\n")
    rows = csv.reader(text, delimiter=separator, skipinitialspace=True)
    with contextlib.suppress(csv.Error):  # The reader of the piece reports it, with its line.
        ends = [0, 0, *(text.tell() for _ in rows)]
        return len(text.getvalue()[: ends[-2]].encode())
    return end


class _Decoder:
    """The first block that is more than ASCII decides the encoding."""

    def __init__(self, source: str) -> None:
        self.encoding, self._source = "ascii", source
        self._decoder: codecs.IncrementalDecoder | None = None
        self._has_begun = False

    def utf8(self, block: bytes, is_last: bool, line: int) -> bytes:
        if self._decoder is None and not (self._has_begun and block.isascii()):
            self.encoding, self._has_begun = detect_encoding(block), True
            if self.encoding != "ascii":
                self._decoder = codecs.getincrementaldecoder(self.encoding)()
        if self._decoder is None:
            return block
        try:
            return self._decoder.decode(block, is_last).encode()
        except UnicodeDecodeError as error:
            line += error.object.count(b"\n", 0, error.start)
            raise DataError(
                f"{self._source}, line {line}: this text is not in {self.encoding}, as the lines "
                "before it are. Save the whole file as UTF-8."
            ) from None
