import sys

import pytest

import backpass as bp
from backpass.cli import main
from backpass.tasks import learning
from benchmarks.trust import kills


@pytest.fixture
def rounds(monkeypatch):
    """Counts rounds of training, and presses Ctrl-C in number `rounds.limit`."""
    train = bp.Trainer.train

    def counted(*arguments, **options):
        history = train(*arguments, **options)
        counted.calls += 1
        if counted.calls == counted.limit:
            raise KeyboardInterrupt
        return history

    counted.calls, counted.limit = 0, None
    monkeypatch.setattr(bp.Trainer, "train", counted)
    return counted


@pytest.fixture
def train(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kills.write_table(tmp_path / "data.csv", 200)

    def train(*options, output=("-o", "model")):
        options = ["--layers", "8", "--epochs", "6", "--checkpoint-every", "0", *options]
        with pytest.raises(SystemExit) as stopped:
            main(["train", "data.csv", *output, *options])
        return stopped.value.code, capsys.readouterr()

    return train


@pytest.mark.parametrize("rows_at_once", [1000, 90])
def test_ctrl_c_keeps_a_model_and_the_command_resumes(
    train, rounds, tmp_path, monkeypatch, rows_at_once
):
    monkeypatch.setattr(learning, "ROWS_AT_ONCE", rows_at_once)
    model, (_, printed), total = tmp_path / "model", train(), rounds.calls
    unbroken = model.read_bytes()
    for limit in (1, 4, total // 2, total):
        model.unlink()
        rounds.calls, rounds.limit = 0, limit
        assert train()[0] == 130
        assert bp.load(model).predict("data.csv").std() > 0
        status, again = train()
        assert (status, again.out, rounds.calls) == (0, printed.out, total + 1)
        assert ("Resuming" in again.err) == (limit > 1)
        assert model.read_bytes() == unbroken
        assert sorted(path.name for path in tmp_path.iterdir()) == ["data.csv", "model"]


def test_ctrl_c_spares_an_earlier_model(train, rounds, tmp_path):
    (tmp_path / "model").write_text("earlier")
    rounds.limit = 3
    assert "as model.interrupted" in train()[1].err
    assert (tmp_path / "model").read_text() == "earlier"
    assert bp.load("model.interrupted").task == "numbers"


@pytest.mark.parametrize("change", [["--loss", "huber"], ["--learning-rate", "0.0123"], "data"])
def test_other_data_or_settings_start_afresh(train, rounds, tmp_path, change):
    rounds.limit = 4
    train()
    if change == "data":
        change, text = [], (tmp_path / "data.csv").read_text()
        (tmp_path / "data.csv").write_text(text.replace("\n0.", "\n1.", 10))
    printed = train(*change)[1].err
    assert "Starting afresh" in printed
    assert "Resuming" not in printed
    train(*change, output=("-o", "fresh"))
    assert (tmp_path / "model").read_bytes() == (tmp_path / "fresh").read_bytes()


def test_a_command_that_saves_no_model_resumes_too(train, rounds):
    rounds.limit = 4
    train(output=())
    assert "Resuming" in train(output=())[1].err


def test_no_checkpoint(train, rounds, tmp_path):
    rounds.limit = 4
    train("--no-checkpoint")
    assert not (tmp_path / "model.checkpoints").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
@pytest.mark.parametrize("training", [kills.command, kills.script])
def test_kills_at_random_moments_lose_nothing(training, tmp_path):
    tally = kills.kill_and_resume(training, kills.write_table(tmp_path / "data.csv", 300), 3)
    assert (tally.spoilt_files, tally.same_bits) == (0, tally.endings)
