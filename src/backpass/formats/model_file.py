"""The model file: safetensors, with a JSON description and a checksum in its metadata."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from backpass.errors import ModelFileError
from backpass.files import write_atomically
from backpass.graph.tensor import NDArray

VERSION = 1

PathLike = str | os.PathLike[str]

_BLANK = "0" * 64
_LENGTH_BYTES = 8
_START_BYTES = 256
_START = re.compile(rb'\{"__metadata__":\{"backpass":"([0-9]{1,9}) (.{64})?', re.DOTALL)


def _checksum(content: bytes | bytearray, place: slice) -> bytes:
    """Of every byte of the file, with zeros in the checksum's own place."""
    whole = memoryview(content)
    digest = hashlib.sha256(whole[: place.start])
    digest.update(_BLANK.encode())
    digest.update(whole[place.stop :])
    return digest.hexdigest().encode()


def write_model_file(
    path: PathLike, description: Mapping[str, Any], arrays: Mapping[str, NDArray]
) -> None:
    text = json.dumps(description, allow_nan=False, separators=(",", ":"))
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    try:
        # One entry, as safetensors orders several at random, and equal models are equal files.
        saved = safetensors.numpy.save(arrays, {"backpass": f"{VERSION} {_BLANK} {text}"})
    except safetensors.SafetensorError as error:
        raise ModelFileError(f"Cannot write {path}: {error}.") from error
    content, start = bytearray(saved), saved.index(_BLANK.encode())
    place = slice(start, start + len(_BLANK))
    content[place] = _checksum(content, place)
    write_file(path, content)


def write_file(path: PathLike, content: bytes | bytearray) -> None:
    try:
        write_atomically(Path(path).expanduser(), content)
    except OSError as error:
        raise ModelFileError(f"Cannot write {path}: {error.strerror}.") from error


def read_model_file(path: PathLike) -> tuple[dict[str, Any], dict[str, NDArray]]:
    content = _verified_content(path)
    try:
        arrays = safetensors.numpy.load(content)
        header_end = _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES], "little")
        entry = json.loads(content[_LENGTH_BYTES:header_end])["__metadata__"]["backpass"]
        return {**json.loads(entry.split(" ", 2)[2])}, arrays
    except (
        safetensors.SafetensorError,
        LookupError,
        TypeError,
        ValueError,
        RecursionError,
    ) as error:
        raise ModelFileError(f"{path} is not a valid model file ({error!s:.200}).") from error


def _verified_content(path: PathLike) -> bytes:
    """The start is read first, so that some other large file is refused at once."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise ModelFileError(f"There is no model file at {path}.")
    try:
        with file.open("rb", buffering=0) as opened:
            place = _place_of_checksum(opened.read(_START_BYTES), path)
            opened.seek(0)
            content = opened.read()
    except OSError as error:
        raise ModelFileError(f"Cannot read {path}: {error.strerror}.") from error
    if content[place] != _checksum(content, place):
        raise ModelFileError(
            f"{path} is damaged or cut short: its contents do not match its checksum."
        )
    return content


def _place_of_checksum(start: bytes, path: PathLike) -> slice:
    found = _START.match(start, _LENGTH_BYTES)
    if found is None and start[_LENGTH_BYTES:].startswith(b'{"'):
        raise ModelFileError(
            f"{path} is a safetensors file, but backpass did not write it or it is damaged."
        )
    if found is not None and int(found[1]) > VERSION:
        raise ModelFileError(
            f"{path} has format version {int(found[1])}, but this backpass reads up to {VERSION}. "
            "Upgrade backpass to open it."
        )
    if found is None or found[2] is None:
        raise ModelFileError(f"{path} is not a model file, or is damaged or cut short.")
    return slice(*found.span(2))
