"""`backpass evaluate`."""

import json
from typing import Annotated

import typer

from backpass.cli import options
from backpass.cli.files import load_fitted
from backpass.cli.kinds import forecast_options


@options.reads_data
def evaluate(
    reading: options.Reading,
    model: options.Model,
    data: options.Data,
    as_json: options.Json = False,
    horizon: options.Horizon = None,
    history: Annotated[
        str | None, typer.Option(metavar="DATA", help="For a forecast: the rows before DATA.")
    ] = None,
) -> None:
    """Score a model on DATA that holds the right answers."""
    from backpass.cli.scores import print_details, print_summary

    fitted = load_fitted(model)
    ahead = forecast_options(fitted, horizon=horizon, history=history)
    score = fitted.evaluate(reading.source(data), **reading.keywords, **ahead)
    if as_json:
        print(json.dumps(score.to_json()))
        return
    print_summary(score, f"{score.rows:,} rows")
    print_details(score)
