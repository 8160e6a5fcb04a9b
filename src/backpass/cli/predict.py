"""`backpass predict`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from backpass.cli import options
from backpass.cli.files import check_csv_output, check_output, load_fitted
from backpass.cli.kinds import forecast_options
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
    horizon: options.Horizon = None,
    plot: options.Plot = None,
    query: options.Query = None,
    header: options.Header = None,
    sheet: options.Sheet = None,
    date_order: options.DateOrder = None,
    decimal: options.Decimal = None,
) -> None:
    """Write a model's answers as CSV, one row for each row of DATA or step of a forecast."""
    from backpass.data import write_predictions
    from backpass.data.folders import Collection
    from backpass.data.wording import counted

    if output is not None:
        check_csv_output(output, model, data)
    if plot is not None:
        check_output(plot, model, data)
    fitted = load_fitted(model)
    ahead = forecast_options(fitted, horizon=horizon, plot=plot)
    reading = options.given(header=header, sheet=sheet, date_order=date_order, decimal=decimal)

    def answers(source: Any) -> dict[str, Any]:
        for line in source.describe_passed_over() if isinstance(source, Collection) else ():
            note(line)
        names = keep or getattr(source, "identifiers", None)
        kept = source.columns(names) if names else {}
        if ahead.pop("plot", None):
            fitted.plot(source, plot, **ahead)  # type: ignore[attr-defined]
        columns = fitted.predict_columns(source, **ahead)
        return {f"{x} (input)" if x in columns else x: cells for x, cells in kept.items()} | columns

    chunks = fitted.chunks(options.source(data, query), keep or (), **reading)
    rows = write_predictions(map(answers, chunks), sys.stdout if output is None else output)
    if output is not None:
        note(f"Wrote {counted(rows, 'prediction')} to {output}.")
