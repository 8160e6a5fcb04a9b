import itertools
import math
import runpy
from pathlib import Path

import numpy as np
import pytest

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


def test_zip_codes(data_dir):
    """One seed, which may fall a little to either side of the median."""
    zip_codes = example("zip_codes")
    parameters = zip_codes["network"]().parameters().values()
    assert sum(math.prod(parameter.shape) for parameter in parameters) == 9760
    assert zip_codes["run"](data_dir, seeds=1) <= 0.06


def test_mnist_convolutional(data_dir):
    """The quick recipe, cut to one epoch."""
    mnist = example("mnist_convolutional")
    assert mnist["run"](data_dir, mnist["RECIPES"]["quick"]._replace(epochs=1)) >= 0.988


def test_character_lstm(data_dir):
    """Letter frequencies alone would take 4.8 bits."""
    bits, passage = example("character_lstm")["run"](data_dir, epochs=1)
    assert bits < 2.7
    assert " the " in passage


def test_associative_memory():
    trained, hebbian = example("associative_memory")["run"]()
    assert trained > 0.97
    assert hebbian < 0.2


def test_pools_and_projections():
    pools = example("pools_and_projections")
    model = pools["run"]()
    assert abs(model(pools["X"]).ravel() - pools["Y"]).max() < 0.1
    assert sum(parameter.value.size for parameter in model.parameters().values()) == 7


def test_wfst_adaptation(data_dir):
    before, after = example("wfst_adaptation")["run"](data_dir)
    assert after > max(before + 0.03, 0.8)


def test_wfst_best_paths_equal_brute_force(rng):
    scores, (stay, advance) = rng.normal(size=(1, 6, 1, 3)), rng.normal(size=(2, 1, 3))
    totals = []
    for moves in itertools.product((0, 1), repeat=5):
        path = np.cumsum([0, *moves])
        if path[-1] == 2:
            arcs = np.where(moves, advance[0, path[:-1]], stay[0, path[:-1]])
            totals.append(scores[0, range(6), 0, path].sum() + arcs.sum())
    best = example("wfst_adaptation")["best_paths"](scores, stay, advance)
    assert best.item() == pytest.approx(max(totals))


def test_patch_selection():
    found, accuracy = example("patch_selection")["run"]()
    assert found > 0.95
    assert accuracy > 0.8


def test_graph_convolution():
    with_edges, without = example("graph_convolution")["run"]()
    assert with_edges > 0.9 > without + 0.15


def test_genetic_algorithm():
    evolved, backpropagated = example("genetic_algorithm")["run"]().values()
    assert max(evolved[0], backpropagated[0]) <= 0.06
    assert evolved[1] > 10 * backpropagated[1]
