"""Images or sounds as a collection: which files count, and what their names say of them."""

import glob
import itertools
import os
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from backpass.data import label_file
from backpass.data.wording import counted, option, quote
from backpass.errors import DataError, SettingError

SUFFIXES = {
    "image": (
        *(".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
        *(".pgm", ".ppm", ".pbm", ".pnm"),
    ),
    "sound": (".wav", ".wave", ".flac", ".ogg", ".mp3", ".aif", ".aiff"),
}
MEDIA_SUFFIXES = (*SUFFIXES["image"], *SUFFIXES["sound"])
_KNOWN_SUFFIXES = (*MEDIA_SUFFIXES, ".csv", ".tsv", ".xlsx", ".parquet", ".safetensors")
IDX_IMAGES = re.compile(r"(.*)images(.)idx3(.ubyte(?:\.gz)?)")
MOST_FILES = 2_000_000
MOST_WILDCARDS = 4
_CLUTTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "__pycache__")
_BYTES_WORTH_A_THREAD = 30_000
_READ_AT_ONCE = 64
_MOST_THREADS = 4
_MOST_NAMED = 10

Sample = TypeVar("Sample")


@dataclass(frozen=True, eq=False)
class Collection:
    """Samples in order.

    Attributes:
        source: What messages call the whole.
        names: Each file's path within the folder, or each sample's position from 1.
        items: Paths, or the samples themselves.
        labels: The classes, where the source states them apart from any names.
        passed_over: The visible files that were of another kind.
        listing: A table in the folder that gives the classes.
        whole: The collection that this is a chunk of.
    """

    source: str
    names: Sequence[str]
    items: Any
    labels: Sequence[Any] | None = None
    passed_over: Sequence[str] = ()
    listing: label_file.LabelFile | None = None
    whole: "Collection | None" = None

    identifiers = ("file",)
    """The column that predictions carry, to say which sample each is for."""

    def __len__(self) -> int:
        return len(self.names)

    def take(self, rows: NDArray[Any]) -> "Collection":
        def some(values: Any) -> Any:
            if values is None or isinstance(values, np.ndarray):
                return None if values is None else values[rows]
            return [values[row] for row in rows.tolist()]

        return replace(
            self, names=some(self.names), items=some(self.items), labels=some(self.labels)
        )

    def chunks(self, most: int) -> Iterator["Collection"]:
        """Of about equal length. Only the first tells of the files that were passed over."""
        if len(self) <= most:
            yield self
            return
        for rows in np.array_split(np.arange(len(self)), -(-len(self) // most)):
            passed_over = () if rows[0] else self.passed_over
            yield replace(self.take(rows), passed_over=passed_over, whole=self)

    def place(self, row: int) -> str:
        """What a message calls one sample."""
        item = self.items[row]
        return _printable(str(item)) if isinstance(item, Path) else f"sample {self.names[row]}"

    def read_each(
        self, read: Callable[["Collection", int], Sample], rows: Sequence[int] | None = None
    ) -> Iterator[Sample]:
        """`read` of these rows, or all, in order. One broken file has the others named with it."""
        try:
            yield from self._map(read, range(len(self)) if rows is None else rows)
        except DataError as error:
            whole = self.whole or self
            broken = [whole.place(row) for row in range(len(whole)) if whole._is_broken(read, row)]
            if len(broken) < 2 or len(broken) == len(whole):
                raise
            listed = ", ".join(broken[:_MOST_NAMED])
            listed += " and more" if len(broken) > _MOST_NAMED else ""
            raise DataError(f"{error} In all, {len(broken):,} cannot be read: {listed}.") from None

    def _is_broken(self, read: Callable[["Collection", int], Any], row: int) -> bool:
        try:
            read(self, row)
        except DataError:
            return True
        return False

    def _map(
        self, read: Callable[["Collection", int], Sample], rows: Sequence[int]
    ) -> Iterator[Sample]:
        """Only large files gain from threads, as a small one's time is spent in Python."""
        some = [self.items[row] for row in rows[:: len(rows) // 8 + 1]]
        sizes = [x.stat().st_size if isinstance(x, Path) and x.is_file() else 0 for x in some]
        if len(rows) < 2 or np.median(sizes) < _BYTES_WORTH_A_THREAD:
            yield from (read(self, row) for row in rows)
            return
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as threads:
            for start in range(0, len(rows), _READ_AT_ONCE):
                yield from threads.map(partial(read, self), rows[start : start + _READ_AT_ONCE])

    def describe_passed_over(self) -> list[str]:
        """A sentence on the files of other kinds, if there were any."""
        kinds = Counter(
            PurePosixPath(name).suffix.lower() or "no suffix" for name in self.passed_over
        )
        listed = ", ".join(f"{count:,} {_printable(kind)}" for kind, count in kinds.most_common(5))
        files = counted(len(self.passed_over), "file")
        return [f"Passed over {files} of other kinds ({listed})."] if kinds else []

    def columns(self, names: Sequence[str]) -> dict[str, NDArray[Any]]:
        if strangers := set(names) - set(self.identifiers):
            raise DataError(f"{self.source} is no table, so it has no {quote(strangers.pop())}.")
        return {name: np.array(self.names, object) for name in names}

    def classes(self, pattern: str | None) -> Sequence[Any]:
        """Each label: the part of its name that `pattern` marks, or as listed, or its folder."""
        if pattern is not None:
            return self.parts(pattern)
        if self.labels is not None:
            return self.labels
        if self.listing is not None:
            return [self.listing.classes.get(name) for name in self.names]
        return [name.partition("/")[0] if "/" in name else None for name in self.names]

    def parts(self, pattern: str) -> list[str | None]:
        """What `{}` stands for at the end of each path, less its suffix; or None."""
        expression, depth = compile_pattern(pattern), pattern.count("/") + 1
        ends = ("/".join(name.split("/")[-depth:]) for name in self.names)
        has_suffix = PurePosixPath(pattern).suffix.lower() in MEDIA_SUFFIXES
        found = (
            expression.fullmatch(end if has_suffix else end.rpartition(".")[0]) for end in ends
        )
        return [match[1] if match else None for match in found]


def compile_pattern(pattern: str) -> re.Pattern[str]:
    if pattern.count("{}") != 1 or pattern.count("*") > MOST_WILDCARDS or len(pattern) > 200:
        raise SettingError(
            f"{quote(pattern)} is no pattern for names. Write {{}} once for the part that is "
            f"wanted, and up to {MOST_WILDCARDS} * for the rest: '*_{{}}_*' finds anna in "
            "yes_anna_3.wav, and '{}/*' finds the folder that a file is in."
        )
    wanted, anything = re.escape("{}"), re.escape("*")
    return re.compile(re.escape(pattern).replace(anything, "[^/]*?").replace(wanted, "([^/]+?)"))


def kind_of(source: object) -> str | None:
    """`image` or `sound` for a folder, by most of its files, or for such a file."""
    if not isinstance(source, str | os.PathLike):
        return None
    path = Path(source).expanduser()
    if IDX_IMAGES.fullmatch(path.name):
        return "image"
    if path.suffix.lower() == ".zip" and path.is_file() and zipfile.is_zipfile(path):
        raise DataError(f"{source} is an archive. Unpack it, and give the folder or file.")
    names = _visible_files(path)[1] if _stands_for_many(path) else [path.name]
    counts = {kind: sum(_is_of(kind, name) for name in names) for kind in SUFFIXES}
    kind = max(counts, key=counts.__getitem__)
    if not counts[kind] and any(IDX_IMAGES.fullmatch(name) for name in names):
        raise DataError(f"{source} holds IDX files. Give the path of the file of images to use.")
    return kind if counts[kind] else None


def collect(source: Any, kind: str) -> Collection:
    """The files of a kind in a folder or a pattern; or one file; or a list of files or samples."""
    if isinstance(source, Collection):
        return source
    if not isinstance(source, str | os.PathLike):
        return _from_memory(source, kind)
    path, shown = Path(source).expanduser(), _printable(os.fspath(source))
    if not _stands_for_many(path):
        if not path.exists():
            raise DataError(f"Cannot read {shown}: there is no such file or folder.")
        if not _is_of(kind, path.name) and path.name.lower().endswith(_KNOWN_SUFFIXES):
            raise DataError(f"The model takes {kind}s, and {shown} is a file of another kind.")
        return Collection(shown, [_printable(path.name)], [path])
    folder, visible = _visible_files(path)
    names = sorted((name for name in visible if _is_of(kind, name)), key=_natural_order)
    if not names:
        raise DataError(f"{shown} holds no {kind} files ({', '.join(SUFFIXES[kind])}).")
    paths, printable = [folder / name for name in names], [*map(_printable, names)]
    others = [name for name in visible if not _is_of(kind, name)]
    listing = None
    if label_file.NAME in others:
        others.remove(label_file.NAME)
        listing = label_file.LabelFile(folder / label_file.NAME, printable)
    return Collection(shown, printable, paths, passed_over=others, listing=listing)


def _from_memory(samples: Any, kind: str) -> Collection:
    if not hasattr(samples, "__len__") or not len(samples):
        raise DataError(f"Give a folder, a file or a list of {kind}s, not {samples!r:.60}.")
    items = samples
    if not (isinstance(samples, np.ndarray) and samples.dtype.kind in "biuf"):
        items = [Path(x).expanduser() if isinstance(x, str | os.PathLike) else x for x in samples]
    names = [
        _printable(item.as_posix()) if isinstance(item, Path) else str(position)
        for position, item in enumerate(items, start=1)
    ]
    # The first folder of a whole path says nothing, but the last one may.
    labels = [item.parent.name or None if isinstance(item, Path) else None for item in items]
    return Collection("the list", names, items, labels)


def check_class_folders(collection: Collection) -> None:
    """Refuse subfolders that are a level above the classes, such as train and test."""
    if collection.labels is not None or collection.listing is not None:
        return
    tops = {name.partition("/")[0].lower() for name in collection.names if "/" in name}
    parts = {"train", "training", "test", "testing", "val", "valid", "validation", "dev"}
    if len(tops & parts) > 1 and tops & {"train", "training"}:
        raise DataError(
            f"{collection.source} is already split into parts. Train on its training folder, and "
            f"evaluate on another; or to use them all, pass {option('target', repr('{}/*'))}."
        )
    if len(tops) == 1 and all(name.count("/") > 1 for name in collection.names):
        inner = Path(collection.source, collection.names[0].partition("/")[0])
        raise DataError(f"The folders of the classes are one level down. Train on {inner}.")


def _is_of(kind: str, name: str) -> bool:
    return name.lower().endswith(SUFFIXES[kind])


def _is_pattern(text: str) -> bool:
    return glob.escape(text) != text


def _stands_for_many(path: Path) -> bool:
    return path.is_dir() or (_is_pattern(str(path)) and not path.exists())


def _visible_files(path: Path) -> tuple[Path, list[str]]:
    """A folder, or the one at the start of a pattern, and the paths of the files within it."""
    if path.is_dir():
        return path, list(_walk(path))
    folder = Path(*itertools.takewhile(lambda part: not _is_pattern(part), path.parts))
    # Path.glob would match hidden files.
    matches = glob.glob(str(path.relative_to(folder)), root_dir=folder, recursive=True)  # noqa: PTH207
    return folder, [Path(name).as_posix() for name in matches if (folder / name).is_file()]


def _walk(folder: Path) -> Iterator[str]:
    """The visible files below a folder. Links are followed, but never round in a circle."""
    pending, count = [(folder, "", frozenset[Path]())], 0
    while pending:
        path, prefix, above = pending.pop()
        if (real := path.resolve()) in above:
            continue
        try:
            with os.scandir(path) as listing:
                entries = [e for e in listing if e.name[0] != "." and e.name not in _CLUTTER]
        except OSError as error:
            raise DataError(f"Cannot read {path}: {error.strerror}.") from None
        if (count := count + len(entries)) > MOST_FILES:
            raise DataError(f"{folder} holds more than the limit of {MOST_FILES:,} files.")
        for entry in entries:
            if entry.is_dir():
                pending.append((Path(entry.path), f"{prefix}{entry.name}/", above | {real}))
            elif entry.is_file() or entry.is_symlink():
                yield prefix + entry.name


def _natural_order(name: str) -> tuple[str, str]:
    """2.png comes before 10.png."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name), name


def _printable(name: str) -> str:
    """A file's name need not be valid text."""
    return name.encode(errors="backslashreplace").decode()
