"""Real ranks, started by the mpiexec of the `mpi` extra."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import backpass as bp
from backpass.data.chunks import SIZES

MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
needs_mpi = pytest.mark.skipif(
    not (MPIEXEC and importlib.util.find_spec("mpi4py")), reason='needs pip install ".[mpi]"'
)
HERE = Path(__file__).parent
QUICK = ("--layers", "8", "--epochs", "2", "--batch-size", "256")


def on_ranks(count, script, *arguments, **variables):
    command = [MPIEXEC, "-n", count, sys.executable, HERE / script, *arguments]
    environment = {**os.environ, "SIZES": json.dumps(vars(SIZES)), **variables}
    return subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=120, env=environment
    )


@needs_mpi
@pytest.mark.parametrize("count", [2, 3])
def test_ranks_with_unequal_shards_match_one_process(count):
    results = json.loads(on_ranks(count, "on_ranks.py", "scenarios", "-").stdout)
    assert results.pop("statistics") == {"ranks_agree": True, "epochs": 1}
    for result in results.values():
        assert result["ranks_agree"]
        assert result["moved"] > 0.05
        assert max(result["weights"], result["losses"]) < 2e-6


@needs_mpi
def test_an_error_on_one_rank_ends_the_job_and_the_checkpoint_resumes_it(tmp_path):
    first = on_ranks(2, "on_ranks.py", "resume", tmp_path)
    assert first.returncode
    assert "rank 1 gives up" in first.stderr
    second = json.loads(on_ranks(2, "on_ranks.py", "resume", tmp_path).stdout)
    assert second == {"seen": [3, 4, 5], "same": True}


@needs_mpi
def test_a_pipe_is_refused_once_and_does_not_hang_the_ranks(tmp_path):
    os.mkfifo(tmp_path / "rows")
    result = on_ranks(2, "command.py", "train", tmp_path / "rows")
    assert result.returncode
    assert result.stderr.count("is a pipe") == 1


@needs_mpi
def test_a_rank_that_leaves_early_does_not_hang_the_others():
    result = on_ranks(2, "on_ranks.py", "leave_early", "-")
    assert result.returncode
    assert "Rank 1 has finished" in result.stderr


@needs_mpi
@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("rows", [300, 3000], ids=["in memory", "streamed"])
def test_the_command_survives_a_killed_rank_and_matches_one_process(rows, run, frame, tmp_path):
    data, one, two = (tmp_path / name for name in ("data.csv", "one.model", "two.model"))
    frame.gather_every(len(frame) // rows).write_csv(data)
    alone = run("train", data, *QUICK, "--json", "-o", one)
    command = ("command.py", "train", data, *QUICK, "--json", "-o", two, "--checkpoint-every", "0")
    assert on_ranks(2, *command, KILL_RANK_1="yes").returncode
    assert not two.exists()

    together = on_ranks(2, *command)
    assert together.stderr.count("Read ") == together.stderr.count("Saved ") == 1
    assert "Resuming" in together.stderr
    assert json.loads(together.stdout)["rows"] == json.loads(alone.out)["rows"]
    expected = bp.load(one).predict_proba(frame)
    np.testing.assert_allclose(bp.load(two).predict_proba(frame), expected, atol=1e-5)


def test_without_the_extra_mpiexec_gets_the_install_command(run, monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "2")
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    assert 'pip install ".[mpi]"' in run("train", "sample:iris").err


def test_commands_that_each_rank_would_repeat_are_refused(run, monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "2")
    assert "Run predict without mpiexec" in run("predict", "m.safetensors", "sample:iris").err
