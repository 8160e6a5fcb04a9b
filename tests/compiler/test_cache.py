import os

import numpy as np
import pytest

import backpass as bp
from backpass.compiler.cpu import build, cache, program


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("BACKPASS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiles(monkeypatch):
    """Whether a call with nothing yet loaded in this process has to compile."""
    built, original = [], build.build
    monkeypatch.setattr(build, "build", lambda *args: built.append(1) or original(*args))

    def call(constant=2.0, size=3):
        monkeypatch.setattr(program, "_loaded", type(program._loaded)())
        built.clear()
        assert bp.jit(lambda x: constant * x)(np.ones(size)).tolist() == [constant] * size
        return bool(built)

    return call


def test_code_is_reused_only_for_the_same_graph_and_threads(folder, compiles, threads):
    assert [compiles(), compiles(), compiles(constant=3.0), compiles(size=4)] == [1, 0, 1, 1]
    threads(7)
    assert compiles()


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:-99] + bytes([b[-99] ^ 1]) + b[-98:]]
)
def test_a_damaged_entry_costs_one_compile(folder, compiles, damage):
    compiles()
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_an_entry_under_another_name_is_not_run(folder, compiles):
    compiles(constant=2.0)
    (first,) = folder.iterdir()
    compiles(constant=3.0)
    (second,) = set(folder.iterdir()) - {first}
    second.write_bytes(first.read_bytes())
    assert compiles(constant=3.0)


def test_a_cache_that_cannot_be_written_costs_a_compile(folder, compiles):
    folder.write_text("a file where the folder should be")
    assert [compiles(), compiles()] == [True, True]


def test_the_oldest_entries_go_and_other_files_stay(folder, compiles, monkeypatch):
    compiles(constant=2.0)
    (oldest,) = folder.iterdir()
    os.utime(oldest, (0, 0))
    (folder / "notes.txt").write_text("mine")
    monkeypatch.setattr(cache, "MOST_BYTES", 1.5 * oldest.stat().st_size)
    compiles(constant=3.0)
    assert not oldest.exists()
    assert (folder / "notes.txt").exists()
    assert not compiles(constant=3.0)
