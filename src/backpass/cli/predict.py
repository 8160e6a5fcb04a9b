"""`backpass predict`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from backpass.cli import options
from backpass.cli.files import check_output, load_fitted
from backpass.cli.text import note


def predict(
    model: options.Model,
    data: options.Data,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="CSV", help="Write here, not to standard output."),
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Copy this column of DATA, such as an ID. Repeatable."),
    ] = None,
    header: options.Header = None,
    sheet: options.Sheet = None,
    date_order: options.DateOrder = None,
    decimal: options.Decimal = None,
) -> None:
    """Write a model's answers as CSV, one row for each row of DATA."""
    from backpass.data import write_predictions
    from backpass.data.wording import counted

    if output is not None:
        check_output(output, model, data)
    fitted = load_fitted(model)
    reading = options.given(header=header, sheet=sheet, date_order=date_order, decimal=decimal)
    source = fitted.encoder.read(data, **reading)
    keep = keep or getattr(source, "identifiers", None)
    kept = source.columns(keep) if keep else {}
    columns = fitted.predict_columns(source)
    kept = {f"{name} (input)" if name in columns else name: cells for name, cells in kept.items()}
    write_predictions(kept | columns, sys.stdout if output is None else output)
    if output is not None:
        note(f"Wrote {counted(len(next(iter(columns.values()))), 'prediction')} to {output}.")
