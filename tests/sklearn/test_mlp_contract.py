"""The drop-ins keep scikit-learn's contract for estimators."""

import inspect
import pickle

import numpy as np
import pytest
from sklearn import neural_network
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from backpass.sklearn import MLPClassifier, MLPRegressor

pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning"),
    pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor]),
]

X, Y = load_iris(return_X_y=True)


def test_check_estimator(kind):
    results = check_estimator(kind(), on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert results
    assert not failed


@pytest.mark.parametrize("method", ["__init__", "fit", "partial_fit", "predict"])
def test_signatures_are_scikit_learns(kind, method):
    def described(owner):
        parameters = inspect.signature(getattr(owner, method)).parameters.values()
        return [(each.name, each.kind, each.default) for each in parameters]

    assert described(kind) == described(getattr(neural_network, kind.__name__))


def test_grid_search_of_a_pipeline_in_two_processes(kind):
    pipeline = make_pipeline(StandardScaler(), kind(random_state=0))
    rate = f"{kind.__name__.lower()}__learning_rate_init"
    order = np.random.default_rng(0).permutation(len(Y))
    search = GridSearchCV(pipeline, {rate: [1e-7, 1e-2]}, cv=2, n_jobs=2, error_score="raise")
    search.fit(X[order], Y[order])
    assert search.best_params_ == {rate: 1e-2}
    assert search.best_score_ > 0.85


def test_training_goes_on_exactly_after_pickling(kind):
    model = kind(max_iter=3, batch_size=50, warm_start=True, random_state=0).fit(X, Y)
    loaded = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    assert loaded.fit(X, Y).loss_curve_ == model.fit(X, Y).loss_curve_
