"""The options, the JSON file and the printed table that all commands share."""

import argparse
import fcntl
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

Record = dict[str, Any]


class Results:
    """Records by case and contender. With a path they are kept, and earlier ones are reused."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._records: dict[str, dict[str, Record]] = {}
        if path and path.exists():
            self._records = json.loads(path.read_text())

    def of(self, case: str) -> dict[str, Record]:
        return self._records.get(case, {})

    def add(self, case: str, contender: str, record: Record) -> None:
        self._records.setdefault(case, {})[contender] = record
        if self._path is None:
            return
        # Another run may be filling the same file, so merge into what is there now.
        with self._path.open("a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            stored = json.loads(file.read() or "{}")
            stored.setdefault(case, {})[contender] = record
            file.truncate(0)
            json.dump(stored, file, indent=1)


def make_parser(description: str | None, contenders: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--contenders",
        nargs="*",
        choices=contenders,
        default=list(contenders),
        help="whom to run (default: all); name none to print stored results",
    )
    parser.add_argument(
        "--results",
        type=Path,
        metavar="FILE",
        help="JSON file to store results in; it supplies the contenders that are not run",
    )
    return parser


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a Markdown table, ready for the docs."""
    table = Table(box=box.MARKDOWN)
    for index, title in enumerate(header):
        table.add_column(title, justify="right" if index else "left")
    for row in rows:
        table.add_row(*row)
    Console(width=250, markup=False).print(table)
