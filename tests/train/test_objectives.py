"""Losses that go beyond one value for each independent row."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import backpass as bp
from backpass import losses, nn, optim


@pytest.mark.parametrize("reduce", [np.sum, np.mean])
def test_one_value_a_batch_is_reported_on_one_scale(linear, x, y, reduce):
    trainer = linear(optim.SGD(0), lambda out, y: reduce((out - y) ** 2), shuffle=False)
    history = trainer.train(x, y, validation=(x, y))
    batches = np.split((x @ trainer.model.weight - y) ** 2, [4, 8])
    expected = np.average([reduce(each) for each in batches], weights=[4, 4, 2])
    assert_allclose([*history.loss, *history.validation_loss, trainer.evaluate(x, y)], expected)


def test_rows_that_compete_in_a_batch_do_so_in_evaluation_too(x):
    def objective(model, batch):
        scores = model(batch[0]) @ batch[0].T
        return losses.softmax_cross_entropy(scores, bp.arange(scores.shape[0]))

    model = nn.Dense(3, 3, dtype=np.float64)
    trainer = bp.Trainer(
        model, None, optim.SGD(0), objective=objective, batch_size=5, shuffle=False
    )
    halves = [-special.log_softmax(h @ model.weight @ h.T, 1).diagonal() for h in np.split(x, 2)]
    assert_allclose([*trainer.train(x).loss, trainer.evaluate(x)], np.mean(halves))


@pytest.mark.parametrize("options", [{"reduction": "sum"}, {"selectivity": 1}])
def test_options_that_need_each_loss_refuse_one_for_the_batch(linear, x, y, options):
    with pytest.raises(bp.ShapeError, match=f"{next(iter(options))}.* needs one loss for each"):
        linear(loss=lambda out, y: (out - y).mean(), **options).train(x, y)


@pytest.mark.parametrize("method", ["train", "evaluate", "profile"])
@pytest.mark.parametrize("axes", [(), (1, 1)])
def test_a_column_never_meets_a_vector(linear, x, y, method, axes):
    trainer = linear(loss=lambda out, y: ((out - y) ** 2).mean())
    with pytest.raises(bp.ShapeError, match="pair every sample"):
        getattr(trainer, method)(x, y.reshape(10, *axes))


def test_targets_are_checked_in_a_column_of_y(linear, x):
    trainer = linear(loss=lambda out, y: losses.sigmoid_cross_entropy(out, y[:, 1]))
    with pytest.raises(bp.DataError, match="row 7 is -1"):
        trainer.train(x, np.c_[x[:, 0], np.where(np.arange(10) == 7, -1, 1)])


def test_validation_draws_the_same_normal_numbers_each_time(linear):
    def noisy(out, y):
        return out[:, 0] + (bp.random_normal(out.shape[0]) < y)

    trainer, zeros = linear(optim.SGD(0), noisy, batch_size=100), np.zeros((10_000, 3))
    history = trainer.train(zeros, zeros[:, 0] + 1, 2, validation=(zeros, zeros[:, 0] - 0.5))
    assert_allclose(history.loss, stats.norm.cdf(1), atol=0.015)
    assert_allclose(history.validation_loss, stats.norm.cdf(-0.5), atol=0.015)
    assert history.loss[0] != history.loss[1]
    assert history.validation_loss[0] == history.validation_loss[1]


def test_a_frozen_call_passes_deltas_but_neither_trains_nor_drops_out(linear, x, y):
    critic = nn.Sequential(nn.Dropout(0.5), nn.BatchNorm(1, epsilon=3), nn.Dense(1, 1))
    critic.astype(np.float64).initialize(0)[2].weight = 6
    through = linear(loss=lambda out, y: losses.quadratic(critic.call_frozen(out), y))
    plain = linear(loss=lambda out, y: losses.quadratic(3 * out, y))
    assert_allclose(through.train(x, y).loss, plain.train(x, y).loss)
    assert_array_equal([critic[2].weight[0], critic[1].mean], [[6], [0]])
    assert critic.parameters()["2.weight"].trainable


def test_another_network_may_supply_targets_behind_stop_gradient(linear, x):
    teacher = nn.Dense(3, 1, dtype=np.float64).initialize(1)
    student = linear(loss=lambda out, x: losses.quadratic(out, bp.stop_gradient(teacher(x))))
    assert_allclose(student.train(x, x, 2).loss, linear().train(x, teacher(x), 2).loss)


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_a_number_that_an_embedding_lacks_is_named(dtype):
    trainer = bp.Trainer(nn.Embedding(5, 1), losses.quadratic)
    for use in (trainer.train, trainer.evaluate, lambda x, _: trainer.model(x)):
        with pytest.raises(bp.IndexRangeError, match=r"Index 7\b.* from 0 to 4"):
            use(np.array([1, 7, 2], dtype), np.ones(3))


@pytest.mark.parametrize(
    "noise",
    [
        lambda rng: rng.normal(size=1),
        lambda rng: np.random.rand(),
        lambda rng: 1.0 if random.random() < 0.5 else 2.0,
    ],
)
def test_noise_that_would_be_compiled_in_is_refused(linear, x, y, rng, noise):
    random.seed(0)
    with pytest.raises(bp.TraceError, match="random_uniform"):
        linear(loss=lambda out, y: losses.quadratic(out * noise(rng), y)).train(x, y)
