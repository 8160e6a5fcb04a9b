"""The drop-in `MLPClassifier` beside scikit-learn's, with the same settings. A size counts rows."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from scipy import sparse
from sklearn import neural_network

import backpass.sklearn
from benchmarks.interfaces import inputs
from benchmarks.interfaces.job import Case, Job, Work, kept

CLASSES = {"backpass": backpass.sklearn.MLPClassifier, "usual": neural_network.MLPClassifier}
WORDS, WORDS_IN_A_ROW = 20_000, 40


def dense(case: Case) -> tuple[np.ndarray, np.ndarray]:
    x, values = inputs.arrays(case.seed, case.size)
    return x, inputs.labels(values)


def wide(case: Case) -> tuple[sparse.csr_array, np.ndarray]:
    """Like the words of short texts."""
    rng = np.random.default_rng(case.seed)
    x = sparse.random_array((case.size, WORDS), density=WORDS_IN_A_ROW / WORDS, rng=rng).tocsr()
    return x, inputs.labels(x @ rng.normal(size=WORDS) / 4)


def fit(side: str, case: Case, data: Callable[[Case], Any] = dense, **options: Any) -> Work:
    return partial(CLASSES[side](random_state=0, **options).fit, *data(case))


def partial_fit(side: str, case: Case) -> Work:
    return partial(CLASSES[side](random_state=0).partial_fit, *dense(case), classes=[0, 1, 2])


@kept(".joblib")
def mlp(path: Path, case: Case, side: str) -> None:
    x, values = inputs.arrays(case.seed, inputs.TRAINING_ROWS)
    joblib.dump(CLASSES[side](early_stopping=True).fit(x, inputs.labels(values)), path)


def predict(side: str, case: Case) -> Work:
    return partial(joblib.load(mlp(case, side)).predict, dense(case)[0])


JOBS = [
    Job.of_both("fit small", 150, fit),
    Job.of_both(
        "fit with validation", 2000, fit, early_stopping=True, max_iter=30, n_iter_no_change=30
    ),
    Job.of_both("fit by L-BFGS", 1000, fit, solver="lbfgs", max_iter=50),
    Job.of_both("fit wide and sparse", 500, fit, data=wide, max_iter=3),
    Job.of_both("partial_fit", 32, partial_fit),
    Job.of_both("predict one", 1, predict),
    Job.of_both("predict some", 500, predict),
    Job.of_both("predict many", 20_000, predict),
]
