"""Columns of numbers as fewer bytes, from which exactly the same numbers come back."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

_POWERS_OF_TEN = 10.0 ** np.arange(9)
_CELLS_TRIED = 32


class Packing(NamedTuple):
    """How a column was packed. Decimals are kept as whole numbers, to be divided by `scale`."""

    dtype: np.dtype[Any]
    scale: float | None = None

    def unpack(self, content: NDArray[np.uint8]) -> pl.Series:
        values = content.view(self.dtype)
        return pl.Series(values if self.scale is None else values / self.scale)


def can_pack(cells: pl.Series) -> bool:
    return cells.dtype in (pl.Float64, pl.Float32, pl.Int64, pl.Int32) and not cells.has_nulls()


def pack(cells: pl.Series) -> tuple[NDArray[Any], Packing]:
    values = (cells.shrink_dtype() if cells.dtype.is_integer() else cells).to_numpy()
    if cells.dtype == pl.Float64:
        with np.errstate(all="ignore"):  # A number that overflows fails the comparison.
            some = values[:: len(values) // _CELLS_TRIED + 1, None]
            fits = (np.rint(some * _POWERS_OF_TEN) / _POWERS_OF_TEN == some).all(0)
            if fits.any():
                scale = _POWERS_OF_TEN[fits.argmax()]
                scaled = values * scale
                whole = np.rint(scaled, out=scaled).astype(np.int32)
                if np.array_equal(np.divide(whole, scale, out=scaled), values):
                    return whole, Packing(whole.dtype, scale)
    return values, Packing(values.dtype)
