"""The model file: safetensors, with a JSON description and a checksum in its metadata."""

from __future__ import annotations

import hashlib
import json
import os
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


def _checksum(description: str, arrays: Mapping[str, NDArray]) -> str:
    digest = hashlib.sha256(description.encode())
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def write_model_file(
    path: PathLike, description: Mapping[str, Any], arrays: Mapping[str, NDArray]
) -> None:
    text = json.dumps(description, allow_nan=False, separators=(",", ":"))
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    # One entry, as safetensors writes several in any order, and equal models should be equal files.
    metadata = {"backpass": f"{VERSION} {_checksum(text, arrays)} {text}"}
    try:
        write_atomically(Path(path).expanduser(), safetensors.numpy.save(arrays, metadata))
    except OSError as error:
        raise ModelFileError(f"Cannot write {path}: {error.strerror}.") from error


def read_model_file(path: PathLike) -> tuple[dict[str, Any], dict[str, NDArray]]:
    file = Path(path).expanduser()
    if not file.is_file():
        raise ModelFileError(f"There is no model file at {path}.")
    try:
        with safetensors.safe_open(file, "numpy") as opened:
            entry = (opened.metadata() or {}).get("backpass")
            names = opened.keys() if entry else []
            arrays = {name: opened.get_tensor(name) for name in names}
    except (OSError, TypeError, safetensors.SafetensorError) as error:
        raise ModelFileError(
            f"{path} is not a model file, or is damaged or cut short ({error})."
        ) from error
    if entry is None:
        raise ModelFileError(f"{path} is a safetensors file, but backpass did not write it.")
    version, _, rest = entry.partition(" ")
    checksum, _, text = rest.partition(" ")
    if version.isdecimal() and int(version) > VERSION:
        raise ModelFileError(
            f"{path} has format version {version}, but this backpass reads up to {VERSION}. "
            "Upgrade backpass to open it."
        )
    if version != str(VERSION) or checksum != _checksum(text, arrays):
        raise ModelFileError(f"{path} is damaged: its contents do not match its checksum.")
    return json.loads(text), arrays
