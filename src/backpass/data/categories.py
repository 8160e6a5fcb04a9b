"""Tell which cells are spellings of one category, and give each category its number."""

import functools
from collections import Counter

import numpy as np
import polars as pl
from numpy.typing import NDArray

from backpass.data.cells import GAP_WORDS, is_gap_word, tidy

UNKNOWN = -1
GAP = ""
_CODEBOOKS_KEPT = 1024
_FEW_CELLS = 500
"""Python looks up so many before Polars has found which are distinct."""
FLAGS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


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


def number_cells(cells: pl.Series, known: tuple[str, ...], keep_case: bool) -> NDArray[np.int32]:
    """Each cell's position in `known`, or UNKNOWN."""
    return _codebook(known, keep_case).number(cells.cast(pl.String))


class _Codebook:
    """Finds a cell by its exact spelling, failing that by its key, and last by its loose key."""

    def __init__(self, known: tuple[str, ...], keep_case: bool) -> None:
        self._known, self._keep_case = pl.Series(known, dtype=pl.String), keep_case
        self._exact = _positions(self._known)

    @functools.cached_property
    def _by_key(self) -> tuple[dict[str, int], dict[str, int]]:
        keys = category_keys(self._known, self._keep_case)
        return _positions(keys), _positions(_loose_keys(keys))

    @functools.cached_property
    def _gap(self) -> int:
        return self._exact[GAP] if GAP in self._exact else self._search([GAP])[GAP]

    def number(self, cells: pl.Series) -> NDArray[np.int32]:
        if len(cells) <= _FEW_CELLS:
            return self._number_each(cells.to_list())
        cells = cells.fill_null(GAP)
        spellings = pl.Series(list({*self._exact, GAP}))
        rows = cells.cast(pl.Enum(spellings), strict=False)
        if rows.has_nulls():
            spellings = cells.unique()
            rows = cells.cast(pl.Enum(spellings))
        return np.take(self._number_each(spellings.to_list()), rows.to_physical().to_numpy())

    def _number_each(self, cells: list[str | None]) -> NDArray[np.int32]:
        others = self._search(list({x for x in cells if x and x not in self._exact}))
        found = (others.get(x, self._exact.get(x)) if x else self._gap for x in cells)
        return np.fromiter(found, np.int32, len(cells))

    def _search(self, spellings: list[str]) -> dict[str, int]:
        if not spellings:
            return {}
        keys = category_keys(pl.Series(spellings), self._keep_case)
        by_key, by_loose_key = self._by_key
        forms = zip(spellings, keys.to_list(), _loose_keys(keys).to_list(), strict=True)
        return {x: by_key.get(key, by_loose_key.get(loose, UNKNOWN)) for x, key, loose in forms}


_codebook = functools.lru_cache(_CODEBOOKS_KEPT)(_Codebook)


def _positions(keys: pl.Series) -> dict[str, int]:
    """A key that is there twice identifies nothing."""
    repeats = Counter(keys.to_list())
    return {key: at for at, key in enumerate(keys.to_list()) if repeats[key] == 1}


def _loose_keys(keys: pl.Series) -> pl.Series:
    """Undo what another reader may have done: pandas reads 007 as 7, 1.50 as 1.5, NA as a gap."""
    key = pl.col("key").str.to_lowercase().replace(FLAGS)
    number = key.cast(pl.Float64, strict=False)
    loose = (
        pl.when(key.is_in(GAP_WORDS))
        .then(pl.lit(GAP))
        .when(number.abs() < 2**53)
        .then(number.cast(pl.String))
        .otherwise(pl.col("key"))
    )
    return keys.to_frame("key").select(loose).to_series()
