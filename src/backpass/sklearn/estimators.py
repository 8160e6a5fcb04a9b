"""`Classifier` and `Regressor`: scikit-learn's interface to the code of `backpass train`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from backpass.data import Query, Table, Target, open_table, read_table
from backpass.data.frames import read_targets
from backpass.data.table import Names
from backpass.errors import DataError
from backpass.graph.tensor import NDArray
from backpass.nn.module import Module
from backpass.settings import check_number
from backpass.tasks.assess import every_row
from backpass.tasks.heads import Loss
from backpass.tasks.table.problem import TableProblem, table_problem
from backpass.tasks.table.settings import TableSettings

MOST_SPARSE_CELLS = 1 << 27


@dataclass(repr=False, eq=False, kw_only=True)
class _TableEstimator(BaseEstimator):  # type: ignore[misc]
    _task: ClassVar[str]

    layers: Sequence[int] | None = None
    network: Module | Callable[[int, int], Module] | None = None
    loss: str | Loss | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    early_stopping: bool = True
    time_budget: float | None = None
    pca: float | None = None
    categorical: Names = None
    numeric: Names = None
    ignore: Names = None
    date_order: str | None = None
    decimal: str | None = None
    random_state: Any = 0
    progress: bool | None = None

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        times: Any = None,
        validation: tuple[Any, ...] | None = None,
    ) -> Self:
        """Learn from a data frame, an array, a file or a `Query`.

        Args:
            y: One answer a row, or several in columns; or the name of a column of `X`, with
                which a file or query need not fit in memory.
            sample_weight: How much each row counts. A weight of 2 is as good as a repeated row.
            groups: Rows of one group, such as a patient, are held out together.
            times: The latest rows are the ones held out. This and the two before it are each
                one value a row, or the name of a column of `X`.
            validation: Your own `(X, y)` or `(X, y, sample_weight)`, on which to choose the
                epoch and calibrate. No row of `X` is then held out.
        """
        options: dict[str, Any] = self.get_params(deep=False)
        seed, seconds = options.pop("random_state"), options.pop("time_budget")
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        if seconds is not None:
            check_number("time_budget", seconds, above=0)
        settings = TableSettings(seed=int(seed), **options)
        if y is None:
            raise DataError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        if not (validation is None or (isinstance(validation, tuple) and 0 < len(validation) < 4)):
            raise DataError("validation must be (X, y) or (X, y, sample_weight).")

        roles = {"weights": sample_weight, "groups": groups, "times": times}
        by_name = all(isinstance(each, str | None) for each in (y, *roles.values()))
        opened = (open_table if by_name else read_table)(self._read(X, reset=True))
        if validation is not None:
            roles["validation"] = (_dense(validation[0]), *validation[1:])
        if not isinstance(y, str):
            y = self._checked_answers(y)
            y = _own_column(read_table(opened), y) or y
        if isinstance(y, str):
            problem, y = table_problem(opened, y, self._task, settings, **roles), None
        else:
            target = Target.from_values(y, task=self._task)
            problem = TableProblem(read_table(opened), target, settings, y=y, **roles)
        table, target = problem.table, problem.target
        self.model_ = problem.fit(every_row(problem), seconds)
        self.decisions_ = [line.strip() for line in problem.describe()]
        self.n_features_in_ = len(table.names) - (len(target.names) if y is None else 0)
        self.__dict__.pop("feature_names_in_", None)
        if table.named:
            names = [name for name in table.names if y is not None or name not in target.names]
            self.feature_names_in_ = np.array(names, dtype=object)
        return self

    def predict(self, X: Any) -> NDArray:
        """One answer a row. Columns match by name, in any order, if both sides have names."""
        check_is_fitted(self)
        return self.model_.predict(self._read(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows with every label right, or R². Rows with no answer are left out."""
        check_is_fitted(self)
        answers = y if isinstance(y, str) else self._checked_answers(y)
        return self.model_.score(self._read(X), answers, sample_weight)

    def _read(self, X: Any, *, reset: bool = False) -> Any:
        """Files are left for later, as they may be large. Arrays get the usual checks."""
        if isinstance(X, str | os.PathLike | Table | Query):
            return X
        table = read_table(_dense(X))
        if not reset and table.origin == "array" and len(table.names) != self.n_features_in_:
            raise DataError(
                f"X has {len(table.names)} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return table

    def _checked_answers(self, y: Any) -> Any:
        y = _dense(y)
        return y if hasattr(y, "__len__") else np.asarray(y)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        tags.target_tags.multi_output = True
        return tags


def _own_column(table: Table, y: Any) -> str | None:
    """The column that `y` was taken from, as in `fit(frame, frame.price)`: it is no feature."""
    answers = read_targets(y)
    name, *others = answers.names
    if others or not (table.named and answers.named and name in table.names):
        return None
    return name if table.column(name).equals(answers.column(name), check_dtypes=True) else None


def _dense(values: Any) -> Any:
    if not sparse.issparse(values):
        return values
    if np.prod(values.shape, dtype=float) > MOST_SPARSE_CELLS:
        raise DataError(
            f"A sparse matrix of shape {values.shape} is too large to make dense. Use "
            "backpass.sklearn.MLPClassifier or MLPRegressor, which keep it sparse."
        )
    return values.toarray()


@dataclass(repr=False, eq=False, kw_only=True)
class Classifier(ClassifierMixin, _TableEstimator):  # type: ignore[misc]
    """Predicts classes from a raw table: numbers, categories, dates and gaps as they come.

    Args:
        layers: Widths, such as `(64, 64)`, for one plain network in place of the default ensemble.
        network: Your own: a function `(inputs, outputs)` that makes an `nn.Module`, or a module
            of the right sizes, which is copied. It gets scaled numbers and one-hot categories.
        loss: A function `loss(logits, labels)` of your own. The default is cross-entropy.
        epochs: The length of the schedule. This and the next two follow the table's size.
        batch_size: Rows in each step.
        learning_rate: The peak of the schedule.
        early_stopping: Whether to hold rows out, to choose the epoch and calibrate on them.
        time_budget: Seconds. The schedule is shortened to fit, so results vary from run to run.
        class_weight: `"balanced"`, or a dict from label to weight.
        pca: Replace the numbers by this many principal components, or by enough for this share
            of their variance.
        categorical, numeric, ignore: Columns, by name or position, to read so or to leave out.
        date_order, decimal: How text spells dates (`"dmy"`) and fractions (`","`), if unclear.
        random_state: The seed, or None for another at each fit.
        progress: Whether to show a bar. By default a terminal or notebook gets one.

    Attributes:
        model_: The fitted model, which is what `bp.save` writes and `bp.load` returns.
        decisions_: What was made of the target and of each column, in words.
        classes_: The labels, in the order of `predict_proba`; a list of those for several targets.
    """

    _task = "classes"
    score = _TableEstimator.score  # Not the mixin's, which cannot read answers as `fit` does.

    class_weight: str | Mapping[Any, float] | None = None

    @property
    def classes_(self) -> Any:
        check_is_fitted(self)
        return self.model_.classes

    def predict_proba(self, X: Any) -> Any:
        """Calibrated probabilities, (rows, classes); a list of those for several targets."""
        check_is_fitted(self)
        return self.model_.predict_proba(self._read(X))

    def _checked_answers(self, y: Any) -> Any:
        y = super()._checked_answers(y)
        values = np.asarray(y)
        if values.dtype.kind == "f":
            check_classification_targets(values[np.isfinite(values)])
        return y

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class Regressor(RegressorMixin, _TableEstimator):  # type: ignore[misc]
    """Predicts one number or several from a raw table.

    It has the parameters and attributes of `Classifier`, less those for classes. `loss` is
    `"squared_error"` (the default), `"absolute_error"`, `"huber"`, or a function
    `loss(predictions, targets)` of two (rows, targets) arrays in the target's own units.
    """

    _task = "numbers"
    score = _TableEstimator.score
