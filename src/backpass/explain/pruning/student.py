"""One plain network that learns to give the answers of a table model's ensemble."""

from __future__ import annotations

import numpy as np

from backpass import nn
from backpass.explain.subject import Subject
from backpass.tasks.heads import make_head
from backpass.tasks.table.features import Features
from backpass.tasks.table.networks import Single, TableNetwork, dense_network

_RAMPS = 8
_MOST_RAMPS = 256


def make_student(teacher: Subject, widths: tuple[int, ...], seed: int) -> nn.Module:
    """An untrained network with the teacher's inputs and outputs."""
    fitted, weights = teacher.fitted, np.ones(len(teacher))
    assert fitted is not None and teacher.answers is not None
    counts = [len(column.categories) for column in teacher.columns if column.categories]
    ramps = min(_RAMPS, _MOST_RAMPS // teacher.inputs[0].shape[1])
    features = Features(teacher.inputs, weights, counts, ramps=ramps)
    answers = teacher.answers.astype(int) if fitted.task == "classes" else teacher.answers
    head = make_head(fitted.target, answers, weights, None)
    body = dense_network(features.width, widths, head.width).initialize(seed)
    for parameter in body.parameters().values():
        parameter.assign(np.where(parameter.value == 0, 1e-3, parameter.value))  # 0 means pruned.
    return TableNetwork(features, Single(body, head.width), head)
