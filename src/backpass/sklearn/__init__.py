"""Estimators with scikit-learn's interface."""

from backpass.sklearn.estimators import Classifier, Regressor
from backpass.sklearn.mlp import MLPClassifier, MLPRegressor

__all__ = ["Classifier", "MLPClassifier", "MLPRegressor", "Regressor"]
