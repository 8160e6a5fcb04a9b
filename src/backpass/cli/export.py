"""`backpass export`."""

from pathlib import Path
from typing import Annotated

import backpass as bp
from backpass.cli import options
from backpass.cli.files import check_model_output
from backpass.cli.text import note


def export(
    model: options.Model,
    output: Annotated[Path, options.output("ONNX", "Where to write it.")],
) -> None:
    """Write a model as ONNX, for other runtimes to use."""
    check_model_output(output, model, suffix=".onnx")
    bp.export_onnx(bp.load(model), output)
    note(f"Wrote {output}.")
