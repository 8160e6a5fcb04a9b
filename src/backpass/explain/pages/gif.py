"""The walk as an animation, for slides."""

from __future__ import annotations

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from PIL import Image

from backpass.explain.pages.charts import style
from backpass.explain.pages.frames import Frame
from backpass.explain.pages.scene import COLOURS, RADIUS, Label, Scene, Stage

_MILLISECONDS_A_STEP = 3500
_INCHES, _DRAWING = (12.0, 6.0), (0.01, 0.02, 0.52, 0.84)
_TEXT_LEFT = 0.55
_MOST_LINES = 13


def as_gif(stage: Stage, steps: Sequence[tuple[Frame, Scene]]) -> bytes:
    with style():
        first, *rest = (_picture(stage, *step) for step in steps)
    file = io.BytesIO()
    first.save(
        file, "GIF", save_all=True, append_images=rest, duration=_MILLISECONDS_A_STEP, loop=0
    )
    return file.getvalue()


def _maths(text: str) -> str:
    return "$\\mathregular{" + text.replace(" ", "\\ ") + "}$"


def _picture(stage: Stage, frame: Frame, scene: Scene) -> Image.Image:
    figure, tone = Figure(_INCHES, dpi=100), COLOURS[scene.tone]
    canvas = FigureCanvasAgg(figure)
    figure.text(0.03, 0.91, frame.title, size=21, weight="bold", color=tone)
    _draw(figure.add_axes(_DRAWING), stage, scene)
    lines = [" = ".join(filter(None, (x.name, x.working, x.result))) for x in frame.lines]
    lines = lines if len(lines) <= _MOST_LINES else [*lines[: _MOST_LINES - 3], "…", *lines[-2:]]
    written = [(law, 14, tone) for law in frame.laws] + [(x, 11.5, COLOURS["ink"]) for x in lines]
    pitch = min(0.085, 0.78 / len(written))
    for at, (text, size, colour) in enumerate(written):
        place = _TEXT_LEFT, 0.79 - pitch * at
        drawn = figure.text(*place, _maths(text), size=size, color=colour, parse_math=True)
        room = (0.99 - _TEXT_LEFT) * figure.bbox.width
        drawn.set_fontsize(size * min(room / drawn.get_window_extent().width, 1))
    canvas.draw()  # type: ignore[no-untyped-call]
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")  # type: ignore[no-untyped-call]


def _draw(axes: Axes, stage: Stage, scene: Scene) -> None:
    axes.set(xlim=(0, stage.width), ylim=(stage.height, 0), aspect="equal")
    axes.set_axis_off()
    points = 72 * min(
        _INCHES[0] * _DRAWING[2] / stage.width, _INCHES[1] * _DRAWING[3] / stage.height
    )

    def write(label: Label, boxed: bool = False) -> None:
        axes.text(
            *label.at,
            _maths(label.text) if label.is_name else label.text,
            size=15 * points,
            color=COLOURS[label.tone],
            ha="center",
            va="center",
            parse_math=label.is_name,
            bbox={"facecolor": "white", "linewidth": 0, "pad": 1} if boxed else None,
        )

    for edge in scene.edges:
        xs, ys = zip(edge.start, edge.end, strict=True)
        look = {"linewidth": edge.width * points, "alpha": 1 if edge.active else 0.25}
        axes.plot(xs, ys, color=COLOURS[edge.tone], **look)  # type: ignore[arg-type]
        if edge.label is not None:
            write(edge.label, boxed=True)
    for centre, active in scene.units:
        outline = COLOURS[scene.tone if active else "faint"]
        axes.add_patch(
            Circle(
                centre, RADIUS, fill=False, color=outline, linewidth=(4 if active else 1.5) * points
            )
        )
    for label in scene.labels:
        write(label)
