"""The drop-in for `sklearn.neural_network.MLPClassifier`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import is_multilabel, unique_labels

from backpass.errors import DataError
from backpass.graph.tensor import NDArray
from backpass.sklearn.mlp.base import BaseMLP, dense
from backpass.sklearn.mlp.network import Samples


@dataclass(repr=False, eq=False)
class MLPClassifier(ClassifierMixin, BaseMLP):  # type: ignore[misc]
    """A multi-layer perceptron for two classes, many classes, or several labels at once.

    Its parameters, defaults and fitted attributes are those of
    `sklearn.neural_network.MLPClassifier`, and it trains in compiled code.
    """

    hidden_layer_sizes: Any = (100,)
    activation: str = "relu"

    loss: ClassVar[str] = "log_loss"

    def _has_partial_fit(self) -> bool:
        if self.solver == "lbfgs":
            raise AttributeError("partial_fit needs solver='adam' or 'sgd', not 'lbfgs'.")
        return True

    @available_if(_has_partial_fit)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train for one epoch on these rows. The first call must list all `classes`."""
        if not hasattr(self, "classes_"):
            if classes is None:
                raise DataError("classes must be passed on the first call to partial_fit.")
            self._learn_classes(y if is_multilabel(y) else classes)
        if not (
            classes is None
            or np.array_equal(classes, self.classes_)
            or np.array_equal(unique_labels(classes), self.classes_)
        ):
            raise DataError(
                f"`classes={classes!r}` is not the same as the model's, {self.classes_}. Give each "
                "call the same classes, and for several labels the numbers of the columns of y."
            )
        return self._train_one_epoch(X, y, sample_weight)

    def predict(self, X: Any) -> Any:
        """The likeliest class of each row; for several labels, a 0 or 1 for each."""
        probabilities = self._outputs(X)
        if self.out_activation_ == "softmax":
            return self.classes_[probabilities.argmax(1)]
        if probabilities.shape[1] > 1:
            return self._label_binarizer.inverse_transform(probabilities)
        return self.classes_[np.where(probabilities[:, 0] > 0.5, -1, 0)]

    def predict_proba(self, X: Any) -> NDArray:
        """The probability of each class or label, in the order of `classes_`."""
        outputs = self._outputs(X)
        return np.hstack([1 - outputs, outputs]) if outputs.shape[1] == 1 else outputs

    def predict_log_proba(self, X: Any) -> NDArray:
        """The logarithm of `predict_proba`."""
        return np.asarray(np.log(self.predict_proba(X)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _learn_classes(self, y: Any) -> None:
        self._label_binarizer = LabelBinarizer().fit(y)
        self.classes_ = self._label_binarizer.classes_

    def _encode(self, y: Any, *, fresh: bool, partial: bool) -> tuple[NDArray, int, str]:
        if not hasattr(self, "_label_binarizer") or (fresh and not partial):
            self._learn_classes(y)
        elif not partial and set(given := unique_labels(y)) != set(self.classes_):
            raise DataError(
                "warm_start can only be used where `y` has the same classes as in the previous "
                f"call to fit. Previously got {self.classes_}, `y` has {given}"
            )
        count = len(self.classes_)
        if y.ndim > 1 or self._label_binarizer.y_type_ == "multilabel-indicator":
            return dense(self._label_binarizer.transform(y)), count, "logistic"
        numbers = self._class_numbers(y)
        return (numbers, count, "softmax") if count > 2 else (numbers[:, None], 1, "logistic")

    def _class_numbers(self, y: NDArray) -> NDArray:
        numbers = {label: number for number, label in enumerate(self.classes_.tolist())}
        try:
            return np.array([numbers[label] for label in y.tolist()], np.int32)
        except KeyError as unknown:
            raise DataError(
                f"`y` has classes not in `self.classes_`, such as {unknown}. The first call to "
                f"partial_fit must list them all, and it gave {self.classes_}."
            ) from None

    def _strata(self, y: NDArray) -> NDArray | None:
        # These are the names that scikit-learn's error gives the two classes.
        return np.where(y[:, 0], "True", "False") if self.n_outputs_ == 1 else None

    def _validation_score(self, raw: NDArray, held_out: Samples) -> float:
        if self.out_activation_ == "softmax":
            right = raw.argmax(1) == held_out.y
        else:
            right = ((raw > 0) == held_out.y).all(1)
        return float(np.average(right, weights=held_out.weight))
