"""Users' text, made safe to print."""

from __future__ import annotations

import json
import sys
from typing import Any

from backpass.passwords import without_passwords

INTERRUPTED = 130
"""The exit status after Ctrl-C."""
_VISIBLE = {code: f"\\x{code:02x}" for code in [*range(32), *range(127, 160)]}


def inert(text: object) -> str:
    """Text whose control characters are spelled out, so that a terminal does not obey them."""
    encoding = sys.stdout.encoding or "utf-8"
    return str(text).translate(_VISIBLE).encode(encoding, "backslashreplace").decode(encoding)


def say(text: str = "") -> None:
    """A result, on standard output."""
    sys.stdout.write(f"{inert(text)}\n")


def say_result(result: Any, as_json: bool = False) -> None:
    """A result of the library's, as it prints itself or as JSON."""
    for line in [json.dumps(result.to_json())] if as_json else str(result).splitlines():
        say(line)


def note(text: str) -> None:
    """Progress or a remark, on standard error."""
    sys.stderr.write(f"{inert(without_passwords(text))}\n")
