"""Libraries that come with an optional extra."""

import importlib
from typing import Any

from backpass.errors import BackpassError, DataError


def import_extra(
    module: str, extra: str, purpose: str, error: type[BackpassError] = DataError
) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise error(missing_extra(extra, purpose)) from None


def missing_extra(extra: str, purpose: str) -> str:
    command = f'pip install ".[{extra}]"'
    return f"{purpose} needs the {extra} extra. In backpass's folder, run: {command}"
