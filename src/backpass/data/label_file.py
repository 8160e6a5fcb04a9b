"""A table beside some images or sounds that gives the class of each."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath

from backpass.data.read import read_table
from backpass.data.wording import quote
from backpass.errors import DataError

NAME = "labels.csv"


class LabelFile:
    """It has two columns, with or without a header: a file, and then its class.

    A file goes by its path within the folder or by its name alone, with or without its suffix.
    """

    def __init__(self, path: Path, files: Sequence[str]) -> None:
        self._path, self._files = path, files

    @cached_property
    def classes(self) -> dict[str, str | None]:
        """By each file's path within the folder."""
        table = read_table(self._path, header=False)
        names = [name for name in table.names if not table.is_blank(name)]
        if len(names) != 2:
            raise DataError(
                f"{self._path} needs two columns, the file and its class, not {len(names)}."
            )
        files_called, classes = self._files_by_spelling(), dict[str, str | None]()
        for written, label in zip(*(table.column(x).str.strip_chars() for x in names), strict=True):
            files = files_called.get(str(written).replace("\\", "/").removeprefix("./"), [])
            if len(files) > 1:
                raise DataError(
                    f"In {self._path}, {quote(written)} could be {files[0]} or {files[1]}. "
                    "Give the whole path within the folder."
                )
            if files and classes.setdefault(files[0], label) != label:
                raise DataError(f"{self._path} gives two classes for {quote(written)}. Keep one.")
        if not classes:
            raise DataError(
                f"The first column of {self._path} names none of the files beside it, such as "
                f"{self._files[0]}. Correct it, or remove it to take the classes from subfolders."
            )
        return classes

    def _files_by_spelling(self) -> dict[str, list[str]]:
        spellings = defaultdict(list)
        for file in self._files:
            path = PurePosixPath(file)
            for spelling in {path.name, path.stem, file.removesuffix(path.suffix)}:
                spellings[spelling].append(file)
        return spellings | {file: [file] for file in self._files}
