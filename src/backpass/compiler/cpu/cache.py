"""Machine code kept on disk. A missing, damaged or read-only cache only costs a compile."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import platformdirs

from backpass.files import write_atomically

MOST_BYTES = 64 * 2**20
_DIGEST_BYTES = 32
_SUFFIX = ".backpass-code"

Entry = tuple[dict[str, Any], bytes]
"""Facts about some machine code, and the code."""


def cache_folder() -> Path:
    return Path(os.environ.get("BACKPASS_CACHE_DIR") or platformdirs.user_cache_dir("backpass"))


@functools.cache
def _compiler_fingerprint() -> bytes:
    package = Path(__file__).parents[2]
    sources = sorted([*package.glob("compiler/**/*.py"), *package.glob("graph/*.py")])
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).digest()


def cached(description: str, build: Callable[[], Entry]) -> Entry:
    """The entry for everything that `description` and the compiler's own source decide."""
    key = hashlib.sha256(_compiler_fingerprint() + description.encode()).digest()
    path = cache_folder() / (key.hex() + _SUFFIX)
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        checksum, body = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
        if checksum == hashlib.sha256(key + body).digest() and _is_private(path):
            with contextlib.suppress(OSError):
                os.utime(path)
            facts, _, code = body.partition(b"\n")
            return json.loads(facts), code
    built = build()
    body = json.dumps(built[0]).encode() + b"\n" + built[1]
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, hashlib.sha256(key + body).digest() + body, durable=False)
        _evict(path.parent)
    return built


def _is_private(path: Path) -> bool:
    """The cache holds code that will be run, so nothing another user wrote is taken from it."""
    return not hasattr(os, "geteuid") or path.stat().st_uid == os.geteuid()


def _evict(folder: Path) -> None:
    """Delete the entries that were used longest ago, until the rest fit."""
    with os.scandir(folder) as listing:
        entries = [(entry.stat(), entry.path) for entry in listing if _SUFFIX in entry.name]
    total = 0
    for status, name in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        total += status.st_size
        if total > MOST_BYTES:
            Path(name).unlink(missing_ok=True)
