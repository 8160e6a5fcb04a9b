"""Tables and arrays drawn from a seed, and models trained on them."""

from pathlib import Path

import joblib
import numpy as np
import pandas as pd

import backpass as bp
from benchmarks.interfaces import usual
from benchmarks.interfaces.job import Case, kept
from benchmarks.interfaces.usual import TARGET

COLUMNS = 16
CLASSES = np.array(["low", "middle", "high"])
TRAINING_ROWS = 2000
_GAPS = 0.05


def arrays(seed: int, rows: int, columns: int = COLUMNS) -> tuple[np.ndarray, np.ndarray]:
    """Normal numbers, and what a small random network makes of them, with noise."""
    teacher, rng = np.random.default_rng(seed), np.random.default_rng([seed, rows])
    x = rng.normal(size=(rows, columns))
    hidden = np.tanh(x @ teacher.normal(size=(columns, 8)) * 2 / np.sqrt(columns))
    return x, hidden @ teacher.choice([-0.5, 0.5], 8) + rng.normal(0, 0.1, rows)


def labels(values: np.ndarray) -> np.ndarray:
    """Positions in `CLASSES`, about as many of each."""
    return np.digitize(values, [-0.45, 0.45])


def frame(seed: int, rows: int, columns: int = COLUMNS) -> pd.DataFrame:
    """A date, then fractions, whole numbers and categories, half of them with gaps, and TARGET."""
    x, values = arrays(seed, rows, columns)
    layout, rng = np.random.default_rng([seed, 0]), np.random.default_rng([seed, rows, 1])
    table = {"day": pd.Series(np.datetime64("2020-01-01") + (400 * x[:, 0]).astype(int))}
    for at in range(1, columns):
        if at % 4 == 0:
            steps = np.linspace(-2, 2, layout.integers(2, 30))
            names = np.array([f"kind {step}" for step in layout.permutation(len(steps) + 1)])
            cells = pd.Series(names[np.digitize(x[:, at], steps)])
        else:
            cells = pd.Series(x[:, at] * 10 ** layout.uniform(0.5, 3)).round(2)
            cells = cells.astype(int) if at % 4 == 1 else cells
        table[f"column {at}"] = cells.mask(rng.random(rows) < _GAPS) if at % 8 >= 4 else cells
    return pd.DataFrame({**table, TARGET: CLASSES[labels(values)]})


def features(case: Case) -> pd.DataFrame:
    # The rows are cut from a longer table, so that a column has its type even if they are gaps.
    return frame(case.seed, max(case.size, 100)).drop(columns=TARGET).head(case.size)


@kept(".csv")
def table_csv(path: Path, case: Case, rows: int) -> None:
    frame(case.seed, rows).to_csv(path, index=False)


EUROPEAN = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y", "encoding": "cp1252"}


@kept(".csv")
def european_csv(path: Path, case: Case, rows: int) -> None:
    """As a German spreadsheet saves it."""
    table = frame(case.seed, rows).replace(r"^kind", "Größe", regex=True)
    table.to_csv(path, index=False, **EUROPEAN)


@kept(".parquet")
def table_parquet(path: Path, case: Case, rows: int) -> None:
    frame(case.seed, rows).to_parquet(path)


@kept(".xlsx")
def table_excel(path: Path, case: Case, rows: int) -> None:
    frame(case.seed, rows).to_excel(path, index=False)


@kept(".safetensors")
def table_model(path: Path, case: Case, columns: int = COLUMNS) -> None:
    """The default classifier."""
    bp.save(bp.Classifier().fit(frame(case.seed, TRAINING_ROWS, columns), TARGET), path)


@kept(".joblib")
def usual_model(path: Path, case: Case, columns: int = COLUMNS) -> None:
    """It takes frames that have been through `usual.with_date_parts`."""
    joblib.dump(usual.fit(frame(case.seed, TRAINING_ROWS, columns)), path)
