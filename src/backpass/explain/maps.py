"""Saliency: which parts of an image, a spectrogram or a sequence decided the output."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from backpass.errors import SettingError
from backpass.explain.anatomy import Anatomy
from backpass.explain.outputs import output_weights
from backpass.explain.sensitivity import chosen_rows, float_input, mean_gradient
from backpass.explain.subject import Subject
from backpass.graph.tensor import NDArray, Tensor

_ROWS_AVERAGED = 256


@dataclass(frozen=True)
class Saliency:
    """
    Attributes:
        pictures: The inputs; for a sound model, its log mel bands as (rows, frames, bands).
        values: Each point's share of the output, with an image's channels summed.
    """

    pictures: NDArray
    values: NDArray


def saliency(model: Any, data: Any, *, rows: Any = None, output: Any = None) -> Saliency:
    """Integrated gradients from a blank picture, at the data's mean level in each channel or band.

    The arguments are those of `gradients`.
    """
    everything, subject = chosen_rows(model, data, rows)
    if len(subject.inputs) > 1 or (subject.fitted is not None and subject.columns):
        raise SettingError(
            "Saliency needs one array of inputs. For a table, use integrated_gradients."
        )
    anatomy = Anatomy(subject.network, subject.inputs)
    node = _picture(anatomy, subject)
    draw = anatomy.piece(anatomy.inputs, [node])
    (pictures,), (usual,) = draw(*subject.inputs), draw(*everything.sample(_ROWS_AVERAGED).inputs)
    level = usual.mean(tuple(range(usual.ndim - 1)) if usual.ndim > 2 else None)
    blank = np.broadcast_to(level, pictures[:1].shape)
    weights = output_weights(subject, output)
    (slopes,) = mean_gradient(anatomy, [node], (blank,), subject.inputs, weights)
    values = slopes * (pictures - blank)
    return Saliency(pictures, values.sum(-1) if values.ndim == 4 else values)


def _picture(anatomy: Anatomy, subject: Subject) -> Tensor:
    if subject.fitted is None or subject.fitted.encoder.kind != "sound":
        return float_input(anatomy)
    fixed = anatomy.after(anatomy.inputs) - anatomy.trained()
    return [node for node in anatomy.nodes if node.op.name == "log" and node in fixed][-1]
