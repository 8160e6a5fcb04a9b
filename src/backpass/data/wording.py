"""The phrases that messages about tables share."""

import difflib
from collections.abc import Iterable, Sequence

LONGEST_QUOTE = 60
LONGEST_LIST = 8


def quote(text: object) -> str:
    """A user's text in quotes, shortened, with control characters made visible."""
    shown = str(text)
    if len(shown) > LONGEST_QUOTE:
        shown = shown[: LONGEST_QUOTE - 3] + "..."
    return repr(shown)


def quote_all(texts: Sequence[object]) -> str:
    shown = ", ".join(quote(text) for text in texts[:LONGEST_LIST])
    rest = len(texts) - LONGEST_LIST
    return f"{shown} and {rest:,} more" if rest > 0 else shown


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {plural or noun + 's'}"


def option(keyword: str, values: str = "") -> str:
    """An option as the command line and Python spell it."""
    flag = f"--{keyword.replace('_', '-')} {values}".strip()
    return f"{flag} ({keyword}= in Python)"


def nearest(name: str, names: Iterable[str]) -> str:
    """A sentence naming the closest of `names`, or listing them if none is close."""
    by_lower_case = {other.lower(): other for other in names}
    close = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.5)
    if close:
        return f"The nearest match is {quote(by_lower_case[close[0]])}."
    return f"It has {quote_all(list(by_lower_case.values()))}."
