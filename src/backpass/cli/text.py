"""What a command prints."""

from __future__ import annotations

import json
import sys
from typing import Any

from backpass.passwords import without_passwords
from backpass.printing import visible

INTERRUPTED = 130
"""The exit status after Ctrl-C."""


def _shown(text: str) -> str:
    """Whatever the terminal would obey, or could not show, is spelled out."""
    encoding = sys.stdout.encoding or "utf-8"
    return visible(text).encode(encoding, "backslashreplace").decode(encoding)


def say(text: str = "") -> None:
    """A result, on standard output."""
    sys.stdout.write(f"{_shown(text)}\n")


def say_result(result: Any, as_json: bool = False) -> None:
    """A result of the library's, as it prints itself or as JSON."""
    for line in [json.dumps(result.to_json())] if as_json else str(result).splitlines():
        say(line)


def note(text: str) -> None:
    """Progress or a remark, on standard error."""
    sys.stderr.write(f"{_shown(without_passwords(text))}\n")
