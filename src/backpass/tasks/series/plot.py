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
from backpass.graph.tensor import NDArray
from backpass.printing import visible
from backpass.tasks.series.encoder import Series
from backpass.tasks.series.forecaster import Forecaster, Trial

_FORMATS = (".png", ".svg", ".pdf")
_ACTUAL, _NETWORK, _BASELINE = range(3)
_STYLES = (
    {"label": "actual", "color": "0.45"},
    {"label": "network", "color": "tab:blue", "zorder": 3},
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
            axes = next(all_axes)
            draw_trials(axes, series, trials, column)
            _set_title(axes, f"{name}: forecasts of unseen rows")
        if has_future:
            forecasts = [model.forecast(series, horizon, linear) for linear in (False, True)]
            first = max(series.end - max(2 * len(forecasts[0]), 3 * model.encoder.window), 0)
            lines = [(_ACTUAL, first, series.values[first : series.end, column])]
            lines += [(at, series.end, x[:, column]) for at, x in enumerate(forecasts, _NETWORK)]
            ahead, times = model.encoder.times_ahead(series, len(forecasts[0])), None
            if series.times is not None and ahead is not None:
                times = np.concatenate([series.times[: series.end], ahead])
            axes = next(all_axes)
            _draw(axes, lines, times)
            _set_title(axes, f"{name}: forecast")
    picture = io.BytesIO()
    figure.savefig(picture, format=Path(path).suffix[1:].lower())
    write_file(path, picture.getvalue())


Line = tuple[int, int, Any]
"""Its style, its first row and its values."""


def draw_trials(axes: Any, series: Series, trials: Sequence[Trial], column: int) -> None:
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
        lines.append((_ACTUAL, first, trial.one_step[0, first - trial.start :, column]))
        for at in chosen:
            for style in (_NETWORK, _BASELINE):
                lines.append((style, trial.origins[at], trial.iterated[style, at, :, column]))
    _draw(axes, lines, series.times)


def _draw(axes: Any, lines: Sequence[Line], times: NDArray | None) -> None:
    from matplotlib.dates import ConciseDateFormatter

    drawn = {}
    for style, first, values in sorted(lines, key=lambda line: line[0]):
        if style == _BASELINE:
            axes.set_ylim(axes.get_ylim())  # A baseline that explodes must not flatten the rest.
        rows, marker = first + np.arange(len(values)), "." if len(values) < 30 else None
        places = rows + 1 if times is None else times[rows]
        (drawn[style],) = axes.plot(places, values, linewidth=1, marker=marker, **_STYLES[style])
    if times is None:
        axes.set_xlabel("row")
    elif times.dtype.kind == "M":
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]
    axes.legend(handles=list(drawn.values()), loc="lower right", bbox_to_anchor=(1, 1), ncols=3)


def _set_title(axes: Any, title: str) -> None:
    axes.set_title(visible(title), loc="left", parse_math=False)
