"""Naming the rows of a database."""

import os
from dataclasses import dataclass

from backpass.passwords import without_passwords


@dataclass(frozen=True, repr=False)
class Query:
    """Rows in a database, to give wherever a table's path would go.

    Attributes:
        database: A SQLite file, or an address such as `postgresql://user@host/name`.
        sql: A SELECT, or the name of a table. A database with one table needs neither.
    """

    database: str | os.PathLike[str]
    sql: str | None = None

    @property
    def address(self) -> str:
        return os.fspath(self.database)

    def __repr__(self) -> str:
        return f"Query({without_passwords(self.address)!r}, {self.sql!r})"
