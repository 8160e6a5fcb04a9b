import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import backpass as bp
from backpass import explain
from backpass.explain.lessons import make_lesson


def test_show_prints_the_trace_of_the_user_s_own_network(run):
    own = ["--sizes", "2,3,1", "--activations", "relu,sigmoid", "--input", "1,2", "--target", "1"]
    status, out, _ = run("show", *own, "--text")
    assert status == 0 and "(relu)" in out and "(sigmoid)" in out


def test_show_takes_saved_models(run, network, loan_files, tmp_path):
    bp.save(network, tmp_path / "bare.safetensors")
    model, data = loan_files
    for arguments in ([tmp_path / "bare.safetensors"], [model], [model, "--data", data]):
        assert run("show", *arguments, "-o", tmp_path / "walk.html")[0] == 0
        assert "Equation 2" in (tmp_path / "walk.html").read_text("utf-8")


def test_the_default_rate_suits_a_large_sample():
    _, costs = make_lesson(None, [300, -200], [1], sizes=[2, 1], activations=["linear"]).trained(20)
    assert costs[-1] < costs[0] / 100


def test_show_writes_a_gif_with_a_frame_a_step(run, tmp_path):
    assert run("show", "neuron", "-o", tmp_path / "walk.gif")[0] == 0
    with Image.open(tmp_path / "walk.gif") as animation:
        assert animation.n_frames == 7


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["nonesuch"], "mazur, xor"),
        (["--sizes", "2,x"], "numbers with commas"),
        (["--sizes", "2,100000,1"], "at most 1,024"),
        (["--sizes", "2,2", "--activations", "wiggle"], "sigmoid, tanh"),
        (["xor", "--input", "1,2,3"], "needs 2 finite inputs"),
        (["xor", "--data", "sample:iris"], "--data goes with"),
        (["-o", "model.safetensors"], ".html"),
    ],
)
def test_a_mistake_gives_one_message(run, arguments, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, _, err = run("show", *arguments)
    assert status != 0 and words in f"{status} {err}"
    assert not list(tmp_path.iterdir())


def test_a_report_without_answers_says_what_it_lacks(run, loan_files, loans, tmp_path):
    loans.drop("granted")[:40].write_csv(tmp_path / "new.csv")
    assert run("explain", loan_files[0], tmp_path / "new.csv", "-o", tmp_path / "a.html")[0] == 0
    page = (tmp_path / "a.html").read_text("utf-8")
    assert "There are no scores" in page and 'id="rules"' in page


def test_the_report_on_images_has_saliency(spots):
    page = explain.report(*spots).html
    assert 'id="saliency"' in page and "100.00%" in page and "data:image/png" in page


def test_the_report_shows_the_surest_mistakes_and_new_labels(spots):
    model, images, labels = spots
    page = explain.report(model, images, ["bottom", "side", *labels[2:]]).html
    assert re.search(r"surest of.*top \(\d+%\), not bottom", page, re.DOTALL)
    assert "count as mistakes: side" in page and f"{62 / 64:.2%}" in page


def test_the_report_on_a_forecaster_has_its_scores():
    values = np.sin(np.arange(200) / 2)
    model = bp.fit_series(values, 2, window=12, epochs=5)
    page = explain.report(model, values).html
    assert f"{model.evaluate(values)['rmse']:.4g}" in page and "rows back" in page


def test_a_missing_extra_gives_the_command_that_installs_it(tmp_path):
    code = "import sys; sys.modules['jinja2'] = None; from backpass.cli import main; main(['show'])"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 1 and 'pip install ".[explain]"' in done.stderr


def test_other_commands_do_not_load_it():
    code = "import sys, backpass.cli; sys.exit('backpass.explain' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
