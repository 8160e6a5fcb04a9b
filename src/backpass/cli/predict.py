"""`backpass predict`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from backpass.cli import options
from backpass.cli.files import check_csv_output, check_output, load_fitted
from backpass.cli.kinds import forecast_options
from backpass.cli.text import note


@options.reads_data
def predict(
    reading: options.Reading,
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
) -> None:
    """Write a model's answers for DATA as CSV.

    There is one row for each row or file of DATA, or for each step of a forecast.
    """
    from backpass.data import write_predictions
    from backpass.data.folders import Collection
    from backpass.data.wording import counted

    if output is not None:
        check_csv_output(output, model, data)
    if plot is not None:
        check_output(plot, model, data)
    fitted = load_fitted(model)
    ahead = forecast_options(fitted, horizon=horizon, plot=plot)

    def answers(source: Any) -> dict[str, Any]:
        for line in source.describe_passed_over() if isinstance(source, Collection) else ():
            note(line)
        names = keep or getattr(source, "identifiers", None)
        kept = source.columns(names) if names else {}
        if ahead.pop("plot", None):
            fitted.plot(source, plot, **ahead)  # type: ignore[attr-defined]
        columns = fitted.predict_columns(source, **ahead)
        return {f"{x} (input)" if x in columns else x: cells for x, cells in kept.items()} | columns

    chunks = fitted.chunks(reading.source(data), keep or (), **reading.keywords)
    rows = write_predictions(map(answers, chunks), sys.stdout if output is None else output)
    if output is not None:
        note(f"Wrote {counted(rows, 'prediction')} to {output}.")
