"""The progress bar, on standard error."""

from __future__ import annotations

import sys
import time
from typing import TYPE_CHECKING

from backpass.train.history import History

if TYPE_CHECKING:
    from rich.progress import Progress

_SECONDS_BETWEEN_DRAWS = 0.2


class ProgressBar:
    """With `show=None` it appears only on a terminal or in a notebook, once training takes time."""

    def __init__(self, show: bool | None, epochs: int, history: History) -> None:
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self._show = watched if show is None else show
        self._next_draw = time.monotonic() + (0 if show else _SECONDS_BETWEEN_DRAWS)
        self._epochs, self._history = epochs, history
        self._bar: Progress | None = None

    def update(self, epochs_done: float) -> None:
        if self._show and time.monotonic() >= self._next_draw:
            self._draw(epochs_done)
            self._next_draw = time.monotonic() + _SECONDS_BETWEEN_DRAWS

    def close(self) -> None:
        if self._bar is not None:
            self._draw(self._history.epochs)
            self._bar.stop()

    def _draw(self, epochs_done: float) -> None:
        if self._bar is None:
            from rich.console import Console
            from rich.progress import Progress

            # No drawing thread: it would take a core from the training.
            self._bar = Progress(console=Console(stderr=True), auto_refresh=False)
            self._bar.add_task("", total=self._epochs)
            self._bar.start()
        curves = (("loss", self._history.loss), ("validation", self._history.validation_loss))
        text = f"epoch {int(epochs_done)}/{self._epochs}"
        text += "".join(f"  {name} {curve[-1]:.4g}" for name, curve in curves if curve)
        self._bar.update(
            self._bar.task_ids[0], completed=epochs_done, description=text, refresh=True
        )
