"""Column descriptions to and from the plain dicts that a model file holds."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from backpass.errors import ModelFileError

VERSION = 1


def column_to_json(column: Any) -> dict[str, Any]:
    fields = asdict(column).items()
    plain = {name: list(value) if isinstance(value, tuple) else value for name, value in fields}
    return {"kind": column.kind, **plain}


def column_from_json(saved: Mapping[str, Any], kinds: Sequence[Any]) -> Any:
    fields = {
        name: tuple(value) if isinstance(value, list) else value for name, value in saved.items()
    }
    return {kind.kind: kind for kind in kinds}[fields.pop("kind")](**fields)


@contextmanager
def reading_saved(saved: Mapping[str, Any], what: str) -> Iterator[None]:
    """Refuse a description from a later release, and report a damaged one as such."""
    try:
        if saved["version"] > VERSION:
            raise ModelFileError(f"The model's {what} is from a later backpass. Upgrade to use it.")
        yield
    except (KeyError, TypeError, AttributeError) as error:
        raise ModelFileError(f"The model's {what} is damaged: {error!r}.") from None
