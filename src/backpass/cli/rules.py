"""`backpass rules`."""

from typing import Annotated

from backpass.cli import options
from backpass.cli.files import load_fitted
from backpass.cli.options import Text, option
from backpass.cli.text import say_result


@options.reads_data
def rules(
    reading: options.Reading,
    model: options.Model,
    data: options.Data,
    max_rules: Annotated[int | None, option("N", "The most rules; by default 20.")] = None,
    target: Annotated[Text, option("COLUMN", "Which target, if there are several.")] = None,
    seed: Annotated[int, option("N", "Decides the held-out rows.")] = 0,
    as_json: options.Json = False,
) -> None:
    """Print a few if-then rules that give a model's answers."""
    from backpass import explain

    fitted = load_fitted(model)
    source = reading.read(fitted, data)
    found = explain.rules(fitted, source, max_rules=max_rules, target=target, seed=seed)
    say_result(found, as_json)
