import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


def example(name):
    return runpy.run_path(EXAMPLES / f"{name}.py")


def test_every_example_has_a_test():
    assert {f"test_{path.stem}" for path in EXAMPLES.glob("*.py")} <= set(globals())


def test_mazur(capsys):
    example("mazur")["main"]()
    assert "10000 updates: cost 0.000035101878" in capsys.readouterr().out


def test_xor(capsys):
    example("xor")["main"]()
    assert "0.0397644 after 288 updates" in capsys.readouterr().out


def test_iris():
    assert example("iris")["run"]() >= 0.95


def test_custom_network():
    assert max(example("custom_network")["run"]()) < 0.05


def test_wheat_seeds(data_dir):
    assert example("wheat_seeds")["run"](data_dir) >= 0.93


def test_mnist(data_dir):
    """One seed for a third of the epochs. Run the example itself for the full figures."""
    quadratic, cross_entropy_and_l2 = example("mnist")["run"](data_dir, epochs=10, seeds=1)
    assert quadratic >= 0.93
    assert cross_entropy_and_l2 >= 0.95
