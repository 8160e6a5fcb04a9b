"""`backpass rules`."""

import json
from typing import Annotated

import typer

from backpass.cli import options
from backpass.cli.files import load_fitted
from backpass.cli.text import say


def rules(
    model: options.Model,
    data: options.Data,
    max_rules: Annotated[
        int | None, typer.Option(metavar="N", help="The most rules; by default 20.")
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Which target, if there are several.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Decides the held-out rows.")] = 0,
    as_json: options.Json = False,
    header: options.Header = None,
    sheet: options.Sheet = None,
    date_order: options.DateOrder = None,
    decimal: options.Decimal = None,
) -> None:
    """Print a few if-then rules that give the model's answers."""
    from backpass import explain

    fitted = load_fitted(model)
    reading = options.given(header=header, sheet=sheet, date_order=date_order, decimal=decimal)
    source = fitted.encoder.read(data, **reading)
    found = explain.rules(fitted, source, max_rules=max_rules, target=target, seed=seed)
    for line in [json.dumps(found.to_json())] if as_json else str(found).splitlines():
        say(line)
