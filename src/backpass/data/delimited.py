"""Split delimited text into a grid of cells, keeping each row's line and length."""

import contextlib
import csv
import io
import re
from collections import Counter
from collections.abc import Mapping

import numpy as np
import polars as pl
from numpy.typing import NDArray

from backpass.data.cells import are_finite
from backpass.data.layout import Grid
from backpass.data.limits import check_width
from backpass.errors import DataError

SEPARATORS = "\t;,|"
BLANKS = " "
SAMPLE_LINES = 200
SAMPLE_BYTES = 1 << 20
BLOCK_BYTES = 1 << 18  # Small enough for the masks of a block to stay in cache.
QUOTE, NEWLINE, ZERO = ord('"'), ord("\n"), ord("0")
NUMBERS_AND_BLANKS = re.compile(r" *[-+]?\d+([.,]\d+)?( +[-+]?\d+([.,]\d+)?)+ *")

Types = Mapping[int, pl.DataType]


def read_delimited(data: bytes, source: str) -> Grid:
    encoding = detect_encoding(data)
    data = with_plain_line_ends(_as_utf8(data, encoding, source))
    if not data.endswith(b"\n"):
        data += b"\n"
    return split_rows(data, source, find_separator(data), encoding_notes(encoding))


def split_rows(
    data: bytes,
    source: str,
    separator: str,
    notes: tuple[str, ...],
    first_line: int = 1,
    width: int = 0,
    numbers: Types | None = None,
) -> Grid:
    """The grid of whole lines of UTF-8, which is at least `width` wide.

    The columns in `numbers` may get their types, if that loses nothing and all are finite.
    """
    is_plain = separator != BLANKS and b'"' not in data
    cells = _parse_numbers(data, separator, width, numbers) if numbers and is_plain else None
    if cells is not None and _rows_are_full(data, separator, cells):
        lines, lengths = np.arange(cells.height) + first_line, np.full(cells.height, width)
        return Grid(source, "text", cells, lines, lengths, separator, notes)

    if separator == BLANKS:
        data = data.replace(b"\t", b" ")
    if separator == BLANKS or not has_standard_quotes(data, separator):
        data = _standardise(data, separator, source, first_line)
    lines, lengths = _measure_rows(data, separator)
    check_width(int(lengths.max()), source)
    if separator == "\t":
        data, lengths = _without_padding_tabs(data, lengths)

    if not (numbers and (lengths == width).all()):
        cells = None
    elif not is_plain:
        cells = _parse_numbers(data, separator, width, numbers)
    if cells is None:
        cells = _parse(data, separator, lengths, width)
    return Grid(source, "text", cells, lines + (first_line - 1), lengths, separator, notes)


def count_of(data: bytes, character: int) -> int:
    characters = np.frombuffer(data, np.uint8)
    blocks = (characters[at : at + BLOCK_BYTES] for at in range(0, len(data), BLOCK_BYTES))
    return sum(int(np.count_nonzero(block == character)) for block in blocks)


def _rows_are_full(data: bytes, separator: str, cells: pl.DataFrame) -> bool:
    """A short row would end in a gap. With none, a long one would be a separator too many."""
    separators = cells.height * (cells.width - 1)
    return (
        not cells.to_series(-1).has_nulls()
        and count_of(data, ord(separator)) == separators
        and count_of(data, NEWLINE) == cells.height
    )


