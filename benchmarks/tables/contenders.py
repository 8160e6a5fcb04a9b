"""Each contender with its default settings, and the least preparation it needs."""

import logging
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import pandas as pd

from benchmarks.results import Record
from benchmarks.tables.tasks import TASKS
from benchmarks.workers import ALL_CORES


class Entry(NamedTuple):
    estimator: Any
    prepare: Callable[[pd.DataFrame], pd.DataFrame]


def _text_columns(frame: pd.DataFrame) -> list[str]:
    return list(frame.select_dtypes(exclude="number"))


def _name_text_gaps(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.fillna(dict.fromkeys(_text_columns(frame), "missing"))


def backpass(train: pd.DataFrame, classes: bool, seed: int) -> Entry:
    import backpass as bp

    estimator = bp.Classifier if classes else bp.Regressor
    return Entry(estimator(random_state=seed), lambda frame: frame)


def realmlp(train: pd.DataFrame, classes: bool, seed: int) -> Entry:
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="pytorch_lightning|pytabkit")
    numbers = train.select_dtypes("number")
    medians = numbers.median()
    with_gaps = numbers.columns[numbers.isna().any()]

    def prepare(frame: pd.DataFrame) -> pd.DataFrame:
        # It refuses gaps in numbers, so they become the median, with a column that marks them.
        marks = frame[with_gaps].isna().astype(float).add_suffix(" is missing")
        filled = _name_text_gaps(frame).fillna(medians).join(marks)
        return filled.astype(dict.fromkeys(_text_columns(train), "category"))

    estimator = RealMLP_TD_Classifier if classes else RealMLP_TD_Regressor
    return Entry(estimator(random_state=seed, n_threads=ALL_CORES, device="cpu"), prepare)


def catboost(train: pd.DataFrame, classes: bool, seed: int) -> Entry:
    from catboost import CatBoostClassifier, CatBoostRegressor

    estimator = (CatBoostClassifier if classes else CatBoostRegressor)(
        random_seed=seed,
        cat_features=_text_columns(train),
        thread_count=ALL_CORES,
        verbose=False,
        allow_writing_files=False,
    )
    return Entry(estimator, _name_text_gaps)


CONTENDERS = {"backpass": backpass, "realmlp": realmlp, "catboost": catboost}


def score(contender: str, task_name: str, seed: int) -> Record:
    """Fit once, and return the test error and the seconds of `fit` alone."""
    task = TASKS[task_name]
    x_train, y_train, x_test, y_test = task.load()
    estimator, prepare = CONTENDERS[contender](x_train, task.classes, seed)
    features = prepare(x_train)
    # On one core, processor time is the wall time less what other jobs took.
    clock = time.process_time if ALL_CORES == 1 else time.perf_counter
    start = clock()
    estimator.fit(features, y_train)
    seconds = clock() - start
    return {"error": task.error(estimator.predict(prepare(x_test)), y_test), "seconds": seconds}
