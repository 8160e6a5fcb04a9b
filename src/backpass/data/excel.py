"""Read one sheet of a workbook into a grid of cells."""

import io

import numpy as np
import polars as pl

from backpass.data.layout import Grid
from backpass.data.wording import nearest, quote, quote_all
from backpass.errors import DataError
from backpass.extras import import_extra


def read_sheet(data: bytes, source: str, sheet: str | int | None) -> Grid:
    """The named sheet, or else the first visible one that holds a table."""
    calamine = import_extra("python_calamine", "excel", f"Reading {source}")
    try:
        workbook = calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
        if sheet is None:
            candidates = [
                about.name
                for about in workbook.sheets_metadata
                if about.visible == calamine.SheetVisibleEnum.Visible
                and about.typ == calamine.SheetTypeEnum.WorkSheet
            ]
        else:
            candidates = [_find_sheet(workbook.sheet_names, str(sheet), source)]
        chosen = None
        for name in candidates:
            candidate = workbook.get_sheet_by_name(name, load_merged_cells=False)
            if min(candidate.height, candidate.width) > 1:
                chosen = candidate
                break
            if candidate.height and chosen is None:
                chosen = candidate  # Perhaps only a cover note.
        if chosen is None:
            raise DataError(f"{source} has nothing in its sheet {quote_all(candidates)}.")
        rows = chosen.to_python(skip_empty_area=False, preserve_errors=True)
    except calamine.CalamineError as error:
        raise DataError(f"{source} cannot be read as a workbook: {error}") from None

    notes = []
    if len(workbook.sheet_names) > 1:
        source = f"{source}, sheet {quote(chosen.name)}"
        if sheet is None:
            notes.append(
                f"Sheet {quote(chosen.name)} was read, of {quote_all(workbook.sheet_names)}. "
                "Choose another with --sheet."
            )
    columns = enumerate(zip(*rows, strict=True))
    texts = (pl.Series(str(at), list(map(_as_text, cells)), pl.String) for at, cells in columns)
    cells = pl.DataFrame(list(texts))
    lines = np.arange(1, cells.height + 1)
    return Grid(source, "sheet", cells, lines, np.full(cells.height, cells.width), None, (*notes,))


def _find_sheet(names: list[str], wanted: str, source: str) -> str:
    for name in names:
        if name.casefold() == wanted.casefold():
            return name
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    raise DataError(f"{source} has no sheet {quote(wanted)}. {nearest(wanted, names)}")


def _as_text(cell: object) -> str | None:
    """A cell as a CSV file would hold it. A workbook stores the label 1 as 1.0."""
    if isinstance(cell, str):
        return cell or None
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return str(getattr(cell, "value", cell))  # An error cell keeps its text, such as #REF!.
