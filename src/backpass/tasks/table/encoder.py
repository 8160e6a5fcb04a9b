"""From a raw table to the two arrays that its network takes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import polars as pl

from backpass.data import EncodedTarget, Schema, Table, Target
from backpass.data.chunks import Stream
from backpass.data.columns import NumberColumn
from backpass.data.table import Names
from backpass.errors import DataError
from backpass.graph.tensor import NDArray
from backpass.graph.trace import FLOAT64, INT32
from backpass.nn.inputs import InputSpec


def _exactly(cells: pl.Series) -> NDArray:
    """NumPy holds whole numbers with a gap as floats, which would round a long identifier."""
    return (cells.cast(str) if cells.dtype.is_integer() and cells.has_nulls() else cells).to_numpy()


@dataclass(frozen=True)
class SpelledTable:
    """A table, with the user's word on how its dates and numbers are spelled."""

    table: Table
    date_order: str | None = None
    decimal: str | None = None

    def columns(self, names: Names) -> dict[str, NDArray]:
        """Some columns' cells, as they were read."""
        return {name: _exactly(self.table.column(name)) for name in self.table.find_all(names)}


@dataclass(frozen=True)
class TableEncoder:
    """The network takes float64 numbers, with NaN for a gap, and then int32 category codes."""

    schema: Schema

    @property
    def kind(self) -> str:
        return "table"

    def read(
        self,
        source: Any,
        *,
        header: bool | None = None,
        sheet: str | int | None = None,
        date_order: str | None = None,
        decimal: str | None = None,
    ) -> SpelledTable:
        if isinstance(source, SpelledTable):
            return source
        table = self.schema.read(source, header=header, sheet=sheet)
        return SpelledTable(table, date_order, decimal)

    def read_chunks(
        self,
        source: Any,
        keep: Sequence[str] = (),
        *,
        header: bool | None = None,
        sheet: str | int | None = None,
        date_order: str | None = None,
        decimal: str | None = None,
    ) -> Iterator[SpelledTable]:
        """Like `read`, with a large table in chunks. The columns in `keep` stay as written."""
        if isinstance(source, SpelledTable):
            yield source
            return
        opened = self.schema.open(source, header=header, sheet=sheet)
        for table in [opened] if isinstance(opened, Table) else self._chunks(opened, keep):
            yield SpelledTable(table, date_order, decimal)

    def _chunks(self, stream: Stream, keep: Sequence[str]) -> Iterator[Table]:
        from backpass.data.survey import plain_numbers

        first, matches = stream.first, self.schema.match(stream.first)
        numbers = {matches[x.name] for x in self.schema.columns if isinstance(x, NumberColumn)}
        marks = plain_numbers(first, but_for=[*{*first.names} - numbers, *first.find_all(keep)])
        for _, chunk in stream.chunks(marks):
            if self.schema.match(chunk) != matches:
                raise DataError(
                    f"{chunk.place(0)}: from about here on, other columns are empty than above, "
                    "so they cannot be matched by position. Give the columns as in training."
                )
            yield chunk

    def inputs(self, data: SpelledTable) -> tuple[NDArray, ...]:
        """An array that would have no columns is left out."""
        encoded = self.schema.encode(data.table, date_order=data.date_order, decimal=data.decimal)
        return tuple(array for array in (encoded.numbers, encoded.codes) if array.shape[1])

    def input_specs(self) -> list[InputSpec]:
        features = ((self.schema.number_features, FLOAT64), (self.schema.category_features, INT32))
        return [((len(each),), dtype) for each, dtype in features if each]

    def answers(self, data: SpelledTable, target: Target) -> EncodedTarget:
        return target.encode(data.table, self.schema, decimal=data.decimal)

    def to_json(self) -> dict[str, Any]:
        return {"schema": self.schema.to_json()}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        return cls(Schema.from_json(saved["schema"]))
