"""Make a table of 29 numbers and a class: python -m benchmarks.scale.files FOLDER MILLIONS."""

import sys
from pathlib import Path

import numpy as np
import polars as pl

NUMBERS = 29
CLASSES = ("a", "b", "c")
_MILLION = 1_000_000


def million_rows(seed: int) -> pl.DataFrame:
    """A small random network decides the class."""
    teacher, rng = np.random.default_rng(0), np.random.default_rng([1, seed])
    x = rng.standard_normal((NUMBERS, _MILLION), np.float32)
    hidden = np.tanh(teacher.standard_normal((8, NUMBERS), np.float32) / 4 @ x)
    labels = (teacher.standard_normal((len(CLASSES), 8), np.float32) @ hidden).argmax(0)
    columns = {f"x{at}": column.astype(float).round(4) for at, column in enumerate(x)}
    return pl.DataFrame(columns).with_columns(label=pl.Series(CLASSES).gather(labels))


def write(folder: Path, millions: int) -> None:
    """FOLDER/table.csv, and the same rows as FOLDER/*.parquet."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "table.csv").open("wb") as text:
        for part in range(millions):
            frame = million_rows(part)
            frame.write_csv(text, include_header=not part)
            frame.write_parquet(folder / f"{part:03}.parquet", compression="snappy")


if __name__ == "__main__":
    write(Path(sys.argv[1]), int(sys.argv[2]))
