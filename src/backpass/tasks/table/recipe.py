"""The default choices for a table, which depend on nothing but its size and its task."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from backpass import nn, optim
from backpass.errors import SettingError
from backpass.graph.tensor import NDArray
from backpass.tasks.plan import Plan
from backpass.tasks.table.ensemble import Ensemble
from backpass.tasks.table.features import Features
from backpass.tasks.table.networks import Single, dense_network
from backpass.tasks.table.settings import TableSettings

T = TypeVar("T")

MEMBERS = 8
RAMPS = 32
MOST_INDICATORS = 64
MOST_WEIGHTS = 200_000_000

# The first line whose limit is not passed applies.
_BATCH_BY_ROWS = ((400, 32), (3000, 48), (10_000, 96), (50_000, 192), (math.inf, 384))
_WIDTH_BY_ROWS = ((8000, 128), (math.inf, 192))
_RAMPS_AND_CURVES_BY_NUMBERS = ((64, (RAMPS, 4)), (512, (8, 1)), (math.inf, (0, 0)))

_EPOCHS, _FEWEST_EPOCHS, _MOST_ROWS_SEEN = 40, 3, 3_000_000
_ROWS_THAT_TEACH_TAILS = 50_000
_ROWS_A_CLASS_FULLY_SMOOTHED = 5000
_ENSEMBLE_RATE = 0.004
_FASTER = {"gate": 15, "mix": 20}
"""Factors on the learning rate, for the few weights that decide what the first layer is shown."""


def _by_size(table: Sequence[tuple[float, T]], size: int) -> T:
    return next(choice for limit, choice in table if size <= limit)


def is_ensemble(settings: TableSettings) -> bool:
    return settings.layers is None and settings.network is None


def make_features(
    inputs: Sequence[NDArray],
    weights: NDArray,
    counts: Sequence[int],
    rows: int,
    settings: TableSettings,
) -> Features:
    most = MOST_INDICATORS if is_ensemble(settings) else math.inf
    return Features(
        inputs,
        weights,
        counts,
        most_indicators=most,
        keeps_tails=rows > _ROWS_THAT_TEACH_TAILS,
        pca=settings.pca,
    )


def label_smoothing(labels: NDArray, weights: NDArray, rows: int) -> float:
    """It helps where classes are many and rows few, but must not lift a rare class much."""
    shares = np.bincount(labels, weights) / weights.sum()
    most = 0.1 * min(_ROWS_A_CLASS_FULLY_SMOOTHED * len(shares) / rows, 1)
    return min(most, len(shares) * float(shares.min()) / 4) if len(shares) > 2 else 0.0


def make_body(
    features: Features,
    inputs: Sequence[NDArray],
    weights: NDArray,
    outputs: int,
    settings: TableSettings,
) -> nn.Module:
    """An untrained network. `inputs` and `weights` are those of the training rows, or of many."""
    body: nn.Module
    if settings.layers is not None:
        body = Single(dense_network(features.width, settings.layers, outputs), outputs)
    elif settings.network is not None:
        body = Single(_own_network(features.width, outputs, settings), outputs)
    else:
        ramps, curves = _by_size(_RAMPS_AND_CURVES_BY_NUMBERS, features.numbers)
        width = _by_size(_WIDTH_BY_ROWS, len(weights))
        sizes = {"members": MEMBERS, "width": width, "ramps": ramps, "curves": curves}
        body = Ensemble(features, features.prepare(inputs)[0], weights, outputs, **sizes)
    count = sum(math.prod(parameter.shape) for parameter in body.parameters().values())
    if count > MOST_WEIGHTS:
        raise SettingError(
            f"The network would have {count:,} weights, and the limit is {MOST_WEIGHTS:,}. "
            "Choose narrower layers, or fewer columns."
        )
    return body


def _own_network(inputs: int, outputs: int, settings: TableSettings) -> nn.Module:
    network = settings.network
    if network is not None and not isinstance(network, nn.Module):
        network = network(inputs, outputs)
    if not isinstance(network, nn.Module):
        raise SettingError(f"network(inputs, outputs) must give an nn.Module, not {network!r}.")
    return copy.deepcopy(network).astype(np.float32)


def make_plan(body: nn.Module, rows: int, settings: TableSettings) -> Plan:
    if isinstance(body, Ensemble):
        rate = settings.learning_rate or _ENSEMBLE_RATE
        faster = _FASTER if body.curves is not None else {"gate": _FASTER["gate"]}
        fewest_steps, steps_of_patience = 400, 150
    else:
        # One small network is cheap, and slow to leave its first plateau.
        widest = max(max(each.shape[:-1], default=1) for each in body.parameters().values())
        rate = settings.learning_rate or min(0.02, 0.08 / math.sqrt(widest))
        faster, fewest_steps, steps_of_patience = {}, 3000, 1500
    rates = {name: factor * rate for name, factor in faster.items()}
    batch_size = settings.batch_size or _by_size(_BATCH_BY_ROWS, rows)
    steps_an_epoch = math.ceil(rows / batch_size)
    epochs = settings.epochs or max(
        min(_EPOCHS, _MOST_ROWS_SEEN // rows),
        _FEWEST_EPOCHS,
        math.ceil(fewest_steps / steps_an_epoch),
    )
    patience = max(0.15, steps_of_patience / (epochs * steps_an_epoch))
    return Plan(
        optim.AdamW(rate, betas=(0.9, 0.99), weight_decay=0.05, rates=rates),
        epochs,
        batch_size,
        averaging=0.6,
        patience=patience if settings.early_stopping else None,
        most_rows_interpreted=400,
        seed=settings.seed,
        progress=settings.progress,
    )
