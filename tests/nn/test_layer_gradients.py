"""Every layer against finite differences, in a compiled training step, and through a file."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import backpass as bp
from backpass import losses, nn, optim
from backpass.nn.activations import ACTIVATIONS
from benchmarks.trust.exports import largest_difference

IMAGES, SEQUENCES = (3, 7, 6, 4), (3, 7, 4)
CASES = {
    "Dense": (nn.Dense(4, 3), SEQUENCES),
    "Dropout": (nn.Dropout(0.3), SEQUENCES),
    "Conv1d": (nn.Conv1d(4, 6, 3, stride=2, padding="causal", dilation=2, groups=2), SEQUENCES),
    "Conv2d": (nn.Conv2d(4, 5, (2, 3), stride=(2, 1), padding="same"), IMAGES),
    "ConvTranspose2d": (nn.ConvTranspose2d(4, 3, (4, 3), stride=2, padding=1), IMAGES),
    "MaxPool1d": (nn.MaxPool1d(3, stride=2, padding=1), SEQUENCES),
    "MaxPool2d": (nn.MaxPool2d(2), IMAGES),
    "AvgPool1d": (nn.AvgPool1d(2), SEQUENCES),
    "AvgPool2d": (nn.AvgPool2d(3, stride=1, padding=(1, 0)), IMAGES),
    "GlobalMaxPool": (nn.GlobalMaxPool(), IMAGES),
    "GlobalAvgPool": (nn.GlobalAvgPool(), SEQUENCES),
    "Flatten": (nn.Flatten(), IMAGES),
    "BatchNorm": (nn.BatchNorm(4), IMAGES),
    "LayerNorm": (nn.LayerNorm(4), SEQUENCES),
    "Embedding": (nn.Embedding(5, 3), None),
    "Residual": (nn.Residual(nn.Conv1d(4, 3, 3, padding=1), shortcut=nn.Dense(4, 3)), SEQUENCES),
    "Branches": (nn.Branches(nn.Conv2d(4, 2, 2, stride=2), nn.AvgPool2d(2)), IMAGES),
    "RandomShift": (nn.RandomShift(2), IMAGES),
    "GaussianNoise": (nn.GaussianNoise(0.5), SEQUENCES),
    "RNN": (nn.RNN(4, 3, layers=2, dropout=0.3), SEQUENCES),
    "GRU": (nn.GRU(4, 3, bidirectional=True), SEQUENCES),
    "LSTM": (nn.LSTM(4, 3), SEQUENCES),
    "SelfAttention": (nn.SelfAttention(4, 2, causal=True), SEQUENCES),
    "LastStep": (nn.LastStep(bidirectional=True), SEQUENCES),
}


def test_every_layer_has_a_case():
    exported = {name: getattr(nn, name) for name in nn.__all__}
    layers = {
        name for name, x in exported.items() if isinstance(x, type) and issubclass(x, nn.Module)
    }
    activations = {kind.__name__ for kind in ACTIVATIONS.values()}
    assert set(CASES) == layers - activations - {"Module", "Recurrent", "Sequential"}


@pytest.fixture(params=CASES)
def case(request, rng):
    """A float64 network with a weight before the layer, and an input."""
    layer, shape = copy.deepcopy(CASES[request.param])
    model = nn.Sequential(nn.Dense(4, 4), layer) if shape else nn.Sequential(layer)
    for parameter in model.astype(np.float64).parameters().values():
        low = -1 if parameter.trainable else 0.5
        parameter.assign(rng.uniform(low, 1, parameter.shape))
    return model, rng.normal(size=shape) if shape else rng.integers(0, 5, (3, 7))


def test_inference_gradients_match_finite_differences(case):
    bp.check_gradient(lambda model, x: model(x), *case, argnums=0)


def test_a_training_step_descends_the_finite_difference_gradient(case, rng):
    """Each step starts from one state, so all draw the same noise, and BatchNorm uses the batch."""
    model, x = case
    y = rng.normal(size=model(x).shape)
    trainer = bp.Trainer(model, losses.quadratic, optim.SGD(1.0))
    start = trainer.state()
    weights = {path: each for path, each in model.parameters().items() if each.trainable}
    direction = {path: rng.normal(size=each.shape) for path, each in weights.items()}

    def loss_at(distance):
        trainer.set_state(start)
        for path, each in weights.items():
            each.assign(each.value + distance * direction[path])
        return trainer.train(x, y).loss[0]

    measured = (loss_at(1e-6) - loss_at(-1e-6)) / 2e-6
    loss_at(0)
    gradients = {path: start[f"weights:{path}"] - each.value for path, each in weights.items()}
    claimed = sum(np.vdot(gradients[path], direction[path]) for path in weights)
    assert claimed == pytest.approx(measured, rel=1e-5)


def test_saving_pickling_and_exporting_keep_the_outputs(case, tmp_path):
    model, x = case
    expected = model(x)
    bp.save(model, tmp_path / "model.safetensors")
    assert_allclose(bp.load(tmp_path / "model.safetensors")(x), expected, atol=1e-12)
    assert_array_equal(pickle.loads(pickle.dumps(model))(x), expected)
    assert largest_difference(model, [x], tmp_path / "model.onnx") < 1e-5
