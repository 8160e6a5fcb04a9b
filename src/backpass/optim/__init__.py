"""Optimisers and learning-rate schedules."""

from backpass.optim.optimizer import Optimizer
from backpass.optim.rules import SGD, Adam, AdamW, RMSProp
from backpass.optim.schedules import (
    cosine_decay,
    exponential_decay,
    linear_decay,
    step_decay,
    warmup,
)

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "Optimizer",
    "RMSProp",
    "cosine_decay",
    "exponential_decay",
    "linear_decay",
    "step_decay",
    "warmup",
]
