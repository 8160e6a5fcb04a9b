"""A series to learn from, and `fit_series`."""

from __future__ import annotations

import copy
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from backpass import nn, optim
from backpass.data import Target, read_table
from backpass.data.columns import UnusedColumn
from backpass.data.wording import counted, option, quote, quote_all
from backpass.errors import DataError, SettingError
from backpass.formats.model_file import PathLike
from backpass.graph.tensor import Array, NDArray
from backpass.tasks.assess import fit_and_score
from backpass.tasks.fitted import FittedModel
from backpass.tasks.heads import Head
from backpass.tasks.job import current_job
from backpass.tasks.learning import learn
from backpass.tasks.plan import Outcome, Plan, Rows
from backpass.tasks.scores import Score
from backpass.tasks.series.columns import USUAL_WINDOW, infer_encoder
from backpass.tasks.series.encoder import JUMP, Series, as_columns
from backpass.tasks.series.forecaster import Forecaster, Trial, score_trials
from backpass.tasks.series.linear import Autoregression, linear_shares
from backpass.tasks.series.networks import MEMBERS, RECIPES, Rollout, Scaling, SeriesNetwork
from backpass.tasks.series.plot import plot_forecasts
from backpass.tasks.series.settings import SeriesSettings
from backpass.tasks.splits import Cases

FEWEST_ROWS = 30
STEPS_ROLLED_OUT = 8
STEPS_FOR_A_THOUSAND_ROWS = 10_000
_FIRST_STEP_WEIGHT = 3.0
_MOST_ROWS_VALIDATED = 4096


def fit_series(
    source: Any,
    horizon: int,
    *,
    score: bool = False,
    folds: int | None = None,
    time_budget: float | None = None,
    **options: Any,
) -> Forecaster:
    """Learn to forecast a column of a table, or a run of numbers, `horizon` steps ahead.

    With `score` or `folds`, the method is first scored on later stretches, as the command line
    does, and the figures are in `model.training["score"]`. `SeriesSettings` has the other options.
    """
    if strangers := options.keys() - SeriesSettings.__dataclass_fields__:
        raise SettingError(f"fit_series has no option {strangers.pop()!r}.")
    settings = SeriesSettings(horizon, **options)
    model = fit_and_score(SeriesProblem(source, settings), score, folds, settings.seed, time_budget)
    assert isinstance(model, Forecaster)
    return model


class _Fit(NamedTuple):
    model: Forecaster
    scaling: Scaling
    body: nn.Module
    outcome: Outcome
    folds: NDArray


