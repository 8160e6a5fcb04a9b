"""The record of one `train` call."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass
class History:
    """Learning curves, with one entry for each epoch.

    Attributes:
        loss: The mean loss of the training samples, each as it was when its batch was used.
            The optimiser's penalties are not included.
        validation_loss: The mean loss of the validation samples at the end of the epoch.
        stopped_early: Whether `patience` or a callback ended the training.
    """

    loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    stopped_early: bool = False

    @property
    def epochs(self) -> int:
        return len(self.loss)

    @property
    def best_epoch(self) -> int | None:
        """The epoch, counted from 1, with the lowest validation loss."""
        finite = [loss for loss in self.validation_loss if loss < float("inf")]
        return self.validation_loss.index(min(finite)) + 1 if finite else None
