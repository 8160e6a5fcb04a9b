"""Losses. Each is `loss(outputs, targets)` and gives one value for each sample.

Any function of that form, written in graph operations, trains just as fast. Set an option with
`functools.partial(losses.huber, delta=0.5)`. `contrastive` and `triplet` compare embeddings, and
are called from a trainer's `objective`.
"""

from backpass.losses.divergences import (
    cross_entropy,
    generalized_kullback_leibler,
    hellinger,
    itakura_saito,
    kullback_leibler,
)
from backpass.losses.logits import sigmoid_cross_entropy, softmax_cross_entropy
from backpass.losses.metric import contrastive, triplet
from backpass.losses.regression import absolute_error, exponential, huber, quadratic, squared_error

__all__ = [
    "absolute_error",
    "contrastive",
    "cross_entropy",
    "exponential",
    "generalized_kullback_leibler",
    "hellinger",
    "huber",
    "itakura_saito",
    "kullback_leibler",
    "quadratic",
    "sigmoid_cross_entropy",
    "softmax_cross_entropy",
    "squared_error",
    "triplet",
]
