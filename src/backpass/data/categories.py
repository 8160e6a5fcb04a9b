"""Tell which cells are spellings of one category, and give each category its number."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from backpass.data.cells import GAP_WORDS, tidy

UNKNOWN = -1
GAP = ""


def category_keys(cells: pl.Series, keep_case: bool = False) -> pl.Series:
    """What `Yes`, `yes ` and `YES.` have in common, as do 1 and 1.0. A gap's key is empty.

    Saved models hold spellings, not keys, so these rules can be improved.
    """
    text = tidy(cells.cast(pl.String).fill_null(GAP)).str.replace_all(r"\s+", " ")
    text = text.str.replace(r"^(-?[0-9]+)\.0+$|([\p{L}0-9])\.$", "${1}${2}")
    return text if keep_case else text.str.to_lowercase()


def tally(cells: pl.Series, keep_case: bool = False) -> pl.DataFrame:
    """A row for each category: its `key`, commonest `spelling`, `count` and `spellings`."""
    counts = cells.alias("spelling").value_counts()
    return (
        counts.with_columns(key=category_keys(counts["spelling"], keep_case))
        .sort("count", "spelling", descending=[True, False], nulls_last=True)
        .group_by("key")
        .agg(pl.col("spelling").first(), pl.col("count").sum(), spellings=pl.len())
        .sort("key")
    )


def case_matters(cells: pl.Series) -> bool:
    """Whether the column is an alphabet, with too many pairs like `a` and `A` to be slips."""
    if cells.dtype != pl.String:
        return False
    letters = cells.filter(cells.str.len_bytes() <= 2).unique().str.strip_chars().unique()
    letters = letters.filter(letters.str.len_chars() == 1)
    return len(letters) - letters.str.to_lowercase().n_unique() > 5


def number_cells(cells: pl.Series, known: Sequence[object], keep_case: bool) -> NDArray[np.int32]:
    """Each cell's position in `known`, or UNKNOWN."""
    known_keys = category_keys(pl.Series(known, strict=False), keep_case).to_list()
    exact = {key: position for position, key in enumerate(known_keys)}
    loose = _loose_keys(pl.Series(known_keys, dtype=pl.String)).to_list()
    repeats = Counter(loose)
    similar = {key: position for position, key in enumerate(loose) if repeats[key] == 1}

    if cells.dtype != pl.String:
        cells = cells.cast(pl.String)
    cells = cells.fill_null(GAP)
    distinct = cells.unique()
    keys = category_keys(distinct, keep_case)
    positions = _look_up(keys, exact)
    if positions.has_nulls():
        positions = positions.fill_null(_look_up(_loose_keys(keys), similar)).fill_null(UNKNOWN)
    return positions.gather(cells.cast(pl.Enum(distinct)).to_physical()).to_numpy()


def _look_up(keys: pl.Series, positions: dict[str, int]) -> pl.Series:
    return keys.replace_strict(positions, default=None, return_dtype=pl.Int32)


def _loose_keys(keys: pl.Series) -> pl.Series:
    """Undo what another reader may have done: pandas reads 007 as 7, 1.50 as 1.5, NA as a gap."""
    key = pl.col("key").str.to_lowercase().replace({"true": "1", "false": "0"})
    number = key.cast(pl.Float64, strict=False)
    loose = (
        pl.when(key.is_in(GAP_WORDS))
        .then(pl.lit(GAP))
        .when(number.abs() < 2**53)
        .then(number.cast(pl.String))
        .otherwise(pl.col("key"))
    )
    return keys.to_frame("key").select(loose).to_series()
