"""A recipe: a network for images or sounds, and how long to train it."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from dataclasses import dataclass

from backpass import nn, optim
from backpass.errors import SettingError
from backpass.graph.tensor import NDArray
from backpass.tasks.media.settings import MediaSettings
from backpass.tasks.plan import Plan

BATCH_SIZE = 32


@dataclass(frozen=True)
class Recipe:
    """
    Attributes:
        network: Made from the training examples and the number of outputs. It ends in `Dense`.
        steps: How many to take on 1,000 samples. They grow as the root of the number of samples.
        goes_on: Whether the model of all rows goes on from the scored one, or is trained afresh.
    """

    network: Callable[[NDArray, int, MediaSettings], nn.Sequential]
    steps: int
    rate: float
    weight_decay: float
    smoothing: float
    goes_on: bool = True

    def plan(self, rows: int, settings: MediaSettings) -> Plan:
        seen = self.steps * BATCH_SIZE * math.sqrt(max(rows, 250) / 1000)
        rate = settings.learning_rate or self.rate
        return Plan(
            optim.AdamW(rate, betas=(0.9, 0.99), weight_decay=self.weight_decay),
            settings.epochs or max(round(seen / rows), 3),
            settings.batch_size or BATCH_SIZE,
            seed=settings.seed,
            progress=settings.progress,
        )


def find_recipe(kind: str, name: str) -> Recipe:
    """`kind` is `image` or `sound`."""
    recipes: dict[str, Recipe] = importlib.import_module(f"backpass.tasks.{kind}.recipes").RECIPES
    if name not in recipes:
        raise SettingError(f"The recipe for {kind}s must be {' or '.join(recipes)}, not {name!r}.")
    return recipes[name]
