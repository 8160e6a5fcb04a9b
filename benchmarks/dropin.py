"""Time the drop-in MLPClassifier and MLPRegressor against scikit-learn's, with equal settings."""

import argparse
import functools
import importlib
import math
import tempfile
import time
import warnings
from typing import Any

import numpy as np
from sklearn import datasets
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, scale

from benchmarks.results import Record, print_table
from benchmarks.tables.tasks import TASKS
from benchmarks.workers import ALL_CORES, Worker

PEER, OURS = "sklearn.neural_network", "backpass.sklearn"
LARGE = ("letter", "adult", "housing")
SMALL = ("iris", "digits")


@functools.cache
def _load(table: str) -> tuple[Any, Any, Any, Any]:
    """Training and test rows in float64, scaled and one-hot encoded in the usual way."""
    if table in SMALL:
        x, y = getattr(datasets, f"load_{table}")(return_X_y=True)
        test = np.arange(len(y)) % 5 == 4
        scaler = StandardScaler().fit(x[~test])
        return scaler.transform(x[~test]), y[~test], scaler.transform(x[test]), y[test]
    x, y, x_test, y_test = TASKS[table].load()
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    encoder = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    if not TASKS[table].classes:
        y, y_test = scale(y), (y_test - y.mean()) / y.std()
    return encoder.fit_transform(x), y, encoder.transform(x_test), y_test


def _model(module: str, table: str, options: dict[str, Any]) -> Any:
    warnings.simplefilter("ignore", ConvergenceWarning)
    name = "MLPClassifier" if table in SMALL or TASKS[table].classes else "MLPRegressor"
    return getattr(importlib.import_module(module), name)(random_state=0, **options)


def fit(module: str, table: str, options: dict[str, Any]) -> Record:
    x, y, x_test, y_test = _load(table)
    model = _model(module, table, options)
    start = time.perf_counter()
    model.fit(x, y)
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "epochs": model.n_iter_, "score": model.score(x_test, y_test)}


def _race(table: str, options: dict[str, Any], cores: int, repeats: int) -> list[str]:
    """Cold and warm are each the first fit of a new process; then it fits again."""

    def run(worker: Worker, module: str) -> Record:
        record: Record = worker.call("benchmarks.dropin:fit", module, table, options)
        return record

    def best(worker: Worker, module: str) -> Record:
        return min((run(worker, module) for _ in range(repeats)), key=lambda r: r["seconds"])

    with Worker(cores) as worker:
        peer = best(worker, PEER)
    with tempfile.TemporaryDirectory() as cache:
        with Worker(cores, {"BACKPASS_CACHE_DIR": cache}) as worker:
            cold = run(worker, OURS)
        with Worker(cores, {"BACKPASS_CACHE_DIR": cache}) as worker:
            warm, again = run(worker, OURS), best(worker, OURS)
    return [
        table,
        f"{peer['seconds']:.3f}",
        *(
            f"{r['seconds']:.3f} ({peer['seconds'] / r['seconds']:.1f}x)"
            for r in (cold, warm, again)
        ),
        f"{peer['epochs']} / {warm['epochs']}",
        f"{peer['score']:.4f} / {warm['score']:.4f}",
    ]


def main() -> None:
    parts = ["default", "equal", "early", "lbfgs", "small"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--tables", nargs="+", choices=LARGE, default=LARGE)
    parser.add_argument("--epochs", type=int, default=100, help="for `equal` and `lbfgs`")
    parser.add_argument("--cores", type=int, default=ALL_CORES)
    parser.add_argument("--repeats", type=int, default=1, help="take the best of this many fits")
    arguments = parser.parse_args()
    settings: dict[str, dict[str, Any]] = {
        "equal": {"max_iter": arguments.epochs, "n_iter_no_change": math.inf},
        "early": {"early_stopping": True},
        "lbfgs": {"solver": "lbfgs", "max_iter": arguments.epochs},
    }
    for part in arguments.parts:
        options = settings.get(part, {})
        tables = SMALL if part == "small" else arguments.tables
        print(f"Seconds to fit on {arguments.cores} cores, with {options or 'default settings'}")
        print_table(
            ["Table", "scikit-learn", "Cold cache", "Warm cache", "Again", "Epochs", "Test score"],
            [_race(table, options, arguments.cores, arguments.repeats) for table in tables],
        )


if __name__ == "__main__":
    main()
