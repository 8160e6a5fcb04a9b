"""The arguments and options that several commands share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A file written by backpass train.")]
Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="A CSV, xlsx, Parquet or SQLite file; Parquet files such as 'parts/*.parquet'; a "
        "postgresql:// address; a folder of images or sounds; or sample:iris (or wine, "
        "breast_cancer, digits, diabetes).",
    ),
]
Query = Annotated[
    str | None, typer.Option(metavar="SQL", help="For a database: a SELECT, or a table's name.")
]
Header = Annotated[
    bool | None,
    typer.Option(
        "--header/--no-header",
        show_default=False,
        help="Whether the first row names the columns, if that is unclear.",
    ),
]
Sheet = Annotated[
    str | None, typer.Option(metavar="NAME", help="A workbook's sheet, by name or number.")
]
DateOrder = Annotated[str | None, typer.Option(metavar="dmy|mdy|ymd", help="How to read 01/02/24.")]
Decimal = Annotated[
    str | None, typer.Option(metavar="MARK", help="The decimal mark: a point or a comma.")
]
Horizon = Annotated[
    int | None, typer.Option(metavar="N", show_default=False, help="Forecast this many steps.")
]
Plot = Annotated[
    Path | None, typer.Option(metavar="PNG", help="Draw the forecasts, as PNG, SVG or PDF.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")]
Checkpoint = Annotated[
    bool,
    typer.Option(
        show_default=False,
        help="Keep progress in MODEL.checkpoints, from which the same command resumes (default).",
    ),
]
CheckpointEvery = Annotated[
    float | None, typer.Option(metavar="SECONDS", help="How often to; by default about every 5.")
]


def source(data: str, query: str | None) -> Any:
    """DATA as the library takes it."""
    if query is None:
        return data
    from backpass.data import Query

    return Query(data, query)


def given(**options: Any) -> dict[str, Any]:
    """The options that the user has set."""
    return {name: value for name, value in options.items() if value is not None}
