"""From a batch of data to one loss for each sample."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from backpass.errors import DataError, SettingError, ShapeError
from backpass.graph.elementwise import FLOATS, promote, where
from backpass.graph.tensor import Tensor
from backpass.nn.inputs import as_network_input
from backpass.nn.module import Module
from backpass.train.padding import model_loss


@dataclass(frozen=True)
class Objective:
    """What a trainer minimises: `loss(model(x), y)`, or the user's own `custom(model, batch)`."""

    model: Module
    loss: Callable[..., Any] | None
    custom: Callable[..., Any] | None
    needs_each: str | None = None
    """An option in use that one value for the whole batch would not serve."""

    def __post_init__(self) -> None:
        if callable(self.loss) == callable(self.custom):
            raise SettingError(
                "A Trainer needs either a loss, such as loss=losses.softmax_cross_entropy, "
                "or an objective(model, batch) function."
            )

    def __call__(self, batch: Sequence[Tensor], inputs: int, weighted: bool) -> Tensor:
        """One weighted loss for each sample, or one for the whole batch."""
        dtype = self.model.dtype
        x = [as_network_input(each, dtype) for each in batch[:inputs]]
        y = batch[inputs : len(batch) - weighted]
        if self.custom is not None:
            result = self.custom(self.model, (*x, *y))
        elif self.loss is not None and y:
            result = model_loss(self.model, self.loss, x, y[0] if len(y) == 1 else tuple(y))
        else:
            raise DataError("y is missing: the loss needs targets. Call train(x, y).")
        if isinstance(result, tuple | list | dict):
            raise ShapeError(
                f"A loss must return one array, not a {type(result).__name__}. Add its parts up."
            )
        (losses,) = promote([result], FLOATS)
        rows = batch[0].shape[0]
        if losses.shape == ():
            if option := "sample_weight" if weighted else self.needs_each:
                raise ShapeError(
                    f"{option} needs one loss for each sample, but this loss gave one for the "
                    "whole batch. Leave out its last sum or mean over the samples."
                )
            return losses
        if losses.shape not in ((rows,), (rows, 1)):
            raise ShapeError(
                f"A loss must give one value for each sample, shape ({rows},), but this one gave "
                f"shape {losses.shape}. Sum over each sample's outputs with bp.sum(..., axis=-1)."
            )
        losses = losses.reshape(rows)
        return where(batch[-1] > 0, losses * batch[-1], 0) if weighted else losses  # type: ignore[no-any-return]
