"""`backpass adapt`."""

from pathlib import Path
from typing import Annotated

import typer

import backpass as bp
from backpass.cli import options
from backpass.cli.files import check_model_output, load_fitted
from backpass.cli.text import note


def adapt(
    model: options.Model,
    data: options.Data,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="MODEL", help="Where to save the new model.")
    ],
    last: Annotated[
        int | None, typer.Option(metavar="N", help="Train only the last N layers.")
    ] = None,
    rehearse: Annotated[
        str | None,
        typer.Option(metavar="DATA", help="Earlier data, on which the answers are to stay put."),
    ] = None,
    epochs: Annotated[int | None, typer.Option(metavar="N", help="Passes over the data.")] = None,
    learning_rate: Annotated[
        float | None, typer.Option(metavar="RATE", help="As a share of the size of the weights.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Decides the order of the rows.")] = 0,
    header: options.Header = None,
    sheet: options.Sheet = None,
    date_order: options.DateOrder = None,
    decimal: options.Decimal = None,
) -> None:
    """Continue a model on a little new DATA, without forgetting the rest."""
    from backpass.data.wording import counted
    from backpass.tasks import adapting

    check_model_output(output, model, data, rehearse)
    adapted = adapting.adapt(
        load_fitted(model),
        data,
        last=last,
        rehearse=rehearse,
        epochs=epochs,
        learning_rate=learning_rate,
        seed=seed,
        **options.given(header=header, sheet=sheet, date_order=date_order, decimal=decimal),
    )
    bp.save(adapted, output)
    note(f"Saved {output}, adapted on {counted(adapted.training['adapted_rows'], 'row')}.")
    note("To see what it gained and kept, evaluate both models on data that neither has seen.")
