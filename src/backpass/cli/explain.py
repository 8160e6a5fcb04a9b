"""`backpass explain`."""

from pathlib import Path
from typing import Annotated

import typer

from backpass.cli import options
from backpass.cli.files import check_page_output, load_fitted
from backpass.cli.text import note


def explain(
    model: options.Model,
    data: options.Data,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="HTML", help="Where to write the report.")
    ] = Path("report.html"),
    header: options.Header = None,
    sheet: options.Sheet = None,
    date_order: options.DateOrder = None,
    decimal: options.Decimal = None,
) -> None:
    """Write a page on a model: scores, what matters, rules and health."""
    from backpass.explain.pages.report import report

    check_page_output(output, (".html", ".htm"), model, data)
    fitted = load_fitted(model)
    reading = options.given(header=header, sheet=sheet, date_order=date_order, decimal=decimal)
    report(fitted, fitted.encoder.read(data, **reading), title=model.name).save(output)
    note(f"Wrote {output}. Open it in a browser.")
