"""`backpass train`."""

import functools
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import backpass as bp
from backpass.cli import kinds, options
from backpass.cli.files import check_model_output, is_same
from backpass.cli.options import Text, forecasting, option
from backpass.cli.ranks import check_all_ranks_can_read
from backpass.cli.text import note, say
from backpass.errors import SettingError

if TYPE_CHECKING:
    from backpass.tasks.assess import Assessment, OwnSplits, Problem

_MOST_LINES_DESCRIBED = 100

_columns = functools.partial(option, section="Columns")
_scoring = functools.partial(option, section="Scoring")
_training = functools.partial(option, section="Training")
_media = functools.partial(option, section="Images and sounds")

Columns = list[str] | None


@options.reads_data
def train(
    context: typer.Context,
    reading: options.Reading,
    data: options.Data,
    output: Annotated[Path | None, options.output("MODEL", "Where to save the model.")] = None,
    target: Annotated[
        Columns,
        option(
            "COLUMN",
            "What to predict; by default the last column. Repeatable. For a folder, a pattern "
            "such as '{}_*' that finds the class in each file's name.",
        ),
    ] = None,
    seed: Annotated[int, option("N", "Decides the split and the training; by default 0.")] = 0,
    as_json: options.Json = False,
    task: Annotated[Text, _columns("classes|numbers", "What the target holds.")] = None,
    categorical: Annotated[Columns, _columns("COLUMN", "Read as categories. Repeatable.")] = None,
    numeric: Annotated[Columns, _columns("COLUMN", "Read as numbers. Repeatable.")] = None,
    ignore: Annotated[Columns, _columns("COLUMN", "Leave out. Repeatable.")] = None,
    weight: Annotated[Text, _columns("COLUMN", "How much each row counts.")] = None,
    folds: Annotated[int | None, _scoring("K", "Score by K-fold cross-validation.")] = None,
    group: Annotated[
        Text,
        _scoring("COLUMN", "Hold out whole groups, such as patients. For a folder, a pattern."),
    ] = None,
    time: Annotated[
        Text, _scoring("COLUMN", "Order the rows by this column, and hold out the latest.")
    ] = None,
    refit: Annotated[
        bool | None,
        _scoring(None, "Save a model trained on all rows (default), or the one that was scored."),
    ] = None,
    layers: Annotated[
        Text, _training("64,64", "The layers' widths. A table then gets one plain network.")
    ] = None,
    recipe: Annotated[
        Text,
        _training(
            "NAME",
            "Images: convolutional or statistics. Sounds: convolutional or dense. "
            "Series: fir or recurrent.",
        ),
    ] = None,
    epochs: Annotated[int | None, _training("N", "The most passes over the rows.")] = None,
    time_budget: Annotated[
        float | None, _training("SECONDS", "Shorten the training to about this long in all.")
    ] = None,
    batch_size: Annotated[int | None, _training("N", "Rows in each step.")] = None,
    learning_rate: Annotated[float | None, _training("RATE", "The peak learning rate.")] = None,
    early_stopping: Annotated[
        bool, _training(None, "Keep the best epoch (default), or the last.")
    ] = True,
    validation: Annotated[
        Text, _training("DATA", "Your own rows for choosing the epoch and calibrating.")
    ] = None,
    class_weight: Annotated[Text, _training("balanced", "Make all classes count alike.")] = None,
    loss: Annotated[
        Text, _training("NAME", "For numbers: squared_error, absolute_error or huber.")
    ] = None,
    pca: Annotated[
        float | None, _training("N", "Use N principal components, or a share of variance below 1.")
    ] = None,
    checkpoint: Annotated[
        bool,
        _training(
            None, "Keep progress in MODEL.checkpoints, so that the same command resumes (default)."
        ),
    ] = True,
    checkpoint_every: Annotated[
        float | None, _training("SECONDS", "The time between checkpoints; by default about 5.")
    ] = None,
    size: Annotated[Text, _media("N|HxW", "Scale images to this many pixels a side.")] = None,
    flip: Annotated[bool | None, _media(None, "Whether a mirror image has the same class.")] = None,
    embedding: Annotated[
        int | None, _media("N", "Learn N numbers that tell faces or voices apart.")
    ] = None,
    horizon: options.Horizon = None,
    window: Annotated[int | None, forecasting("N", "How many rows to look back.")] = None,
    using: Annotated[Columns, forecasting("COLUMN", "Its past helps. Repeatable.")] = None,
    known: Annotated[Columns, forecasting("COLUMN", "Its future is known. Repeatable.")] = None,
    plot: options.Plot = None,
) -> None:
    """Train on DATA, score on unseen rows, and save the model."""
    from backpass.cli.job import long_job
    from backpass.tasks.assess import assess
    from backpass.train.ranks import current_ranks

    reports = current_ranks().is_first
    if current_ranks().size > 1:
        check_all_ranks_can_read(data, validation)
    if output is not None and reports:
        check_model_output(output, data, validation)
    if validation is not None and is_same(data, validation):
        raise SettingError("--validation needs rows of its own, and this is the training data.")
    problem = kinds.make_problem(context, reading)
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
    if plot is not None and reports:
        problem.plot(plot)  # type: ignore[union-attr]
        note(f"Drew the forecasts in {plot}.")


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
