import itertools
import json

import numpy as np
import pytest

import backpass as bp
from backpass import explain, losses, nn, optim
from backpass.explain.pruning.weights import operate


@pytest.fixture(scope="module")
def monk():
    """A network of 58 weights that has learned the first MONK's problem, with its data."""
    sizes = (3, 3, 2, 3, 4, 2)
    every = np.array(list(itertools.product(*map(range, sizes))))
    x = np.hstack([np.eye(size)[column] for size, column in zip(sizes, every.T, strict=True)])
    y = ((every[:, 0] == every[:, 1]) | (every[:, 4] == 0)).astype(int)
    model = nn.Sequential(nn.Dense(17, 3), nn.Tanh(), nn.Dense(3, 1))
    optimizer = optim.Adam(0.03, l2=1e-3)
    bp.Trainer(model, losses.sigmoid_cross_entropy, optimizer, batch_size=None).train(x, y, 2000)
    return model, x, y


@pytest.mark.parametrize(("method", "most"), [("surgeon", 20), ("damage", 30), ("magnitude", 30)])
def test_monk_keeps_its_accuracy_with_few_weights(monk, method, most, reloaded):
    model, x, y = monk
    before = model[0].weight.copy()
    pruned = explain.prune(model, x, y, losses.sigmoid_cross_entropy, method=method)
    loaded = reloaded(pruned.model)
    weights = sum(np.count_nonzero(each.value) for each in loaded.parameters().values())
    assert weights == pruned.after.weights <= most
    assert ((loaded(x)[:, 0] > 0) == y).all()
    assert np.array_equal(model[0].weight, before)


def test_the_surgeon_s_move_is_the_least_squares_refit(rng):
    x, weights = rng.normal(size=(200, 4)) @ rng.normal(size=(4, 4)), rng.normal(size=(4, 1))
    moved = operate(weights, x.T @ x, 1)
    kept = moved[:, 0] != 0
    np.testing.assert_allclose(moved[kept], np.linalg.lstsq(x[:, kept], x @ weights)[0], atol=0.02)


def test_removing_units_shrinks_the_layers_of_a_regression(rng):
    x = rng.normal(size=(400, 2))
    y = np.abs(x[:, 0]) + x[:, 1]
    model = nn.Sequential(nn.Dense(2, 8), nn.ReLU(), nn.Dense(8, 1))
    bp.Trainer(model, losses.quadratic, optim.Adam(0.01)).train(x, y, 100)
    pruned = explain.prune(model, x, y)
    assert pruned.measure == "R2" and pruned.widths[0] <= 4
    assert pruned.after.bytes < 0.6 * pruned.before.bytes
    assert ((pruned.model(x)[:, 0] - y) ** 2).mean() < 0.01 * y.var()


def test_keep_sets_the_share_of_weights(monk):
    pruned = explain.prune(*monk, losses.sigmoid_cross_entropy, method="magnitude", keep=0.5)
    assert 26 <= pruned.after.weights <= 29


def test_the_command_shrinks_the_default_model(run, loan_files, loan_model, loans, tmp_path):
    path = tmp_path / "small.safetensors"
    status, out, _ = run("prune", *loan_files, "-o", path, "--json", "--tolerance", 0.01)
    assert status == 0 and json.loads(out)["distilled"]
    assert path.stat().st_size < loan_files[0].stat().st_size / 4
    small = bp.load(path)
    assert small.evaluate(loans)["accuracy"] >= loan_model.evaluate(loans)["accuracy"] - 0.01
    assert explain.health(small, loans).layers[0].units == json.loads(out)["widths"][0]


def test_an_image_model_gets_fewer_channels(spots, reloaded):
    model, images, labels = spots
    pruned = explain.prune(reloaded(model), images, labels, keep=0.5)
    assert pruned.widths == [4]
    assert (reloaded(pruned.model).predict(images) == labels).all()


def test_a_smaller_image_model_still_knows_mirror_images(spots, reloaded):
    _, images, labels = spots
    images = images.copy()
    images[1::2, 1:4, 8:11] = 1  # So a "top", when mirrored, has a spot where only a "bottom" had.
    model = reloaded(bp.fit_images(images, labels, layers=[8], epochs=40, flip=True))
    pruned = explain.prune(model, images, labels, keep=0.5)
    assert (pruned.model.predict(images[:, :, ::-1]) == labels).all()


class Skipping(nn.Module):
    def __init__(self):
        self.inner, self.last = nn.Dense(2, 2), nn.Dense(2, 1)

    def forward(self, x):
        return self.last(x + bp.tanh(self.inner(x)))


def test_what_cannot_be_done_is_refused(rng, loan_model, loans):
    x, y = rng.normal(size=(40, 2)), rng.normal(size=40)
    with pytest.raises(bp.SettingError, match="method magnitude"):
        explain.prune(Skipping().initialize(0), x, y)
    wide = nn.Sequential(nn.Dense(2, 1000), nn.Tanh(), nn.Dense(1000, 1)).initialize(0)
    with pytest.raises(bp.SettingError, match="at most 2,500 weights"):
        explain.prune(wide, x, y, method="surgeon")
    with pytest.raises(bp.DataError, match="none for 'granted'"):
        explain.prune(loan_model, loans.drop("granted"))


def test_the_default_adult_model_shrinks_although_it_learned_narrow_steps(data_dir):
    # Single values of capital gain decide the answer, which takes as many ramps as the teacher has.
    table = data_dir / "adult/adult-train.csv"
    pruned = explain.prune(bp.Classifier().fit(table, "income"), table)
    assert pruned.distilled
    assert pruned.after.bytes < pruned.before.bytes / 4
    assert pruned.after.score >= pruned.before.score - 0.005
