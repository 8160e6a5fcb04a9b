"""The choices that a user can make about training on a table."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from backpass.data.table import Names
from backpass.errors import SettingError
from backpass.nn.module import Module
from backpass.settings import check_count, check_number
from backpass.tasks.heads import Loss


@dataclass(frozen=True)
class TableSettings:
    """`bp.Classifier` explains each of these. None leaves the choice to the recipe."""

    layers: Sequence[int] | None = None
    network: Module | Callable[[int, int], Module] | None = None
    loss: str | Loss | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    early_stopping: bool = True
    class_weight: str | Mapping[Any, float] | None = None
    pca: float | None = None
    categorical: Names = None
    numeric: Names = None
    ignore: Names = None
    date_order: str | None = None
    decimal: str | None = None
    seed: int = 0
    progress: bool | None = None

    def __post_init__(self) -> None:
        if self.layers is not None:
            if self.network is not None:
                raise SettingError("Give layers or network, not both.")
            if isinstance(self.layers, str) or not hasattr(self.layers, "__len__"):
                raise SettingError(f"layers must be widths such as (64, 64), not {self.layers!r}.")
            for width in self.layers:
                check_count("Each width in layers", width)
        if not (self.network is None or callable(self.network)):
            raise SettingError(
                "network must be a function (inputs, outputs) that makes an nn.Module, or a "
                f"module, not {self.network!r}."
            )
        for name in ("epochs", "batch_size"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        if self.learning_rate is not None:
            check_number("learning_rate", self.learning_rate, above=0)
        if isinstance(self.pca, Integral):
            check_count("pca", self.pca)
        elif self.pca is not None:
            check_number("pca, as a share of the variance,", self.pca, above=0, below=1)
        if not (isinstance(self.class_weight, Mapping) or self.class_weight in (None, "balanced")):
            raise SettingError(
                "class_weight must be 'balanced', or in Python a dict from label to weight, not "
                f"{self.class_weight!r}."
            )
        check_count("The seed", self.seed, at_least=0)


def check_shared_settings(settings: Any) -> None:
    """Check those settings for another kind of data that a table has too."""
    shared = vars(settings).keys() & TableSettings.__dataclass_fields__
    TableSettings(**{name: getattr(settings, name) for name in shared})