class SeriesProblem:
    def __init__(self, source: Any, settings: SeriesSettings) -> None:
        self.settings = settings
        table = read_table(as_columns(source), header=settings.header, sheet=settings.sheet)
        self._notes, encoder = list(table.notes), infer_encoder(table, settings)
        self.series = encoder.read(table, date_order=settings.date_order, decimal=settings.decimal)
        steps = len((self.series.uncut or self.series).values)
        self._rows_read, self._rows_added = len(table), steps - len(table)
        if early := steps - len(self.series.values):
            self._notes.append(f"Left out {counted(early, 'row')} before every column has begun.")
        rows = self.series.end
        if rows < FEWEST_ROWS:
            history = f"{counted(rows, 'row')} of history"
            raise DataError(f"{table.source} has {history}, and {FEWEST_ROWS} are needed.")
        self.encoder = replace(encoder, window=settings.window or min(USUAL_WINDOW, rows // 5))
        columns = {column.name: column for column in encoder.schema.columns}
        self.target = Target(tuple(columns[name] for name in encoder.targets + encoder.using))  # type: ignore[misc]
        times = np.arange(rows)
        self.cases = Cases(self.series.values[:rows], np.ones(rows), times, times=times)
        self.trials: list[Trial] = []
        self._latest: _Fit

    def describe(self) -> list[str]:
        encoder, series = self.encoder, self.series
        order = "as they come" if encoder.time is None else f"in order of {quote(encoder.time)}"
        lines = [f"Read {counted(self._rows_read, 'row')} from {series.source}, {order}."]
        if encoder.calendar is not None:
            lines.append(f"The rows come {encoder.calendar}.")
        if self._rows_added:
            lines.append(f"Added {counted(self._rows_added, 'missing row')}, as gaps.")
        lines += self._notes
        lines.append(
            f"Forecasting {quote_all(encoder.targets)} for {counted(encoder.horizon, 'step')}, "
            f"from the last {encoder.window} rows (--window changes that)."
        )
        for names, role in ((encoder.using, "the past"), (encoder.known, "the past and future")):
            lines += [f"Using {role} of {quote_all(names)}."] if names else []
        columns = encoder.schema.columns
        if idle := [x.name for x in columns if isinstance(x, UnusedColumn) and not x.is_blank]:
            lines.append(f"Not using {quote_all(idle)} (--using and --known change that).")
        if gaps := int(np.isnan(self.cases.answers).sum()):
            lines.append(f"Filled {counted(gaps, 'gap')} with the value before.")
        if series.times is not None and encoder.calendar is None:
            spacing = np.diff(series.times[: series.end])
            if jumps := int((spacing > JUMP * np.median(spacing)).sum()):
                lines.append(
                    f"Time jumps in {counted(jumps, 'place')}; each row is still one step."
                )
        return lines

    def take(self, rows: NDArray) -> Series:
        """The series up to the last of these rows."""
        return self.series.until(int(rows[-1]) + 1)

    def score(self, trials: list[tuple[FittedModel, NDArray]]) -> Score:
        self.trials = [model.trial(self.take(rows), rows[0]) for model, rows in trials]  # type: ignore[attr-defined]
        return score_trials(self.encoder.targets, self.trials)

    def plot(self, path: PathLike) -> None:
        """The forecasts that were scored, and the latest model's past the end."""
        plot_forecasts(path, self._latest.model, self.series, self.trials)

    def fit(self, rows: NDArray, seconds: float | None = None) -> FittedModel:
        return self._fit(rows, seconds, None)

    def fit_further(self, rows: NDArray, seconds: float | None = None) -> FittedModel:
        """It starts afresh if the new rows have changed the series' level or spread."""
        return self._fit(rows, seconds, self._latest)

    def _fit(self, rows: NDArray, seconds: float | None, start: _Fit | None) -> FittedModel:
        encoder, series, settings = self.encoder, self.take(rows), self.settings
        window, forecast, channels = encoder.window, series.forecast, len(encoder.channels)
        if series.end < window + 2 * MEMBERS:
            raise DataError(
                f"{series.end} rows are too few to train on with a window of {window}. "
                f"Use fewer folds, or a shorter {option('window')}."
            )
        scaling = Scaling(series.steps[: series.end], window, forecast)
        if start is not None and (kept := scaling.in_units_of(start.scaling)) is not None:
            scaling, body = kept, copy.deepcopy(start.body)
        else:
            network, usual = RECIPES[settings.recipe]
            widths = usual if settings.layers is None else settings.layers
            inner = network(window - 1, channels, widths, forecast)
            start, body = None, Rollout(inner, window - 1, channels, forecast)
        linear = Autoregression.fit(series, window)
        baseline = series.steps[: series.end, :forecast].mean(0).tolist()

        def assemble(body: nn.Module, outcome: Outcome) -> Forecaster:
            facts = {"rows": series.end, "seed": int(settings.seed), "recipe": settings.recipe}
            shares = np.zeros(forecast)
            if head.held_out is not None:
                shares = examples.linear_shares(linear, head.held_out, spacing)
            whole = SeriesNetwork(scaling, body, linear.weights, shares)
            return Forecaster(
                encoder, self.target, whole, baseline, facts | outcome.to_json(), linear
            )

        head, count = _SquaredError(), series.end - window
        spacing = -(-count // _MOST_ROWS_VALIDATED)
        current_job().assemble = assemble
        examples = _Examples(series, scaling, window, min(encoder.horizon, STEPS_ROLLED_OUT))
        folds = _stretches(count, np.empty(0, np.int32) if start is None else start.folds)
        learned = examples.rows(folds, 1)
        judged = examples.rows(folds, spacing)
        plan = replace(_plan(count, settings), seconds=seconds)
        if start is not None:
            plan = replace(plan, epochs=math.ceil(plan.epochs * (1 - len(start.folds) / count)))
        outcome = learn(body, head, learned, judged, plan).after(start and start.outcome)
        self._latest = _Fit(assemble(body, outcome), scaling, body, outcome, folds)
        return self._latest.model


def _stretches(count: int, earlier: NDArray) -> NDArray:
    """The member that leaves out each row. None may be judged on a row that it learned earlier."""
    new = count - len(earlier)
    return np.concatenate([earlier, np.arange(new) * MEMBERS // new]).astype(np.int32)


def _plan(rows: int, settings: SeriesSettings) -> Plan:
    batch_size = settings.batch_size or 32
    steps = STEPS_FOR_A_THOUSAND_ROWS * min(rows / 1000, (rows / 1000) ** 0.25)
    return Plan(
        optim.AdamW(
            settings.learning_rate or 1e-2, betas=(0.9, 0.99), weight_decay=0.2, clip_norm=1.0
        ),
        settings.epochs or math.ceil(steps / math.ceil(rows / batch_size)),
        batch_size,
        averaging=0.5,
        seed=settings.seed,
        progress=settings.progress,
    )


class _Examples:
    """A window and the next few steps, from each time. Each member holds out one stretch."""

    def __init__(self, series: Series, scaling: Scaling, window: int, steps: int) -> None:
        history = series.steps[: series.end]
        scaled = np.pad(scaling.forward(history[None])[0], ((1, steps), (0, 0)))
        real = np.pad(
            ~np.isnan(series.values[: series.end, : series.forecast]), ((0, steps), (0, 0))
        )
        self._emphasis = np.where(np.arange(steps) == 0, _FIRST_STEP_WEIGHT, 1)[:, None]
        self._scaled, self._answers = scaled, np.stack([scaled[:, : series.forecast], real], 1)
        self._series, self._scaling, self._window = series, scaling, window
        self._origins = series.origins(window)
        self._before, self._after = np.arange(1 - window, 0), np.arange(steps)

    def rows(self, folds: NDArray, spacing: int) -> Rows:
        origins, folds = self._origins[::spacing, None], folds[::spacing]

        def inputs(chosen: NDArray) -> tuple[NDArray, ...]:
            spans = (self._before, self._after[:-1])
            return tuple(self._scaled[origins[chosen] + span] for span in spans if len(span))

        answers = self._answers[origins + self._after].swapaxes(1, 2)
        answers[:, 1] *= self._emphasis / self._emphasis.mean()
        return Rows(inputs, answers.reshape(len(origins), -1), np.ones(len(origins)), folds)

    def linear_shares(self, linear: Autoregression, held_out: NDArray, spacing: int) -> NDArray:
        """By the errors one step ahead, given the network's outputs for the `rows` so spaced."""
        series, origins = self._series, self._origins[::spacing]
        windows = series.windows(origins, self._window)
        truth = series.values[origins, : series.forecast]
        network = self._scaling.undo(held_out[:, : series.forecast], windows[:, -1])
        errors = network - truth, (linear(windows) - truth) * linear.optimism
        return linear_shares(*map(np.nan_to_num, errors))


class _SquaredError(Head):
    """Targets are the true values, and then their weights, which are 0 for gaps."""

    held_out: NDArray | None = None

    def calibrate(self, raw: NDArray, targets: NDArray, shares: NDArray) -> None:
        self.held_out = raw

    def loss(self, raw: Array, targets: Array) -> Array:
        width = raw.shape[1]
        return ((raw - targets[:, :width]) ** 2 * targets[:, width:]).mean(1)

    def judge(self, raw: NDArray, targets: NDArray, shares: NDArray) -> NDArray:
        """The root, lest one event that a member has never seen decide when all of them stop."""
        return np.sqrt(super().judge(raw, targets, shares))
