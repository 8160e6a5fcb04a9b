import numpy as np
import polars as pl
import pytest

from backpass.data.packing import pack

DRAWS = np.random.default_rng(0).standard_normal(1000)
COLUMNS = {
    "four decimals": (DRAWS.round(4), 4),
    "all digits": (DRAWS, 8),
    "one longer number": (np.append(DRAWS.round(2), 0.125), 8),
    "too large": (np.append(DRAWS.round(2), 3e9), 8),
    "infinite": (np.append(DRAWS.round(2), np.inf), 8),
    "float32": (DRAWS.astype(np.float32), 4),
    "small whole numbers": (np.arange(-100, 100), 1),
    "huge whole numbers": (np.array([0, 2**62 + 1]), 8),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_a_packed_column_comes_back_exactly(name):
    values, size = COLUMNS[name]
    array, packing = pack(pl.Series(values))
    assert array.itemsize == size
    assert packing.unpack(array.view(np.uint8)).to_list() == values.tolist()
