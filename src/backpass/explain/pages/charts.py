"""Charts, drawn by Matplotlib at a size that a phone can show."""

from __future__ import annotations

import contextlib
import io
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator, NullFormatter, StrMethodFormatter

from backpass.explain.curves import Curve
from backpass.graph.tensor import NDArray
from backpass.printing import visible

if TYPE_CHECKING:
    from backpass.tasks.series.encoder import Series
    from backpass.tasks.series.forecaster import Trial

P = ParamSpec("P")

BLUE, ORANGE, RED = "#2563c9", "#d9770b", "#be1e52"
_LONGEST_LABEL = 24
_MOST_LINES = 6
_STYLE: Any = {
    "axes.prop_cycle": cycler("color", [BLUE, ORANGE, "#0f766e", RED, "#6d35c4", "#5b6675"]),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.formatter.use_mathtext": False,
    "font.size": 10.5,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "backpass",
    "text.parse_math": False,
    "text.usetex": False,
}


@contextlib.contextmanager
def style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser's fonts draw the text.
        yield


def chart(draw: Callable[Concatenate[Axes, P], None]) -> Callable[P, Markup]:
    """Make a function that draws on axes into one that gives SVG."""

    @wraps(draw)
    def as_svg(*args: P.args, **options: P.kwargs) -> Markup:
        text = io.StringIO()
        with style():
            figure = Figure((4.4, 3.0), layout="constrained")
            draw(figure.add_subplot(), *args, **options)
            blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            figure.savefig(text, format="svg", transparent=True, metadata=blank)
        return Markup("<svg" + text.getvalue().partition("<svg")[2])

    return as_svg


def label(text: object) -> str:
    shown = visible(str(text))
    return shown if len(shown) <= _LONGEST_LABEL else shown[: _LONGEST_LABEL - 1] + "…"


@chart
def costs(axes: Axes, values: Sequence[float]) -> None:
    axes.plot(values, color=RED, linewidth=2.5)
    if 0 < min(values) < max(values) / 100:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.yaxis.set_minor_formatter(NullFormatter())
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.set(xlabel="updates", ylabel="cost")


@chart
def parabola(axes: Axes, curve: NDArray, visited: NDArray, slope: float) -> None:
    """The cost against one weight, its tangent at the start, and the updates' way down."""
    axes.plot(*curve.T, color=BLUE, linewidth=2.5, label="cost")
    reach = np.ptp(curve[:, 0]) * np.array([-0.08, 0.12])
    axes.plot(
        visited[0, 0] + reach, visited[0, 1] + slope * reach, "--", color=ORANGE, label="gradient"
    )
    axes.plot(*visited.T, "o-", color=RED, label="updates")
    axes.set(xlabel="weight", ylabel="cost")
    axes.legend(loc="upper center")


@chart
def learning(axes: Axes, curves: Mapping[str, Sequence[Any]], kept: float | None) -> None:
    for key, name in (("loss", "training"), ("validation_loss", "validation")):
        if values := curves.get(key):
            axes.plot(curves["epoch"], np.array(values, float), ".-", label=name)
    if kept is not None:
        axes.axvline(kept, color="grey", linestyle=":", label="kept")
    axes.set(xlabel="epoch", ylabel="loss")
    axes.legend()


@chart
def bars(axes: Axes, values: Mapping[str, float], unit: str) -> None:
    sizes = list(values.values())
    axes.get_figure(root=True).set_figheight(0.8 + 0.25 * len(sizes))  # type: ignore[union-attr]
    axes.barh(range(len(sizes)), sizes, color=[ORANGE if x < 0 else BLUE for x in sizes])
    axes.set_yticks(range(len(sizes)), map(label, values))
    axes.set_ylim(len(sizes) - 0.4, -0.6)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.set_xlabel(unit)


@chart
def residuals(axes: Axes, predicted: NDArray, actual: NDArray) -> None:
    axes.scatter(predicted, actual - predicted, 8, alpha=0.35, linewidths=0)
    axes.axhline(0, color="grey")
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.set(xlabel="predicted", ylabel="actual less predicted")


