import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import backpass as bp
from backpass import losses, nn, optim


class Recorder(nn.Module):
    """Keeps what a layer gave in the last training step."""

    def __init__(self, layer, shape):
        self.layer, self.weight = layer, nn.Parameter(1.0)
        self.seen = nn.Statistic(np.zeros(shape))

    def forward(self, x, rows):
        self.seen = bp.scatter_add(self.layer(x), rows, len(self.seen))
        return self.weight


def in_training(layer, x):
    model = Recorder(layer, x.shape)
    trainer = bp.Trainer(model, objective=lambda model, batch: model(*batch), batch_size=None)
    trainer.train((x, np.arange(len(x))))
    return model.seen


def normalised_network():
    layers = nn.Conv2d(2, 3, 3), nn.BatchNorm(3), nn.ReLU(), nn.Flatten(), nn.Dense(27, 1)
    return nn.Sequential(*layers)


@pytest.fixture
def images(rng):
    return rng.normal(2, 3, size=(8, 5, 5, 2)), rng.normal(size=8)


def test_each_image_is_shifted_as_a_whole_and_every_shift_is_as_likely():
    image = np.arange(1.0, 61).reshape(5, 6, 2)
    padded = np.pad(image, [(1, 1), (2, 2), (0, 0)], constant_values=-1)
    possible = np.array([padded[i : i + 5, j : j + 6] for i in range(3) for j in range(5)])
    layer, x = nn.RandomShift((1, 2), fill=-1), np.tile(image, (1500, 1, 1, 1))
    matches = (in_training(layer, x)[:, None] == possible).all((2, 3, 4))
    assert matches.any(1).all()
    assert_allclose(matches.sum(0), 100, atol=35)
    assert_array_equal(layer(x), x)


def test_noise_is_normal_and_only_in_training():
    layer, x = nn.GaussianNoise(0.5), np.ones((200, 100))
    noise = (in_training(layer, x) - x) / 0.5
    assert_allclose([np.mean(noise**k) for k in (1, 2, 3, 4)], [0, 1, 0, 3], rtol=0.03, atol=0.05)
    assert_array_equal(layer(x), x)


def test_frozen_batch_norm_uses_and_keeps_its_statistics(images):
    model = normalised_network()
    trainer = bp.Trainer(model, losses.quadratic)
    trainer.train(*images, epochs=3)
    mean, variance, loss = model[1].mean, model[1].variance, trainer.evaluate(*images)
    model.freeze("0", "1")
    assert trainer.train(*images).loss[0] == pytest.approx(loss, rel=1e-5)
    assert_array_equal([model[1].mean, model[1].variance], [mean, variance])
    model.unfreeze()
    trainer.train(*images)
    assert (model[1].mean != mean).all()


def test_frozen_layers_cost_no_backward_work(images):
    def products(model):
        profile = bp.Trainer(model, losses.quadratic).profile(*images, seconds=0)
        return sum("contract" in each.kernel for each in profile.kernels)

    assert products(normalised_network().freeze("0", "1")) <= products(normalised_network()) - 2


def test_statistics_never_become_trainable(images, tmp_path):
    model = normalised_network().initialize(0)
    bp.save(model, tmp_path / "model.safetensors", example=images[0])
    for network in (model, bp.load(tmp_path / "model.safetensors")):
        parameters = network.freeze().unfreeze().parameters()
        fixed = [path for path, each in parameters.items() if not each.trainable]
        assert fixed == ["1.mean", "1.variance"]


def test_a_batch_of_one_row_leaves_the_statistics_alone():
    layer = nn.BatchNorm(2)
    bp.Trainer(layer, losses.quadratic).train([[5.0, 7.0]], [[0.0, 0.0]])
    assert_array_equal([layer.mean, layer.variance], [[0, 0], [1, 1]])


def test_weight_decay_spares_gains_and_biases(images):
    model = normalised_network().initialize(0)
    weight = model[0].weight
    optimizer = optim.AdamW(0.1, weight_decay=1, l2=0)
    bp.Trainer(model, lambda outputs, y: 0 * outputs, optimizer).train(*images)
    assert_allclose(model[0].weight, 0.9 * weight, rtol=1e-6)
    assert_array_equal(model[1].gain, 1)


def test_a_tied_convolution_gets_both_gradients(rng):
    layer = nn.Conv2d(2, 2, 3, padding="same")
    model = nn.Sequential(layer, nn.Tanh(), layer).initialize(0)
    assert list(model.parameters()) == ["0.weight", "0.bias"]
    bp.check_gradient(lambda model, x: model(x), model, rng.normal(size=(2, 4, 4, 2)))


def test_an_embedding_takes_bytes_but_no_number_out_of_range():
    layer = nn.Embedding(200, 2).initialize(0)
    assert_array_equal(layer(np.array([[199, 0]], np.uint8)), layer.weight[[[199, 0]]])
    for wrong in (200, -1, 1.5, np.nan):
        with pytest.raises(IndexError):
            layer([[wrong]])


@pytest.mark.parametrize(
    ("layer", "shape", "message"),
    [
        (nn.Conv2d(3, 4, 3), (2, 3, 8, 8), "channels-first"),
        (nn.Conv2d(1, 4, 3), (2, 1, 8, 8), "channels-first"),
        (nn.Conv1d(3, 4, 3), (2, 3, 8), "channels-first"),
        (nn.BatchNorm(3), (2, 3, 8, 8), "channels-first"),
        (nn.LSTM(3, 4), (2, 3, 8), "channels-first"),
        (nn.Conv2d(1, 4, 3), (2, 8, 8), r"x\[\.\.\., None\]"),
        (nn.Conv2d(3, 4, 3), (8, 8, 3), r"x\[None\]"),
        (nn.Conv2d(1, 4, 5), (2, 4, 4, 1), "does not fit"),
        (nn.MaxPool2d(2), (2, 8, 3), r"\(n, height, width, channels\)"),
        (nn.Residual(nn.Conv1d(3, 3, 3)), (2, 3, 3), 'padding="same"'),
    ],
)
def test_a_wrong_shape_is_explained(layer, shape, message):
    with pytest.raises(bp.ShapeError, match=message):
        layer.initialize(0)(np.zeros(shape))


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Conv2d(3, 4, 3, groups=2),
        lambda: nn.Conv2d(3, 4, 0),
        lambda: nn.Conv2d(3, 4, (3, 3, 3)),
        lambda: nn.Conv2d(3, 4, 3, padding="full"),
        lambda: nn.Conv1d(3, 4, 3, padding=-1),
        lambda: nn.MaxPool2d(2, padding=2),
        lambda: nn.RandomShift(0.1),
        lambda: nn.LSTM(3, 4, dropout=0.5),
        lambda: nn.Branches(),
    ],
)
def test_a_wrong_setting_is_refused(make):
    with pytest.raises(bp.SettingError):
        make()
