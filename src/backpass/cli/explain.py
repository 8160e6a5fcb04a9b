"""`backpass explain`."""

from pathlib import Path
from typing import Annotated

from backpass.cli import options
from backpass.cli.files import check_page_output, load_fitted
from backpass.cli.text import note


@options.reads_data
def explain(
    reading: options.Reading,
    model: options.Model,
    data: options.Data,
    output: Annotated[Path, options.output("HTML", "Where to write it.")] = Path("report.html"),
) -> None:
    """Write a report on a model's scores and reasons."""
    check_page_output(output, (".html", ".htm"), model, data)
    fitted = load_fitted(model)
    source = reading.read(fitted, data)

    from backpass.explain.pages.report import report  # Slow, so mistakes are found first.

    report(fitted, source, title=model.name).save(output)
    note(f"Wrote {output}. Open it in a browser.")
