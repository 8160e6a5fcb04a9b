"""Read numbers as people write them: 1,5 and 1.234,5 and 12% and $40."""

import re
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from backpass.data.cells import are_finite, are_plain, is_gap_word, spread, tidy
from backpass.data.table import Table
from backpass.data.wording import option, quote
from backpass.errors import SettingError

OTHER_MARK = {".": ",", ",": "."}
MARK_NAMES = {".": "point", ",": "comma"}
CURRENCY = r"(?:[A-Z]{1,2})?\p{Sc}"
PARTS = (
    rf"^(?P<open>\()?(?P<sign>[-+])? ?(?P<prefix>{CURRENCY})? ?(?P<late_sign>[-+])?"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?\.?(?:[eE][-+]?[0-9]+)?)(?P<last_sign>-)?"
    r" ?(?P<suffix>%|\p{Sc}|[\p{L}°][\p{L}/]{0,9}[23]?)?(?P<close>\))?$"
)
# Most words and dates, which this spares the far dearer PARTS.
NEVER_A_NUMBER = r"^[A-Za-z]{3}|[0-9][-/:][0-9]"
# With exactly three digits after its only mark, a number reads both ways.
EITHER_WAY = r"^[^0-9.,]*[1-9][0-9]{0,2}[.,][0-9]{3}(?:[^0-9.,eE][^.,]*)?$"
# Plain numbers that read with one mark only.
PROOFS = {
    mark: re.compile(rf"-?(0[{mark}][0-9]+|[0-9]+[{mark}]([0-9]{{1,2}}|[0-9]{{4,}}))")
    for mark in OTHER_MARK
}

