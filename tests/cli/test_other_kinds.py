import json

import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def people(tmp_path, rng):
    for person in range(10):
        (folder := tmp_path / "people" / f"p{person}").mkdir(parents=True)
        look = rng.integers(30, 220, (4, 4)).repeat(3, 0).repeat(3, 1)
        for number in range(4):
            pixels = look + rng.integers(-9, 9, look.shape)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
    return tmp_path / "people"


def test_a_folder_of_images(run, people, tmp_path):
    model = tmp_path / "model"
    assert "on 8 unseen rows" in run("train", people, "--epochs", 80, "-o", model).out
    (people / "p0/phone.HEIC").touch()
    predicted = run("predict", model, people)
    assert "Passed over 1 file of other kinds (1 .heic)" in predicted.err
    lines = predicted.out.splitlines()
    assert (len(lines), lines[1][:12]) == (41, "p0/0.png,p0,")
    assert json.loads(run("evaluate", model, people, "--json").out)["accuracy"] == 1
    assert run("adapt", model, people, "--last", 1, "-o", tmp_path / "new").status == 0
    assert "destroy the input" in run("adapt", model, people, "-o", model).err
    assert "--horizon" in run("predict", model, people, "--horizon", 3).err


def test_an_embedding(run, people, tmp_path):
    model = tmp_path / "model"
    trained = run("train", people, "--embedding", 8, "--epochs", 5, "-o", model)
    assert "Equal error rate" in trained.out
    assert "0.png,same,0.0" in run("verify", model, people / "p0/0.png", people / "p0").out


def test_a_forecast(run, tmp_path):
    data, model, plot = tmp_path / "wave.csv", tmp_path / "model", tmp_path / "plot.svg"
    np.savetxt(data, np.sin(np.arange(200) / 2), header="$level$", comments="")
    options = ("--horizon", 2, "--window", 12, "--epochs", 40, "--plot", plot)
    assert "Linear baseline: RMSE" in run("train", data, *options, "-o", model).out
    assert b"<svg" in plot.read_bytes()
    rows = np.loadtxt(
        run("predict", model, data, "--horizon", 3).out.splitlines()[1:], delimiter=","
    )
    assert rows == pytest.approx(np.c_[1:4, np.sin(np.arange(200, 203) / 2)], abs=0.05)
    assert json.loads(run("evaluate", model, data, "--json").out)["nmse"] < 0.01


def test_options_of_another_kind_are_refused(run, people):
    assert "--weight does not apply to images" in run("train", people, "--weight", "w").err
    assert "--size does not apply to a table" in run("train", "sample:iris", "--size", 8).err


def test_no_output_replaces_a_file_of_another_kind(run, people, iris_model, tmp_path):
    image, model = people / "p0/1.png", tmp_path / "other.safetensors"
    model.write_bytes(b"a model")
    before = image.read_bytes()
    assert "name of an image" in run("train", people, "-o", image).err
    assert "written as CSV" in run("predict", iris_model, "sample:iris", "-o", image).err
    assert "such as model.onnx" in run("export", iris_model, "-o", model).err
    assert "such as model.safetensors" in run("train", people, "-o", tmp_path / "m.onnx").err
    assert (image.read_bytes(), model.read_bytes()) == (before, b"a model")
