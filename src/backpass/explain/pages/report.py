"""One page on a fitted model: how it learned, how it scores, and what it goes by."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from backpass.data import EncodedTarget
from backpass.data.folders import Collection
from backpass.errors import DataError
from backpass.explain.checkup import health
from backpass.explain.curves import response_curve
from backpass.explain.maps import saliency
from backpass.explain.pages import charts
from backpass.explain.pages.page import Page, render
from backpass.explain.rule_list import rules
from backpass.explain.sensitivity import gradients, integrated_gradients, known_values, permutation
from backpass.explain.subject import Subject, fitted_subject, usable_answers
from backpass.graph.tensor import NDArray
from backpass.tasks.fitted import FittedModel
from backpass.tasks.media.embedder import Embedder, pair_distances, score_pairs
from backpass.tasks.saving import as_fitted
from backpass.tasks.scores import score_outputs
from backpass.tasks.series.forecaster import Forecaster, score_trials

Parts = dict[str, Any]
"""What a template is given."""

_ROWS_EXPLAINED = 256
_CELLS_EXPLAINED = 20_000
_ROWS_PLOTTED = 1000
_MOST_BARS = 15
_MOST_CURVES = 6
_MOST_PICTURES = 6
_MOST_MISTAKES = 3
_MOST_CLASSES_IN_A_MATRIX = 30


def report(model: Any, data: Any, y: Any = None, *, title: str = "A backpass model") -> Page:
    """A report on an estimator or a loaded model. Without answers it has no scores or health."""
    fitted = as_fitted(model)
    data = fitted.encoder.read(data)
    if isinstance(fitted, Forecaster):
        template, parts = "forecasts.html", _forecasts(fitted, data)
    elif isinstance(fitted, Embedder):
        template, parts = "pairs.html", _pairs(fitted, data, y)
    else:
        template, parts = "answers.html", _answers(fitted, data, y)
    if curves := fitted.training.get("curves"):
        if isinstance(fitted, Forecaster):  # It is trained on squares, and judged on their roots.
            curves = {**curves, "loss": []}
        parts["learning"] = charts.learning(curves, fitted.training.get("epochs"))
    weights = [each.value for each in fitted.network.parameters().values() if each.trainable]
    size = sum(map(np.count_nonzero, weights))
    return render(template, title=title, model=fitted, weights=size, **parts)


def _forecasts(model: Forecaster, data: Any) -> Parts:
    trial, encoder = model.trial(data, 0), model.encoder
    drawn = [charts.forecasts(data, trial, column) for column in range(len(model.names))]
    origins = data.origins(encoder.window)
    windows = data.windows(origins[:: -(-len(origins) // _ROWS_EXPLAINED)], encoder.window)
    slopes = gradients(None, Subject(model.network, (windows,), None, ()), output=0).values
    effects = np.abs(slopes).mean(0) * windows.std((0, 1))
    lags = charts.lags(encoder.channels, effects, model.names[0])
    return {"score": score_trials(model.names, [trial]), "forecasts": drawn, "lags": lags}


def _pairs(model: Embedder, data: Any, y: Any) -> Parts:
    (x,), identities = model.labelled(data, y)
    distances, same = pair_distances(model.network(x), identities)
    score = score_pairs(distances, same, len(x), model.threshold)
    return {"score": score, "distances": charts.distances(distances, same, score["threshold"])}


def _answers(fitted: FittedModel, data: Any, y: Any) -> Parts:
    """For a model that gives a class or a number."""
    if isinstance(data, Collection):
        outputs = fitted.outputs(data)
        rows: Any = np.random.default_rng(0).permutation(len(data))[:_ROWS_EXPLAINED]
        inputs = fitted.encoder.inputs(data.take(rows))
    else:
        rows, inputs = slice(None), fitted.encoder.inputs(data)
        outputs = fitted.run(inputs)
    if not len(outputs):
        raise DataError("The data has no rows.")

    parts: Parts = {"notes": [], "rows": len(outputs)}
    answers = np.full(outputs.shape[:2], np.nan)
    try:
        truth = fitted.truth(data, y, len(outputs))
    except DataError as error:
        if y is not None:
            raise
        parts["notes"].append(f"There are no scores and no health check. {error}")
    else:
        parts |= _scores(fitted, outputs, truth)
        answers = usable_answers(fitted, truth)

    subject = fitted_subject(fitted, inputs, answers[rows])
    if subject.columns:
        reasons = _meanwhile(_sensitivity, fitted, subject)
        try:
            parts["rules"] = rules(fitted, subject)
        except DataError as error:
            parts["notes"].append(f"There are no rules. {error}")
    else:
        reasons = _meanwhile(_pictures, fitted, data, outputs[:, 0], answers[:, 0])
    with contextlib.suppress(DataError):  # It needs answers.
        parts["health"] = health(fitted, subject)
    return parts | reasons.result()


def _meanwhile(work: Callable[..., Parts], *arguments: Any) -> Future[Parts]:
    """For work that spends its time in LLVM, outside Python. Ctrl-C does not wait for it."""
    thread = ThreadPoolExecutor(1)
    future = thread.submit(work, *arguments)
    thread.shutdown(wait=False)
    return future


def _scores(fitted: FittedModel, outputs: NDArray, truth: EncodedTarget) -> Parts:
    outputs, answers = outputs[truth.present], truth.values[truth.present]
    score = score_outputs(fitted.target, outputs, answers, fitted.baseline)
    parts = {"score": score.with_exceptions(truth.missing, dict(truth.unseen))}
    if fitted.task == "classes":
        return {**parts, "largest_matrix": _MOST_CLASSES_IN_A_MATRIX}
    some = np.random.default_rng(0).permutation(len(answers))[:_ROWS_PLOTTED]
    return {**parts, "residuals": list(map(charts.residuals, outputs[some].T, answers[some].T))}


def _sensitivity(fitted: FittedModel, subject: Subject) -> Parts:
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


def _pictures(
    fitted: FittedModel, data: Collection, probabilities: NDArray, actual: NDArray
) -> Parts:
    """A sample of each of several predicted classes, and the mistakes that it is surest of."""
    said, sureness, labels = probabilities.argmax(1), probabilities.max(1), fitted.classes
    is_wrong = ~np.isnan(actual) & (actual != said)
    surest_first = np.argsort(-sureness, kind="stable")
    mistakes = surest_first[is_wrong[surest_first]][:_MOST_MISTAKES]
    others = np.flatnonzero(~is_wrong)
    examples = others[np.unique(said[others], return_index=True)[1][:_MOST_PICTURES]]
    rows = np.concatenate([examples, mistakes])
    found = saliency(fitted, data.take(rows))

    figures = []
    for row, picture, values in zip(rows, found.pictures, found.values, strict=True):
        caption = f"{labels[said[row]]} ({sureness[row]:.0%})"
        caption += f", not {labels[int(actual[row])]}" if is_wrong[row] else ""
        figures.append((caption, charts.saliency(picture, values), data.names[row]))
    return {"pictures": figures[: len(examples)], "mistakes": figures[len(examples) :]}
