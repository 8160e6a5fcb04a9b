"""`backpass verify`."""

import sys
from typing import Annotated

import typer

from backpass.cli import options
from backpass.cli.files import load_fitted
from backpass.errors import SettingError


def verify(
    model: options.Model,
    first: Annotated[str, typer.Argument(metavar="FILE", help="An image or a sound.")],
    others: Annotated[str, typer.Argument(metavar="OTHERS", help="Another, or a folder of them.")],
) -> None:
    """Say whether two faces or voices are the same.

    The model must have been trained with --embedding.
    """
    import numpy as np

    from backpass.data import write_predictions
    from backpass.tasks.media.embedder import Embedder

    fitted = load_fitted(model)
    if not isinstance(fitted, Embedder):
        raise SettingError(f"{model} gives no embeddings. Train one with --embedding 128.")
    one, compared = fitted.encoder.read(first), fitted.encoder.read(others)
    if len(one) > 1:
        raise SettingError(f"Give one file to compare the others with, not the folder {first}.")
    distances = fitted.distance(one, compared)
    verdicts = ["same" if is_same else "different" for is_same in fitted.are_same(distances)]
    answers = {"prediction": np.array(verdicts), "distance": distances.round(4)}
    write_predictions(compared.columns(compared.identifiers) | answers, sys.stdout)
