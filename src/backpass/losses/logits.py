"""Cross-entropies of a last layer's raw outputs. They stay finite for any finite logits."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from backpass.errors import SettingError, ShapeError
from backpass.graph.calls import argument_of, custom_gradient
from backpass.graph.elementwise import FLOATS, astype, promote, where
from backpass.graph.functions import log_softmax, softmax, softmax_along
from backpass.graph.indexing import iota
from backpass.graph.tensor import ROWS, Array, Tensor
from backpass.graph.trace import as_tensor, operation, setting
from backpass.losses.targets import expect_labels, paired, per_sample
from backpass.nn.activations import sigmoid, softplus
from backpass.settings import check_number


def _refuse_squashed(outputs: Tensor, function: Callable[..., Any], layer: str, other: str) -> None:
    if argument_of(outputs, function) is not None:
        raise SettingError(
            f"This loss applies the {layer.lower()} itself, and the network ends in one too. "
            f"Remove the last {layer} layer, or keep it and use losses.{other}."
        )


def _is_label(labels: Tensor, logits: Tensor) -> Array:
    return iota(logits.shape, -1) == labels[..., None]


def _label_rule(delta: Tensor, out: Tensor, logits: Tensor, labels: Tensor) -> tuple[Any, None]:
    probabilities = softmax(logits)
    errors = where(_is_label(labels, logits), probabilities - 1, probabilities)
    return errors * delta[..., None], None


@custom_gradient(_label_rule)
def _label_cross_entropy(logits: Tensor, labels: Tensor) -> Array:
    chosen = -where(_is_label(labels, logits), log_softmax(logits), 0).sum(-1)
    # Labels that a graph computes cannot be checked beforehand.
    return where((labels >= 0) & (labels < logits.shape[-1]), chosen, math.nan)


@operation()
def softmax_cross_entropy(outputs: Array, targets: Array, smoothing: float = 0.0) -> Array:
    """-log(softmax(outputs)[label]), with classes on the last axis.

    Targets are labels from 0, or rows of probabilities. `smoothing` spreads that share of each
    target evenly over the classes.
    """
    (logits,) = promote([outputs], FLOATS)
    _refuse_squashed(logits, softmax_along, "Softmax", "kullback_leibler on one-hot targets")
    classes = logits.shape[-1] if logits.ndim else 1
    if classes in (0, 1) or logits.shape == (ROWS,):
        raise ShapeError(
            f"Softmax needs an output for each class, but the outputs have shape {logits.shape}. "
            "For one yes-or-no output, use losses.sigmoid_cross_entropy."
        )
    targets = as_tensor(targets, logits.dtype)
    if targets.shape in (logits.shape[:-1], (*logits.shape[:-1], 1)):
        expect_labels(targets, classes)
        labels = astype(targets, "int32").reshape(logits.shape[:-1])
        terms = _label_cross_entropy(logits, labels)
    else:
        _, shares = paired(logits, targets, 0, 1)
        terms = -(shares * log_softmax(logits)).sum(-1)
    if check_number("smoothing", smoothing, at_least=0, below=1):
        share = setting(smoothing, logits.dtype)
        terms = (1 - share) * terms - share * log_softmax(logits).mean(-1)
    return per_sample(terms)


@custom_gradient(lambda delta, out, z, y: (delta * (sigmoid(z) - y), -(delta * z)))
def _binary_cross_entropy(z: Tensor, y: Tensor) -> Array:
    return softplus(-abs(z)) + z * (astype(z > 0, z.dtype) - y)


@operation()
def sigmoid_cross_entropy(outputs: Array, targets: Array) -> Array:
    """The cross-entropy of `sigmoid(outputs)`: one yes-or-no question for each output."""
    _refuse_squashed(as_tensor(outputs), sigmoid, "Sigmoid", "cross_entropy")
    return per_sample(_binary_cross_entropy(*paired(outputs, targets, 0, 1)))
