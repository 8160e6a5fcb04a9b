"""scikit-learn's searches on a local Dask cluster, through joblib."""

import os

import joblib
import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV, cross_validate

import backpass as bp

distributed = pytest.importorskip("distributed", reason='needs pip install ".[dask]"')


def test_searches_run_on_the_workers_and_give_the_local_results():
    x, y = load_iris(return_X_y=True)
    estimator = bp.Classifier(layers=[8], epochs=20, early_stopping=False)
    search = GridSearchCV(estimator, {"learning_rate": [1e-4, 0.03]}, cv=3, n_jobs=-1, refit=False)
    scoring = {"accuracy": "accuracy", "process": lambda *_: os.getpid()}
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        distributed.LocalCluster(host="127.0.0.1", **options) as cluster,
        distributed.Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        search.fit(x, y)
        folds = cross_validate(
            estimator, x, y, cv=3, scoring=scoring, n_jobs=-1, return_estimator=True
        )
        workers = set(client.run(os.getpid).values())
    assert search.best_params_ == {"learning_rate": 0.03}
    assert set(folds["test_process"]) <= workers - {os.getpid()}
    local = cross_validate(estimator, x, y, cv=3, return_estimator=True)
    for ours, theirs in zip(folds["estimator"], local["estimator"], strict=True):
        np.testing.assert_array_equal(ours.predict_proba(x), theirs.predict_proba(x))
