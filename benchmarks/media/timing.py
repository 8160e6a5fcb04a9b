"""Whole commands, from the start of the process, beside plain PyTorch scripts."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.media import folders


def _timed(module: str, *arguments: object, **settings: str) -> tuple[float, str]:
    """Python may keep its bytecode, as it does after `pip install`."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | settings
    started = time.perf_counter()
    done = subprocess.run(command, check=True, capture_output=True, env=environment)
    return time.perf_counter() - started, done.stdout.decode()


def _race(kind: str, train: Path, test: Path, seed: int, *options: object) -> dict[str, float]:
    """backpass scores on a holdout and then trains on all: with no compiled code, and again."""
    with tempfile.TemporaryDirectory() as scratch:
        arguments = ("train", train, "--seed", seed, "-o", Path(scratch, "model"), *options)
        cold, _ = _timed("backpass.cli", *arguments, BACKPASS_CACHE_DIR=scratch)
        warm, _ = _timed("backpass.cli", *arguments, BACKPASS_CACHE_DIR=scratch)
    # On networks this small PyTorch can be quicker on one thread, so it gets the better of the two.
    peer = ("benchmarks.media.with_torch", "train", kind, train, test, seed)
    theirs, figure = min(_timed(*peer), _timed(*peer, OMP_NUM_THREADS="1"))
    return {
        "backpass seconds, cold": cold,
        "backpass seconds, warm": warm,
        "PyTorch seconds": theirs,
        "PyTorch's score": float(figure),
    }


def spoken(data: Path, work: Path, seed: int) -> dict[str, float]:
    folder = folders.spoken_digits(data, work / "fsdd")
    return _race("sounds", folder / "train", folder / "test", seed)


def zip_digits(data: Path, work: Path, seed: int) -> dict[str, float]:
    folder = folders.zip_digits(data, work / "zip")
    return _race("images", folder / "train", folder / "test", seed)


def faces(data: Path, work: Path, seed: int) -> dict[str, float]:
    folder = folders.halved_faces(data, work, seed)
    return _race("images", folder / "train", folder / "test", seed)


def laser(data: Path, work: Path, seed: int) -> dict[str, float]:
    folder = data / "santafe_laser"
    return _race("series", folder / "A.dat", folder / "A.cont", seed, "--horizon", 100)


CASES = {case.__name__: case for case in (spoken, zip_digits, faces, laser)}
