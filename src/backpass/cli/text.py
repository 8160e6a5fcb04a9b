"""Users' text, made safe to print."""

from __future__ import annotations

import sys

from backpass.passwords import without_passwords

_VISIBLE = {code: f"\\x{code:02x}" for code in [*range(32), *range(127, 160)]}


def inert(text: object) -> str:
    """Text whose control characters are spelled out, so that a terminal does not obey them."""
    encoding = sys.stdout.encoding or "utf-8"
    return str(text).translate(_VISIBLE).encode(encoding, "backslashreplace").decode(encoding)


def say(text: str = "") -> None:
    """A result, on standard output."""
    print(inert(text))


def note(text: str) -> None:
    """Progress or a remark, on standard error."""
    print(inert(without_passwords(text)), file=sys.stderr)
