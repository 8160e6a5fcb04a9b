"""A finished page, and the templates that make one. Whatever they are given stays text."""

from __future__ import annotations

import html
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape

from backpass.files import write_atomically
from backpass.formats.model_file import PathLike
from backpass.printing import visible

_SCRIPTS = re.compile(r"\^\{([^}]*)\}_\{([^}]*)\}|\^\{([^}]*)\}|_\{([^}]*)\}")


def maths(text: str) -> Markup:
    """`w^{2}_{11}` with its indices raised and lowered."""

    def scripts(found: re.Match[str]) -> str:
        if found[1] is not None:
            return f'<span class="both"><sup>{found[1]}</sup><sub>{found[2]}</sub></span>'
        return f"<sup>{found[3]}</sup>" if found[3] is not None else f"<sub>{found[4]}</sub>"

    return Markup(_SCRIPTS.sub(scripts, str(escape(text))))


def svg_maths(text: str) -> Markup:
    """`maths` for a name in a drawing, whose indices come last."""

    def scripts(found: re.Match[str]) -> str:
        upper, lower = found[1] or found[3], found[2] or found[4]
        raised = f'<tspan class="index" dy="-7">{upper}</tspan>' if upper else ""
        shift = f'dx="{-7 * len(upper)}" dy="12"' if upper else 'dy="5"'
        return raised + (f'<tspan class="index" {shift}>{lower}</tspan>' if lower else "")

    return Markup(_SCRIPTS.sub(scripts, str(escape(text))))


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: visible(value) if type(value) is str else value,
)
_templates.filters.update(maths=maths, svg_maths=svg_maths)


@dataclass(frozen=True, repr=False)
class Page:
    """It shows itself in a notebook."""

    html: str

    def save(self, path: PathLike) -> None:
        write_atomically(Path(path).expanduser(), self.html.encode())

    def _repr_html_(self) -> str:
        frame = 'sandbox="allow-scripts" style="width:100%;height:760px;border:0"'
        return f'<iframe {frame} srcdoc="{html.escape(self.html)}"></iframe>'


def render(template: str, **values: Any) -> Page:
    return Page(_templates.get_template(template).render(values))
