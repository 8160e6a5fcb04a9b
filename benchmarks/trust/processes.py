"""Training for other processes to do. They must be able to import it."""

from __future__ import annotations

from typing import Any

import backpass as bp
from backpass import losses, nn


def wide_network() -> nn.Sequential:
    """Large enough for threads to share its kernels."""
    return nn.Sequential(nn.Dense(64, 1024), nn.ReLU(), nn.Dense(1024, 3))


def fit(x: Any, labels: Any, **options: Any) -> nn.Sequential:
    model = wide_network()
    bp.Trainer(model, losses.softmax_cross_entropy, batch_size=64).train(x, labels, 3, **options)
    return model
