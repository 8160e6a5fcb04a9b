"""The walk through one step of backpropagation, as a page or a GIF."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup

from backpass.explain.lessons import Lesson, make_lesson
from backpass.explain.pages import charts
from backpass.explain.pages.frames import Script
from backpass.explain.pages.gif import as_gif
from backpass.explain.pages.page import Page, render
from backpass.explain.pages.scene import COLOURS, RADIUS, Stage
from backpass.explain.subject import Loss
from backpass.files import write_atomically
from backpass.formats.model_file import PathLike

_MOST_UPDATES_MARKED = 10


class Walk:
    """It shows itself in a notebook."""

    def __init__(self, lesson: Lesson) -> None:
        self._script = Script(lesson)
        self._stage, frames = Stage(self._script), self._script.frames()
        self._steps = list(zip(frames, self._stage.scenes(frames), strict=True))

    @cached_property
    def page(self) -> Page:
        return render(
            "walk.html",
            title=self._script.lesson.title,
            steps=self._steps,
            stage=self._stage,
            chains=self._stage.chains(),
            charts=self._charts(),
            colours=COLOURS,
            radius=RADIUS,
        )

    def save(self, path: PathLike) -> None:
        """Write the page; or an animation, if the name ends in `.gif`."""
        if Path(path).suffix.lower() == ".gif":
            write_atomically(Path(path).expanduser(), as_gif(self._stage, self._steps))
        else:
            self.page.save(path)

    def _repr_html_(self) -> str:
        return self.page._repr_html_()

    def _charts(self) -> dict[str, Markup]:
        """By the kind of step that they go with."""
        script = self._script
        if sum(each.size for each in script.whole.gradients.values()) > 1:
            return {"training": charts.costs([*script.costs, script.trained_step.cost])}
        counts = range(min(script.lesson.updates, _MOST_UPDATES_MARKED) + 1)
        steps = [script.lesson.trained(count)[0].step() for count in counts]
        visited = np.array([(step.layers[0].weight.item(), step.cost) for step in steps])
        start, reach = visited[0, 0], visited[-1, 0] - visited[0, 0] or 1
        moves = np.linspace(-0.25, 2.25, 51) * reach
        changes = [script.whole.nudge(0, (0, 0), by, what="weight").actual for by in moves]
        curve = np.column_stack([start + moves, script.whole.cost + np.array(changes)])
        slope = script.whole.layers[0].weight_gradient.item()
        shown = {"gradient": 1, "update": 2, "training": len(visited)}
        return {
            kind: charts.parabola(curve, visited[:count], slope) for kind, count in shown.items()
        }


def show(
    model: Any = None,
    x: Any = None,
    y: Any = None,
    loss: Loss | None = None,
    *,
    sizes: Sequence[int] | None = None,
    activations: Sequence[str] | None = None,
    row: int = 0,
    rate: float | None = None,
    seed: int = 0,
) -> Walk:
    """Walk forward, backward and through the update. The model itself is not changed.

    Args:
        model: A network, estimator or loaded model; or the name of an example: mazur (the
            default), xor, small, deep, neuron or rnn.
        x, y, loss: One sample for a network. For the others, raw data, of which `row` is used.
        sizes, activations: In place of `model`: a new network, such as `[3, 4, 2]` and `["tanh"]`.
        rate: The learning rate; by default one that does not overshoot.
        seed: Decides a new network's weights, and a sample that is not given.
    """
    lesson = make_lesson(
        model, x, y, loss, sizes=sizes, activations=activations, row=row, rate=rate, seed=seed
    )
    return Walk(lesson)
