"""The small tables that scikit-learn ships, as `sample:NAME`.

Its files are read in place, because importing it takes longer than training on them.
"""

from dataclasses import replace
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import polars as pl

from backpass.data.frames import from_polars
from backpass.data.table import Table
from backpass.data.wording import quote
from backpass.errors import DataError

SAMPLE_PREFIX = "sample:"

_NUCLEUS = (
    *("radius", "texture", "perimeter", "area", "smoothness", "compactness", "concavity"),
    *("concave points", "symmetry", "fractal dimension"),
)
# Each sample's column names, with the target last.
SAMPLES = {
    "iris": (
        *(f"{part} {side} (cm)" for part in ("sepal", "petal") for side in ("length", "width")),
        "species",
    ),
    "wine": (
        *("alcohol", "malic_acid", "ash", "alcalinity_of_ash", "magnesium", "total_phenols"),
        *("flavanoids", "nonflavanoid_phenols", "proanthocyanins", "color_intensity", "hue"),
        *("od280/od315_of_diluted_wines", "proline", "cultivar"),
    ),
    "breast_cancer": (
        *(form.format(part) for form in ("mean {}", "{} error", "worst {}") for part in _NUCLEUS),
        "diagnosis",
    ),
    "digits": (*(f"pixel_{row}_{column}" for row in range(8) for column in range(8)), "digit"),
    "diabetes": ("age", "sex", "bmi", "bp", "s1", "s2", "s3", "s4", "s5", "s6", "progression"),
}


def read_sample(name: str) -> Table:
    if name not in SAMPLES:
        raise DataError(f"There is no sample {quote(name)}. Choose {', '.join(SAMPLES)}.")
    folder = Path(str(distribution("scikit-learn").locate_file("sklearn/datasets/data")))
    if name == "diabetes":
        features = np.loadtxt(folder / "diabetes_data_raw.csv.gz")
        answers = np.loadtxt(folder / "diabetes_target.csv.gz")
    elif name == "digits":
        rows = np.loadtxt(folder / "digits.csv.gz", delimiter=",")
        features, answers = rows[:, :-1], rows[:, -1].astype(int)
    else:
        path = folder / ("wine_data.csv" if name == "wine" else f"{name}.csv")
        first_line, *lines = path.read_text(encoding="utf-8").splitlines()
        class_names = np.array(first_line.split(",")[2:])  # After the counts of rows and columns.
        rows = np.loadtxt(lines, delimiter=",")
        features, answers = rows[:, :-1], class_names[rows[:, -1].astype(int)]

    frame = pl.DataFrame(dict(zip(SAMPLES[name], [*features.T, answers], strict=True)))
    return replace(from_polars(frame, SAMPLE_PREFIX + name), default_target=SAMPLES[name][-1])
