"""`backpass show`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import backpass as bp
from backpass.cli import options
from backpass.cli.files import check_page_output
from backpass.cli.text import note, say
from backpass.errors import SettingError


def _option(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, show_default=False)


Text = str | None


def show(
    example: Annotated[
        Text,
        typer.Argument(
            metavar="[EXAMPLE]",
            show_default=False,
            help="mazur (default), xor, small, deep, neuron, rnn, or a model file.",
        ),
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="A .html or .gif file.")
    ] = Path("walk.html"),
    sizes: Annotated[
        Text, _option("--sizes", "3,4,2", "Your own network's units, by layer.")
    ] = None,
    activations: Annotated[
        Text, _option("--activations", "relu,sigmoid", "One for all layers, or one for each.")
    ] = None,
    sample: Annotated[Text, _option("--input", "0.5,1,0", "The sample's inputs.")] = None,
    target: Annotated[Text, _option("--target", "0,1", "The sample's targets.")] = None,
    data: Annotated[
        Text, _option("--data", "DATA", "For a trained model: rows with answers.")
    ] = None,
    row: Annotated[int, _option("--row", "N", "Which row of DATA, from 1.")] = 1,
    rate: Annotated[float | None, _option("--rate", "RATE", "The learning rate.")] = None,
    seed: Annotated[int, _option("--seed", "N", "Decides whatever is not given.")] = 0,
    text: Annotated[bool, typer.Option("--text", help="Print the numbers; write no page.")] = False,
    header: options.Header = None,
) -> None:
    """Write a page that steps through backpropagation with real numbers."""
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
    x, y = _numbers("--input", sample, float), _numbers("--target", target, float)
    if data is not None:
        if x or y:
            raise SettingError("Give --data, or --input and --target, but not both.")
        x = model.encoder.read(data, **options.given(header=header))  # type: ignore[union-attr]
    lesson = lessons.make_lesson(
        model,
        x,
        y,
        sizes=_numbers("--sizes", sizes, int),
        activations=None if activations is None else activations.split(","),
        row=row - 1,
        rate=rate,
        seed=seed,
    )
    if text:
        for line in str(lesson.step()).splitlines():
            say(line)
        return
    from backpass.explain.pages.walk import Walk

    Walk(lesson).save(output)
    note(f"Wrote {output}. Open it in a browser.")


def _numbers(option: str, text: Text, kind: type) -> Any:
    try:
        return None if text is None else [kind(word) for word in text.split(",")]
    except ValueError:
        raise SettingError(f"{option} takes numbers with commas between, not {text!r}.") from None
