"""Find a schema's columns in a table that may have other, fewer or unnamed ones."""

from collections.abc import Sequence

from backpass.data.columns import Column, UnusedColumn
from backpass.data.table import Table
from backpass.data.wording import counted, nearest, quote, quote_all
from backpass.errors import DataError


def match_columns(columns: Sequence[Column], named: bool, table: Table) -> dict[str, str]:
    """The table's name for each of `columns` that it has. All that give features are there."""
    needed = [column.name for column in columns if not isinstance(column, UnusedColumn)]
    inputs = {column.name for column in columns if not _is_target(column)}
    # A frame's columns 2, 0, 1 are the numbered columns of training, reordered.
    is_reordered = set(table.names) in (inputs, {column.name for column in columns})
    if table.named and (named or is_reordered):
        return _by_name(columns, needed, table)
    return _by_position(columns, table)


def _is_target(column: Column) -> bool:
    return isinstance(column, UnusedColumn) and column.is_target


def _is_blank(column: Column) -> bool:
    return isinstance(column, UnusedColumn) and column.is_blank


def _by_name(columns: Sequence[Column], needed: list[str], table: Table) -> dict[str, str]:
    # Where training had both `x` and `X`, one must not stand in for the other.
    exact = {column.name for column in columns if column.name in table.positions}
    matches = {}
    for column in columns:
        found = table.lookup(column.name)
        if found is not None and (found == column.name or found not in exact):
            matches[column.name] = found

    absent = [name for name in needed if name not in matches]
    if absent:
        spare = [name for name in table.names if name not in matches.values()]
        others = f" Also absent: {quote_all(absent[1:])}." if len(absent) > 1 else ""
        raise DataError(
            f"{table.source} has no column {quote(absent[0])}, which the model needs. "
            f"{nearest(absent[0], spare or table.names)}{others}"
        )
    return matches


def _by_position(columns: Sequence[Column], table: Table) -> dict[str, str]:
    inputs = [column for column in columns if not _is_target(column)]
    layouts = [list(columns), inputs]
    layouts += [[column for column in layout if not _is_blank(column)] for layout in layouts]

    def fit(names: Sequence[str]) -> dict[str, str] | None:
        for layout in layouts:
            if len(layout) != len(names):
                continue
            pairs = list(zip(layout, names, strict=True))
            is_file = table.origin in ("text", "sheet")
            if not is_file or all(
                table.is_blank(name) for known, name in pairs if _is_blank(known)
            ):
                return {known.name: name for known, name in pairs}
        return None

    matches = fit(table.names)
    if matches is None and table.origin in ("text", "sheet"):
        matches = fit([name for name in table.names if not table.is_blank(name)])
    if matches is not None:
        return matches
    with_target = f", or {len(columns)} with the target" if len(inputs) < len(columns) else ""
    raise DataError(
        f"{table.source} has {counted(len(table.names), 'column')}, but the model expects "
        f"{len(inputs)}{with_target}. Without names on both sides columns match by position, "
        "so give them as in training."
    )
