"""Lay the public data out as people have it: a folder of files for each class."""

import tarfile
from pathlib import Path

import numpy as np
from PIL import Image

TEST_TAKES = 5


def _members(archive: Path, suffix: str):
    with tarfile.open(archive) as opened:
        for member in opened:
            if member.name.endswith(suffix):
                yield Path(member.name), opened.extractfile(member).read()


def _place(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def spoken_digits(data: Path, folder: Path) -> Path:
    """`train/` and `test/`, each with `DIGIT/DIGIT_SPEAKER_TAKE.wav`."""
    if not folder.exists():
        for path, content in _members(data / "fsdd/recordings.tar.gz", ".wav"):
            digit, _, take = path.stem.split("_")
            part = "test" if int(take) < TEST_TAKES else "train"
            _place(folder / part / digit / path.name).write_bytes(content)
    return folder


def faces(data: Path, folder: Path) -> Path:
    """`sPERSON/N.pgm`."""
    if not folder.exists():
        for path, content in _members(data / "orl_faces/orl_faces.tar.gz", ".pgm"):
            _place(folder / path.parent.name / path.name).write_bytes(content)
    return folder


def zip_digits(data: Path, folder: Path) -> Path:
    """`train/` and `test/`, each with `DIGIT/N.png`."""
    if not folder.exists():
        for part in ("train", "test"):
            for number, row in enumerate(np.loadtxt(data / f"usps/zip.{part}.gz")):
                pixels = np.round((row[1:] + 1) * 127.5).astype(np.uint8).reshape(16, 16)
                Image.fromarray(pixels).save(_place(folder / part / f"{row[0]:.0f}/{number}.png"))
    return folder


def halved_faces(data: Path, work: Path, seed: int) -> Path:
    """`train/` and `test/`, each with five images of every person, chosen at random."""
    folder, rng = work / f"faces-{seed}", np.random.default_rng(seed)
    for person in sorted(faces(data, work / "faces").iterdir()):
        for turn, path in enumerate(rng.permutation(sorted(person.iterdir()))):
            part = "test" if turn % 2 else "train"
            _place(folder / part / person.name / path.name).write_bytes(path.read_bytes())
    return folder
