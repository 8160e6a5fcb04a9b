"""The drop-in for `sklearn.neural_network.MLPRegressor`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import assert_all_finite
from sklearn.utils._param_validation import StrOptions

from backpass.graph.tensor import NDArray
from backpass.sklearn.mlp.base import BaseMLP, dense
from backpass.sklearn.mlp.network import ACTIVATIONS, Samples

_OUTPUT_ACTIVATIONS = {"squared_error": "identity", "poisson": "exp"}


@dataclass(repr=False, eq=False)
class MLPRegressor(RegressorMixin, BaseMLP):  # type: ignore[misc]
    """A multi-layer perceptron for one number or several.

    Its parameters, defaults and fitted attributes are those of
    `sklearn.neural_network.MLPRegressor`, and it trains in compiled code.
    """

    loss: str = "squared_error"
    hidden_layer_sizes: Any = (100,)
    activation: str = "relu"

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseMLP._parameter_constraints,
        "loss": [StrOptions(set(_OUTPUT_ACTIVATIONS))],
    }

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one epoch on these rows; or, with `"lbfgs"`, until it converges."""
        return self._train_one_epoch(X, y, sample_weight)

    def predict(self, X: Any) -> NDArray:
        """One number for each row, or a row of them for several targets."""
        outputs = self._outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def _encode(self, y: Any, *, fresh: bool, partial: bool) -> tuple[NDArray, int, str]:
        columns = dense(y).astype(np.float64).reshape(y.shape[0], -1)
        if y.dtype.kind not in "biuf":
            assert_all_finite(columns, input_name="y")  # None and "nan" have just become NaN.
        return columns, columns.shape[1], _OUTPUT_ACTIVATIONS[self.loss]

    def _validation_score(self, raw: NDArray, held_out: Samples) -> float:
        predicted = ACTIVATIONS[self.out_activation_].numpy(raw.astype(np.float64))
        if not np.isfinite(predicted).all():
            return math.nan
        return float(r2_score(held_out.y, predicted, sample_weight=held_out.weight))
