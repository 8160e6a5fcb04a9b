"""Running an exported model in ONNX Runtime, as a user would."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import polars as pl

import backpass as bp
from backpass import nn
from backpass.graph.tensor import NDArray
from backpass.tasks.series.forecaster import Forecaster


def session(model: Path | bytes) -> Any:
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _cells(column: pl.Series) -> NDArray:
    if column.dtype == pl.String:
        return column.fill_null("").to_numpy()
    numbers = column.dt.epoch("us") / 1e6 if column.dtype.is_temporal() else column
    return numbers.cast(pl.Float64).to_numpy()


def run(runtime: Any, model: Any, data: Any) -> list[NDArray]:
    names = [each.name for each in runtime.get_inputs()]
    if isinstance(model, Forecaster):
        series, encoder = model.encoder.read(data), model.encoder
        history, future = np.split(series.values[None], [series.end], 1)
        ahead = future[:, : encoder.horizon, series.forecast :]
        arrays = [history[:, -encoder.window :], ahead][: len(names)]
    elif isinstance(data, pl.DataFrame):
        arrays = [_cells(data[name]) for name in names]
    elif isinstance(model, nn.Module):
        arrays = list(data)
    else:
        arrays = list(model.encoder.inputs(model.encoder.read(data)))
    kinds = {"tensor(float)": np.float32, "tensor(double)": np.float64}
    feed = {
        wanted.name: np.asarray(array, kinds.get(wanted.type))
        for wanted, array in zip(runtime.get_inputs(), arrays, strict=True)
    }
    return list(runtime.run(None, feed))


def expected(model: Any, data: Any) -> list[NDArray]:
    """backpass's own answers, in the order of the exported outputs."""
    if isinstance(model, nn.Module):
        return [model(*data)]
    answers = model.predict(data)
    if model.use is not None:
        return [answers[None] if isinstance(model, Forecaster) else answers]
    columns = list(answers.T) if answers.ndim == 2 else [answers]
    if model.task != "classes":
        return columns
    shares = model.predict_proba(data)
    pairs = zip(columns, shares if isinstance(shares, list) else [shares], strict=True)
    return [each for pair in pairs for each in pair]


def largest_difference(model: Any, data: Any, path: Path) -> float:
    """A label that differs counts as 1."""
    bp.export_onnx(model, path)
    worst = 0.0
    for got, wanted in zip(run(session(path), model, data), expected(model, data), strict=True):
        assert got.shape == wanted.shape
        differences = abs(got - wanted) if wanted.dtype.kind == "f" else got != wanted
        worst = float(np.max(differences.astype(float), initial=worst))
    return worst
