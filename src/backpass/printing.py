"""Text for people to read, in which a user's own words can do no harm."""

import io
from collections.abc import Iterable, Sequence

_RULE_UNDER_THE_HEADER = "    \n    \n -- \n    \n    \n    \n    \n    \n"


def visible(text: str) -> str:
    """Control characters are spelled out, so that no terminal or page obeys them."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def table_lines(
    header: Sequence[object], rows: Iterable[Sequence[object]], text_columns: int
) -> list[str]:
    """The first columns hold text, and the others figures. No cell is taken as markup."""
    from rich.box import Box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=Box(_RULE_UNDER_THE_HEADER), show_edge=False, pad_edge=False)
    for at, name in enumerate(header):
        table.add_column(Text(visible(str(name))), justify="left" if at < text_columns else "right")
    for row in rows:
        table.add_row(*(Text(visible(str(cell))) for cell in row))
    drawn = io.StringIO()
    # Fitting a narrow terminal would cut digits off.
    Console(file=drawn, width=10_000, color_system=None, force_jupyter=False).print(table)
    return [line.rstrip() for line in drawn.getvalue().splitlines()]
