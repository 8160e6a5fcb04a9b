"""Tables of many plain numbers, such as pixels or spectra. A size counts columns."""

from functools import partial
from pathlib import Path
from typing import Any

import joblib
import pandas as pd
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from backpass import Classifier
from benchmarks.interfaces import inputs
from benchmarks.interfaces.job import Case, Job, Work, kept
from benchmarks.interfaces.jobs.tables import SAME_EPOCHS, SAME_NETWORK, encode
from benchmarks.interfaces.usual import TARGET


def frame(case: Case) -> pd.DataFrame:
    x, values = inputs.arrays(case.seed, inputs.TRAINING_ROWS, case.size)
    return pd.DataFrame(x.round(4)).add_prefix("x").assign(**{TARGET: inputs.labels(values)})


@kept(".csv")
def wide_csv(path: Path, case: Case, columns: int) -> None:
    frame(case).to_csv(path, index=False)


def usual_encode(path: Path) -> object:
    return StandardScaler().fit_transform(pd.read_csv(path).drop(columns=TARGET))


def new_model(side: str) -> Any:
    if side == "backpass":
        return Classifier(**SAME_NETWORK)
    network = MLPClassifier(early_stopping=True, random_state=0, **SAME_EPOCHS)
    return make_pipeline(StandardScaler(), network)


def fit(side: str, case: Case) -> Work:
    table = frame(case)
    return partial(new_model(side).fit, table.drop(columns=TARGET), table[TARGET])


@kept(".joblib")
def wide_model(path: Path, case: Case, columns: int, side: str) -> None:
    joblib.dump(fit(side, case)(), path)


def predict(rows: int, side: str, case: Case) -> Work:
    model = joblib.load(wide_model(case, case.size, side))
    return partial(model.predict, frame(case).drop(columns=TARGET).head(rows))


JOBS = [
    Job(
        "read and encode CSV",
        100,
        lambda case: partial(encode, wide_csv(case, case.size)),
        lambda case: partial(usual_encode, wide_csv(case, case.size)),
    ),
    Job.of_both("fit, same network", 100, fit),
    Job.of_both("predict 1 row", 100, partial(predict, 1)),
    Job.of_both("predict 1,000 rows", 100, partial(predict, 1000)),
]
