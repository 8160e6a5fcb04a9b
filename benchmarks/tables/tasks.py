"""Two suites of tasks: `report` for published figures, `develop` for choosing the recipe.

No `develop` task sees a test row of a `report` task.

    for task in SUITES["develop"]:
        x, y, x_test, y_test = task.load()
        model = (bp.Classifier if task.classes else bp.Regressor)().fit(x, y)
        print(task.name, task.error(model.predict(x_test), y_test))
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from benchmarks.tables import sources
from benchmarks.tables.sources import from_r

Rows = NDArray[np.intp]
Splitter = Callable[[int], tuple[Rows, Rows]]  # From a row count to training and test rows.


class Split(NamedTuple):
    x_train: pd.DataFrame
    y_train: NDArray[Any]
    x_test: pd.DataFrame
    y_test: NDArray[Any]


@dataclass(frozen=True)
class Task:
    name: str
    source: Callable[[], pd.DataFrame]
    splitter: Splitter
    classes: bool

    def load(self) -> Split:
        frame = self.source()
        train, test = self.splitter(len(frame))
        features, target = frame.iloc[:, :-1], frame.iloc[:, -1].to_numpy()
        if not self.classes:
            target = target.astype(float)
        return Split(
            features.iloc[train].reset_index(drop=True),
            target[train],
            features.iloc[test].reset_index(drop=True),
            target[test],
        )

    def error(self, predicted: ArrayLike, actual: NDArray[Any]) -> float:
        """The error rate, or the RMSE over the standard deviation of the test targets."""
        answers = np.reshape(predicted, actual.shape)
        if self.classes:
            return float(np.mean(answers != actual))
        return float(np.sqrt(np.mean((answers - actual) ** 2)) / actual.std())


def first(count: int) -> Splitter:
    return lambda rows: (np.arange(count), np.arange(count, rows))


def every_fifth(rows: int) -> tuple[Rows, Rows]:
    held_out = np.arange(rows) % 5 == 4
    return np.flatnonzero(~held_out), np.flatnonzero(held_out)


def drawn(count: int) -> Splitter:
    """Train on `count` random rows and test on all the others."""

    def split(rows: int) -> tuple[Rows, Rows]:
        order = np.random.default_rng(count).permutation(rows)
        return order[:count], order[count:]

    return split


def subsample(task: Task, count: int) -> Task:
    """`task` with fewer training rows and the same test rows."""

    def split(rows: int) -> tuple[Rows, Rows]:
        train, test = task.splitter(rows)
        return train[drawn(count)(len(train))[0]], test

    return replace(task, name=f"{task.name}-{count}", splitter=split)


def within_training_rows(task: Task, count: int) -> Task:
    """A task whose training and test rows both come from the training rows of `task`."""

    def split(rows: int) -> tuple[Rows, Rows]:
        pool, _ = task.splitter(rows)
        train, test = drawn(count)(len(pool))
        return pool[train], pool[test]

    return replace(task, name=f"{task.name}-inner-{count}", splitter=split)


def classes(name: str, source: Callable[[], pd.DataFrame], count: int) -> Task:
    return Task(f"{name}-{count}", source, drawn(count), classes=True)


def numbers(name: str, source: Callable[[], pd.DataFrame], count: int) -> Task:
    return Task(f"{name}-{count}", source, drawn(count), classes=False)


ADULT = Task("adult", sources.adult, first(32_561), classes=True)
ADULT_HOURS = replace(ADULT, name="adult-hours", source=sources.adult_hours, classes=False)
LETTER = Task("letter", sources.letter, first(16_000), classes=True)
HOUSING = Task("housing", sources.housing, every_fifth, classes=False)
BANK = Task("bank", sources.bank, every_fifth, classes=True)
WHITE_WINE = Task("white-wine", sources.white_wine, every_fifth, classes=False)
USPS = Task("usps", sources.usps, first(7_291), classes=True)

FULL = [WHITE_WINE, HOUSING, LETTER, ADULT, BANK]

SMALL = [
    subsample(ADULT, 3000),
    subsample(LETTER, 2000),
    subsample(HOUSING, 5000),
    subsample(USPS, 1500),
    classes("titanic", sources.titanic, 700),
    classes("churn", from_r("modeldata/mlc_churn", "churn"), 2500),
    classes("cells", from_r("modeldata/cells", "class", ["case"]), 1000),
    classes("credit", from_r("modeldata/credit_data", "Status"), 2000),
    classes("job-length", from_r("modeldata/hpc_data", "class"), 2500),
    numbers("red-wine", sources.red_wine, 1000),
    numbers("concrete", from_r("modeldata/concrete", "compressive_strength"), 700),
    numbers("ames", from_r("modeldata/ames", "Sale_Price", log=True), 1500),
]

DEVELOP = [
    within_training_rows(ADULT, 1000),
    within_training_rows(LETTER, 4000),
    within_training_rows(BANK, 2000),
    within_training_rows(USPS, 700),
    classes("diamond-cut", from_r("ggplot2/diamonds", "cut"), 3000),
    classes("telco", from_r("modeldata/wa_churn", "churn"), 1500),
    classes("vote", from_r("carData/Chile", "vote"), 1000),
    classes("spam", from_r("DAAG/spam7", "yesno"), 2000),
    classes("personality", from_r("psych/bfi", "gender"), 1200),
    classes("clusters", sources.clusters, 1500),
    classes("email", from_r("openintro/email", "spam", ["time"]), 1500),
    classes("rules", sources.rules, 1500),
    within_training_rows(HOUSING, 1500),
    within_training_rows(WHITE_WINE, 2000),
    within_training_rows(ADULT_HOURS, 3000),
    numbers("diamond-price", from_r("ggplot2/diamonds", "price", log=True), 2000),
    numbers("deliveries", from_r("modeldata/deliveries", "time_to_delivery"), 1200),
    numbers("hotel", from_r("modeldata/hotel_rates", "avg_price_per_room", ["arrival_date"]), 5000),
    numbers("computers", from_r("Ecdat/Computers", "price"), 2500),
    numbers("saratoga", from_r("mosaicData/SaratogaHouses", "price"), 800),
    numbers("salary", from_r("modeldata/stackoverflow", "Salary"), 700),
    numbers("life", from_r("gapminder/gapminder", "lifeExp", ["country"]), 900),
    numbers("quakes", from_r("datasets/quakes", "depth"), 600),
    numbers("friedman", sources.friedman, 500),
]

SUITES = {"report": SMALL + FULL, "small": SMALL, "full": FULL, "develop": DEVELOP}
TASKS = {task.name: task for task in SMALL + FULL + DEVELOP}
