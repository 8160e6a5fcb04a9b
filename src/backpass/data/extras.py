"""Libraries that come with an optional extra."""

import importlib
from typing import Any

from backpass.errors import DataError


def import_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise DataError(
            f"{purpose} needs the {extra} extra. In backpass's folder, run: "
            f'pip install ".[{extra}]"'
        ) from None
