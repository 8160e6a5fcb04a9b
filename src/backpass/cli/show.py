"""`backpass show`."""

from pathlib import Path
from typing import Annotated

import typer

import backpass as bp
from backpass.cli import options
from backpass.cli.files import check_page_output
from backpass.cli.options import Text, option
from backpass.cli.text import note, say_result
from backpass.errors import SettingError


@options.reads_data
def show(
    reading: options.Reading,
    example: Annotated[
        Text,
        typer.Argument(
            metavar="EXAMPLE",
            show_default=False,
            help="mazur (default), xor, small, deep, neuron, rnn, or a model file.",
        ),
    ] = None,
    output: Annotated[Path, options.output("FILE", "A .html or .gif file.")] = Path("walk.html"),
    sizes: Annotated[Text, option("3,4,2", "Your own network's units, by layer.")] = None,
    activations: Annotated[
        Text, option("relu,sigmoid", "One for all layers, or one for each.")
    ] = None,
    sample: Annotated[Text, option("0.5,1,0", "The sample's inputs.", "--input")] = None,
    target: Annotated[Text, option("0,1", "The sample's targets.")] = None,
    data: Annotated[Text, option("DATA", "For a model file: rows with answers.", "--data")] = None,
    row: Annotated[int, option("N", "Which row of DATA, from 1.")] = 1,
    rate: Annotated[float | None, option("RATE", "The learning rate.", "--rate")] = None,
    seed: Annotated[int, option("N", "Decides whatever is not given.")] = 0,
    text: Annotated[bool, option(None, "Print the numbers; write no page.", "--text")] = False,
) -> None:
    """Write a page that steps through backpropagation."""
    from backpass.explain import lessons
    from backpass.nn import Module

    if not text:
        check_page_output(output, (".html", ".htm", ".gif"), example, data)
    is_file = (
        example is not None
        and example not in lessons.EXAMPLES
        and Path(example).expanduser().is_file()
    )
    model = bp.load(str(example)) if is_file else example
    if data is not None and (not is_file or isinstance(model, Module)):
        raise SettingError(
            "--data goes with a model from backpass train. Use --input and --target."
        )
    x, y = options.numbers("--input", sample, float), options.numbers("--target", target, float)
    if data is not None:
        if x or y:
            raise SettingError("Give --data, or --input and --target, but not both.")
        x = reading.read(model, data)  # type: ignore[arg-type]
    lesson = lessons.make_lesson(
        model,
        x,
        y,
        sizes=options.numbers("--sizes", sizes, int),
        activations=None if activations is None else activations.split(","),
        row=row - 1,
        rate=rate,
        seed=seed,
    )
    if text:
        say_result(lesson.step())
        return
    from backpass.explain.pages.walk import Walk

    Walk(lesson).save(output)
    note(f"Wrote {output}. Open it in a browser.")
