"""Forecasts as a picture."""

from __future__ import annotations

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from backpass.errors import SettingError
from backpass.extras import import_extra
from backpass.formats.model_file import PathLike, write_file
from backpass.tasks.series.encoder import Series
from backpass.tasks.series.forecaster import Forecaster, Trial

_FORMATS = (".png", ".svg", ".pdf")
_STYLES = (
    {"label": "actual", "color": "0.45"},
    {"label": "network", "color": "tab:blue"},
    {"label": "linear baseline", "color": "tab:orange", "linestyle": "--"},
)
_MOST_FORECASTS_DRAWN = 12


def check_plot(path: PathLike) -> Any:
    """Matplotlib's figure class, if the plot can be made."""
    if Path(path).suffix.lower() not in _FORMATS:
        raise SettingError(f"A plot's name must end in {' or '.join(_FORMATS)}, unlike {path}.")
    return import_extra("matplotlib.figure", "plot", "Plotting").Figure


def plot_forecasts(
    path: PathLike,
    model: Forecaster,
    series: Series,
    trials: Sequence[Trial] = (),
    horizon: int | None = None,
) -> None:
    """For each target, a panel of any held-out forecasts, and one of the forecast past the end."""
    has_future = not (trials and model.encoder.known)
    panels = len(model.names) * (bool(trials) + has_future)
    figure = check_plot(path)(figsize=(11, 3.2 * panels), layout="constrained")
    all_axes = iter(figure.subplots(panels, squeeze=False)[:, 0])
    for column, name in enumerate(model.names):
        if trials:
            _draw(next(all_axes), f"{name}: forecasts of unseen rows", _held_out(trials, column))
        if has_future:
            forecasts = [model.forecast(series, horizon, linear) for linear in (False, True)]
            first = max(series.end - max(2 * len(forecasts[0]), 3 * model.encoder.window), 0)
            lines = [(0, first, series.values[first : series.end, column])]
            lines += [(1 + at, series.end, each[:, column]) for at, each in enumerate(forecasts)]
            _draw(next(all_axes), f"{name}: forecast", lines)
    picture = io.BytesIO()
    figure.savefig(picture, format=Path(path).suffix[1:].lower())
    write_file(path, picture.getvalue())


Line = tuple[int, int, Any]
"""Its style, its first row and its values."""


def _held_out(trials: Sequence[Trial], column: int) -> list[Line]:
    """The latest forecasts that do not overlap, and the truth beneath them."""
    lines: list[Line] = []
    for trial in trials:
        horizon, free, chosen = trial.iterated.shape[2], 0, []
        for at, origin in enumerate(trial.origins.tolist()):
            if origin >= free:
                chosen.append(at)
                free = origin + horizon
        chosen = chosen[-_MOST_FORECASTS_DRAWN:]
        first = int(trial.origins[chosen[0]])
        lines.append((0, first, trial.one_step[0, first - trial.start :, column]))
        for at in chosen:
            lines += [(i, trial.origins[at], trial.iterated[i, at, :, column]) for i in (1, 2)]
    return lines


def _draw(axes: Any, title: str, lines: Sequence[Line]) -> None:
    drawn = {}
    for style, first, values in sorted(lines, key=lambda line: line[0] == 2):
        if style == 2:
            axes.set_ylim(axes.get_ylim())  # A baseline that explodes must not flatten the rest.
        rows, marker = first + 1 + np.arange(len(values)), "." if len(values) < 30 else None
        (drawn[style],) = axes.plot(rows, values, linewidth=1, marker=marker, **_STYLES[style])
    axes.set_title("".join(c if c.isprintable() else " " for c in title), parse_math=False)
    axes.set_xlabel("step")
    axes.legend(handles=list(drawn.values()), loc="upper left", ncols=3)
