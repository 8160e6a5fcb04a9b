"""The arguments and options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from backpass.errors import SettingError

if TYPE_CHECKING:
    from backpass.tasks.fitted import FittedModel


def option(metavar: str | None, text: str, *names: str, section: str | None = None) -> Any:
    """`section` is its heading in the help."""
    return typer.Option(
        *names, metavar=metavar, help=text, show_default=False, rich_help_panel=section
    )


def output(metavar: str, text: str) -> Any:
    return typer.Option("--output", "-o", metavar=metavar, help=text)


_reading = functools.partial(option, section="Reading a table")

Text = str | None
Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A file written by backpass train.")]
Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="A CSV, xlsx, Parquet or SQLite file; files such as 'parts/*.csv'; a "
        "postgresql:// address; a folder of images or sounds; or sample:iris (or wine, "
        "breast_cancer, digits, diabetes).",
    ),
]
forecasting = functools.partial(option, section="Forecasting")
Horizon = Annotated[int | None, forecasting("N", "Forecast this many steps.")]
Plot = Annotated[Path | None, forecasting("FILE", "Draw the forecasts, as PNG, SVG or PDF.")]
Json = Annotated[bool, option(None, "Print the figures as JSON.", "--json")]


@dataclass(frozen=True)
class Reading:
    """The options that say how to read DATA."""

    query: Annotated[Text, _reading("SQL", "For a database: a SELECT, or a table's name.")] = None
    header: Annotated[
        bool | None,
        _reading(None, "Whether the first row names the columns.", "--header/--no-header"),
    ] = None
    sheet: Annotated[Text, _reading("NAME", "A workbook's sheet, by name or number.")] = None
    date_order: Annotated[Text, _reading("dmy|mdy|ymd", "How to read 01/02/24.")] = None
    decimal: Annotated[Text, _reading("MARK", "The decimal mark: a point or a comma.")] = None

    @property
    def keywords(self) -> dict[str, Any]:
        """Those that are set and that apply to any table, as the library takes them."""
        return given(**vars(self) | {"query": None})

    def source(self, data: str) -> Any:
        """DATA as the library takes it."""
        from backpass.data import Query

        return data if self.query is None else Query(data, self.query)

    def read(self, model: "FittedModel", data: str) -> Any:
        return model.encoder.read(self.source(data), **self.keywords)


def reads_data(command: Callable[..., None]) -> Callable[..., None]:
    """Show a command's parameter `reading` to the user as the options of `Reading`."""
    added = inspect.signature(Reading).parameters
    own = [x for x in inspect.signature(command).parameters.values() if x.name != "reading"]

    @functools.wraps(command)
    def with_reading(**arguments: Any) -> None:
        reading = Reading(**{name: arguments.pop(name) for name in added})
        command(**arguments, reading=reading)

    signature = inspect.Signature([*own, *added.values()])
    with_reading.__signature__ = signature  # type: ignore[attr-defined]
    with_reading.__annotations__ = {x.name: x.annotation for x in signature.parameters.values()}
    return with_reading


def numbers(name: str, text: Text, kind: type) -> Any:
    """The list in an option such as `--layers 64,64`."""
    try:
        return None if text is None else [kind(word) for word in text.split(",")]
    except ValueError:
        wanted = "whole numbers" if kind is int else "numbers"
        raise SettingError(f"{name} takes {wanted} with commas between, not {text!r}.") from None


def given(**options: Any) -> dict[str, Any]:
    """The options that the user has set."""
    return {name: value for name, value in options.items() if value is not None}
