"""One page on a fitted model: how it learned, how it scores, and what it goes by."""

from __future__ import annotations

from typing import Any

import numpy as np

from backpass.errors import DataError
from backpass.explain.checkup import health
from backpass.explain.curves import response_curve
from backpass.explain.maps import saliency
from backpass.explain.outputs import output_choices
from backpass.explain.pages import charts
from backpass.explain.pages.page import Page, render
from backpass.explain.rule_list import rules
from backpass.explain.sensitivity import integrated_gradients, known_values, permutation
from backpass.explain.subject import Subject, as_explainable, subject_of
from backpass.tasks.fitted import FittedModel

_ROWS_EXPLAINED = 256
_CELLS_EXPLAINED = 20_000
_ROWS_PLOTTED = 1000
_MOST_BARS = 15
_MOST_CURVES = 6
_MOST_PICTURES = 6
_MOST_CLASSES_IN_A_MATRIX = 30


def report(model: Any, data: Any, y: Any = None, *, title: str = "A backpass model") -> Page:
    """A report on an estimator or a loaded model. Without answers it has no scores or health."""
    fitted = as_explainable(model)
    data = fitted.encoder.read(data)
    subject = subject_of(fitted, data, y)
    parts: dict[str, Any] = {"notes": []}
    if curves := fitted.training.get("curves"):
        parts["learning"] = charts.learning(curves, fitted.training.get("epochs"))
    try:
        parts |= _scores(fitted, subject, data, y)
    except DataError as error:
        parts["notes"].append(f"There are no scores and no health check. {error}")
    if subject.columns:
        parts |= _sensitivity(fitted, subject)
        try:
            parts["rules"] = rules(fitted, subject)
        except DataError as error:
            parts["notes"].append(f"There are no rules. {error}")
    else:
        parts["pictures"] = _pictures(fitted, subject)
    weights = [each.value for each in fitted.network.parameters().values() if each.trainable]
    size = sum(map(np.count_nonzero, weights))
    return render(
        "report.html", title=title, model=fitted, rows=len(subject), weights=size, **parts
    )


def _scores(fitted: FittedModel, subject: Subject, data: Any, y: Any) -> dict[str, Any]:
    some = subject.labelled().sample(_ROWS_PLOTTED)
    parts = {"score": fitted.evaluate(data, y), "health": health(fitted, subject)}
    if fitted.task == "classes":
        return {**parts, "largest_matrix": _MOST_CLASSES_IN_A_MATRIX}
    assert some.answers is not None
    return {**parts, "residuals": list(map(charts.residuals, some.outputs().T, some.answers.T))}


def _sensitivity(fitted: FittedModel, subject: Subject) -> dict[str, Any]:
    """These are of the first target."""
    count = min(max(_CELLS_EXPLAINED // len(subject.columns), 32), _ROWS_EXPLAINED, len(subject))
    rows = np.random.default_rng(0).choice(len(subject), count, replace=False)
    unit = "probability" if fitted.task == "classes" else charts.label(fitted.target.names[0])
    shares = integrated_gradients(fitted, subject, rows=rows).overall()
    ranks = {"Integrated gradients": (shares, f"mean share of the change in {unit}")}
    if len(subject) > 1:
        moves = permutation(fitted, subject, rows=rows, repeats=3).overall()
        ranks["Permutation"] = (moves, f"mean change in {unit}")
    bars = {
        name: charts.bars(dict(list(values.items())[:_MOST_BARS]), words)
        for name, (values, words) in ranks.items()
    }

    outputs = list(range(len(fitted.target.classes[0]))) if fitted.task == "classes" else [0]
    if len(outputs) == 2:
        outputs, unit = [1], f"probability of {charts.label(fitted.target.classes[0][1])}"
    filled = {column.name for column in subject.columns if len(known_values(subject, column))}
    curves = {
        name: charts.response(response_curve(fitted, subject, name), outputs, unit)
        for name in [name for name in shares if name in filled][:_MOST_CURVES]
    }
    return {"bars": bars, "curves": curves, "rows_explained": count}


def _pictures(fitted: FittedModel, subject: Subject) -> list[tuple[str, Any]]:
    """A sample of each of several predicted classes, with its caption."""
    some = subject.sample(_ROWS_EXPLAINED)
    outputs = some.outputs()[:, 0]
    labels = list(output_choices(some, outputs.shape[1]))
    rows = np.unique(outputs.argmax(1), return_index=True)[1][:_MOST_PICTURES]
    found = saliency(fitted, some, rows=rows)
    return [
        (f"{labels[outputs[row].argmax()]} ({outputs[row].max():.0%})", charts.saliency(*pair))
        for row, *pair in zip(rows, found.pictures, found.values, strict=True)
    ]
