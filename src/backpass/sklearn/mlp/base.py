"""What the two drop-in classes share: their parameters, input checks and choice of solver."""

from __future__ import annotations

import math
import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_random_state, column_or_1d
from sklearn.utils._param_validation import Interval, Options, StrOptions
from sklearn.utils.validation import check_is_fitted, validate_data

from backpass.errors import DataError, SettingError, ShapeError
from backpass.graph.tensor import NDArray
from backpass.graph.trace import FLOAT32, FLOAT64
from backpass.sklearn.mlp import lbfgs
from backpass.sklearn.mlp.descent import Descent
from backpass.sklearn.mlp.epochs import NonFiniteWeightsError, StochasticFit
from backpass.sklearn.mlp.network import Cost, Samples, Weights, draw_weights, predict

_COUNT = Interval(Integral, 1, None, closed="left")
_NOT_NEGATIVE = Interval(Real, 0, None, closed="left")
_POSITIVE = Interval(Real, 0, None, closed="neither")
_SHARE = Interval(Real, 0, 1, closed="left")


@dataclass(repr=False, eq=False, kw_only=True)
class BaseMLP(BaseEstimator, ABC):  # type: ignore[misc]
    """`coefs_` and `intercepts_` are the model: every call starts from what they hold now."""

    solver: str = "adam"
    alpha: float = 0.0001
    batch_size: int | str = "auto"
    learning_rate: str = "constant"
    learning_rate_init: float = 0.001
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: Any = None
    tol: float = 1e-4
    verbose: bool | int = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: float = 10
    max_fun: int = 15000

    # scikit-learn's own checker is private, but only it raises the errors that programs expect.
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "hidden_layer_sizes": ["array-like", _COUNT],
        "activation": [StrOptions({"identity", "logistic", "tanh", "relu"})],
        "solver": [StrOptions({"adam", "sgd", "lbfgs"})],
        "learning_rate": [StrOptions({"constant", "invscaling", "adaptive"})],
        "batch_size": [StrOptions({"auto"}), _COUNT],
        "momentum": [Interval(Real, 0, 1, closed="both")],
        "n_iter_no_change": [_COUNT, Options(Real, {math.inf})],
        **{name: [name] for name in ("random_state", "verbose")},
        **{name: [_COUNT] for name in ("max_iter", "max_fun")},
        **{name: [_NOT_NEGATIVE] for name in ("alpha", "power_t", "tol")},
        **{name: [_POSITIVE] for name in ("learning_rate_init", "epsilon")},
        **{name: [_SHARE] for name in ("validation_fraction", "beta_1", "beta_2")},
        **{
            name: ["boolean"]
            for name in ("shuffle", "warm_start", "nesterovs_momentum", "early_stopping")
        },
    }

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on dense or sparse `X`: from new weights, unless `warm_start` is set."""
        self._validate_params()
        fresh = not (self.warm_start and hasattr(self, "coefs_"))
        return self._train(X, y, sample_weight, fresh=fresh, partial=False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @abstractmethod
    def _encode(self, y: Any, *, fresh: bool, partial: bool) -> tuple[NDArray, int, str]:
        """The targets as `Samples` holds them, the number of outputs, and their activation."""

    @abstractmethod
    def _validation_score(self, raw: NDArray, held_out: Samples) -> float:
        """What `score` would give, from the last layer's raw outputs."""

    def _strata(self, y: NDArray) -> NDArray | None:
        """The groups that a validation set must keep in proportion."""
        return None

    def _train_one_epoch(self, X: Any, y: Any, sample_weight: Any) -> Self:
        fresh = not hasattr(self, "coefs_")
        if fresh:
            self._validate_params()
        if self.early_stopping:
            raise SettingError(
                "partial_fit does not support early_stopping=True. Call "
                "set_params(early_stopping=False) first."
            )
        return self._train(X, y, sample_weight, fresh=fresh, partial=True)

    def _train(self, X: Any, y: Any, sample_weight: Any, *, fresh: bool, partial: bool) -> Self:
        hidden = self._hidden_widths()
        X, y = self._checked(X, y, fresh)
        weight = None if sample_weight is None else _checked_weights(sample_weight, X)
        y, outputs, last = self._encode(y, fresh=fresh, partial=partial)
        if fresh or not hasattr(self, "_random"):
            self._random = check_random_state(self.random_state)
            self._descent: Descent | None = None
            self._split_random: np.random.RandomState | None = None
        if fresh:
            drawn = draw_weights([X.shape[1], *hidden, outputs], self.activation, self._random)
            self.coefs_, self.intercepts_ = drawn.astype(X.dtype)
            self.n_iter_ = self.t_ = 0
        elif (before := np.shape(self.coefs_[-1])[1]) != outputs:
            raise ShapeError(f"y needs {outputs} outputs, but the fitted network has {before}.")
        self.n_layers_, self.n_outputs_, self.out_activation_ = len(self.coefs_) + 1, outputs, last

        samples = Samples(X, y, weight)
        cost = Cost(last, float(self.alpha), ceiling=-math.log(np.finfo(X.dtype).eps))
        if self.solver == "lbfgs":
            self._run_lbfgs(samples, cost)
        else:
            StochasticFit(self, samples, cost, fresh=fresh, partial=partial).run()
        return self

    def _run_lbfgs(self, samples: Samples, cost: Cost) -> None:
        limits = {"maxiter": self.max_iter, "maxfun": self.max_fun, "gtol": self.tol}
        weights, result = lbfgs.minimize(self._weights(), samples, self.activation, cost, **limits)
        if not (np.isfinite(result.x).all() and np.isfinite(result.fun)):
            raise NonFiniteWeightsError
        self.coefs_, self.intercepts_ = weights
        self.n_iter_, self.loss_ = min(result.nit, self.max_iter), result.fun
        if not result.success:
            warnings.warn(
                f"lbfgs failed to converge after {self.n_iter_} iteration(s) "
                f"(status={result.status}): {result.message}. Scale the features, or raise "
                f"max_iter (now {self.max_iter}) or max_fun (now {self.max_fun}).",
                ConvergenceWarning,
                stacklevel=4,
            )

    def _weights(self) -> Weights:
        return Weights(list(self.coefs_), list(self.intercepts_))

    def _set_weights(self, weights: Weights) -> None:
        single = np.asarray(self.coefs_[0]).dtype == FLOAT32
        self.coefs_, self.intercepts_ = weights.astype(FLOAT32 if single else FLOAT64)

    def _outputs(self, X: Any) -> NDArray:
        if not hasattr(self, "coefs_"):
            check_is_fitted(self, "coefs_")
        if not self._needs_no_check(X):
            X = validate_data(self, X, accept_sparse="csr", reset=False)
        return predict(X, self._weights(), self.activation, self.out_activation_)

    def _hidden_widths(self) -> list[int]:
        sizes = self.hidden_layer_sizes
        widths = list(sizes) if np.iterable(sizes) else [sizes]
        if not all(isinstance(width, Integral) and int(width) > 0 for width in widths):
            raise SettingError(f"hidden_layer_sizes must be > 0, got {widths}. Use whole numbers.")
        return widths

    def _needs_no_check(self, X: Any) -> bool:
        """Whether `X` is plainly fine. The full check takes longer than a small batch does."""
        return bool(
            type(X) is np.ndarray
            and X.dtype in (FLOAT64, FLOAT32)
            and X.shape[1:] == (getattr(self, "n_features_in_", None),)
            and not hasattr(self, "feature_names_in_")
            and X.size
            and np.isfinite(X).all()
        )

    def _checked(self, X: Any, y: Any, fresh: bool) -> tuple[Any, Any]:
        if not fresh and self._needs_no_check(X) and _is_plain_column(y, len(X)):
            return X, y
        X, y = validate_data(
            self,
            X,
            y,
            reset=fresh,
            accept_sparse="csr",
            dtype=(FLOAT64, FLOAT32),
            multi_output=True,
        )
        return X, column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y


def dense(array: Any) -> NDArray:
    return np.asarray(array.toarray() if sparse.issparse(array) else array)


def _is_plain_column(y: Any, rows: int) -> bool:
    if type(y) is not np.ndarray or y.shape != (rows,):
        return False
    return y.dtype.kind in "biuUO" or (y.dtype.kind == "f" and bool(np.isfinite(y).all()))


def _checked_weights(sample_weight: Any, X: Any) -> NDArray:
    rows = X.shape[0]
    if isinstance(sample_weight, Real):
        sample_weight = np.full(rows, sample_weight)
    weight = check_array(sample_weight, ensure_2d=False, dtype=FLOAT64, input_name="sample_weight")
    if weight.shape != (rows,):
        raise ShapeError(f"sample_weight.shape == {weight.shape}, expected {(rows,)}: one a row.")
    if not weight.any():
        raise DataError("Every sample weight is zero. At least one row must count.")
    return np.asarray(weight)
