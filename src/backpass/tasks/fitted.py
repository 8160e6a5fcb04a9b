"""The fitted model: raw data in, answers out. Every estimator and command makes this one type."""

from __future__ import annotations

import importlib
import math
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from backpass.data import EncodedTarget, Target
from backpass.data.wording import quote_all
from backpass.errors import DataError, ModelFileError, SettingError
from backpass.formats.network import SavedNetwork, describe_network
from backpass.formats.node_rules import require
from backpass.graph.tensor import ROWS, NDArray
from backpass.nn.inputs import InputSpec
from backpass.nn.module import Module
from backpass.tasks.scores import Score, Tally, single_score

ENCODERS = {
    "table": ("backpass.tasks.table.encoder", "TableEncoder"),
    "image": ("backpass.tasks.image.encoder", "ImageEncoder"),
    "sound": ("backpass.tasks.sound.encoder", "SoundEncoder"),
    "series": ("backpass.tasks.series.encoder", "SeriesEncoder"),
}
"""The class behind each `kind` in a model file. It is imported when a file needs it."""
USES = {
    "embedding": ("backpass.tasks.media.embedder", "Embedder"),
    "forecast": ("backpass.tasks.series.forecaster", "Forecaster"),
}
"""The subclass for each `use`, where a model does something other than answer each row."""

_NO_ANSWERS = "No row has an answer, so there is nothing to score."
_FEWEST_ROWS_RUN = 65
"""Fewer rows would each get a program of their own, which costs a compile and rounds otherwise."""


class Encoder(Protocol):
    """From one kind of raw data to a network's input arrays. Arithmetic belongs in the network."""

    @property
    def kind(self) -> str:
        """Its key in `ENCODERS`."""

    def read(self, *source: Any, **options: Any) -> Any:
        """The data at a path or in memory. What it returns is itself a valid `source`."""

    def inputs(self, data: Any) -> tuple[NDArray, ...]:
        """The network's arguments, with one row a sample."""

    def input_specs(self) -> list[InputSpec]:
        """The shape of one sample of each argument, and its dtype."""

    def answers(self, data: Any, target: Target) -> EncodedTarget:
        """The right answers that come with the data."""

    def to_json(self) -> dict[str, Any]: ...

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self: ...


