"""Column descriptions to and from the plain dicts that a model file holds."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, get_args, get_origin, get_type_hints

from backpass.data.limits import MOST_COLUMNS
from backpass.errors import ModelFileError

VERSION = 1

_field_types = functools.cache(get_type_hints)


def column_to_json(column: Any) -> dict[str, Any]:
    fields = vars(column).items()
    plain = {name: list(value) if isinstance(value, tuple) else value for name, value in fields}
    return {"kind": column.kind, **plain}


def columns_from_json(saved: Any, kinds: Sequence[Any]) -> tuple[Any, ...]:
    """Each kind's `is_valid` vouches for the values, once their types are known to be right."""
    if not (isinstance(saved, list) and 0 < len(saved) <= MOST_COLUMNS):
        raise ValueError(f"there must be from 1 to {MOST_COLUMNS:,} columns")
    columns = tuple(_column_from_json(column, kinds) for column in saved)
    if len({column.name for column in columns}) < len(columns):
        raise ValueError("two columns have one name")
    return columns


def _column_from_json(saved: Mapping[str, Any], kinds: Sequence[Any]) -> Any:
    fields = {
        name: tuple(value) if isinstance(value, list) else value for name, value in saved.items()
    }
    kind = {kind.kind: kind for kind in kinds}[fields.pop("kind")]
    column, types = kind(**fields), _field_types(kind)
    if not (all(_fits(fields[name], types[name]) for name in fields) and column.is_valid()):
        raise ValueError(f"column {column.name!r:.60} has a field that is out of range")
    return column


def _fits(value: Any, annotation: Any) -> bool:
    if get_origin(annotation) is tuple:
        item = get_args(annotation)[0]
        return isinstance(value, tuple) and all(_fits(x, item) for x in value)
    if isinstance(value, str):
        value.encode()  # JSON can spell half of a character, which is no text.
    return isinstance(value, str | int | float if annotation is Any else annotation)


@contextmanager
def reading_saved(saved: Mapping[str, Any], what: str) -> Iterator[None]:
    """Refuse a description from a later release, and report a damaged one as such."""
    try:
        if saved["version"] > VERSION:
            raise ModelFileError(f"The model's {what} is from a later backpass. Upgrade to use it.")
        yield
    except ModelFileError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:
        raise ModelFileError(f"The model's {what} is damaged: {error!r:.200}.") from None
