import numpy as np
import polars as pl
import pytest

from backpass.data.chunks import SIZES
from tests.cli.conftest import run  # noqa: F401

ROWS = 3000
SMALL = {
    "whole_bytes": 20_000,
    "whole_cells": 4000,
    "chunk_bytes": 16_000,
    "chunk_cells": 2500,
    "sample_rows": (300, 300),
}


@pytest.fixture
def small_chunks(monkeypatch, tmp_path):
    """A few thousand rows count as a large table."""
    for name, size in SMALL.items():
        monkeypatch.setattr(SIZES, name, size)
    monkeypatch.setenv("TMPDIR", str(tmp_path))


@pytest.fixture(scope="session")
def frame():
    """Sorted by its label, which x and colour decide."""
    rng = np.random.default_rng(0)
    x, colour = rng.normal(size=ROWS).round(4), rng.choice(["red", "green", "blue"], ROWS)
    columns = {
        "x": x,
        "noise": rng.normal(size=ROWS).round(4),
        "count": rng.integers(0, 500, ROWS),
        "colour": colour,
        "label": np.array(["low", "mid", "top"])[np.digitize(x + (colour == "red"), [-0.2, 0.8])],
    }
    return pl.DataFrame(columns).sort("label", maintain_order=True)