@chart
def response(axes: Axes, curve: Curve, outputs: Sequence[int], unit: str) -> None:
    """The mean response. A lone output also has a band that holds the middle 80% of rows."""
    moving = sorted(outputs, key=lambda at: -np.ptp(curve.mean[:, at]))[:_MOST_LINES]
    low, high = np.quantile(curve.each_row[..., moving[0]], [0.1, 0.9], axis=1)
    if curve.grid.dtype.kind == "U":
        places = np.arange(len(curve.grid))
        lines = [axes.plot(curve.mean[:, at], places, "o")[0] for at in sorted(moving)]
        if len(outputs) == 1:
            axes.hlines(places, low, high, alpha=0.2, linewidth=7)
        axes.set_yticks(places, map(label, curve.grid))
        axes.set_ylim(len(places) - 0.5, -0.5)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.set_xlabel(unit)
    else:
        lines = [axes.plot(curve.grid, curve.mean[:, at], linewidth=2)[0] for at in sorted(moving)]
        if len(outputs) == 1:
            axes.fill_between(curve.grid, low, high, alpha=0.15)
        if curve.grid.dtype.kind == "M":
            axes.tick_params("x", rotation=30)
        else:
            axes.xaxis.set_major_locator(MaxNLocator(5))
        axes.set(xlabel=label(curve.column), ylabel=unit)
    if len(outputs) > 1:
        axes.legend(lines, [label(curve.outputs[at]) for at in sorted(moving)], fontsize=9)


@chart
def forecasts(axes: Axes, series: Series, trial: Trial, column: int) -> None:
    from backpass.tasks.series.plot import draw_trials  # It needs Polars, which the walk does not.

    axes.get_figure(root=True).set_figwidth(9)  # type: ignore[union-attr]
    draw_trials(axes, series, [trial], column)


@chart
def lags(axes: Axes, names: Sequence[str], sizes: NDArray, unit: str) -> None:
    """`sizes` is (window, columns), with the latest row last."""
    largest = np.argsort(-sizes.sum(0))[:_MOST_LINES]
    lines = axes.plot(np.arange(len(sizes), 0, -1), sizes[:, largest], ".-")
    axes.legend(lines, [label(names[at]) for at in largest])
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.set(xlabel="rows back", ylabel=f"mean effect on {label(unit)}")


@chart
def distances(axes: Axes, values: NDArray, same: NDArray, threshold: float) -> None:
    bins = np.linspace(0, values.max(), 40).tolist()
    for name, own in (("same", values[same]), ("different", values[~same])):
        axes.hist(own, bins, weights=np.full(len(own), 1 / len(own)), alpha=0.6, label=name)
    axes.axvline(threshold, color="grey", linestyle=":", label="threshold")
    axes.set(xlabel="distance", ylabel="share of pairs")
    axes.legend()


@chart
def saliency(axes: Axes, picture: NDArray, values: NDArray) -> None:
    """A picture beside its saliency. A spectrogram has time across and pitch upwards."""
    is_spectrogram = picture.ndim == 2
    picture, values = (x.T[::-1] if is_spectrogram else x for x in (picture, values))
    axes.get_figure(root=True).set_figheight(2.2)  # type: ignore[union-attr]
    axes.set_axis_off()
    left, right = axes.inset_axes((0, 0, 0.48, 1)), axes.inset_axes((0.52, 0, 0.48, 1))
    look: Any = {"aspect": "auto" if is_spectrogram else "equal", "interpolation": "none"}
    levelled = (picture - picture.min()) / (np.ptp(picture) or 1)
    left.imshow(levelled, cmap="magma" if is_spectrogram else "gray", **look)
    limit = np.quantile(np.abs(values), 0.995) or 1
    right.imshow(values, cmap="RdBu", vmin=-limit, vmax=limit, **look)
    for each in (left, right):
        each.set(xticks=[], yticks=[], xlabel="time" if is_spectrogram else "")
        each.spines[:].set(visible=True, color="lightgrey")
