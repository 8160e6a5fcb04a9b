"""Scores, for people to read."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Sequence
from typing import Any

from backpass.cli.text import say
from backpass.data.wording import counted, quote, quote_all
from backpass.printing import table_lines
from backpass.tasks.scores import Score

_MOST_CLASSES_IN_A_MATRIX = 12
_CONFUSIONS_LISTED = 10


def print_summary(score: Score, rows: str) -> None:
    """The main figure for each target, beside the baseline's. `rows` says what was scored."""
    for figures in score.targets:
        whose = f" of {quote(figures['target'])}" if len(score.targets) > 1 else ""
        if score.task == "classes":
            area = f", AUC {figures['auc']:.3f}" if "auc" in figures else ""
            say(f"Accuracy{whose}: {figures['accuracy']:.2%} on {rows}")
            if "accuracy_interval" in figures:
                say("  Likely range: {:.1%} to {:.1%}".format(*figures["accuracy_interval"]))
            say(f"  Balanced over classes: {figures['balanced_accuracy']:.2%}")
            say(f"  Log loss {figures['log_loss']:.4f}{area}")
            say(f"  Baseline (always the commonest class): {figures['baseline_accuracy']:.2%}")
        elif score.task == "forecast":
            _print_forecasts(figures, whose, rows)
        elif score.task == "pairs":
            _print_pairs(figures, rows)
        else:
            r2 = "undefined" if figures["r2"] is None else f"{figures['r2']:.4f}"
            say(f"RMSE{whose}: {_number(figures['rmse'])} on {rows}")
            say(f"  R2 {r2}, mean absolute error {_number(figures['mae'])}")
            say(f"  Baseline (always the mean): RMSE {_number(figures['baseline_rmse'])}")
    if score.rows_without_answer:
        say(f"Not scored: {counted(score.rows_without_answer, 'row')} with no answer.")
    if unseen := score.unseen_labels:
        strangers = counted(sum(unseen.values()), "row")
        say(f"Counted wrong: {strangers} with a label new to the model, {quote_all(list(unseen))}.")


def _print_forecasts(figures: dict[str, Any], whose: str, rows: str) -> None:
    def errors(prefix: str) -> str:
        nmse, rmse = figures[f"{prefix}nmse"], _number(figures[f"{prefix}rmse"])
        return f"RMSE {rmse}, NMSE {'undefined' if nmse is None else _number(nmse)}"

    forecasts = counted(figures["forecasts"], "forecast")
    say(f"{forecasts}{whose}, of {counted(figures['horizon'], 'step')}, on {rows}")
    for title, prefix in (("Over all the steps", ""), ("One step ahead", "one_step_")):
        say(f"  {title}: {errors(prefix)}")
        say(f"    Linear baseline: {errors(f'baseline_{prefix}')}")


def _print_pairs(figures: dict[str, Any], rows: str) -> None:
    pairs = counted(figures["pairs"], "pair")
    say(f"Equal error rate: {figures['equal_error_rate']:.2%} on {pairs} from {rows}")
    say(f"  AUC {figures['auc']:.4f}")
    say(
        f"  At the model's threshold of {figures['threshold']:.4f}: {figures['false_accepts']:.2%} "
        f"false accepts, {figures['false_rejects']:.2%} false rejects"
    )


def print_details(score: Score) -> None:
    if score.task not in ("classes", "numbers"):
        return
    for figures in score.targets:
        whose = f" for {quote(figures['target'])}" if len(score.targets) > 1 else ""
        if score.task == "classes":
            _print_classes(figures, whose)
            continue
        percentiles = figures["residual_percentiles"]
        header = ["mean", "lowest", *(f"{level}%" for level in list(percentiles)[1:-1]), "highest"]
        cells = map(_number, [figures["mean_residual"], *percentiles.values()])
        _print_table(
            f"Residuals{whose} (actual less predicted)", header, [list(cells)], text_columns=0
        )


def _print_classes(figures: dict[str, Any], whose: str) -> None:
    def share(value: float | None) -> str:
        return "-" if value is None else f"{value:.1%}"

    shares = ("precision", "recall", "f1")
    rows = [
        [each["label"], f"{each['rows']:,}", *(share(each[key]) for key in shares)]
        for each in figures["classes"]
    ]
    _print_table(f"Classes{whose}", ["class", "rows", "precision", "recall", "F1"], rows)
    labels, matrix = [row[0] for row in rows], figures.get("confusion", [])
    if len(labels) <= _MOST_CLASSES_IN_A_MATRIX:
        rows = [[label, *counts] for label, counts in zip(labels, matrix, strict=True)]
        _print_table(f"Confusion matrix{whose}", ["actual \\ predicted", *labels], rows)
        return
    mistakes = (
        [labels[actual], labels[predicted], count]
        for actual, counts in enumerate(matrix)
        for predicted, count in enumerate(counts)
        if count and actual != predicted
    )
    if worst := heapq.nlargest(_CONFUSIONS_LISTED, mistakes, key=lambda row: row[-1]):
        title = f"Commonest confusions{whose} (--json has the whole confusion matrix)"
        _print_table(title, ["actual", "predicted", "rows"], worst, text_columns=2)


def _print_table(
    title: str, header: Sequence[object], rows: Iterable[Sequence[object]], text_columns: int = 1
) -> None:
    for line in ["", title, *table_lines(header, rows, text_columns)]:
        say(line)


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"
