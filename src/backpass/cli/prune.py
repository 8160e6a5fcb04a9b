"""`backpass prune`."""

import json
from pathlib import Path
from typing import Annotated

import typer

import backpass as bp
from backpass.cli import options
from backpass.cli.files import check_model_output, load_fitted
from backpass.cli.text import note, say


def prune(
    model: options.Model,
    data: options.Data,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="SMALLER", help="Where to save the result.")
    ],
    method: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="units removes whole units; magnitude, damage and surgeon zero single weights.",
        ),
    ] = "units",
    tolerance: Annotated[
        float, typer.Option(metavar="SHARE", help="How much accuracy or R2 may be lost.")
    ] = 0.005,
    keep: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Keep this share of units or weights, at any cost."),
    ] = None,
    validation: Annotated[
        str | None, typer.Option(metavar="DATA", help="Rows to judge by, not a quarter of DATA.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Decides the split and training.")] = 0,
    as_json: options.Json = False,
    header: options.Header = None,
    sheet: options.Sheet = None,
    date_order: options.DateOrder = None,
    decimal: options.Decimal = None,
) -> None:
    """Save the smallest network that scores nearly as well on DATA."""
    from backpass import explain

    check_model_output(output, model, data, validation)
    fitted = load_fitted(model)
    reading = options.given(header=header, sheet=sheet, date_order=date_order, decimal=decimal)
    pruned = explain.prune(
        fitted,
        fitted.encoder.read(data, **reading),
        method=method,
        tolerance=tolerance,
        keep=keep,
        validation=None if validation is None else fitted.encoder.read(validation, **reading),
        seed=seed,
        announce=note,
    )
    bp.save(pruned.model, output)
    before, after = (path.expanduser().stat().st_size for path in (model, output))
    note(f"Saved {output}: {after:,} bytes, from {before:,}.")
    for line in [json.dumps(pruned.to_json())] if as_json else str(pruned).splitlines():
        say(line)
