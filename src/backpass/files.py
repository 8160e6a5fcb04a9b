"""Writing files so that a crash or a full disk leaves the earlier one whole."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from backpass.errors import SettingError


def write_atomically(
    path: Path, content: bytes | bytearray | Iterable[bytes], *, durable: bool = True
) -> None:
    """Write beside `path` and then rename. `durable` also waits for the disk."""
    parts = [content] if isinstance(content, bytes | bytearray) else content
    if path.exists() and not (path.is_file() or path.is_dir()):
        # A pipe or a device, such as /dev/null, must not be replaced by a file.
        with path.open("wb") as device:
            device.writelines(parts)
        return
    path = path.resolve()
    draft = _draft(path.parent, path.suffix)
    try:
        with draft.open("xb") as file:
            if path.is_file():
                shutil.copymode(path, draft)
            file.writelines(parts)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _draft(folder: Path, suffix: str) -> Path:
    return folder / f".{os.urandom(6).hex()}{suffix}.part"


def drafts_in(folder: Path, suffix: str) -> list[Path]:
    """What writers of such files have left behind on being killed."""
    return list(folder.glob(f".*{suffix}.part"))


def check_writable(folder: Path, wanted: Path) -> None:
    """Refuse the path `wanted` unless a file can be made in `folder`."""
    probe = _draft(folder, "")
    try:
        probe.touch(exist_ok=False)
        probe.unlink()
    except OSError as error:
        raise SettingError(f"Cannot write {wanted}: {error.strerror}.") from None
