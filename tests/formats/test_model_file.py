import errno
import os
import pickle

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal

import backpass as bp
from backpass import losses, nn, optim
from backpass.formats import model_file

X = np.random.default_rng(0).normal(size=(4, 3))


def network(hidden=5):
    return nn.Sequential(nn.Dense(3, hidden), nn.ReLU(), nn.Dropout(0.5), nn.Dense(hidden, 2))


@pytest.fixture
def model():
    return network().initialize(0)


@pytest.fixture
def path(model, tmp_path):
    bp.save(model, tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def test_a_loaded_network_gives_the_same_outputs(model, path):
    loaded = bp.load(str(path))
    assert_array_equal(loaded(X), model(X), strict=True)
    assert_array_equal(pickle.loads(pickle.dumps(loaded))(X), model(X))
    assert_allclose(loaded(X[0]), model(X)[0], atol=1e-6, strict=True)
    with pytest.raises(bp.ShapeError, match=r"\(n, 3\), but was given \(4, 2\)"):
        loaded(X[:, :2])


def test_other_programs_can_read_the_weights(model, path):
    arrays = safetensors.numpy.load_file(path)
    assert set(arrays) == set(model.parameters())
    assert_array_equal(arrays["3.weight"], model[3].weight)


def test_equal_networks_are_equal_files_and_a_loaded_one_saves_again(model, path, tmp_path):
    bp.save(network().initialize(0), tmp_path / "twin")
    assert (tmp_path / "twin").read_bytes() == path.read_bytes()
    bp.save(bp.load(path), tmp_path / "again")
    assert_array_equal(bp.load(tmp_path / "again")(X), model(X))


def test_like_trains_on_from_the_file(model, path):
    curves = [
        bp.Trainer(each, losses.quadratic, optim.SGD()).train(X, X[:, :2], epochs=2).loss
        for each in (model, bp.load(path, like=network()))
    ]
    assert curves[0] == curves[1]


def test_like_must_fit_and_is_untouched_otherwise(path):
    other = nn.Sequential(nn.Dense(3, 5), nn.Dense(5, 2)).initialize(1)
    before = other[0].weight.copy()
    with pytest.raises(bp.ModelFileError, match=r"'3.weight' is \(5, 2\) there, and absent"):
        bp.load(path, like=other)
    assert_array_equal(other[0].weight, before)
    with pytest.raises(bp.SettingError, match="like must be"):
        bp.load(path, like=nn.Sequential)


def test_a_custom_module_with_several_inputs_and_outputs(tmp_path):
    class Custom(nn.Module):
        def __init__(self):
            self.table = nn.Parameter(shape=(7, 3), init=nn.normal(), dtype=np.float64)
            self.centre = np.array([0.1, 0.2, 0.3])

        def forward(self, x, codes):
            hidden = bp.clip(x - self.centre, -np.inf, 1) * self.table[codes]
            return {"shares": bp.softmax(hidden), "best": hidden.argmax(1)}

    model, codes = Custom().initialize(0), np.array([6, 0, 2, 2])
    with pytest.raises(bp.SettingError, match="example="):
        bp.save(model, tmp_path / "m")
    bp.save(model, tmp_path / "m", example=(X[:1], codes[:1]))
    loaded = bp.load(tmp_path / "m")
    np.testing.assert_equal(loaded(X, codes), model(X, codes))
    with pytest.raises(bp.DataError, match="whole numbers"):
        loaded(X, codes + 0.5)


def test_a_last_call_with_integers_or_one_sample_does_not_shape_the_file(tmp_path):
    model = nn.Sequential(lambda x: 2 * x, nn.Dense(3, 1)).initialize(0)
    model(np.ones((1, 3), int))
    model(X[0])
    bp.save(model, tmp_path / "m")
    assert_array_equal(bp.load(tmp_path / "m")(X), model(X))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: b"", "not a model file"),
        (lambda data: data[:-1], "cut short"),
        (lambda data: b"a,b\n1,2\n3,4\n", "not a model file"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
        (lambda data: data.replace(b"maximum", b"minimum"), "checksum"),
        (lambda data: data.replace(b'"backpass":"1', b'"backpass":"2'), "Upgrade backpass"),
        (lambda data: safetensors.numpy.save({"w": np.ones(1)}), "did not write it"),
    ],
)
def test_damaged_foreign_and_newer_files(path, spoil, message):
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(bp.ModelFileError, match=message):
        bp.load(path)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda network, arrays: network.clear(),
        lambda network, arrays: network["graph"]["nodes"][0].__setitem__(0, "unheard_of"),
        lambda network, arrays: network["graph"]["inputs"][0][0].__setitem__(1, 4),
        lambda network, arrays: arrays.update({"0.bias": np.ones(2, np.float32)}),
    ],
)
def test_a_description_that_makes_no_sense_is_refused_on_loading(path, spoil):
    description, arrays = model_file.read_model_file(path)
    spoil(description["network"], arrays)
    model_file.write_model_file(path, description, arrays)
    with pytest.raises(bp.ModelFileError, match="valid model"):
        bp.load(path)


def test_a_failed_write_leaves_the_earlier_file_and_nothing_else(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(bp.ModelFileError, match="No space left"):
        bp.save(network().initialize(1), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_wrong_paths_and_arguments(model, tmp_path):
    with pytest.raises(bp.ModelFileError, match="no model file"):
        bp.load(tmp_path / "absent")
    for target in (tmp_path, tmp_path / "absent" / "m"):
        with pytest.raises(bp.ModelFileError, match="Cannot write"):
            bp.save(model, target)
    with pytest.raises(bp.SettingError, match="which is the first argument"):
        bp.save(tmp_path / "m", model)
    with pytest.raises(bp.SettingError, match="no weights yet"):
        bp.save(network(), tmp_path / "m")


def test_tokens_and_lengths_stay_integers_and_are_still_checked(tmp_path):
    model = nn.Sequential(nn.Embedding(9, 2), nn.GlobalAvgPool()).initialize(0)
    tokens, lengths = nn.pad_sequences([[8, 1, 2], [3]])
    bp.save(model, tmp_path / "m", example=(tokens, lengths))
    loaded = bp.load(tmp_path / "m")
    assert [dtype for _, dtype in loaded.input_specs()] == [np.int64, np.int64]
    assert_array_equal(loaded(tokens, lengths), model(tokens, lengths))
    with pytest.raises(bp.DataError, match="length in row 0 is 4"):
        loaded(tokens, lengths + 1)


def test_a_loaded_tagger_is_not_trained_on_its_padding(tmp_path):
    x, lengths = nn.pad_sequences([X, X[:1]])
    bp.save(nn.RNN(3, 3).initialize(0), tmp_path / "m", example=(x, lengths))
    with pytest.raises(bp.SettingError, match="like=network"):
        bp.Trainer(bp.load(tmp_path / "m"), losses.quadratic).train((x, lengths), x)
