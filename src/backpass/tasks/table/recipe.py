"""The default choices for a table, which depend on nothing but its size and its task."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence

from backpass import nn, optim
from backpass.errors import SettingError
from backpass.graph.tensor import NDArray
from backpass.tasks.learning import Plan
from backpass.tasks.table.features import Features
from backpass.tasks.table.networks import Ensemble, Single, dense_network
from backpass.tasks.table.settings import TableSettings

MEMBERS = 8
MOST_INDICATORS = 64


def is_ensemble(settings: TableSettings) -> bool:
    return settings.layers is None and settings.network is None


def make_features(
    inputs: Sequence[NDArray], weights: NDArray, counts: Sequence[int], settings: TableSettings
) -> Features:
    if not is_ensemble(settings):
        return Features(inputs, weights, counts, pca=settings.pca)
    ramps = min(8, 256 // inputs[0].shape[1])
    return Features(
        inputs, weights, counts, most_indicators=MOST_INDICATORS, ramps=ramps, pca=settings.pca
    )


def make_body(features: Features, outputs: int, rows: int, settings: TableSettings) -> nn.Module:
    if settings.layers is not None:
        return Single(dense_network(features.width, settings.layers, outputs), outputs)
    if settings.network is None:
        return Ensemble(features, MEMBERS, (128, 128), outputs, 0.1)
    network = settings.network
    if not isinstance(network, nn.Module):
        network = network(features.width, outputs)
    if not isinstance(network, nn.Module):
        raise SettingError(f"network(inputs, outputs) must give an nn.Module, not {network!r}.")
    return Single(copy.deepcopy(network).astype("float32"), outputs)


def make_plan(rows: int, settings: TableSettings) -> Plan:
    batch_size = settings.batch_size or (32 if rows < 4000 else 128)
    epochs = settings.epochs or max(30, math.ceil(400 / math.ceil(rows / batch_size)))
    return Plan(
        optim.AdamW(settings.learning_rate or 3e-3, betas=(0.9, 0.99), weight_decay=0.05),
        epochs,
        batch_size,
        averaging=0.5,
        patience=0.4,
        seed=settings.seed,
        progress=settings.progress,
    )
