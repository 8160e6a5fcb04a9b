"""A folder of checkpoints, each named after a digest of all that decides its run.

Other data or settings give another name, so they can neither resume nor overwrite a checkpoint.
"""

from __future__ import annotations

import contextlib
import hashlib
import time
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from backpass.errors import ModelFileError, SettingError
from backpass.files import check_writable, drafts_in
from backpass.formats.model_file import PathLike, read_model_file, write_model_file
from backpass.graph.tensor import NDArray
from backpass.settings import check_number

State = dict[str, NDArray]

_LAYOUT = 1
"""Raise it when the arrays of a checkpoint change their meaning, so that none is misread."""
_SUFFIX = ".checkpoint"
_BYTES_HASHED_AT_ONCE = 1 << 24
_SECONDS_BY_DEFAULT = 5.0
_LARGEST_SHARE_OF_TIME = 0.02


def digest(parts: Iterable[Any]) -> str:
    """A name for some arrays, and plain values whose `repr` says all about them."""
    hashed = hashlib.sha256(bytes([_LAYOUT]))
    for part in parts:
        if not isinstance(part, np.ndarray):
            hashed.update(repr([part]).encode())
            continue
        hashed.update(repr((part.dtype.str, part.shape)).encode())
        content = part.ravel().view(np.uint8)
        for start in range(0, len(content), _BYTES_HASHED_AT_ONCE):  # Ctrl-C gets its turn.
            hashed.update(content[start : start + _BYTES_HASHED_AT_ONCE].data)
    return hashed.hexdigest()[:32]


def labelled(label: str, arrays: Mapping[str, Any]) -> State:
    return {f"{label}:{name}": np.asarray(array) for name, array in arrays.items()}


def with_label(label: str, state: State) -> State:
    """Undo `labelled`."""
    split = ((name.partition(":"), array) for name, array in state.items())
    return {name: array for (found, _, name), array in split if found == label}


class Checkpoints:
    """Where training keeps its progress, and how often.

    Args:
        folder: It is made when first needed.
        every: The seconds between saves. By default 5, or more if saving would take over 2% of
            the time.
    """

    def __init__(self, folder: PathLike, *, every: float | None = None) -> None:
        self.folder = Path(folder).expanduser()
        self._every = None if every is None else check_number("every", every, at_least=0)
        if self.folder.exists() and not self.folder.is_dir():
            raise SettingError(f"Checkpoints go in a folder, but {folder} is a file.")
        places = (self.folder, *self.folder.absolute().parents)
        check_writable(next(place for place in places if place.exists()), self.folder)
        self._put_off(0)

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._next

    def files(self) -> list[Path]:
        return list(self.folder.glob(f"*{_SUFFIX}"))

    def load(self, name: str) -> State | None:
        path = self.folder / f"{name}{_SUFFIX}"
        if not path.exists():
            return None
        try:
            description, state = read_model_file(path)
        except ModelFileError as error:
            raise ModelFileError(f"{error} Delete that checkpoint to start afresh.") from None
        if description != {"checkpoint": name}:
            raise ModelFileError(f"{path} is of another run. Delete it to start afresh.")
        return state

    def save(self, name: str, state: State) -> None:
        """A full disk costs the checkpoint, but not the training."""
        started = time.monotonic()
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            write_model_file(self.folder / f"{name}{_SUFFIX}", {"checkpoint": name}, state)
        except (OSError, ModelFileError) as error:
            warnings.warn(f"Training goes on without a new checkpoint. {error}", stacklevel=2)
        self._put_off(time.monotonic() - started)

    def remove(self) -> None:
        """Delete the checkpoints, and the folder unless it holds something else."""
        with contextlib.suppress(OSError):
            for path in [*self.files(), *drafts_in(self.folder, _SUFFIX)]:
                path.unlink()
            self.folder.rmdir()

    def _put_off(self, seconds_saving: float) -> None:
        usual = max(_SECONDS_BY_DEFAULT, seconds_saving / _LARGEST_SHARE_OF_TIME)
        self._next = time.monotonic() + (usual if self._every is None else self._every)
