"""Tell which cells are spellings of one category, and give each category its number."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from backpass.data.cells import GAP_WORDS, is_gap_word, tidy

UNKNOWN = -1
GAP = ""


def category_keys(cells: pl.Series, keep_case: bool = False) -> pl.Series:
    """What `Yes`, `yes ` and `YES.` have in common, as do 1 and 1.0. A gap's key is empty.

    Saved models hold spellings, not keys, so these rules can be improved.
    """
    text = tidy(cells.cast(pl.String).fill_null(GAP)).str.replace_all(r"\s+", " ")
    text = text.str.replace(r"^(-?[0-9]+)\.0+$|([\p{L}0-9])\.$", "${1}${2}")
    return text if keep_case else text.str.to_lowercase()


def tally(
    cells: pl.Series, keep_case: bool = False, counts: pl.DataFrame | None = None
) -> pl.DataFrame:
    """A row for each category: its `key`, commonest `spelling`, `count` and `spellings`.

    If the cells are a sample, `counts` are those of the whole column.
    """
    if counts is None:
        counts = cells.alias("spelling").value_counts()
    counts = counts.cast({"spelling": cells.dtype}, strict=False)
    return (
        counts.with_columns(key=category_keys(counts["spelling"], keep_case))
        .sort("count", "spelling", descending=[True, False], nulls_last=True)
        .group_by("key")
        .agg(pl.col("spelling").first(), pl.col("count").sum(), spellings=pl.len())
        .sort("key")
    )


def case_matters(cells: pl.Series) -> bool:
    """Whether `a` and `A` differ on purpose: in an alphabet, or in codes like `AA`, `Aa`, `aa`."""
    if cells.dtype != pl.String:
        return False
    is_short = cells.str.len_bytes() <= 2
    codes = cells.filter(is_short).unique().str.strip_chars().unique()
    codes = codes.filter(~is_gap_word(codes))
    differ_only_in_case = len(codes) > 1 and codes.str.to_lowercase().n_unique() == 1
    if differ_only_in_case and is_gap_word(cells.filter(~is_short).unique()).all():
        return True
    letters = codes.filter(codes.str.len_chars() == 1)
    return len(letters) - letters.str.to_lowercase().n_unique() > 5


def number_cells(cells: pl.Series, known: Sequence[str], keep_case: bool) -> NDArray[np.int32]:
    """Each cell's position in `known`, or UNKNOWN."""
    cells = cells.cast(pl.String).fill_null(GAP)
    spellings = pl.Series(known, dtype=pl.String)
    if len(set(known)) == len(known):
        exact = cells.cast(pl.Enum(spellings), strict=False)
        if not exact.has_nulls():
            return exact.to_physical().to_numpy().astype(np.int32)
    distinct = cells.unique()
    positions = _look_up(distinct, spellings)
    if positions.has_nulls():
        keys, known_keys = category_keys(distinct, keep_case), category_keys(spellings, keep_case)
        positions = positions.fill_null(_look_up(keys, known_keys))
        if positions.has_nulls():
            positions = positions.fill_null(_look_up(_loose_keys(keys), _loose_keys(known_keys)))
    rows = cells.cast(pl.Enum(distinct)).to_physical()
    return positions.fill_null(UNKNOWN).gather(rows).to_numpy()


def _look_up(keys: pl.Series, known: pl.Series) -> pl.Series:
    """Each key's position in `known`, or null. A key that is there twice identifies nothing."""
    repeats = Counter(known.to_list())
    positions = {key: at for at, key in enumerate(known.to_list()) if repeats[key] == 1}
    return pl.Series(list(map(positions.get, keys.to_list())), dtype=pl.Int32)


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
