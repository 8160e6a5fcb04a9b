import contextlib
import sqlite3
import subprocess
import sys

import pytest

ADDRESS = "postgresql://me:secret@localhost/sales"


@pytest.mark.parametrize("arguments", [[ADDRESS], ["evaluate", "model", "data", ADDRESS]])
def test_a_usage_error_does_not_repeat_a_password(run, arguments):
    status, out, err = run(*arguments)
    assert status == 2
    assert "postgresql://me:***@localhost" in err
    assert "secret" not in out + err


def test_an_unquoted_pattern_is_explained(run):
    assert "Put quotes round a pattern" in run("predict", "model", "1.png", "2.png").err


def test_the_help_has_headings(run):
    out = run("train", "--help").out
    assert out.index("Options:") < out.index("Forecasting:") < out.index("--horizon")
    assert out.index("Reading a table:") < out.index("--query")


def test_commands_read_a_query(run, tmp_path):
    path, model = tmp_path / "shop.db", tmp_path / "model"
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE other (x)")
        database.execute("CREATE TABLE sales (day, units)")
        database.executemany("INSERT INTO sales VALUES (?, ?)", [(n, n / 7) for n in range(60)])
    data = (path, "--query", "sales")
    assert run("train", *data, "--horizon", 2, "--epochs", 1, "-o", model).status == 0
    assert run("predict", model, *data).out.splitlines()[1].startswith("1,60,")
    assert "adapted on 48 rows" in run("adapt", model, *data, "-o", tmp_path / "new").err
    run("train", *data, "--numeric", "day", "--layers", 4, "-o", model)
    assert "if day" in run("rules", model, *data).out


INTERRUPTED_WHILE_COMPILING = """
import sys, threading
import backpass.cli, backpass.explain.lessons

def compile_for_ever(*_, **__):
    threading.Thread(target=threading.Event().wait).start()
    raise KeyboardInterrupt

backpass.explain.lessons.make_lesson = compile_for_ever
sys.argv = ["backpass", "show", "--text"]
backpass.cli.main()
"""


def test_ctrl_c_does_not_wait_for_the_compiler():
    command = [sys.executable, "-c", INTERRUPTED_WHILE_COMPILING]
    assert subprocess.run(command, timeout=60).returncode == 130
