"""Choosing which of a model's outputs to explain, and naming it."""

from __future__ import annotations

from typing import Any

import numpy as np

from backpass.errors import SettingError
from backpass.explain.subject import Subject
from backpass.graph.tensor import NDArray


def output_weights(subject: Subject, output: Any, outputs: NDArray | None = None) -> NDArray:
    """An array like the outputs, with a 1 in each row at the one that is to be explained."""
    outputs = subject.outputs() if outputs is None else outputs
    flat = outputs.reshape(len(outputs), -1)
    if output is not None:
        chosen = np.full(len(flat), output_position(subject, output, flat.shape[1]))
    elif subject.fitted is None:
        chosen = flat.argmax(1)
    elif subject.fitted.task == "classes":
        chosen = outputs[:, 0].argmax(1)
    else:
        chosen = np.zeros(len(flat), int)
    weights = np.zeros_like(flat)
    weights[np.arange(len(flat)), chosen] = 1
    return weights.reshape(outputs.shape)


def output_position(subject: Subject, output: Any, width: int) -> int:
    """Where an output lies in a flattened row. With several targets a class is (target, label)."""
    choices = output_choices(subject, width)
    for choice, position in choices.items():
        if choice == output or str(choice) == str(output):
            return position
    shown = ", ".join(map(repr, list(choices)[:12]))
    raise SettingError(f"The model has no output {output!r}. It has {shown}.")


def output_choices(subject: Subject, width: int) -> dict[Any, int]:
    if subject.fitted is None:
        return {position: position for position in range(width)}
    target = subject.fitted.target
    if target.task == "numbers":
        return {name: position for position, name in enumerate(target.names)}
    stride = width // len(target.names)
    return {
        label if len(target.names) == 1 else (name, label): at * stride + position
        for at, (name, labels) in enumerate(zip(target.names, target.classes, strict=True))
        for position, label in enumerate(labels.tolist())
    }
