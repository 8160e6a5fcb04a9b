"""One call of the `"adam"` or `"sgd"` solver: its precision, learning curves and stopping rule."""

from __future__ import annotations

import copy
import math
import warnings
from typing import TYPE_CHECKING

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split

from backpass.errors import DataError, DivergenceError
from backpass.graph.tensor import DType
from backpass.graph.trace import FLOAT32, FLOAT64
from backpass.optim import Optimizer
from backpass.sklearn.mlp.descent import Descent
from backpass.sklearn.mlp.network import Cost, Perceptron, Samples, Weights
from backpass.sklearn.mlp.rules import UncorrectedEpsilonAdam, VelocitySGD

if TYPE_CHECKING:
    from backpass.sklearn.mlp.base import BaseMLP

_AUTO_BATCH_SIZE = 200
_LOWEST_ADAPTIVE_RATE = 1e-6
_ADAPTIVE_DIVISOR = 5

_FEWEST_ROWS_IN_FLOAT32 = 2000
_LOWEST_RATE_IN_FLOAT32 = 1e-5
_LARGEST_VALUE_IN_FLOAT32 = 2**24


class NonFiniteWeightsError(DivergenceError, ValueError):
    """Divergence, as the `ValueError` that programs written for scikit-learn expect."""

    def __str__(self) -> str:
        return (
            "Solver produced non-finite parameter weights. The input data may contain large values "
            "and need to be preprocessed. Scale the features and the target to about 1, or lower "
            "learning_rate_init."
        )


