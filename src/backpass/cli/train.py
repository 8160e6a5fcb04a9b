"""`backpass train`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import backpass as bp
from backpass.cli import kinds, options
from backpass.cli.files import check_model_output, is_same
from backpass.cli.ranks import on_all_ranks
from backpass.cli.text import note, say
from backpass.errors import SettingError

if TYPE_CHECKING:
    from backpass.tasks.assess import Assessment, OwnSplits, Problem

_MOST_LINES_DESCRIBED = 100


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


Text = str | None
Columns = list[str] | None


@on_all_ranks()
def train(
    context: typer.Context,
    data: options.Data,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="MODEL", help="Where to save the model."),
    ] = None,
    target: Annotated[
        Columns,
        _option(
            "COLUMN",
            "What to predict; by default the last column. Repeatable. For a folder, a pattern "
            "such as '{}_*' that finds the class in each file's name.",
        ),
    ] = None,
    task: Annotated[Text, _option("classes|numbers", "What the target holds.")] = None,
    layers: Annotated[
        Text, _option("64,64", "One plain network of these widths, not the default ensemble.")
    ] = None,
    epochs: Annotated[int | None, _option("N", "The most passes over the rows.")] = None,
    folds: Annotated[int | None, _option("K", "Score by K-fold cross-validation.")] = None,
    seed: Annotated[int, _option("N", "Decides the split and the training; by default 0.")] = 0,
    group: Annotated[
        Text,
        _option("COLUMN", "Hold out whole groups, such as patients. For a folder, a pattern."),
    ] = None,
    time: Annotated[Text, _option("COLUMN", "Hold out the latest rows.")] = None,
    validation: Annotated[
        Text, _option("DATA", "Your own rows for choosing the epoch and calibrating.")
    ] = None,
    weight: Annotated[Text, _option("COLUMN", "How much each row counts.")] = None,
    class_weight: Annotated[Text, _option("balanced", "Make all classes count alike.")] = None,
    loss: Annotated[
        Text, _option("NAME", "For numbers: squared_error, absolute_error or huber.")
    ] = None,
    pca: Annotated[
        float | None, _option("N", "Use N principal components, or a share of variance below 1.")
    ] = None,
    time_budget: Annotated[
        float | None, _option("SECONDS", "Shorten the training to about this long in all.")
    ] = None,
    batch_size: Annotated[int | None, _option("N", "Rows in each step.")] = None,
    learning_rate: Annotated[float | None, _option("RATE", "The peak learning rate.")] = None,
    early_stopping: Annotated[
        bool, typer.Option(show_default=False, help="Keep the best epoch (default), or the last.")
    ] = True,
    refit: Annotated[
        bool | None,
        typer.Option(
            show_default=False,
            help="Save a model trained on all rows (default), or the one that was scored.",
        ),
    ] = None,
    categorical: Annotated[Columns, _option("COLUMN", "Read as categories. Repeatable.")] = None,
    numeric: Annotated[Columns, _option("COLUMN", "Read as numbers. Repeatable.")] = None,
    ignore: Annotated[Columns, _option("COLUMN", "Leave out. Repeatable.")] = None,
    recipe: Annotated[
        Text,
        _option(
            "NAME",
            "Images: convolutional or statistics. Sounds: convolutional or dense. "
            "Series: fir or recurrent.",
        ),
    ] = None,
    size: Annotated[Text, _option("N|HxW", "Images: scale them to this many pixels.")] = None,
    flip: Annotated[
        bool | None,
        typer.Option(show_default=False, help="Images: whether a mirror image has the same class."),
    ] = None,
    embedding: Annotated[
        int | None, _option("N", "Images, sounds: learn N numbers that tell identities apart.")
    ] = None,
    horizon: options.Horizon = None,
    window: Annotated[int | None, _option("N", "Series: how many rows to look back.")] = None,
    using: Annotated[Columns, _option("COLUMN", "Series: its past helps. Repeatable.")] = None,
    known: Annotated[Columns, _option("COLUMN", "Series: its future is known. Repeatable.")] = None,
    plot: options.Plot = None,
    query: options.Query = None,
    header: options.Header = None,
    sheet: options.Sheet = None,
    date_order: options.DateOrder = None,
    decimal: options.Decimal = None,
    as_json: options.Json = False,
    checkpoint: options.Checkpoint = True,
    checkpoint_every: options.CheckpointEvery = None,
) -> None:
    """Train on DATA, score the result on rows it has not seen, and save it."""
    from backpass.cli.job import long_job
    from backpass.data import Table, open_table
    from backpass.tasks.assess import assess
    from backpass.tasks.table.problem import table_problem
    from backpass.tasks.table.settings import TableSettings
    from backpass.train.ranks import current_ranks

    def learn_from(problem: "Problem | OwnSplits") -> None:
        _describe(problem)
        with long_job(output, checkpoint, checkpoint_every):
            assessment = assess(
                problem,
                folds=folds,
                seed=seed,
                keep_model=output is not None,
                refit=refit,
                seconds=time_budget,
                announce=note,
            )
            if reports:
                _finish(assessment, output, as_json)

    reports = current_ranks().is_first
    if output is not None and reports:
        check_model_output(output, data, validation)
    if validation is not None and is_same(data, validation):
        raise SettingError("--validation needs rows of its own, and this is the training data.")
    if (kind := kinds.kind_to_train(context)) != "table":
        other = kinds.make_problem(kind, context.params, _widths(layers))
        learn_from(other)
        if plot is not None and reports:
            other.plot(plot)  # type: ignore[attr-defined]
            note(f"Drew the forecasts in {plot}.")
        return
    opened = open_table(options.source(data, query), header=header, sheet=sheet)
    table = opened if isinstance(opened, Table) else opened.first

    def columns(names: Columns) -> list[str]:
        """`a,b` is two columns, unless one has that very name."""
        lists = ([name] if table.lookup(name) else name.split(",") for name in names or ())
        return [name for names in lists for name in names]

    settings = TableSettings(
        layers=_widths(layers),
        loss=loss,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        early_stopping=early_stopping,
        class_weight=class_weight,
        pca=int(pca) if pca is not None and pca.is_integer() else pca,
        categorical=columns(categorical),
        numeric=columns(numeric),
        ignore=columns(ignore),
        date_order=date_order,
        decimal=decimal,
        seed=seed,
    )
    problem = table_problem(
        opened,
        columns(target),
        task,
        settings,
        weights=weight,
        groups=group,
        times=time,
        validation=None if validation is None else (validation,),
    )
    learn_from(problem)


def _widths(text: Text) -> list[int] | None:
    if text is None:
        return None
    try:
        return [int(width) for width in text.split(",")] if text not in ("", "0") else []
    except ValueError:
        raise SettingError(f"--layers takes widths such as 64,64, not {text!r}.") from None


def _describe(problem: "Problem | OwnSplits") -> None:
    lines = problem.describe()
    for line in lines[:_MOST_LINES_DESCRIBED]:
        note(line)
    if len(lines) > _MOST_LINES_DESCRIBED:
        note(f"  and {len(lines) - _MOST_LINES_DESCRIBED:,} more")


def _finish(assessment: "Assessment", output: Path | None, as_json: bool) -> None:
    from backpass.cli.scores import print_summary

    model, score = assessment.model, assessment.score
    if model is None or output is None:
        note("No model was saved. To keep one, add -o model.safetensors.")
    else:
        bp.save(model, output)
        rows = f"{model.training['rows']:,} rows"
        note(f"Saved {output}, trained on {'all ' if assessment.refitted else ''}{rows}.")
    if as_json:
        print(json.dumps({**(score.to_json() if score else {}), "method": assessment.method}))
    elif score is None:
        say(f"No score: there are {assessment.method}.")
    else:
        print_summary(score, f"{score.rows:,} unseen rows ({assessment.method})")
