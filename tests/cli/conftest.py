import contextlib
import io
from typing import NamedTuple

import pytest

from backpass.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(scope="session")
def run():
    """Run `backpass` in this process. An exception that would be a traceback fails the test."""

    def run(*arguments):
        out, err = io.StringIO(), io.StringIO()
        with (
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
            pytest.raises(SystemExit) as stopped,
        ):
            main([str(argument) for argument in arguments])
        return Result(stopped.value.code, out.getvalue(), err.getvalue())

    return run


@pytest.fixture(scope="session")
def iris_model(run, tmp_path_factory):
    path = tmp_path_factory.mktemp("iris") / "iris.safetensors"
    assert run("train", "sample:iris", "-o", path).status == 0
    return path
