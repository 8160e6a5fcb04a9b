"""`Classifier` and `Regressor` under scikit-learn's own checks and tools."""

import pickle

import numpy as np
import pytest
from sklearn.datasets import load_diabetes, load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_methods_subset_invariance, parametrize_with_checks

import backpass as bp


# The checks use dozens of shapes, and a linear network compiles fastest.
@parametrize_with_checks(
    [bp.Classifier(layers=(), epochs=100), bp.Regressor(layers=(), epochs=100)]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", [bp.Classifier, bp.Regressor])
def test_the_default_network_gives_a_row_the_same_answer_alone(estimator):
    check_methods_subset_invariance(estimator.__name__, estimator())


@pytest.mark.parametrize(
    ("estimator", "load", "least"),
    [(bp.Classifier, load_iris, 0.9), (bp.Regressor, load_diabetes, 0.4)],
)
def test_a_parallel_search_over_a_pipeline_survives_pickling(estimator, load, least):
    x, y = load(return_X_y=True, as_frame=True)
    pipeline = make_pipeline(StandardScaler(), estimator(layers=(16,)))
    grid = {f"{estimator.__name__.lower()}__learning_rate": [1e-7, 1e-2]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2).fit(x, y)
    assert list(search.best_params_.values()) == [1e-2]
    assert search.best_score_ > least
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(search)).predict(x), search.predict(x))