@dataclass(repr=False, eq=False)
class FittedModel:
    """A trained network, with all that is needed to use it on raw data.

    Attributes:
        encoder: Reads raw data into arrays.
        target: The names of what is predicted, and any classes.
        network: From those arrays to the answers, scaling and calibration included. It gives
            numbers as (rows, targets), and probabilities as (rows, targets, classes).
        baseline: For each target, the mean or the commonest class's number in training.
        training: Plain facts about the training, such as `rows`, `epochs` and the loss curves.
    """

    use: ClassVar[str | None] = None
    encoder: Encoder
    target: Target
    network: Module
    baseline: list[float]
    training: dict[str, Any]

    @property
    def task(self) -> str:
        """`"classes"` or `"numbers"`."""
        return self.target.task

    @property
    def classes(self) -> Any:
        """The labels, in the order of `predict_proba`; a list of those for several targets."""
        self._need_classes("classes")
        return _one_or_all(list(self.target.classes))

    @property
    def classes_(self) -> Any:
        """`classes`, under scikit-learn's name. A model of numbers has none."""
        if self.task != "classes":
            raise AttributeError("This model predicts numbers, so it has no classes_.")
        return self.classes

    def outputs(self, data: Any, **options: Any) -> NDArray:
        """What `network` gives for raw data. The options say how to read it, such as `sheet=`."""
        parts = [self.run(self.encoder.inputs(chunk)) for chunk in self.chunks(data, **options)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def chunks(self, data: Any, keep: Sequence[str] = (), **options: Any) -> Iterable[Any]:
        """The data as the encoder reads it: a large table bit by bit, and all else in one piece.

        `keep` names columns whose cells are wanted as they were written.
        """
        if hasattr(self.encoder, "read_chunks"):
            return self.encoder.read_chunks(data, keep, **options)  # type: ignore[no-any-return]
        return [self.encoder.read(data, **options)]

    def run(self, inputs: Sequence[NDArray]) -> NDArray:
        """What `network` gives for the encoder's arrays."""
        rows = len(inputs[0])
        if 0 < rows < _FEWEST_ROWS_RUN and all(array.ndim == 2 for array in inputs):
            inputs = tuple(array[np.arange(_FEWEST_ROWS_RUN) % rows] for array in inputs)
        return np.asarray(self.network(*inputs))[:rows]

    def predict(self, data: Any, **options: Any) -> NDArray:
        """One label or number a row; (rows, targets) if there are several targets."""
        answers = self._answers(self.outputs(data, **options))
        return answers[:, 0] if answers.shape[1] == 1 else answers

    def predict_proba(self, data: Any, **options: Any) -> Any:
        """The probability of each of `classes`; a list of such arrays for several targets."""
        self._need_classes("predict_proba")
        return _one_or_all(self._probabilities(self.outputs(data, **options)))

    def predict_columns(self, data: Any, **options: Any) -> dict[str, NDArray]:
        """Predictions, and the probability of each class, as named columns."""
        outputs = self.outputs(data, **options)
        names = self.target.names
        prefixes = [f"{name}: " if len(names) > 1 else "" for name in names]
        answers = zip(prefixes, self._answers(outputs).T, strict=True)
        columns = {f"{prefix}prediction": column for prefix, column in answers}
        if self.task == "classes":
            each = zip(prefixes, self.target.classes, self._probabilities(outputs), strict=True)
            for prefix, labels, shares in each:
                for label, share in zip(labels, shares.T, strict=True):
                    columns[f"{prefix}probability of {label}"] = share.round(6)
        return columns

    def evaluate(self, data: Any, y: Any = None, **options: Any) -> Score:
        """Score the model on data that holds its own answers, or on data and `y`."""
        tally, missing, unseen = Tally(self.target), 0, Counter[str]()
        whole = () if y is None else [self.encoder.read(data, **options)]
        for chunk in whole or self.chunks(data, **options):
            outputs = self.outputs(chunk)
            truth = self.truth(chunk, y, len(outputs), may_be_empty=True)
            missing += truth.missing
            unseen.update(truth.unseen)
            if (rows := truth.present).any():
                tally += Tally.of(self.target, outputs[rows], truth.values[rows], self.baseline)
        if not tally.rows:
            raise DataError(_NO_ANSWERS)
        if unseen.total() == tally.rows * len(self.target.names):
            warnings.warn(
                f"The model knows none of this data's answers ({quote_all(list(unseen))}). Its "
                f"classes are {quote_all(self.target.classes[0].tolist())}. Check that the data "
                "and the model go together.",
                stacklevel=2,
            )
        return tally.score().with_exceptions(missing, dict(unseen))

    def score(self, data: Any, y: Any = None, sample_weight: Any = None) -> float:
        """scikit-learn's one figure: the share of rows with every label right, or else R².

        For a table, `y` and `sample_weight` may be names of columns. Rows with no answer are left
        out.
        """
        if self.use is not None:
            raise SettingError(f"A model for {self.use} has no single score. Use evaluate.")
        data = self.encoder.read(data)
        y, weights = (_column_if_named(data, each) for each in (y, sample_weight))
        outputs = self.outputs(data)
        truth = self.truth(data, y, len(outputs))
        weights = np.ones(len(outputs)) if weights is None else np.asarray(weights, float)
        if weights.shape != (len(outputs),):
            raise DataError(
                f"The data has {len(outputs)} rows, but sample_weight has shape {weights.shape}."
            )
        rows = truth.present
        return single_score(self.task, outputs[rows], truth.values[rows], weights[rows])

    def truth(self, data: Any, y: Any, rows: int, may_be_empty: bool = False) -> EncodedTarget:
        """The right answers for data that has been read: its own, or else `y`."""
        truth = (
            self.encoder.answers(data, self.target) if y is None else self.target.encode_values(y)
        )
        if len(truth.values) != rows:
            raise DataError(f"The data has {rows} rows, but y has {len(truth.values)}.")
        if not (may_be_empty or truth.present.any()):
            raise DataError(_NO_ANSWERS)
        return truth

    def _answers(self, outputs: NDArray) -> NDArray:
        return self.target.decode(outputs.argmax(-1) if self.task == "classes" else outputs)

    def _probabilities(self, outputs: NDArray) -> list[NDArray]:
        classes = self.target.classes
        return [outputs[:, column, : len(labels)] for column, labels in enumerate(classes)]

    def _need_classes(self, what: str) -> None:
        if self.task != "classes":
            raise SettingError(f"This model predicts numbers, so it has no {what}. Use predict.")

    def to_saved(self) -> tuple[dict[str, Any], dict[str, NDArray]]:
        """The description and arrays of a model file."""
        network, arrays = describe_network(self.network, self.encoder.input_specs())
        model = {
            "input": {"kind": self.encoder.kind, **self.encoder.to_json()},
            "target": self.target.to_json(),
            "baseline": self.baseline,
            "training": self.training,
        }
        if self.use is not None:
            model |= {"use": self.use, **self._own_parts()}
        return {"network": network, "model": model}, arrays

    def _own_parts(self) -> dict[str, Any]:
        """What a subclass adds to the file."""
        return {}

    @classmethod
    def _read_own_parts(cls, saved: Mapping[str, Any], model: FittedModel) -> dict[str, Any]:
        """The fields that a subclass adds, checked against the rest of the model."""
        return {}

    @classmethod
    def from_saved(
        cls, description: Mapping[str, Any], arrays: Mapping[str, NDArray]
    ) -> FittedModel:
        model = description["model"]
        encoder = encoder_class(model["input"]["kind"]).from_json(model["input"])
        target = Target.from_json(model["target"])
        network = SavedNetwork(description["network"], arrays)
        _check_parts(encoder, target, network, model["baseline"])
        fitted = FittedModel(encoder, target, network, model["baseline"], {**model["training"]})
        if "use" not in model:
            return fitted
        subclass: type[FittedModel] = _look_up(USES, model["use"], "has the use")
        return subclass(**vars(fitted), **subclass._read_own_parts(model, fitted))

    def __repr__(self) -> str:
        names = ", ".join(map(repr, self.target.names))
        return f"<FittedModel: from {self.encoder.kind} data to {self.task} for {names}>"


def encoder_class(kind: str) -> Any:
    return _look_up(ENCODERS, kind, "takes input of kind")


def _look_up(classes: Mapping[str, tuple[str, str]], key: str, relation: str) -> Any:
    if key not in classes:
        raise ModelFileError(f"This model {relation} {key!r}. Upgrade backpass.")
    module, name = classes[key]
    return getattr(importlib.import_module(module), name)


def _check_parts(encoder: Encoder, target: Target, network: SavedNetwork, baseline: Any) -> None:
    """Refuse a file whose parts, each valid, were not made for each other."""
    given, taken = ([shape for shape, _ in each.input_specs()] for each in (encoder, network))
    require(given == taken, "its network does not take what its input gives")
    counts = [len(labels) for labels in target.classes]
    shape = (ROWS, len(target.names), *([max(counts)] if counts else []))
    output = network.output
    fits = output is not None and (output.shape, output.dtype.kind) == (shape, "f")
    require(fits, "its network does not give its targets")
    require(
        len(baseline) == len(target.names)
        and all(math.isfinite(value) for value in baseline)
        and all(value in range(count) for value, count in zip(baseline, counts, strict=False)),
        "its baseline does not fit its targets",
    )


def _column_if_named(data: Any, given: Any) -> Any:
    is_name = isinstance(given, str) and hasattr(data, "table")
    return data.table.column(given) if is_name else given


def _one_or_all(items: list[NDArray]) -> Any:
    return items[0] if len(items) == 1 else items