class StochasticFit:
    """Trains `mlp`, and keeps its public attributes up to date."""

    def __init__(
        self, mlp: BaseMLP, samples: Samples, cost: Cost, *, fresh: bool, partial: bool
    ) -> None:
        self._mlp, self._partial = mlp, partial
        self._schedule = mlp.learning_rate if mlp.solver == "sgd" else "constant"
        self._start_records(fresh)
        self._samples, self._held_out = self._split(samples)
        self._batch_size = self._choose_batch_size()
        dtype = self._precision(cost)
        self._samples = self._samples.astype(dtype)
        self._held_out = self._held_out and self._held_out.astype(dtype)

        self._best: Weights = mlp._weights()
        if mlp._descent is None or not mlp._descent.suits(self._best, mlp.activation):
            mlp._descent = Descent(Perceptron(self._best, mlp.activation, dtype), cost, mlp._random)
        self._descent = mlp._descent
        self._descent.resume(self._best, dtype, cost, self._rule())

    def run(self) -> None:
        mlp = self._mlp
        try:
            if not self._train(1 if self._partial else mlp.max_iter) and not self._partial:
                _warn(
                    f"Stochastic Optimizer: Maximum iterations ({mlp.max_iter}) reached and the "
                    "optimization hasn't converged yet."
                )
        except KeyboardInterrupt:
            _warn("Training interrupted by user.", UserWarning)
        except DivergenceError:
            mlp._descent = None
            if self._held_out is None or not mlp.n_iter_:
                raise NonFiniteWeightsError from None
            self._record(math.nan)
            mlp.validation_scores_.append(math.nan)
            _warn(
                f"Training diverged in epoch {mlp.n_iter_}, so the best earlier weights are kept. "
                "Scale the data, or lower learning_rate_init."
            )
        mlp._set_weights(self._descent.model.weights() if self._held_out is None else self._best)

    def _train(self, epochs: int) -> bool:
        """Return whether the stopping rule ended the training."""
        mlp = self._mlp
        watched = mlp.early_stopping or mlp.verbose or self._schedule == "invscaling"
        while mlp.n_iter_ < epochs:
            # The rule cannot fire sooner than this, so these epochs need no Python between them.
            safe = 1 if watched else max(mlp.n_iter_no_change + 1 - mlp._stalled_epochs, 1)
            count = int(min(safe, epochs - mlp.n_iter_))
            for loss in self._descent.run(self._samples, count, self._batch_size, mlp.shuffle):
                self._record(loss)
                gained = self._loss_fell() if self._held_out is None else self._score_rose()
                mlp._stalled_epochs = 0 if gained else mlp._stalled_epochs + 1
            if self._schedule == "invscaling":
                self._descent.dial.factor = (mlp.t_ + 1) ** -float(mlp.power_t)
            if mlp._stalled_epochs > mlp.n_iter_no_change and not self._slow_down():
                return True
        return False

    def _record(self, loss: float) -> None:
        mlp = self._mlp
        mlp.n_iter_ += 1
        mlp.t_ += len(self._samples.y)
        mlp.loss_ = loss
        mlp.loss_curve_.append(loss)
        self._say(f"Iteration {mlp.n_iter_}, loss = {loss:.8f}")

    def _loss_fell(self) -> bool:
        mlp = self._mlp
        before, mlp.best_loss_ = mlp.best_loss_, min(mlp.best_loss_, mlp.loss_)
        return bool(mlp.loss_ <= before - mlp.tol)

    def _score_rose(self) -> bool:
        assert self._held_out is not None
        mlp, before = self._mlp, self._mlp.best_validation_score_
        with np.errstate(all="ignore"):
            raw = self._descent.raw_outputs(self._held_out.x)
            score = mlp._validation_score(raw, self._held_out)
        mlp.validation_scores_.append(score)
        self._say(f"Validation score: {score:f}")
        if score > before:
            # Training gives the model new arrays, so these stay as they are.
            mlp.best_validation_score_, self._best = score, self._descent.model.weights()
        return bool(score >= before + mlp.tol)

    def _slow_down(self) -> bool:
        """After too many epochs without gain: lower an adaptive rate, or else return False."""
        mlp, dial = self._mlp, self._descent.dial
        news = (
            f"{'Validation score' if mlp.early_stopping else 'Training loss'} did not improve more "
            f"than tol={mlp.tol:f} for {mlp.n_iter_no_change} consecutive epochs."
        )
        if self._schedule != "adaptive":
            self._say(f"{news} Stopping.")
            return False
        if mlp.learning_rate_init * dial.factor <= _LOWEST_ADAPTIVE_RATE:
            self._say(f"{news} Learning rate too small. Stopping.")
            if not self._partial:
                dial.factor = 1.0  # A warm start could learn nothing at the rate this ended on.
            return False
        dial.factor /= _ADAPTIVE_DIVISOR
        mlp._stalled_epochs = 0
        self._say(f"{news} Setting learning rate to {mlp.learning_rate_init * dial.factor:f}")
        return True

    def _say(self, text: str) -> None:
        if self._mlp.verbose:
            print(text)

    def _start_records(self, fresh: bool) -> None:
        """Earlier calls may have used another solver, or another `early_stopping`."""
        mlp = self._mlp
        mlp.n_iter_, mlp.t_ = 0, getattr(mlp, "t_", 0)
        if fresh or not hasattr(mlp, "_stalled_epochs"):
            mlp.loss_curve_ = []
            mlp.best_loss_ = mlp.validation_scores_ = mlp.best_validation_score_ = None
        if mlp.early_stopping and mlp.validation_scores_ is None:
            mlp.validation_scores_, mlp.best_validation_score_ = [], -math.inf
            mlp._stalled_epochs = 0
        elif not mlp.early_stopping and mlp.best_loss_ is None:
            mlp.best_loss_, mlp._stalled_epochs = math.inf, 0

    def _split(self, samples: Samples) -> tuple[Samples, Samples | None]:
        mlp = self._mlp
        if not mlp.early_stopping:
            return samples, None
        # A warm start draws the same split again, lest it validate on rows it has trained on.
        random = copy.deepcopy(mlp._split_random) or mlp._random
        mlp._split_random = copy.deepcopy(random)
        kept, held_out = train_test_split(
            np.arange(len(samples.y)),
            test_size=mlp.validation_fraction,
            stratify=mlp._strata(samples.y),
            random_state=random,
        )
        if len(held_out) < 2:
            raise DataError(
                f"The validation set is too small: {len(held_out)} of {len(samples.y)} rows. "
                "Raise validation_fraction, or give more rows."
            )
        return samples.take(kept), samples.take(held_out)

    def _choose_batch_size(self) -> int:
        size, rows = self._mlp.batch_size, len(self._samples.y)
        if isinstance(size, str):
            return _AUTO_BATCH_SIZE
        if size > rows:
            message = f"Got `batch_size` {size}, larger than the {rows} samples. It is clipped."
            warnings.warn(message, stacklevel=5)
        return int(size)

    def _precision(self, cost: Cost) -> DType:
        """float32, which is twice as fast, where the noise of mini-batches drowns its rounding."""
        x, y, weight = self._samples
        if x.dtype == FLOAT32:
            return FLOAT32
        noisy = len(y) >= _FEWEST_ROWS_IN_FLOAT32 and len(y) > self._batch_size
        # Tiny steps would be rounded away, and exp overflows early.
        delicate = (
            self._mlp.learning_rate_init < _LOWEST_RATE_IN_FLOAT32
            or self._schedule == "invscaling"
            or cost.last == "exp"
        )
        if delicate or not noisy:
            return FLOAT64
        sizes = [max(float(a.max()), -float(a.min())) for a in (x, y, weight) if a is not None]
        limit = _LARGEST_VALUE_IN_FLOAT32
        return FLOAT32 if all(1 / limit <= size <= limit for size in sizes) else FLOAT64

    def _rule(self) -> Optimizer:
        mlp = self._mlp
        rate = float(mlp.learning_rate_init)
        if mlp.solver == "sgd":
            return VelocitySGD(rate, float(mlp.momentum), bool(mlp.nesterovs_momentum))
        return UncorrectedEpsilonAdam(rate, (mlp.beta_1, mlp.beta_2), mlp.epsilon)


def _warn(message: str, category: type[Warning] = ConvergenceWarning) -> None:
    warnings.warn(message, category, stacklevel=5)
