"""`backpass adapt`."""

from pathlib import Path
from typing import Annotated

import backpass as bp
from backpass.cli import options
from backpass.cli.files import check_model_output, load_fitted
from backpass.cli.options import Text, option
from backpass.cli.text import note


@options.reads_data
def adapt(
    reading: options.Reading,
    model: options.Model,
    data: options.Data,
    output: Annotated[Path, options.output("MODEL", "Where to save the new model.")],
    last: Annotated[int | None, option("N", "Train only the last N layers.")] = None,
    rehearse: Annotated[
        Text, option("DATA", "Earlier data, on which the answers should not change.")
    ] = None,
    epochs: Annotated[int | None, option("N", "Passes over the data.")] = None,
    learning_rate: Annotated[
        float | None, option("RATE", "As a share of the size of the weights.")
    ] = None,
    seed: Annotated[int, option("N", "Decides the order of the rows.")] = 0,
) -> None:
    """Continue training a model on a little new DATA."""
    from backpass.data.wording import counted
    from backpass.tasks import adapting

    check_model_output(output, model, data, rehearse)
    adapted = adapting.adapt(
        load_fitted(model),
        reading.source(data),
        last=last,
        rehearse=rehearse,
        epochs=epochs,
        learning_rate=learning_rate,
        seed=seed,
        **reading.keywords,
    )
    bp.save(adapted, output)
    note(f"Saved {output}, adapted on {counted(adapted.training['adapted_rows'], 'row')}.")
    note("To see what it gained and kept, evaluate both models on data that neither has seen.")