def with_plain_line_ends(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def detect_encoding(data: bytes) -> str:
    import chardet  # Here, so that frames and arrays do not wait for it.

    # Accents may come late, so chardet sees everything unless there are none.
    detected = chardet.detect(
        data,
        max_bytes=SAMPLE_BYTES if data.isascii() else len(data),
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        compat_names=False,
    )["encoding"]
    return detected or "utf-8"  # A few control characters make chardet call text binary.


def encoding_notes(encoding: str) -> tuple[str, ...]:
    return () if encoding.startswith(("utf", "ascii")) else (f"The text was read as {encoding}.",)


def _as_utf8(data: bytes, encoding: str, source: str) -> bytes:
    try:
        return data if encoding == "ascii" else data.decode(encoding).encode()
    except UnicodeError:
        raise DataError(
            f"{source} is not a table that can be read. Give CSV or text, best saved as UTF-8, "
            "or xlsx or Parquet."
        ) from None


def find_separator(data: bytes) -> str:
    top = re.sub(r'"[^"]*"|\'', "x", data[:SAMPLE_BYTES].decode(errors="ignore"))
    lines = [line for line in top.split("\n", SAMPLE_LINES)[:SAMPLE_LINES] if line.strip()]
    if not lines:
        return ","
    if NUMBERS_AND_BLANKS.fullmatch(lines[len(lines) // 2]):
        return BLANKS

    sniffer = csv.Sniffer()
    # Between semicolons, one comma is likely a decimal mark, but two are not.
    commas_separate = all(re.search(",[^;|]*,", line) for line in lines)
    sniffer.preferred = list("\t,;|" if commas_separate else "\t;|,")
    marks = [sum(map(line.count, SEPARATORS)) for line in lines]
    usual = max(Counter(marks).items(), key=lambda item: item[::-1])[0]
    # Titles and rows of the wrong length defeat the sniffer; the usual lines alone do not.
    usual_lines = [line for line, count in zip(lines, marks, strict=True) if count == usual]
    count = 50 if usual < 100 else 10  # The sniffer is slow, and long lines soon settle it.
    for sample in (lines, usual_lines):
        with contextlib.suppress(csv.Error):
            return sniffer.sniff("\n".join(sample[:count]).replace('"', "x"), SEPARATORS).delimiter

    words, count = Counter(len(line.split()) for line in lines).most_common(1)[0]
    is_one_column = words == 1 or count <= len(lines) / 2
    is_one_column |= words == 2 and len(lines[0].split()) == 1
    return "," if is_one_column else BLANKS


def has_standard_quotes(data: bytes, separator: str) -> bool:
    """Whether quotes only ever enclose whole cells, which is all that Polars reads."""
    if b'"' not in data:
        return True
    characters = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(characters == QUOTE)
    # Index -1, before a quote that opens the file, is the final newline.
    neighbours = np.concatenate([characters[quotes[::2] - 1], characters[quotes[1::2] + 1]])
    allowed = [QUOTE, NEWLINE, ord(separator)]
    return len(quotes) % 2 == 0 and bool(np.isin(neighbours, allowed).all())


def _standardise(data: bytes, separator: str, source: str, first_line: int) -> bytes:
    """Write the text again, line for line, without padding and with inch marks quoted."""
    if separator == BLANKS:
        text = "\n".join(line.strip(" ") for line in data.decode().split("\n")[:-1]) + "\n"
    else:
        text = re.sub(rf'" +(?=[{separator}\n])', '"', data.decode())
    rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    standard = io.StringIO()
    try:
        csv.writer(standard, delimiter=separator, lineterminator="\n").writerows(rows)
    except csv.Error:
        line = standard.getvalue().count("\n") + first_line
        raise DataError(
            f"{source}, line {line}: a cell opens with a quotation mark but does not end with "
            "one. Close it, and double any quotation mark inside the cell."
        ) from None
    return standard.getvalue().encode()


def _measure_rows(data: bytes, separator: str) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each row's first line and number of cells. Polars reports neither, and pads short rows."""
    characters = np.frombuffer(data, np.uint8)
    has_quotes = b'"' in data
    separators_so_far, in_quotes = 0, False
    separators_before, ends_row = [], []  # One entry for each line end.
    for start in range(0, len(data), BLOCK_BYTES):
        block = characters[start : start + BLOCK_BYTES]
        line_ends = np.flatnonzero(block == NEWLINE)
        separators = np.flatnonzero(block == ord(separator))
        if has_quotes:
            is_quoted = np.logical_xor.accumulate(block == QUOTE) ^ in_quotes
            in_quotes = bool(is_quoted[-1])
            separators = separators[~is_quoted[separators]]
        ends_row.append(~is_quoted[line_ends] if has_quotes else np.ones(len(line_ends), bool))
        separators_before.append(separators_so_far + np.searchsorted(separators, line_ends))
        separators_so_far += len(separators)
    last_lines = np.flatnonzero(np.concatenate(ends_row))
    lengths = np.diff(np.concatenate(separators_before)[last_lines], prepend=0) + 1
    return np.append(1, last_lines[:-1] + 2), lengths


def _without_padding_tabs(
    data: bytes, lengths: NDArray[np.int64]
) -> tuple[bytes, NDArray[np.int64]]:
    """Merge runs of tabs where they only line columns up: where that evens out the rows."""
    if len(np.unique(lengths[lengths > 1])) <= 1:
        return data, lengths
    merged = re.sub(rb"(?m)^\t+|\t+$|\t+(?=\t)", b"", data)
    _, merged_lengths = _measure_rows(merged, "\t")
    widths = np.unique(merged_lengths[merged_lengths > 1])
    return (merged, merged_lengths) if len(widths) == 1 else (data, lengths)


def _parse_numbers(data: bytes, separator: str, width: int, numbers: Types) -> pl.DataFrame | None:
    if pl.Int64 in numbers.values() and _has_leading_zeros(data, separator):
        numbers = {at: dtype for at, dtype in numbers.items() if dtype != pl.Int64}
    types = {str(at): numbers.get(at, pl.String()) for at in range(width)}
    try:
        cells = pl.read_csv(data, has_header=False, separator=separator, schema=types).rechunk()
    except pl.exceptions.PolarsError:
        return None
    return cells if all(are_finite(cells.to_series(at)) for at in numbers) else None


def _has_leading_zeros(data: bytes, separator: str) -> bool:
    """Whether a cell may be a code such as 007, which a whole number would not keep."""
    characters = np.frombuffer(data, np.uint8)
    for start in range(0, len(data), BLOCK_BYTES):
        block = characters[start : start + BLOCK_BYTES + 2]
        before, is_digit = block[:-2], block[2:] - ZERO < 10
        # Below the quotation mark are only blanks, line ends and the exclamation mark.
        opens_cell = (before == ord(separator)) | (before <= QUOTE)
        if (opens_cell & (block[1:-1] == ZERO) & is_digit).any():
            return True
    return data.startswith(b"0") and data[1:2].isdigit()


def _parse(data: bytes, separator: str, lengths: NDArray[np.int64], width: int) -> pl.DataFrame:
    # Polars takes the width from the first line, which may be a title.
    width = max(width, lengths[:SAMPLE_LINES].max())
    needs_names = bool(lengths[0] < width) or data.startswith(b"\n")
    if needs_names:
        data = separator.join(map(str, range(width))).encode() + b"\n" + data
    return pl.read_csv(
        data,
        has_header=needs_names,
        separator=separator,
        infer_schema=False,
        truncate_ragged_lines=True,
    )
