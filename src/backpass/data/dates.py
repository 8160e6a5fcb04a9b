"""Read dates as people write them, and turn them into numbers that a network can use."""

import math
import re
from collections.abc import Sequence

import polars as pl

from backpass.data.cells import is_gap_word, tidy
from backpass.data.table import Table
from backpass.data.wording import option, quote
from backpass.errors import SettingError

ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
ORDER_OPTION = option("date_order", "dmy|mdy|ymd")
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTH = rf"(?:{'|'.join(MONTHS)})[a-z]{{0,6}}"
WRITTEN_DATE = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(?P<a>[0-9]{{4}}|[0-9]{{1,2}}|{MONTH})(?:st|nd|rd|th)?(?:[-/. ]|\. )"
    rf"(?P<b>[0-9]{{1,2}}|{MONTH})(?:st|nd|rd|th)?(?:[-/. ]|[.,] )(?P<c>[0-9]{{4}}|[0-9]{{1,2}})"
    r"(?:(?:T|,? +)(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2}(?:\.[0-9]+)?))?"
    r" ?(?P<half>am|pm)? ?(?:z|utc|gmt)?(?:(?P<zone>[-+][0-9]{2}):?(?P<zone_minute>[0-9]{2})?)?)?$"
)
# 1.2.10 is a version and 1 234 56 a number.
LOOKALIKE = r"^(?:[0-9]\.[0-9]+|[0-9]{2}\.[0-9])\.[0-9]{1,2}$|^[0-9]{2}\.[0-9]{2}\.[0-9]$|^[0-9 ]+$"
# Spellings that Polars reads in one quick pass, each with a pattern for its first cell.
WHOLE_COLUMN_FORMATS = {
    "%Y-%m-%d": r"^[0-9]{4}-[0-9]{2}-[0-9]{2}$",
    "%Y-%m-%d %H:%M:%S%.f": r"^[0-9]{4}-[0-9]{2}-[0-9]{2} [0-9:.]{8,}$",
    "%Y-%m-%dT%H:%M:%S%.f": r"^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:.]{8,}$",
}
YEAR_AND_MONTH = r"^(?:19|20)[0-9]{2}-(?:0[1-9]|1[0-2])$"
CLOCK_TIME = r"^(?:[01]?[0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9](?:\.[0-9]+)?)?$"

_MOMENT = pl.col("moment")
_DAYS = _MOMENT.dt.epoch("us") / 86_400e6
_TURNS = {
    "year": (_MOMENT.dt.ordinal_day() - 1) / 365.25,
    "week": (_MOMENT.dt.weekday() - 1) / 7,
    "day": _MOMENT.dt.time().cast(pl.Int64) / 86_400e9,
}
# Saved models refer to these by name, so an entry's meaning must never change.
PARTS = {
    "days": _DAYS,
    "day of month": _MOMENT.dt.day(),
    **{f"{cycle} sine": (turn * math.tau).sin() for cycle, turn in _TURNS.items()},
    **{f"{cycle} cosine": (turn * math.tau).cos() for cycle, turn in _TURNS.items()},
}


def check_date_order(order: str | None) -> None:
    if order not in (None, *ORDERS):
        raise SettingError(f"The date order must be dmy, mdy or ymd, not {quote(order)}.")


def looks_like_date(text: pl.Series) -> pl.Series:
    """Which cells, already stripped, have the shape of a date or a time of day."""
    is_date = text.str.contains(f"{YEAR_AND_MONTH}|{CLOCK_TIME}|{WRITTEN_DATE}")
    return (is_date & ~text.str.contains(LOOKALIKE)).fill_null(False)


def date_features(moments: pl.Series, parts: Sequence[str]) -> pl.DataFrame:
    features = (PARTS[part].cast(pl.Float64).alias(part) for part in parts)
    return moments.to_frame("moment").select(features)


