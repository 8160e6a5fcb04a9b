import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import backpass as bp
from backpass import losses, nn, optim
from backpass.compiler.batched import trace_function

NETWORKS = {
    "recurrent": nn.Sequential(
        nn.Dense(2, 3),
        nn.GRU(3, 2, bidirectional=True),
        nn.LastStep(bidirectional=True),
        nn.Dense(4, 3),
    ),
    "convolutional": nn.Sequential(
        nn.Conv1d(2, 3, 3, stride=2, padding=1),
        nn.Residual(nn.Conv1d(3, 3, 3, padding="same"), nn.Tanh()),
        nn.MaxPool1d(3, stride=1, padding=1),
        nn.AvgPool1d(2),
        nn.Branches(nn.GlobalAvgPool(), nn.GlobalMaxPool(), nn.LastStep()),
    ),
    "a target each step": nn.Sequential(nn.LSTM(2, 4), nn.Dense(4, 3)),
}


@pytest.fixture
def ragged(rng):
    """Sequences, then the same as one array with NaN for padding, and their lengths."""
    sequences = [rng.normal(size=(length, 2)) for length in (9, 3, 6)]
    x, lengths = nn.pad_sequences(sequences)
    return sequences, nn.fill_padding(x, lengths, np.nan), lengths


@pytest.mark.parametrize("name", NETWORKS)
def test_a_padded_batch_trains_like_its_sequences_one_by_one(name, ragged, rng, tmp_path):
    sequences, x, lengths = ragged
    model = copy.deepcopy(NETWORKS[name]).astype(np.float64).initialize(0)
    outputs = model(x, lengths)
    labels = rng.integers(0, 3, outputs.shape[:-1])
    targets = labels
    if labels.ndim > 1:
        targets = [row[:length] for row, length in zip(labels, lengths, strict=True)]
        labels = nn.fill_padding(labels, lengths, -1)

    def cost(model):
        pairs = zip(sequences, targets, strict=True)
        return sum(losses.softmax_cross_entropy(model(a[None]), b[None]).sum() for a, b in pairs)

    bp.save(model, tmp_path / "model.safetensors")
    assert_allclose(bp.load(tmp_path / "model.safetensors")(x, lengths), outputs, atol=1e-12)
    expected, gradients = bp.value_and_grad(cost)(model)
    before = {path: each.value for path, each in model.parameters().items()}
    trainer = bp.Trainer(model, losses.softmax_cross_entropy, optim.SGD(1), reduction="sum")
    assert trainer.train((x, lengths), labels).loss[0] == pytest.approx(expected / 3)
    for path, each in model.parameters().items():
        assert_allclose(before[path] - each.value, gradients[path], atol=1e-10, err_msg=path)


def test_batch_norm_counts_only_real_steps(ragged):
    sequences, x, lengths = ragged
    layer, steps = nn.BatchNorm(2, momentum=0.5), np.concatenate(sequences)
    history = bp.Trainer(layer, losses.squared_error).train((x, lengths), 0 * x)
    assert_allclose(layer.mean, steps.mean(0) / 2, rtol=1e-5)
    assert_allclose(layer.variance, (1 + steps.var(0, ddof=1)) / 2, rtol=1e-5)
    assert history.loss[0] == pytest.approx(steps.size / 3, rel=1e-4)


def test_last_step_takes_where_each_direction_ends(ragged):
    _, x, lengths = ragged
    layer = nn.RNN(2, 3, bidirectional=True).initialize(0)
    outputs, state = layer(x, lengths, return_state=True)
    assert_array_equal(nn.LastStep(bidirectional=True)(outputs, lengths), state.reshape(3, 6))


def test_a_sequence_can_be_continued_from_its_state(rng):
    layer, x = nn.LSTM(2, 3, layers=2).initialize(0), rng.normal(size=(4, 8, 2))
    _, state = layer(x[:, :4], return_state=True)
    assert_allclose(layer(x[:, 4:], state=state), layer(x)[:, 4:], atol=1e-6)
    with pytest.raises(bp.ShapeError, match=r"a pair \(hidden, memory\)"):
        layer(x, state=state[0])


def test_the_graph_does_not_grow_with_the_length():
    layer = nn.LSTM(2, 3)

    def nodes(steps):
        gradient = bp.grad(lambda x: layer(x).sum())
        graph, *_ = trace_function(gradient, [((4, steps, 2), layer.dtype)], layer.dtype)
        return len(graph.nodes)

    assert nodes(5) == nodes(5000)


def test_causal_convolution_never_sees_the_future(rng):
    layer = nn.Conv1d(1, 1, 3, dilation=2, padding="causal").initialize(0)
    impulse = np.eye(10)[3].reshape(1, 10, 1)
    assert np.flatnonzero(layer(impulse)).tolist() == [3, 5, 7]


def test_bad_lengths_and_gaps_in_real_steps_are_refused(ragged):
    _, x, lengths = ragged
    model = copy.deepcopy(NETWORKS["a target each step"])
    trainer, labels = bp.Trainer(model, losses.softmax_cross_entropy), np.zeros((3, 9), int)
    for wrong in ([9, 0, 6], [10, 3, 6], [9, 2.5, 6]):
        with pytest.raises(bp.DataError, match="whole number from 1 to 9"):
            model(x, wrong)
    with pytest.raises(bp.DataError, match=r"x\[0\]\[1, 3, 0\] is NaN"):
        trainer.train((x, np.array([9, 4, 6])), labels)
    labels[2, 5] = 3
    with pytest.raises(bp.DataError, match="row 2 is 3"):
        trainer.train((x, lengths), labels)
    with pytest.raises(bp.DataError, match="row 1 is too short"):
        nn.Sequential(nn.MaxPool1d(2), nn.MaxPool1d(2), nn.GlobalMaxPool())(x, lengths)


def test_a_missing_last_step_is_named():
    trainer = bp.Trainer(nn.RNN(2, 3), losses.softmax_cross_entropy)
    with pytest.raises(bp.ShapeError, match="LastStep"):
        trainer.train(np.ones((4, 5, 2)), [0, 1, 2, 0])


def test_a_saved_network_says_how_to_run_other_lengths(tmp_path):
    bp.save(nn.RNN(2, 3).initialize(0), tmp_path / "rnn", example=np.ones((1, 5, 2)))
    with pytest.raises(bp.ShapeError, match="like="):
        bp.load(tmp_path / "rnn")(np.ones((1, 6, 2)))


def test_unpacking_a_recurrent_layer_as_in_pytorch_names_return_state():
    class Reader(nn.Module):
        def __init__(self):
            self.lstm = nn.LSTM(2, 3)

        def forward(self, x):
            outputs, _ = self.lstm(x)
            return outputs[:, -1]

    with pytest.raises(bp.TraceError, match="return_state"):
        bp.Trainer(Reader(), losses.softmax_cross_entropy).train(np.ones((2, 5, 2)), [0, 1])


def test_a_module_cannot_keep_the_lengths_from_a_layer_that_needs_them():
    class Block(nn.Module):
        def __init__(self, layer):
            self.body = nn.Sequential(layer)

        def forward(self, x):
            return self.body(x)

    x, lengths = np.ones((2, 3, 2)), np.array([1, 3])
    assert nn.Sequential(Block(nn.Dense(2, 1))).initialize(0)(x, lengths).shape == (2, 3, 1)
    with pytest.raises(bp.SettingError, match="The GRU in Block would take the padding"):
        nn.Sequential(Block(nn.GRU(2, 1, bidirectional=True))).initialize(0)(x, lengths)
