"""Results that print as a table in a terminal, and show as one in a notebook."""

from __future__ import annotations

import html
import io
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from backpass.graph.tensor import NDArray

Rows = Sequence[Sequence[str]]

_MOST_ENTRIES_LISTED = 6


class Tabular(ABC):
    @abstractmethod
    def table(self) -> tuple[Sequence[str], Rows]:
        """The header and the rows."""

    def remarks(self) -> list[str]:
        """Sentences that follow the table."""
        return []

    def __repr__(self) -> str:
        from rich import box
        from rich.console import Console
        from rich.table import Table
        from rich.text import Text

        header, rows = self.table()
        table = Table(*map(visible, header), box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for row in rows:
            table.add_row(*(Text(visible(cell)) for cell in row))
        drawn = io.StringIO()
        Console(
            file=drawn, width=10_000, markup=False, color_system=None, force_jupyter=False
        ).print(table)
        lines = [line.rstrip() for line in drawn.getvalue().splitlines()]
        return "\n".join([*lines, *map(visible, self.remarks())])

    def _repr_html_(self) -> str:
        def line(tag: str, cells: Sequence[str]) -> str:
            return "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells)

        header, rows = self.table()
        lines = [line("th", header), *(line("td", row) for row in rows)]
        return f"<table><tr>{'</tr><tr>'.join(lines)}</tr></table>{line('p', self.remarks())}"


def visible(text: str) -> str:
    """Control characters are spelled out, so that no terminal or page obeys them."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def listed(values: NDArray) -> str:
    """The first few entries, and the size of them all if there are more."""
    first = " ".join(f"{value: .6g}" for value in values.flat[:_MOST_ENTRIES_LISTED])
    if values.size <= _MOST_ENTRIES_LISTED:
        return first
    return f"{first} ... (root mean square {root_mean_square(values):.3g})"


def root_mean_square(values: NDArray) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))
