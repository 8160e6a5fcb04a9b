"""The start of a table model in ONNX: from raw columns to the arrays that its network takes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import polars as pl

from backpass.compiler.batched import trace_function
from backpass.data import Schema
from backpass.data.categories import FLAGS, number_cells
from backpass.data.cells import GAP_WORDS
from backpass.data.columns import CategoryColumn, DateColumn, NumberColumn, UnusedColumn
from backpass.formats.onnx.builder import TEXT, Builder
from backpass.formats.onnx.translate import translate
from backpass.graph.elementwise import cos, floor, sin
from backpass.graph.functions import stack
from backpass.graph.tensor import ROWS, Array
from backpass.graph.trace import FLOAT64, INT32, INT64

_SECONDS_A_DAY = 86_400
_DAYS_FROM_MARCH_OF_YEAR_0_TO_1970 = 719_468
_DAYS_IN_400_YEARS = 146_097


def table_inputs(onnx: Builder, schema: Schema) -> list[str]:
    """Declare an input for each column in use, and give the values of the encoder's arrays."""
    if not schema.named and all(isinstance(c, NumberColumn | UnusedColumn) for c in schema.columns):
        return [_matrix(onnx, schema)]
    columns = [column for column in schema.columns if not isinstance(column, UnusedColumn)]
    inputs = [
        onnx.input(column.name, (ROWS,), TEXT if isinstance(column, CategoryColumn) else FLOAT64)
        for column in columns
    ]
    numbers, codes = [], []
    for column, cells in zip(columns, inputs, strict=True):
        if isinstance(column, DateColumn):
            numbers.append(_dates(onnx, cells, column.parts))
        elif isinstance(column, CategoryColumn):
            codes.append(onnx.reshape(_codes(onnx, cells, column), (ROWS, 1)))
        else:
            numbers.append(onnx.reshape(cells, (ROWS, 1)))
    return [onnx.op("Concat", *parts, axis=1) for parts in (numbers, codes) if parts]


def _matrix(onnx: Builder, schema: Schema) -> str:
    """Numbers that came without names go in as one array, with every column but the target."""
    given = [c for c in schema.columns if not (isinstance(c, UnusedColumn) and c.is_target)]
    used = [position for position, column in enumerate(given) if isinstance(column, NumberColumn)]
    x = onnx.input("x", (ROWS, len(given)), FLOAT64)
    return x if len(used) == len(given) else onnx.op("Gather", x, onnx.constant(used), axis=1)


def _codes(onnx: Builder, cells: str, column: CategoryColumn) -> str:
    """ONNX can only look text up, so the usual other spellings are listed beforehand."""
    cased = (
        spelling
        for name in (*column.categories, *GAP_WORDS, *FLAGS)
        for spelling in (name, name.lower(), name.upper(), name.capitalize(), name.title())
    )
    ended = (
        spelling
        for name in cased
        for spelling in (name, f"{name}.", f"{name}.0", name.removesuffix(".0").removesuffix("."))
    )
    padded = (spelling for name in ended for spelling in (name, f" {name}", f"{name} "))
    spellings = pl.Series([*dict.fromkeys([*padded, "NaN", *FLAGS.values()])])
    codes = number_cells(spellings, column.categories, column.keep_case) + 1
    keys, values = spellings.filter(codes > 0).to_list(), codes[codes > 0].tolist()
    found = onnx.op("LabelEncoder", cells, keys_strings=keys, values_int64s=values, default_int64=0)
    return onnx.cast(found, INT64, INT32)


def _dates(onnx: Builder, seconds: str, parts: Sequence[str]) -> str:
    def features(moments: Array) -> Array:
        every_part = _date_parts(moments / _SECONDS_A_DAY)
        return stack([every_part[part] for part in parts], 1)

    graph, _, _ = trace_function(features, [((ROWS,), FLOAT64)], FLOAT64)
    return translate(onnx, graph, [seconds])[0]


def _date_parts(moments: Array) -> dict[str, Array]:
    """`dates.PARTS`, by arithmetic on the days since 1970."""
    days = floor(moments)
    # With years that start in March, the leap day comes last and the months follow a pattern.
    since_year_0 = days + _DAYS_FROM_MARCH_OF_YEAR_0_TO_1970
    in_cycle = since_year_0 - _DAYS_IN_400_YEARS * floor(since_year_0 / _DAYS_IN_400_YEARS)
    leap_days = floor(in_cycle / 1460) - floor(in_cycle / 36_524) + floor(in_cycle / 146_096)
    year = floor((in_cycle - leap_days) / 365)
    since_march = in_cycle - _days_before(year)
    month = floor((5 * since_march + 2) / 153)
    new_year = _days_before(year - 1 + floor(month / 10)) + 306
    turns = {
        "year": (in_cycle - new_year) / 365.25,
        "week": (days + 3) / 7,  # 1970 began on a Thursday.
        "day": moments - days,
    }
    return {
        "days": moments,
        "day of month": since_march - floor((153 * month + 2) / 5) + 1,
        **{f"{cycle} sine": sin(turn * math.tau) for cycle, turn in turns.items()},
        **{f"{cycle} cosine": cos(turn * math.tau) for cycle, turn in turns.items()},
    }


def _days_before(year: Array) -> Array:
    """From March of year 0 to March of this one."""
    return 365 * year + floor(year / 4) - floor(year / 100) + floor(year / 400)
