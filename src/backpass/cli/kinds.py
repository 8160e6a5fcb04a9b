"""The options of `backpass train` for images, sounds and series, and the problems they make."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from backpass.errors import SettingError

if TYPE_CHECKING:
    import typer

    from backpass.tasks.assess import Problem
    from backpass.tasks.fitted import FittedModel

_TRAINING = ("epochs", "batch_size", "learning_rate", "seed")
_SHARED = (
    *("data", "output", "target", "layers", "folds", "time_budget", "refit", "recipe", "as_json"),
    *("checkpoint", "checkpoint_every", *_TRAINING),
)
_OWN = {
    "image": ("group", "class_weight", "embedding", "size", "flip", "pca"),
    "sound": ("group", "class_weight", "embedding"),
    "series": (
        *("horizon", "window", "using", "known", "plot", "time"),
        *("header", "sheet", "date_order", "decimal"),
    ),
}
_NOT_FOR_TABLES = {"recipe", "embedding", "size", "flip", "window", "using", "known", "plot"}
_CALLED = {
    "table": "a table without --horizon",
    "image": "images",
    "sound": "sounds",
    "series": "forecasting",
}


def kind_to_train(context: typer.Context) -> str:
    """What the data is. An option that would have no effect on it is refused."""
    from backpass.data.folders import kind_of

    given = context.params
    kind = kind_of(given["data"]) or ("table" if given.get("horizon") is None else "series")
    for option in context.command.params:
        name = str(option.name)
        applies = name not in _NOT_FOR_TABLES if kind == "table" else name in _SHARED + _OWN[kind]
        if not applies and given[name] not in (option.default, None, (), []):
            raise SettingError(f"{option.opts[0]} does not apply to {_CALLED[kind]}.")
    return kind


def make_problem(kind: str, given: Mapping[str, Any], layers: list[int] | None) -> Problem:
    settings = {name: given[name] for name in (*_TRAINING, "recipe") if given[name] is not None}
    settings["layers"] = layers
    if kind == "series":
        return _series_problem(given, settings)
    return _media_problem(kind, given, settings)


def _series_problem(given: Mapping[str, Any], settings: dict[str, Any]) -> Problem:
    from backpass.cli.files import check_output
    from backpass.tasks.series.plot import check_plot
    from backpass.tasks.series.problem import SeriesProblem, SeriesSettings

    if given["plot"] is not None:
        check_output(Path(given["plot"]), given["data"])
        check_plot(given["plot"])
        if given["output"] and Path(given["output"]).resolve() == Path(given["plot"]).resolve():
            raise SettingError("The model and the plot need different names.")
    settings |= {name: given[name] for name in (*_OWN["series"], "target") if name != "plot"}
    return SeriesProblem(given["data"], SeriesSettings(**settings))


def forecast_options(model: FittedModel, **options: Any) -> dict[str, Any]:
    """Those that are set, which only a model that forecasts can take."""
    given = {name: value for name, value in options.items() if value is not None}
    if given and model.use != "forecast":
        raise SettingError(f"--{next(iter(given))} is for a model that was trained with --horizon.")
    return given


def _media_problem(kind: str, given: Mapping[str, Any], settings: dict[str, Any]) -> Problem:
    from backpass.tasks.media import fit
    from backpass.tasks.media.settings import MediaSettings

    patterns, pca = given["target"] or [None], given["pca"]
    if len(patterns) > 1:
        raise SettingError(f"Each {kind} has one class, so give --target once.")
    settings |= {name: given[name] for name in ("class_weight", "embedding", "flip")}
    settings["pca"] = int(pca) if pca is not None and pca.is_integer() else pca
    chosen = MediaSettings(size=_size(given["size"]), **settings)
    return fit.make_problem(kind, given["data"], chosen, pattern=patterns[0], groups=given["group"])


def _size(text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(side) for side in text.lower().split("x")]
    except ValueError:
        raise SettingError(f"--size takes 64, or HEIGHTxWIDTH as in 48x64, not {text!r}.") from None
