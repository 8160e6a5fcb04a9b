"""Smaller networks that learn to give the answers of a default model."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import cast

import numpy as np

from backpass import losses, nn, optim
from backpass.explain.pruning.units import hidden_widths
from backpass.explain.subject import Subject
from backpass.tasks.heads import make_head
from backpass.tasks.media.encoder import MediaEncoder
from backpass.tasks.media.problem import MediaNetwork
from backpass.tasks.media.recipe import find_recipe
from backpass.tasks.media.settings import MediaSettings
from backpass.tasks.table.features import Features
from backpass.tasks.table.networks import Single, TableNetwork, dense_network
from backpass.tasks.table.recipe import RAMPS
from backpass.train.trainer import Trainer

_MOST_RAMPS = 256


def table_student(teacher: Subject, widths: tuple[int, ...], seed: int) -> nn.Module:
    """An untrained network with the teacher's inputs and outputs."""
    fitted, weights = teacher.fitted, np.ones(len(teacher))
    assert fitted is not None and teacher.answers is not None
    counts = [len(column.categories) for column in teacher.columns if column.categories]
    # With fewer ramps than the default model, a student cannot copy its narrow steps.
    ramps = min(RAMPS, _MOST_RAMPS // teacher.inputs[0].shape[1])
    features = Features(teacher.inputs, weights, counts, ramps=ramps)
    answers = teacher.answers.astype(int) if fitted.task == "classes" else teacher.answers
    head = make_head(fitted.target, answers, weights, None)
    body = dense_network(features.width, widths, head.width).initialize(seed)
    for parameter in body.parameters().values():
        parameter.assign(np.where(parameter.value == 0, 1e-3, parameter.value))  # 0 means pruned.
    return TableNetwork(features, Single(body, head.width), head)


def media_student(teacher: Subject, share: float, seed: int) -> nn.Module:
    """The teacher's recipe with a share of the units in each hidden layer, trained."""
    fitted = teacher.fitted
    assert fitted is not None and teacher.answers is not None
    widths = [math.ceil(share * x) for x in hidden_widths(teacher.network, teacher.inputs)]
    facts = fitted.training
    settings = MediaSettings(facts["recipe"], widths, flip=facts.get("flip"), seed=seed)
    recipe = find_recipe(fitted.encoder.kind, settings.recipe)
    front = cast(MediaEncoder, fitted.encoder).front()
    plan = recipe.plan(len(teacher), settings)

    batches = math.ceil(len(teacher) / plan.batch_size)
    rows = np.resize(np.arange(len(teacher)), batches * plan.batch_size)
    samples = teacher.inputs[0] if front is None else front(teacher.inputs[0])
    head = make_head(fitted.target, teacher.answers.astype(int), np.ones(len(teacher)), None)
    body = recipe.network(samples, head.width, settings)
    optimizer = replace(plan.optimizer, schedule=optim.linear_decay(plan.epochs * batches))
    loss, answers = losses.softmax_cross_entropy, teacher.outputs()[rows, 0].clip(0, 1)
    trainer = Trainer(body, loss, optimizer, batch_size=plan.batch_size, seed=seed, progress=False)
    trainer.train(samples[rows], answers, plan.epochs)
    return MediaNetwork(front, body, head)
