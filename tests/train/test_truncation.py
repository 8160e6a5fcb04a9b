import numpy as np
import pytest

import backpass as bp
from backpass import losses, nn, optim


def network(kind=nn.LSTM, **options):
    model = nn.Sequential(kind(2, 3, **options), nn.Dense(3, 1))
    return model.astype(np.float64).initialize(0)


def trainer(model, rate=0.1, **options):
    return bp.Trainer(model, losses.squared_error, optim.SGD(rate), **options)


@pytest.fixture
def sequences(rng):
    return rng.normal(size=(4, 12, 2)), rng.normal(size=(4, 12, 1))


def test_each_window_starts_from_the_last_state_and_no_delta_crosses(sequences):
    x, y = sequences
    model, expected = network(layers=2), network(layers=2)
    trainer(model, batch_size=4, truncate=4).train(x, y, epochs=2)

    def cost(model, x, y, state):
        outputs, state = model[0](x, state=state, return_state=True)
        return losses.squared_error(model[1](outputs), y).mean(), state

    for _ in range(2):
        state = None
        for window in zip(np.split(x, 3, 1), np.split(y, 3, 1), strict=True):
            gradients, state = bp.grad(cost, has_aux=True)(expected, *window, state)
            for path, parameter in expected.parameters().items():
                parameter.assign(parameter.value - 0.1 * gradients[path])
    for path, parameter in model.parameters().items():
        np.testing.assert_allclose(parameter.value, expected.parameters()[path].value, atol=1e-12)


@pytest.mark.parametrize("batch", [1, 2, 4])
def test_the_loss_is_that_of_whole_sequences(sequences, batch):
    still = trainer(network(nn.GRU), 0, batch_size=batch, truncate=3)
    assert still.train(*sequences, epochs=2).loss == pytest.approx([still.evaluate(*sequences)] * 2)


def test_unequal_lengths_with_nan_padding(sequences):
    (x, y), lengths = sequences, np.array([12, 1, 5, 7])
    x[np.arange(12) >= lengths[:, None]] = y[np.arange(12) >= lengths[:, None]] = np.nan
    still = trainer(network(), 0, batch_size=1, truncate=5)
    assert still.train((x, lengths), y).loss[0] == pytest.approx(still.evaluate((x, lengths), y))
    assert still.steps == 3 + 1 + 1 + 2


def test_one_long_sequence_is_cut_into_streams(sequences):
    x, y = (array[:1, :10] for array in sequences)
    still = trainer(network(), 0, batch_size=2, truncate=2)
    expected = still.evaluate(x[:, :6], y[:, :6]) + still.evaluate(x[:, 6:], y[:, 6:])
    assert still.train(x, y).loss[0] == pytest.approx(expected)


def test_what_cannot_be_truncated_is_refused(sequences):
    x, y = sequences
    with pytest.raises(bp.ShapeError, match="Cut them to 10"):
        trainer(network(), truncate=5).train(x, y)
    with pytest.raises(bp.ShapeError, match="a target for each step"):
        trainer(network(), truncate=4).train(x, y[:, 0, 0])
    with pytest.raises(bp.SettingError, match="bidirectional"):
        trainer(nn.RNN(2, 1, bidirectional=True), truncate=4).train(x, x)
    with pytest.raises(bp.SettingError, match="cannot be used with"):
        trainer(network(), truncate=4, selectivity=1)
