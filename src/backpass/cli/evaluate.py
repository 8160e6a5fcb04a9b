"""`backpass evaluate`."""

import json

from backpass.cli import options
from backpass.cli.files import load_fitted


def evaluate(
    model: options.Model,
    data: options.Data,
    as_json: options.Json = False,
    header: options.Header = None,
    sheet: options.Sheet = None,
    date_order: options.DateOrder = None,
    decimal: options.Decimal = None,
) -> None:
    """Score a model on DATA that holds the right answers."""
    from backpass.cli.scores import print_details, print_summary

    reading = options.given(header=header, sheet=sheet, date_order=date_order, decimal=decimal)
    score = load_fitted(model).evaluate(data, **reading)
    if as_json:
        print(json.dumps(score.to_json()))
        return
    print_summary(score, f"{score.rows:,} rows")
    print_details(score)
