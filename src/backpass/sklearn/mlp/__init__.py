"""Drop-in replacements for scikit-learn's multi-layer perceptrons."""

from backpass.sklearn.mlp.classifier import MLPClassifier
from backpass.sklearn.mlp.regressor import MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
