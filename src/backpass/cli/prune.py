"""`backpass prune`."""

from pathlib import Path
from typing import Annotated

import backpass as bp
from backpass.cli import options
from backpass.cli.files import check_model_output, load_fitted
from backpass.cli.options import Text, option
from backpass.cli.text import note, say_result


@options.reads_data
def prune(
    reading: options.Reading,
    model: options.Model,
    data: options.Data,
    output: Annotated[Path, options.output("SMALLER", "Where to save the result.")],
    method: Annotated[
        str,
        option(
            "NAME",
            "units (default) removes whole units. magnitude, damage and surgeon set single "
            "weights to zero.",
        ),
    ] = "units",
    tolerance: Annotated[
        float, option("SHARE", "How much accuracy or R2 may be lost; by default 0.005.")
    ] = 0.005,
    keep: Annotated[
        float | None, option("SHARE", "Keep this share, such as 0.1, whatever the score.")
    ] = None,
    validation: Annotated[Text, option("DATA", "Rows to judge by, not a quarter of DATA.")] = None,
    seed: Annotated[int, option("N", "Decides the split and the training.")] = 0,
    as_json: options.Json = False,
) -> None:
    """Save a smaller model that scores nearly as well on DATA."""
    from backpass import explain

    check_model_output(output, model, data, validation)
    fitted = load_fitted(model)
    pruned = explain.prune(
        fitted,
        reading.read(fitted, data),
        method=method,
        tolerance=tolerance,
        keep=keep,
        validation=validation and fitted.encoder.read(validation, **reading.keywords),
        seed=seed,
        announce=note,
    )
    bp.save(pruned.model, output)
    before, after = (path.expanduser().stat().st_size for path in (model, output))
    note(f"Saved {output}. The file has {after:,} bytes, and the original has {before:,}.")
    say_result(pruned, as_json)
