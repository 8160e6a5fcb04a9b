"""A small model of each kind, with new data for it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

import backpass as bp
from backpass import nn
from backpass.graph.tensor import Array, NDArray


@dataclass(frozen=True)
class Specimen:
    model: Any
    data: Any
    """A network's arguments as a tuple, or the raw data of a fitted model."""


def outputs(model: Any, data: Any) -> NDArray:
    return np.asarray(model(*data) if isinstance(model, nn.Module) else model.outputs(data))


def _network(model: nn.Module, *inputs: NDArray) -> Specimen:
    """Every weight is moved from where it starts, so that no bias or statistic is left at zero."""
    rng = np.random.default_rng(1)
    for parameter in model.initialize(0).parameters().values():
        parameter.assign(parameter.value + rng.uniform(0, 0.1, parameter.shape))
    model(*inputs)
    return Specimen(model, inputs)


def _noise(*shape: int) -> NDArray:
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def dense() -> Specimen:
    model = nn.Sequential(
        *(nn.Dense(5, 8), nn.BatchNorm(8), nn.GELU(), nn.Dropout(0.1)),
        nn.Residual(nn.Dense(8, 8), nn.LayerNorm(8), nn.Sigmoid()),
        *(nn.Dense(8, 3), nn.Softmax()),
    )
    return _network(model, _noise(7, 5))


def convolutional() -> Specimen:
    model = nn.Sequential(
        *(nn.Conv2d(2, 4, 3, padding="same"), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(4, 4, (2, 3), stride=(1, 2), padding=((0, 1), (2, 1)), groups=2), nn.SELU()),
        *(nn.MaxPool2d(3, stride=1, padding=1), nn.AvgPool2d(2, stride=1)),
        *(nn.Flatten(), nn.Dense(48, 3)),
    )
    return _network(model, _noise(7, 11, 12, 2))


def recurrent() -> Specimen:
    model = nn.Sequential(
        *(nn.Embedding(9, 3), nn.Conv1d(3, 3, 2, padding="causal", dilation=2)),
        *(nn.RNN(3, 4), nn.GRU(4, 4), nn.LSTM(4, 3, bidirectional=True)),
        *(nn.LastStep(bidirectional=True), nn.Dense(6, 2)),
    )
    rng = np.random.default_rng(0)
    return _network(model, rng.integers(0, 9, (7, 6)), rng.integers(1, 7, 7))


class Equilibrium(nn.Module):
    def __init__(self) -> None:
        self.drive = nn.Dense(4, 5)
        self.feedback: Array = nn.Parameter(shape=(5, 5), init=nn.normal(0.1))

    def forward(self, x: Array) -> Array:
        drive = self.drive(x)
        return bp.fixed_point(lambda h: bp.tanh(h @ self.feedback + drive), bp.zeros_like(drive))


def equilibrium() -> Specimen:
    return _network(Equilibrium(), _noise(7, 4))


def table(rows: int, seed: int, *, strangers: bool = False) -> pl.DataFrame:
    """Numbers, dates and categories, all with gaps. `strangers` adds values that are new."""
    rng = np.random.default_rng(seed)
    colours = ["red", "Green", "blue", None, *(["mauve", "RED", " green"] if strangers else [])]
    seconds = rng.integers(-(10**8), 2 * 10**9, rows)
    frame = pl.DataFrame(
        {
            "size": 1e6 + rng.normal(size=rows),
            "count": rng.integers(0, 40, rows),
            "colour": [colours[at] for at in rng.integers(0, len(colours), rows)],
            "town": [f"town {number}" for number in rng.integers(0, 80 + 40 * strangers, rows)],
            "when": pl.from_epoch(pl.Series(seconds), time_unit="s"),
        }
    )
    gaps = {name: pl.Series(rng.random(rows) > 0.15) for name in ("size", "town", "when")}
    return frame.with_columns(pl.when(kept).then(name).alias(name) for name, kept in gaps.items())


def _fitted(estimator: Any, answers: Callable[[pl.DataFrame], Any]) -> Specimen:
    rows = table(600, 0)
    return Specimen(estimator.fit(rows, answers(rows)).model_, table(40, 1, strangers=True))


def _grade(rows: pl.DataFrame) -> pl.Series:
    return pl.Series("grade", np.array(["low", "fair", "high"])[rows["count"].to_numpy() // 14])


def table_classifier() -> Specimen:
    return _fitted(bp.Classifier(epochs=3), _grade)


def table_regressor() -> Specimen:
    return _fitted(bp.Regressor(epochs=3), lambda rows: rows["count"] / 10)


def table_targets() -> Specimen:
    def answers(rows: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame([_grade(rows), (rows["count"] % 2).alias("odd")])

    return _fitted(bp.Classifier(layers=(4,), pca=3, epochs=3), answers)


def array_regressor() -> Specimen:
    x = _noise(100, 4)
    estimator = bp.Regressor(layers=(4,), epochs=3).fit(x, x[:, :2] * x[:, 2:])
    return Specimen(estimator.model_, np.where(x[:9] > 1, np.nan, x[:9]))


def _images(**options: Any) -> Specimen:
    pixels = np.random.default_rng(0).integers(0, 256, (50, 12, 16, 3), np.uint8)
    labels = np.array([f"person {number % 10}" for number in range(50)])
    model = bp.fit_images(pixels[5:], labels[5:], layers=(4, 4), epochs=2, **options)
    return Specimen(model, pixels[:5])


def image() -> Specimen:
    return _images()


def image_statistics() -> Specimen:
    return _images(recipe="statistics")


def embedding() -> Specimen:
    return _images(embedding=3)


def sound() -> Specimen:
    pitches = np.random.default_rng(0).uniform(0.2, 2, 30)
    samples = np.sin(pitches[:, None] * np.arange(600)) + 0.1 * _noise(30, 600)
    clips = [(each.astype(np.float32), 2000) for each in samples]
    return Specimen(bp.fit_sounds(clips[3:], pitches[3:] > 1, layers=(4,), epochs=2), clips[:3])


def _series(**options: Any) -> Specimen:
    price = _noise(120).astype(float)
    sales = np.sin(np.arange(120) / 2) + 0.3 * price
    rows = pl.DataFrame({"price": price, "sales": sales})
    model = bp.fit_series(rows[:100], 5, window=8, layers=(4,), epochs=2, **options)
    sales[[112, *range(115, 120)]] = np.nan
    return Specimen(model, rows.with_columns(pl.Series("sales", sales, nan_to_null=True))[100:])


def series() -> Specimen:
    return _series(known="price")


def series_recurrent() -> Specimen:
    return _series(using="price", recipe="recurrent")


KINDS: dict[str, Callable[[], Specimen]] = {
    make.__name__: make
    for make in (
        *(dense, convolutional, recurrent, equilibrium),
        *(table_classifier, table_regressor, table_targets, array_regressor),
        *(image, image_statistics, embedding, sound, series, series_recurrent),
    )
}
