"""The installed scikit-learn's own tests of its MLPs, run where they lie against our classes."""

import importlib.util
from unittest import mock

import numpy as np
import pytest

from backpass.sklearn import MLPClassifier, MLPRegressor

READ_PRIVATE_ATTRIBUTES = {
    "test_adaptive_learning_rate",
    "test_gradient",
    "test_learning_rate_warmstart",
    "test_n_iter_no_change",
    "test_n_iter_no_change_inf",
}

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

spec = importlib.util.find_spec("sklearn.neural_network.tests.test_mlp")
upstream = importlib.util.module_from_spec(spec)
with mock.patch.multiple(
    "sklearn.neural_network", MLPClassifier=MLPClassifier, MLPRegressor=MLPRegressor
):
    spec.loader.exec_module(upstream)

globals().update(
    (name, test)
    for name, test in vars(upstream).items()
    if name.startswith("test_") and name not in READ_PRIVATE_ATTRIBUTES
)


@pytest.fixture(autouse=True)
def global_random_seed():
    """The seed that scikit-learn's suite uses by default. It also serves `random_state=None`."""
    np.random.seed(42)
    return 42


def test_the_upstream_tests_see_our_classes():
    seen = upstream.test_alpha.__globals__
    assert (seen["MLPClassifier"], seen["MLPRegressor"]) == (MLPClassifier, MLPRegressor)
    assert vars(upstream).keys() >= READ_PRIVATE_ATTRIBUTES
