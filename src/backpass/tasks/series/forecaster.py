"""A fitted model that forecasts, by feeding its predictions back to itself."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from backpass.data.wording import counted, quote
from backpass.errors import DataError, SettingError
from backpass.formats.model_file import PathLike
from backpass.formats.node_rules import require
from backpass.graph.tensor import NDArray
from backpass.settings import check_count
from backpass.tasks.fitted import FittedModel
from backpass.tasks.scores import Score, number_figures
from backpass.tasks.series.encoder import MOST_HORIZON, Series, SeriesEncoder
from backpass.tasks.series.linear import Autoregression
from backpass.tasks.series.times import as_text

Predictor = Callable[[NDArray], NDArray]

_FEWEST_FORECASTS, _MOST_FORECASTS = 8, 256
_ROWS_AT_ONCE = 1 << 14


@dataclass(frozen=True)
class Trial:
    """Forecasts of a stretch whose values are known.

    Each array stacks the truth, the network's answer and the baseline's.

    Attributes:
        one_step: (3, times, targets), with each time predicted from the true values before it.
        iterated: (3, origins, horizon, targets).
    """

    start: int
    origins: NDArray
    one_step: NDArray
    iterated: NDArray


@dataclass(repr=False, eq=False)
class Forecaster(FittedModel):
    """`network` gives the next row from a window. `predict` gives the rows after the data's end."""

    use: ClassVar[str] = "forecast"
    encoder: SeriesEncoder
    linear: Autoregression

    def predict(self, data: Any, horizon: int | None = None, **options: Any) -> NDArray:
        """The next `horizon` values; (horizon, targets) if there are several targets."""
        values = self.forecast(self.encoder.read(data, **options), horizon)
        return values[:, 0] if values.shape[1] == 1 else values

    def predict_columns(
        self, data: Any, horizon: int | None = None, **options: Any
    ) -> dict[str, NDArray]:
        series = self.encoder.read(data, **options)
        values, names = self.forecast(series, horizon), self.names
        prefixes = [f"{name}: " if len(names) > 1 else "" for name in names]
        columns = {f"{prefix}prediction": x for prefix, x in zip(prefixes, values.T, strict=True)}
        ahead = self.encoder.times_ahead(series, len(values))
        times = {} if ahead is None else {str(self.encoder.time): as_text(ahead)}
        return {"step": np.arange(1, len(values) + 1), **times, **columns}

    def evaluate(
        self,
        data: Any,
        y: Any = None,
        *,
        history: Any = None,
        horizon: int | None = None,
        **options: Any,
    ) -> Score:
        """Score forecasts of `data`. Without the `history` before it, its first window is that."""
        if y is not None:
            raise SettingError("A series holds its own answers. Give earlier rows as history=.")
        series, start = self.encoder.read(data, **options), 0
        if history is not None:
            earlier = self.encoder.read(history, **options)
            series, start = series.after(earlier), earlier.end
        return score_trials(self.names, [self.trial(series, start, horizon)])

    def plot(self, data: Any, path: PathLike, horizon: int | None = None, **options: Any) -> None:
        """Draw the end of the data and the forecast, as PNG, SVG or PDF."""
        from backpass.tasks.series.plot import plot_forecasts

        plot_forecasts(path, self, self.encoder.read(data, **options), horizon=horizon)

    @property
    def names(self) -> tuple[str, ...]:
        return self.encoder.targets

    def forecast(self, series: Series, horizon: int | None, linear: bool = False) -> NDArray:
        horizon, encoder = self._horizon(horizon), self.encoder
        series.need_history(encoder.window)
        ahead = series.values[series.end : series.end + horizon, series.forecast :]
        for name, column in zip(encoder.known, ahead.T, strict=True):
            if (given := np.count_nonzero(~np.isnan(column))) < horizon:
                raise DataError(
                    f"A forecast of {counted(horizon, 'step')} needs {quote(name)} for each, and "
                    f"{series.source} has {given}. Add those rows, with the target left empty."
                )
        predictor = self.linear if linear else self.network
        return self._iterate(predictor, series, np.array([series.end]), horizon)[0]  # type: ignore[no-any-return]

    def trial(self, series: Series, start: int, horizon: int | None = None) -> Trial:
        """Forecast the rows from `start` on, from origins spread evenly over them."""
        times = series.origins(self.encoder.window)
        times, targets = times[times >= start], len(self.names)
        horizon = min(self._horizon(horizon), len(times))
        count = np.clip(len(times) // horizon, _FEWEST_FORECASTS, _MOST_FORECASTS)
        origins = np.unique(np.linspace(times[0], series.end - horizon, count).astype(int))
        pieces = np.split(times, range(_ROWS_AT_ONCE, len(times), _ROWS_AT_ONCE))
        one_step = [series.values[times, :targets]]
        iterated = [series.values[origins[:, None] + np.arange(horizon), :targets]]
        for predictor in (self.network, self.linear):
            steps = [self._iterate(predictor, series, piece, 1)[:, 0] for piece in pieces]
            one_step.append(np.concatenate(steps))
            iterated.append(self._iterate(predictor, series, origins, horizon))
        return Trial(int(times[0]), origins, np.stack(one_step), np.stack(iterated))

    def _iterate(
        self, predictor: Predictor, series: Series, origins: NDArray, horizon: int
    ) -> NDArray:
        """(origins, horizon, targets). Of later rows, only the known columns are read."""
        window, forecast = self.encoder.window, series.forecast
        steps = np.zeros((len(origins), window + horizon, series.values.shape[1]))
        steps[:, :window] = series.windows(origins, window)
        if self.encoder.known:
            steps[:, window:, forecast:] = series.steps[
                origins[:, None] + np.arange(horizon), forecast:
            ]
        limit = 1e3 * np.abs(steps[:, :window]).max() + 1e30  # An unstable baseline stays finite.
        for step in range(horizon):
            following = predictor(steps[:, step : step + window])
            steps[:, window + step, :forecast] = following.clip(-limit, limit)
        return steps[:, window:, : len(self.names)]

    def _horizon(self, horizon: int | None) -> int:
        return self.encoder.horizon if horizon is None else check_horizon(horizon)

    def _own_parts(self) -> dict[str, Any]:
        return {"linear": self.linear.weights.tolist()}

    @classmethod
    def _read_own_parts(cls, saved: Mapping[str, Any], model: FittedModel) -> dict[str, Any]:
        encoder, weights = model.encoder, np.array(saved["linear"], float)
        require(isinstance(encoder, SeriesEncoder), "it forecasts something other than a series")
        assert isinstance(encoder, SeriesEncoder)
        shape = (encoder.window * len(encoder.channels) + 1, len(encoder.targets + encoder.using))
        fits = weights.shape == shape and len(model.target.names) == shape[1]
        require(fits and np.isfinite(weights).all(), "its baseline does not fit its series")
        return {"linear": Autoregression(weights)}


def check_horizon(horizon: int) -> int:
    if check_count("horizon", horizon) > MOST_HORIZON:
        raise SettingError(f"A horizon of {horizon:,} steps is over the limit of {MOST_HORIZON:,}.")
    return int(horizon)


def score_trials(names: Sequence[str], trials: Sequence[Trial]) -> Score:
    """NMSE is the mean squared error over the variance of the true values."""
    targets = []
    for column, name in enumerate(names):
        figures: dict[str, Any] = {"target": name}
        for prefix, part in (("", "iterated"), ("one_step_", "one_step")):
            each = [getattr(trial, part)[..., column].reshape(3, -1) for trial in trials]
            stacked = np.concatenate(each, 1)
            truth, predicted, linear = stacked[:, ~np.isnan(stacked[0])]
            if not len(truth):
                raise DataError(f"{quote(name)} is missing in every row that could be scored.")
            shares = np.full(len(truth), 1 / len(truth))
            for whose, answers in (("", predicted), ("baseline_", linear)):
                found = number_figures(answers, truth, linear, shares)
                found["nmse"] = None if found["r2"] is None else 1 - found["r2"]
                figures |= {whose + prefix + key: found[key] for key in ("nmse", "rmse", "r2")}
        figures["forecasts"] = sum(len(trial.origins) for trial in trials)
        figures["horizon"] = max(trial.iterated.shape[2] for trial in trials)
        targets.append(figures)
    rows = sum(int((~np.isnan(trial.one_step[0])).any(1).sum()) for trial in trials)
    return Score("forecast", rows, targets)
