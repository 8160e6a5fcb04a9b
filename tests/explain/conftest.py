import numpy as np
import polars as pl
import pytest

import backpass as bp
from backpass import nn
from backpass.cli import main


@pytest.fixture
def network():
    layers = [nn.Dense(3, 4), nn.Tanh(), nn.Dense(4, 3), nn.Sigmoid(), nn.Dense(3, 2)]
    for dense in layers[::2]:
        dense.bias = np.linspace(-0.3, 0.3, dense.outputs)
    return nn.Sequential(*layers).astype(np.float64).initialize(0, only_missing=True)


@pytest.fixture
def reloaded(tmp_path):
    def reloaded(model, **options):
        bp.save(model, tmp_path / "reloaded.safetensors", **options)
        return bp.load(tmp_path / "reloaded.safetensors")

    return reloaded


@pytest.fixture(scope="session")
def loans():
    """A loan is granted for an income over 50,000, or to whoever owns a home."""
    rng = np.random.default_rng(0)
    income, home = rng.uniform(2e4, 8e4, 600).round(-2), rng.choice(["own", "rent", "kin"], 600)
    return pl.DataFrame(
        {
            "noise": np.where(rng.random(600) < 0.1, np.nan, rng.normal(size=600)),
            "income": income,
            "home": home,
            "colour": rng.choice(["red", "blue"], 600),
            "granted": np.where((income > 5e4) | (home == "own"), "yes", "no"),
        }
    ).fill_nan(None)


@pytest.fixture(scope="session")
def loan_files(loans, tmp_path_factory):
    """The default model's file, and the data's."""
    folder = tmp_path_factory.mktemp("loans")
    loans.write_csv(folder / "loans.csv")
    model = bp.Classifier(random_state=0).fit(loans.drop("granted"), loans["granted"])
    bp.save(model, folder / "loans.safetensors")
    return folder / "loans.safetensors", folder / "loans.csv"


@pytest.fixture(scope="session")
def loan_model(loan_files):
    return bp.load(loan_files[0])


@pytest.fixture(scope="session")
def spots():
    """A model of images whose class is the corner that holds a bright spot, and its data."""
    rng = np.random.default_rng(0)
    images, labels = rng.uniform(0, 0.2, (64, 12, 12)), np.array(["top", "bottom"] * 32)
    images[::2, 1:4, 1:4] = images[1::2, 8:11, 8:11] = 1
    return bp.fit_images(images, labels, layers=[8], epochs=40), images, labels


@pytest.fixture
def run(capsys):
    """Run `backpass` in this process, and give its exit status and output."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return stopped.value.code, *capsys.readouterr()

    return run
