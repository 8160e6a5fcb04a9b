"""Writing files so that a crash or a full disk leaves the earlier one whole."""

from __future__ import annotations

import os
import shutil
from pathlib import Path


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Write beside `path` and then rename. `durable` also waits for the disk."""
    if path.exists() and not (path.is_file() or path.is_dir()):
        # A pipe or a device, such as /dev/null, must not be replaced by a file.
        path.write_bytes(content)
        return
    path = path.resolve()
    draft = path.with_name(f".{os.urandom(6).hex()}{path.suffix}.part")
    try:
        with draft.open("xb") as file:
            if path.is_file():
                shutil.copymode(path, draft)
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
