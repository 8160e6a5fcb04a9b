"""What the encoders of images and of sounds have in common."""

from __future__ import annotations

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import polars as pl

from backpass.data import EncodedTarget, Table, Target, label_file
from backpass.data.folders import Collection, compile_pattern
from backpass.data.frames import from_polars, read_targets
from backpass.data.saved import VERSION, reading_saved
from backpass.data.wording import option, quote
from backpass.errors import DataError, SettingError
from backpass.graph.tensor import NDArray
from backpass.nn.inputs import InputSpec
from backpass.nn.module import Module

if TYPE_CHECKING:
    from backpass.tasks.media.settings import MediaSettings

_NUMBERS_A_CHUNK = 1 << 21


@dataclass(frozen=True, kw_only=True)
class MediaEncoder(ABC):
    """Its fields are saved in model files: add to them with a default, and never change one."""

    kind: ClassVar[str]
    steps: ClassVar[str]
    """What `inputs` does, in words, for whoever reads the file."""
    pattern: str | None = None
    """Where a file's name holds its label. Without one, the subfolder is the label."""

    @staticmethod
    @abstractmethod
    def collect(source: Any) -> Collection: ...

    @classmethod
    @abstractmethod
    def infer(
        cls, data: Collection, settings: MediaSettings, pattern: str | None
    ) -> tuple[Self, Collection]:
        """The encoder that suits this data, and the data decoded, so that it is read only once."""

    @abstractmethod
    def inputs(self, data: Collection) -> tuple[NDArray, ...]: ...

    @abstractmethod
    def input_specs(self) -> list[InputSpec]: ...

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def is_valid(self) -> bool:
        """Whether fields that came from a file are within the limits."""

    def front(self) -> Module | None:
        """The first part of the network, where that has nothing to learn."""
        return None

    def read(self, source: Any, **options: Any) -> Collection:
        if options:
            raise SettingError(
                f"{option(next(iter(options)))} is for tables, and this model takes {self.kind}s."
            )
        return self.collect(source)

    def read_chunks(self, source: Any, keep: Any = (), **options: Any) -> Iterator[Collection]:
        """Few enough samples at a time that their arrays take little memory."""
        numbers = math.prod(self.input_specs()[0][0])
        return self.read(source, **options).chunks(max(_NUMBERS_A_CHUNK // numbers, 1))

    def answers(self, data: Collection, target: Target) -> EncodedTarget:
        return target.encode_values(label_table(data, self.pattern))

    def to_json(self) -> dict[str, Any]:
        return {"version": VERSION, **dataclasses.asdict(self), "steps": self.steps}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        with reading_saved(saved, f"description of its {cls.kind}s"):
            encoder = cls(
                **{key: saved[key] for key in saved.keys() - {"kind", "version", "steps"}}
            )
            if encoder.pattern is not None:
                compile_pattern(encoder.pattern)
            if not encoder.is_valid():
                raise ValueError("a field is out of range")
            return encoder


def label_table(data: Collection, pattern: str | None) -> Table:
    labels: Sequence[Any] = data.classes(pattern)
    if _are_all_none(labels) and _are_all_none((data.whole or data).classes(pattern)):
        if pattern is not None:
            raise DataError(f"No name in {data.source} fits {quote(pattern)}: see {data.place(0)}.")
        raise DataError(
            f"Nothing gives the classes of {data.source}. Put each class in a subfolder; or list "
            f"the files and their classes in {label_file.NAME}, in the folder; or mark the class "
            f"in the names with a pattern such as {option('target', repr('{}_*'))}."
        )
    table = from_polars(pl.DataFrame({"label": labels}), data.source)
    return dataclasses.replace(table, origin="names")


def _are_all_none(labels: Sequence[Any]) -> bool:
    return all(label is None for label in labels)


def one_each(values: Any, name: str, data: Collection) -> Table:
    table = read_targets(values)
    if (len(table), len(table.names)) != (len(data), 1):
        raise DataError(
            f"{name} has shape {(len(table), len(table.names))}, but needs one value for each of "
            f"the {len(data):,} samples."
        )
    return table


def are_counts(low: int, high: int, *values: Any) -> bool:
    return all(type(value) is int and low <= value <= high for value in values)