def read_dates(table: Table, name: str, order: str | None) -> tuple[pl.Series, str | None]:
    """A column's moments in UTC, and its order of day and month if it needed or was given one."""
    cells = table.column(name)
    if cells.dtype.is_temporal():
        if isinstance(cells.dtype, pl.Datetime) and cells.dtype.time_zone:
            cells = cells.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return cells.cast(pl.Datetime("us")), order

    text = cells.cast(pl.String)
    if (moments := _read_standard(text)) is None:
        text = text.str.strip_chars()
        text = text.set(is_gap_word(text), None)
        moments = _read_standard(text)
    if moments is not None:
        return moments, order

    order = order or table.spelled_earlier(name)
    distinct = text.drop_nulls().unique()
    pieces = _split(distinct)
    readings = {
        candidate: pl.DataFrame({"cell": distinct, "moment": _assemble(pieces, candidate)})
        for candidate in ([order] if order else _possible_orders(distinct))
    }
    best = min(readings, key=lambda candidate: readings[candidate]["moment"].null_count())

    def for_each_row(candidate: str) -> pl.Series:
        rows = text.to_frame("cell")
        return rows.join(readings[candidate], on="cell", how="left", maintain_order="left")[
            "moment"
        ]

    moments = for_each_row(best)
    if (unread := moments.is_null() & text.is_not_null()).any():
        written = f" written {ORDERS[order]}" if order else ""
        raise table.cell_error(
            name,
            unread,
            f"is not a date{written}, in a column of dates. Correct or empty the cell, set "
            f"{ORDER_OPTION}, or train with the column in --categorical or --ignore.",
        )
    rivals = [other for other in readings if not readings[other]["moment"].has_nulls()]
    for rival in rivals:
        if (differs := (for_each_row(rival) != moments).fill_null(False)).any():
            raise table.cell_error(
                name,
                differs,
                f"could be {ORDERS[best]} or {ORDERS[rival]}, and no date in the column tells "
                f"which. Say so with {ORDER_OPTION}.",
            )
    if len(rivals) == 1:
        table.note_spelling(name, best)
    return moments, best if len(rivals) == 1 else None


def _read_standard(text: pl.Series) -> pl.Series | None:
    first = text.drop_nulls().first()
    for spelling, pattern in WHOLE_COLUMN_FORMATS.items():
        if first is None or re.match(pattern, str(first)):
            moments = text.str.to_datetime(spelling, time_unit="us", strict=False)
            if moments.null_count() == text.null_count():
                return moments
    return None


def _possible_orders(text: pl.Series) -> list[str]:
    # A two-digit year is put first only with dashes, or where nothing else can be meant.
    year_may_lead = text.str.contains(r"^[0-9]{2}-[0-9]{2}-|^(3[2-9]|[4-9][0-9])[/.]").any()
    return ["dmy", "mdy", "ymd"] if year_may_lead else ["dmy", "mdy"]


def _split(text: pl.Series) -> pl.DataFrame:
    cell = pl.col("cell")
    complete = (
        pl.when(cell.str.contains(YEAR_AND_MONTH))
        .then(cell + "-01")
        .when(cell.str.contains(CLOCK_TIME))
        .then("1970-01-01 " + cell)
        .otherwise(cell)
    )
    pieces = complete.str.to_lowercase().str.extract_groups(WRITTEN_DATE).struct.unnest()
    return tidy(text).to_frame("cell").select(pieces)


def _assemble(pieces: pl.DataFrame, order: str) -> pl.Series:
    """A four-digit year in front or a month's name settles a date; otherwise `order` does."""
    a, b, c = pl.col("a"), pl.col("b"), pl.col("c")
    month_is_named = a.str.contains("^[a-z]")
    year_leads = a.str.contains("^[0-9]{4}") | (
        pl.lit(order == "ymd") & ~month_is_named & (c.str.len_bytes() <= 2)
    )
    month_leads = month_is_named | (pl.lit(order == "mdy") & ~year_leads & b.str.contains("^[0-9]"))

    def number(piece: pl.Expr) -> pl.Expr:
        return piece.cast(pl.Int64, strict=False)

    year = number(pl.when(year_leads).then(a).otherwise(c))
    year = pl.when(year >= 100).then(year).when(year < 69).then(year + 2000).otherwise(year + 1900)
    month = pl.when(month_leads).then(a).otherwise(b).str.head(3)
    month = month.replace(list(MONTHS), [str(count) for count in range(1, 13)])
    day = pl.when(year_leads).then(c).when(month_leads).then(b).otherwise(a)

    hour, half = number(pl.col("hour")).fill_null(0), pl.col("half")
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "pm").cast(int))
    minute = pl.col("minute").fill_null("00")
    second = pl.col("second").fill_null("00")
    local = pl.format("{}-{}-{} {}:{}:{}", year, month, day, hour, minute, second)
    zone_sign = pl.when(pl.col("zone").str.starts_with("-")).then(-1).otherwise(1)
    zone = 60 * number(pl.col("zone")) + zone_sign * number(pl.col("zone_minute")).fill_null(0)
    moment = local.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False)
    # 03/04/2024 cannot be year first, and must not be read in some other order instead.
    fits = pl.lit(order != "ymd") | year_leads | pl.concat_str(a, b).str.contains("[a-z]")
    in_utc = moment - pl.duration(minutes=zone.fill_null(0))
    return pieces.select(pl.when(fits).then(in_utc)).to_series()
