"""Opening a model, and refusing an output path before any work is spent on it."""

from __future__ import annotations

import glob
import os
from pathlib import Path
from typing import TYPE_CHECKING

from backpass.errors import ModelFileError, SettingError
from backpass.files import check_writable

if TYPE_CHECKING:
    from backpass.tasks.fitted import FittedModel

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".gz", ".xls", ".xlsx", ".parquet")
_NOT_CSV_SUFFIXES = (
    *(".tsv", ".gz", ".zip", ".xls", ".xlsx", ".xlsm", ".ods", ".parquet", ".json", ".html"),
    *(".db", ".sqlite", ".npy", ".pkl", ".onnx", ".safetensors"),
)


def load_fitted(path: Path) -> FittedModel:
    from backpass.tasks.fitted import FittedModel
    from backpass.tasks.saving import load

    model = load(path)
    if not isinstance(model, FittedModel):
        raise ModelFileError(
            f"{path} holds a bare network, which knows nothing of columns or labels. Use it from "
            "Python with bp.load, or make a model with backpass train."
        )
    return model


def is_same(one: str | Path, other: str | Path) -> bool:
    """Whether two paths lead to the same file."""
    first, second = (Path(str(x).removeprefix("sqlite:///")).expanduser() for x in (one, other))
    return first.is_file() and second.is_file() and first.samefile(second)


def check_output(output: Path, *inputs: str | Path | None) -> None:
    """Refuse a path that cannot be written, or that is one of the command's inputs."""
    path = output.expanduser()
    if path.is_dir():
        raise SettingError(f"Cannot write {output}: it is a folder. Give a file's name.")
    patterns = (str(Path(source).expanduser()) for source in inputs if source is not None)
    matches = (file for each in patterns for file in glob.glob(each, recursive=True))  # noqa: PTH207
    if any(source is not None and is_same(path, source) for source in [*inputs, *matches]):
        raise SettingError(f"Writing {output} would destroy the input. Choose another path.")
    if path.exists() and not os.access(path, os.W_OK):
        raise SettingError(f"Cannot write {output}: it is read-only.")
    if path.exists() and not path.is_file():
        return
    folder = path.resolve().parent
    if not folder.is_dir():
        raise SettingError(f"Cannot write {output}: there is no folder {folder}.")
    check_writable(folder, output)


def check_model_output(
    output: Path, *inputs: str | Path | None, suffix: str = ".safetensors"
) -> None:
    """A slip such as `-o data.csv` must not put a model in place of another kind of file."""
    from backpass.data.folders import MEDIA_SUFFIXES

    check_output(output, *inputs)
    other_format = ".safetensors" if suffix == ".onnx" else ".onnx"
    others = dict.fromkeys(_TABLE_SUFFIXES, "a table") | {other_format: "another format of model"}
    others |= dict.fromkeys(MEDIA_SUFFIXES, "an image or a sound")
    if named := others.get(output.suffix.lower()):
        raise SettingError(
            f"{output} is the name of {named}, but -o is where the model goes. "
            f"Give a name such as model{suffix}."
        )


def check_csv_output(output: Path, *inputs: str | Path | None) -> None:
    """CSV under another format's name opens nowhere, and may replace a workbook or a model."""
    from backpass.data.folders import MEDIA_SUFFIXES

    check_output(output, *inputs)
    if output.suffix.lower() in _NOT_CSV_SUFFIXES + MEDIA_SUFFIXES:
        plain = output.with_name(f"{output.stem.removesuffix('.csv')}.csv")
        raise SettingError(
            f"Predictions are written as CSV, not as {output.suffix}. Give a name such as {plain}."
        )


def check_page_output(output: Path, suffixes: tuple[str, ...], *inputs: str | Path | None) -> None:
    """A slip such as `-o model.safetensors` must not put a page in place of a model."""
    check_output(output, *inputs)
    if output.suffix.lower() not in suffixes:
        raise SettingError(f"The name {output} must end in {' or '.join(suffixes)}.")
