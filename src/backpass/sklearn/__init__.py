"""Estimators with scikit-learn's interface."""

from backpass.sklearn.mlp import MLPClassifier, MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
