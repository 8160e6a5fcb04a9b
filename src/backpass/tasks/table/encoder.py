"""From a raw table to the two arrays that its network takes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from backpass.data import EncodedTarget, Schema, Table, Target
from backpass.data.table import Names
from backpass.graph.tensor import NDArray
from backpass.graph.trace import FLOAT64, INT32
from backpass.nn.module import InputSpec


@dataclass(frozen=True)
class SpelledTable:
    """A table, with the user's word on how its dates and numbers are spelled."""

    table: Table
    date_order: str | None = None
    decimal: str | None = None

    def columns(self, names: Names) -> dict[str, NDArray]:
        """Some columns' cells, as they were read."""
        return {name: self.table.column(name).to_numpy() for name in self.table.find_all(names)}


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
