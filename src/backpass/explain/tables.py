"""Results that print as a table in a terminal, and show as one in a notebook."""

from __future__ import annotations

import html
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from backpass.graph.tensor import NDArray
from backpass.printing import table_lines, visible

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
        header, rows = self.table()
        return "\n".join([*table_lines(header, rows, len(header)), *map(visible, self.remarks())])

    def _repr_html_(self) -> str:
        def line(tag: str, cells: Sequence[str]) -> str:
            return "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells)

        header, rows = self.table()
        lines = [line("th", header), *(line("td", row) for row in rows)]
        return f"<table><tr>{'</tr><tr>'.join(lines)}</tr></table>{line('p', self.remarks())}"


def listed(values: NDArray) -> str:
    """The first few entries, and the size of them all if there are more."""
    first = " ".join(f"{value: .6g}" for value in values.flat[:_MOST_ENTRIES_LISTED])
    if values.size <= _MOST_ENTRIES_LISTED:
        return first
    size = np.sqrt(np.mean(np.square(values, dtype=np.float64)))
    return f"{first} ... (root mean square {size:.3g})"