_MARKS_BY_TABLE: WeakKeyDictionary[Table, set[str]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Reading:
    """A column read with one decimal mark."""

    decimal: str
    values: pl.Series
    """Null for a gap or a word."""
    is_word: pl.Series
    units: pl.Series | None = None
    """What stood beside each number, if anything did."""

    @cached_property
    def words(self) -> int:
        return int(self.is_word.sum())


def check_decimal(decimal: str | None) -> None:
    if decimal not in (None, *OTHER_MARK):
        raise SettingError(f"The decimal mark must be '.' or ',', not {quote(decimal)}.")


def looks_like_number(text: pl.Series) -> pl.Series:
    """A quick test on stripped text that allows either mark. A name such as `2nd` fails it."""
    pattern = (
        rf"^[-+(\u2212]*(?:{CURRENCY})?[- ]?[.,]?\d[\d.,'\s]*(?:[eE][-+]?\d+)?"
        r"(?:\s?[%\p{Sc}]|\s[\p{L}°/]{1,6})?[-)]?$|^[-+]?(?i:inf|infinity)$"
    )
    return text.str.contains(pattern).fill_null(False)


def read_numbers(cells: pl.Series, decimal: str) -> Reading:
    nothing = pl.Series(np.zeros(len(cells), dtype=bool))
    if cells.dtype != pl.String:
        return Reading(decimal, cells.cast(pl.Float64), nothing)

    # Most columns need only the cast, so each dearer step sees just the cells still unread.
    values = _cast(cells, decimal)
    if values.null_count() > cells.null_count():
        cells = cells.str.strip_chars()
        values = _cast(cells, decimal)
    if values.null_count() == cells.null_count():
        return Reading(decimal, values, nothing)
    rows = values.is_null().arg_true()
    rows = rows.filter(~is_gap_word(cells.gather(rows)))
    unread = cells.gather(rows)
    if not (unread.str.contains(r"\d") & ~unread.str.contains(NEVER_A_NUMBER)).any():
        return Reading(decimal, values, nothing.scatter(rows, True))

    written = unread.to_frame("cell").join(
        _read_written(unread.unique(), decimal), on="cell", how="left", maintain_order="left"
    )
    units = None
    if written["unit"].count():
        units = pl.repeat(None, len(cells), dtype=pl.String, eager=True)
        units = units.scatter(rows, written["unit"])
    is_word = nothing.scatter(rows, written["value"].is_null())
    return Reading(decimal, values.scatter(rows, written["value"]), is_word, units)


def _cast(text: pl.Series, decimal: str) -> pl.Series:
    if decimal == ",":
        text = text.str.replace_many([".", ","], ["?", "."])
    values = text.cast(pl.Float64, strict=False)
    return values if are_finite(values) else values.fill_nan(None)


def _read_written(cells: pl.Series, decimal: str) -> pl.DataFrame:
    """The value and unit of numbers with grouped digits, a unit or an unusual sign."""
    text = tidy(cells).str.replace_many(["\u2212", "\u2013", "\u2019"], ["-", "-", "'"])
    group = f"[{OTHER_MARK[decimal]}' ]"
    # India groups digits in twos above the first thousand.
    whole = rf"[0-9]*|[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+|[1-9][0-9]?(,[0-9]{{2}})+,[0-9]{{3}}"
    digits = pl.col("digits")
    magnitude = digits.str.replace_all(group, "").str.replace(",", ".", literal=True)
    signs = pl.concat_str("open", "sign", "late_sign", "last_sign", ignore_nulls=True)
    is_valid = (
        digits.str.contains(rf"^({whole})([{decimal}][0-9]*)?([eE].*)?$")
        & (pl.col("open").is_null() == pl.col("close").is_null())
        & (pl.col("prefix").is_null() | pl.col("suffix").is_null())
        & (signs.str.len_bytes() <= 1)
    )
    sign = pl.when(signs.is_in(["-", "("])).then(-1.0).otherwise(1.0)
    return (
        text.str.extract_groups(PARTS)
        .struct.unnest()
        .select(
            cell=cells,
            value=pl.when(is_valid).then(sign * magnitude.cast(pl.Float64, strict=False)),
            unit=pl.when(is_valid).then(pl.coalesce("prefix", "suffix")),
        )
    )


def best_reading(cells: pl.Series, preferred: str = ".") -> Reading:
    """The reading that leaves the fewest words, with `preferred` as the mark in a tie."""
    marks = [preferred, OTHER_MARK[preferred]]
    if _starts_with_proof(cells, marks[1]):
        marks.reverse()  # A reading that fails is by far the dearer, so try the likelier first.
    first = read_numbers(cells, marks[0])
    if not (first.words and tidy(cells.filter(first.is_word)).str.contains("[.,]").any()):
        return first
    readings = first, read_numbers(cells, marks[1])
    return min(readings, key=lambda each: (each.words, each.decimal != preferred))


def read_column(table: Table, name: str, preferred: str = ".") -> Reading:
    """`best_reading` of a table's column, which casts plain text only once."""
    floats = table.plain_floats(name) if preferred == "." else None
    return best_reading(table.column(name) if floats is None else floats, preferred)


def _starts_with_proof(cells: pl.Series, mark: str) -> bool:
    first = cells.head(10).to_list() if cells.dtype == pl.String else []
    return any(cell and PROOFS[mark].fullmatch(cell) for cell in first)


def is_currency(unit: str) -> bool:
    return bool(pl.Series([unit]).str.contains(r"\p{Sc}").item())


def usual_unit(reading: Reading) -> str | None:
    """The unit beside most of the numbers. A currency sign counts even beside a few."""
    if reading.units is None:
        return None
    unit = str(reading.units.drop_nulls().mode().sort()[0])
    is_usual = (reading.units == unit).sum() > (reading.values != 0).sum() / 2
    return unit if is_usual or is_currency(unit) else None


def misfits(reading: Reading, unit: str | None) -> pl.Series:
    """The cells that are words, or numbers in another unit: 10k among 5 and 7, 0.4 among 30%."""
    if reading.units is None:
        return reading.is_word
    differs = reading.units.ne_missing(pl.Series([unit], dtype=pl.String))
    if unit is not None and is_currency(unit):
        differs &= reading.units.is_not_null()
    return reading.is_word | (differs & (reading.values != 0).fill_null(False))


def settle_decimal(table: Table, name: str, reading: Reading, given: str | None) -> str | None:
    """A column's decimal mark, or None if it uses none. 1,234 needs evidence from elsewhere."""
    cells = table.column(name)
    if cells.dtype != pl.String:
        return given
    numbers = cells.filter(reading.values.is_not_null()) if reading.values.has_nulls() else cells
    if _starts_with_proof(numbers, reading.decimal):
        return reading.decimal
    if are_plain(numbers, pl.Int64):
        return given
    if shown_mark(numbers.head(200)) is not None:
        return reading.decimal
    if not numbers.str.contains_any(list(OTHER_MARK)).any():
        return given
    if shown_mark(numbers) is not None:
        return reading.decimal
    if given is not None:
        return given

    is_unclear = cells.str.contains(EITHER_WAY) & reading.values.is_not_null()
    written = "," if "," in cells.filter(is_unclear)[0] else "."
    if written == "," and "$" in (usual_unit(reading) or ""):
        return "."
    shown = _marks_shown(table)
    # A sheet's own numbers, and most in a comma-separated file, have a point whatever else does.
    point_is_native = table.origin == "sheet" or table.separator == ","
    if len(shown) == 1 and not (point_is_native and written == "." and "," in shown):
        return next(iter(shown))
    if written == "." and not shown and table.separator != ";":
        return "."
    raise table.cell_error(
        name,
        is_unclear,
        f"could have a decimal {MARK_NAMES[written]} or a thousands {MARK_NAMES[written]}. "
        f"Name the decimal mark, '.' or ',', with {option('decimal')}.",
    )


def hold_to_one_mark(table: Table, name: str, reading: Reading) -> None:
    """Each chunk of a stream chooses the mark that suits it, but all must choose the same."""
    cells, earlier = table.column(name), table.spelled_earlier(name)
    if table.whole is None or cells.dtype != pl.String or earlier == reading.decimal:
        return
    has_mark = cells.str.contains_any(list(OTHER_MARK)) & reading.values.is_not_null()
    if not has_mark.any():
        return
    if earlier is not None:
        before = read_numbers(cells, earlier)
        raise table.cell_error(
            name,
            before.is_word if before.words else has_mark,
            f"goes with a decimal {MARK_NAMES[reading.decimal]}, but the rows above were read "
            f"with a decimal {MARK_NAMES[earlier]}. Correct the cell, or name the file's mark "
            f"with {option('decimal')}.",
        )
    table.note_spelling(name, reading.decimal)


def shown_mark(cells: pl.Series) -> str | None:
    """The decimal mark that some number among the cells proves, as 1,5 and 1,234,567 do."""
    clear = cells.filter(cells.str.contains("[.,]") & ~cells.str.contains(EITHER_WAY))
    if clear.is_empty():
        return None
    reading = best_reading(clear.head(200))
    return reading.decimal if reading.values.count() else None


def _marks_shown(table: Table) -> set[str]:
    if table not in _MARKS_BY_TABLE:
        samples = (spread(table.column(name)) for name in table.names)
        _MARKS_BY_TABLE[table] = {
            mark
            for cells in samples
            if cells.dtype == pl.String
            and (mark := shown_mark(cells))
            and not read_numbers(cells, mark).words
        }
    return _MARKS_BY_TABLE[table]
