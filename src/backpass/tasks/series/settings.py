"""The choices that a user can make about forecasting."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from backpass.data.dates import check_date_order
from backpass.data.numbers import check_decimal
from backpass.data.table import Names
from backpass.errors import SettingError
from backpass.settings import check_count
from backpass.tasks.series.encoder import MOST_WINDOW
from backpass.tasks.series.forecaster import check_horizon
from backpass.tasks.series.networks import RECIPES
from backpass.tasks.table.settings import check_shared_settings


@dataclass(frozen=True)
class SeriesSettings:
    """
    Attributes:
        horizon: How many steps to forecast.
        target: The columns to forecast; by default the last.
        using: Other columns whose past helps. They are forecast too, to be fed back.
        known: Columns whose future is known, such as a planned price.
        time: The column that orders the rows; by default the first that holds dates, if any.
        window: How many rows the network looks back.
        recipe: `fir` or `recurrent`.
    """

    horizon: int
    target: Names = None
    using: Names = None
    known: Names = None
    time: str | None = None
    window: int | None = None
    recipe: str = "fir"
    layers: Sequence[int] | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    header: bool | None = None
    sheet: str | int | None = None
    date_order: str | None = None
    decimal: str | None = None
    seed: int = 0
    progress: bool | None = None

    def __post_init__(self) -> None:
        check_shared_settings(self)
        check_horizon(self.horizon)
        check_date_order(self.date_order)
        check_decimal(self.decimal)
        if self.window is not None and check_count("window", self.window, at_least=2) > MOST_WINDOW:
            raise SettingError(f"A window of {self.window:,} is over the limit of {MOST_WINDOW:,}.")
        if self.recipe not in RECIPES:
            names = " or ".join(RECIPES)
            raise SettingError(f"The recipe for a series must be {names}, not {self.recipe!r}.")
        if self.recipe == "recurrent" and self.layers is not None and len(self.layers) != 1:
            raise SettingError("The recurrent network has one layer. Give one width, such as 32.")
