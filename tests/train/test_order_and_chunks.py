import numpy as np
import pytest

import backpass as bp
from backpass import losses, nn


def make_trainer(**options):
    return bp.Trainer(nn.Dense(3, 1), losses.squared_error, batch_size=8, **options)


@pytest.fixture
def data(rng):
    return rng.normal(size=(45, 3)), rng.normal(size=(45, 1))


def test_a_shuffle_function_decides_the_order(data):
    x, y = data
    ordered = make_trainer(shuffle=lambda rows: np.arange(rows)[::-1])
    plain = make_trainer(shuffle=False)
    assert ordered.train(x, y, 3).loss == plain.train(x[::-1], y[::-1], 3).loss


@pytest.mark.parametrize("order", [np.arange(1, 46), np.arange(-1, 44), np.arange(44), np.ones(45)])
def test_an_order_that_is_not_of_the_rows_is_refused(data, order):
    with pytest.raises(bp.SettingError, match="45 integers from 0 to 44"):
        make_trainer(shuffle=lambda rows: order).train(*data)


def test_chunks_of_whole_batches_train_as_the_whole_does(data):
    x, y = data
    chunked, whole = make_trainer(shuffle=False), make_trainer(shuffle=False)
    chunks = [(x[rows], y[rows]) for rows in np.split(np.arange(45), [16, 40])]
    assert [chunked.train_chunks(chunks) for _ in range(2)] == pytest.approx(
        whole.train(x, y, 2).loss
    )
    np.testing.assert_array_equal(chunked.model.weight, whole.model.weight)
    assert (chunked.epochs, chunked.steps) == (whole.epochs, whole.steps)


def test_a_later_chunk_may_need_a_larger_batch(data):
    x, y = data
    chunked, separate = make_trainer(shuffle=False), make_trainer(shuffle=False)
    chunks = [(x[:2], y[:2]), (x[2:], y[2:])]
    chunked.train_chunks(chunks)
    for chunk in chunks:
        separate.train(*chunk)
    np.testing.assert_array_equal(chunked.model.weight, separate.model.weight)


def test_a_bad_chunk_is_refused_and_earlier_work_is_kept(data):
    x, y = data
    chunked, first_only = make_trainer(), make_trainer()
    with pytest.raises(bp.DataError, match="NaN"):
        chunked.train_chunks([(x, y), (x * np.nan, y)])
    first_only.train(x, y)
    np.testing.assert_array_equal(chunked.model.weight, first_only.model.weight)
    with pytest.raises(bp.DataError, match="no chunks"):
        chunked.train_chunks([])
    with pytest.raises(bp.DataError, match="must be a pair"):
        chunked.train_chunks((x, y))
