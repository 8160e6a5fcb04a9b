"""From the options of `backpass train` to a problem, for each kind of data."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from backpass.cli import options
from backpass.cli.files import check_output
from backpass.errors import SettingError

if TYPE_CHECKING:
    import typer

    from backpass.tasks.assess import OwnSplits, Problem
    from backpass.tasks.fitted import FittedModel

_TRAINING = ("epochs", "batch_size", "learning_rate", "seed")
_SERIES = ("horizon", "window", "using", "known", "time")
_SHARED = (
    *("data", "output", "target", "layers", "folds", "time_budget", "refit", "recipe", "as_json"),
    *("checkpoint", "checkpoint_every", *_TRAINING),
)
_OWN = {
    "image": ("group", "class_weight", "embedding", "size", "flip", "pca"),
    "sound": ("group", "class_weight", "embedding"),
    "series": (*_SERIES, "plot", "query", "header", "sheet", "date_order", "decimal"),
}
_NOT_FOR_TABLES = {"recipe", "embedding", "size", "flip", "window", "using", "known", "plot"}
_CALLED = {
    "table": "a table without --horizon",
    "image": "images",
    "sound": "sounds",
    "series": "forecasting",
}
_ADVICE = {
    ("series", "group"): " Give each series a column of its own, and repeat --target.",
    ("series", "ignore"): " Only the columns of --target, --using and --known are read.",
}


def make_problem(context: typer.Context, reading: options.Reading) -> Problem | OwnSplits:
    kind, given = _kind_to_train(context), context.params
    layers, pca = given["layers"], given["pca"]
    settings = options.given(
        **{name: given[name] for name in (*_TRAINING, "recipe", "class_weight")},
        layers=[] if layers in ("", "0") else options.numbers("--layers", layers, int),
        pca=int(pca) if pca is not None and pca.is_integer() else pca,
    )
    if kind == "table":
        return _table_problem(given, settings, reading)
    if kind == "series":
        return _series_problem(given, settings, reading)
    return _media_problem(kind, given, settings)


def _kind_to_train(context: typer.Context) -> str:
    """What the data is. An option that would have no effect on it is refused."""
    from backpass.data.folders import kind_of

    given = context.params
    kind = kind_of(given["data"]) or ("table" if given.get("horizon") is None else "series")
    for option in context.command.params:
        name = str(option.name)
        applies = name not in _NOT_FOR_TABLES if kind == "table" else name in _SHARED + _OWN[kind]
        if not applies and given[name] not in (option.default, None, (), []):
            advice = _ADVICE.get((kind, name), "")
            raise SettingError(f"{option.opts[0]} does not apply to {_CALLED[kind]}.{advice}")
    return kind


def _table_problem(
    given: Mapping[str, Any], settings: dict[str, Any], reading: options.Reading
) -> Problem | OwnSplits:
    from backpass.data import Table, open_table
    from backpass.tasks.table.problem import table_problem
    from backpass.tasks.table.settings import TableSettings

    opened = open_table(reading.source(given["data"]), header=reading.header, sheet=reading.sheet)
    table = opened if isinstance(opened, Table) else opened.first

    def columns(option: str) -> list[str]:
        """`a,b` is two columns, unless one has that very name."""
        lists = ([name] if table.lookup(name) else name.split(",") for name in given[option] or ())
        return [name for names in lists for name in names]

    settings |= {name: given[name] for name in ("loss", "early_stopping", "date_order", "decimal")}
    settings |= {name: columns(name) for name in ("categorical", "numeric", "ignore")}
    return table_problem(
        opened,
        columns("target"),
        given["task"],
        TableSettings(**settings),
        weights=given["weight"],
        groups=given["group"],
        times=given["time"],
        validation=None if given["validation"] is None else (given["validation"],),
    )


def _series_problem(
    given: Mapping[str, Any], settings: dict[str, Any], reading: options.Reading
) -> Problem:
    from backpass.tasks.series.plot import check_plot
    from backpass.tasks.series.problem import SeriesProblem
    from backpass.tasks.series.settings import SeriesSettings

    if given["plot"] is not None:
        check_output(Path(given["plot"]), given["data"])
        check_plot(given["plot"])
        if given["output"] and Path(given["output"]).resolve() == Path(given["plot"]).resolve():
            raise SettingError("The model and the plot need different names.")
    settings |= {name: given[name] for name in (*_SERIES, "target")} | reading.keywords
    return SeriesProblem(reading.source(given["data"]), SeriesSettings(**settings))


def _media_problem(kind: str, given: Mapping[str, Any], settings: dict[str, Any]) -> Problem:
    from backpass.tasks.media import fit
    from backpass.tasks.media.settings import MediaSettings

    patterns = given["target"] or [None]
    if len(patterns) > 1:
        raise SettingError(f"Each {kind} has one class, so give --target once.")
    settings |= {name: given[name] for name in ("embedding", "flip")}
    chosen = MediaSettings(size=_size(given["size"]), **settings)
    return fit.make_problem(kind, given["data"], chosen, pattern=patterns[0], groups=given["group"])


def _size(text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(side) for side in text.lower().split("x")]
    except ValueError:
        raise SettingError(f"--size takes 64, or HEIGHTxWIDTH as in 48x64, not {text!r}.") from None


def forecast_options(model: FittedModel, **chosen: Any) -> dict[str, Any]:
    """Those that are set, which only a model that forecasts can take."""
    given = options.given(**chosen)
    if given and model.use != "forecast":
        raise SettingError(f"--{next(iter(given))} is for a model that was trained with --horizon.")
    return given
