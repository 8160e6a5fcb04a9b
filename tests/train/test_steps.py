"""What the native loop does with rows, weights and parameters."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import backpass as bp
from backpass import losses, nn, optim


@pytest.mark.parametrize(
    ("batch_size", "reduction", "weighted"),
    [
        (1, "mean", False),
        (4, "mean", False),
        (4, "sum", False),
        (None, "mean", False),
        (4, "mean", True),
    ],
)
def test_steps_and_losses_match_numpy_with_a_short_last_batch(
    linear, x, y, batch_size, reduction, weighted
):
    trainer = linear(batch_size=batch_size, reduction=reduction, shuffle=False)
    shares = np.arange(10) / 4.5 if weighted else np.ones(10)
    w, inputs = np.append(trainer.model.weight, 0), np.column_stack([x, np.ones(10)])
    curve = [0.0, 0.0]
    for epoch in range(2):
        for start in range(0, 10, batch_size or 10):
            rows = slice(start, start + (batch_size or 10))
            errors = inputs[rows] @ w - y[rows, 0]
            curve[epoch] += shares[rows] @ errors**2 / 2 / 10
            divisor = len(errors) if reduction == "mean" else 1
            w -= 0.1 * (shares[rows] * errors) @ inputs[rows] / divisor

    sample_weight = 7 * shares if weighted else None
    assert_allclose(trainer.train(x, y, epochs=2, sample_weight=sample_weight).loss, curve)
    assert_allclose(np.append(trainer.model.weight, trainer.model.bias), w)
    final = np.average((inputs @ w - y[:, 0]) ** 2 / 2, weights=shares)
    assert trainer.evaluate(x, y, sample_weight=sample_weight) == pytest.approx(final)


def test_shuffling_uses_each_row_once_and_follows_the_seed(linear, x, y):
    still = linear(optim.SGD(0))
    assert_allclose(still.train(x, y, epochs=3).loss, still.evaluate(x, y))
    first, again, other = (linear(seed=seed).train(x, y, epochs=3).loss for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    "carry", [lambda same: same, copy.deepcopy, lambda old: pickle.loads(pickle.dumps(old))]
)
def test_training_in_two_parts_equals_training_at_once(linear, x, y, carry):
    whole, parts = (linear(optim.Adam(0.1, schedule=optim.cosine_decay(15))) for _ in range(2))
    whole.train(x, y, epochs=5)
    parts.train(x, y, epochs=2)
    parts = carry(parts)
    parts.train(x, y, epochs=3, callbacks=[lambda *_: None])
    assert (parts.epochs, parts.steps) == (5, 15)
    assert_array_equal(parts.model.weight, whole.model.weight)


def test_another_rule_does_not_inherit_the_state(linear, x, y):
    switched, fresh = linear(optim.SGD(0.01, momentum=0.9)), linear(optim.RMSProp())
    switched.train(x, y)
    fresh.model, fresh.epochs = copy.deepcopy(switched.model), 1
    switched.optimizer = optim.RMSProp()
    assert switched.train(x, y).loss == fresh.train(x, y).loss


def test_changes_between_calls_take_effect(linear, x, y):
    trainer = linear()
    trainer.train(x, y)
    trainer.model.weight, trainer.optimizer.rate = 5, 0
    trainer.train(x, y)
    assert (trainer.model.weight == 5).all()
    trainer.optimizer.rate, bias = 0.1, trainer.model.bias.copy()
    trainer.model.freeze("weight")
    trainer.train(x, y)
    assert (trainer.model.weight == 5).all()
    assert trainer.model.bias != bias


def test_an_array_that_the_loss_captured_is_never_stale(linear, x, y):
    gain = np.ones(1)
    trainer = linear(optim.SGD(0), lambda out, y: gain * losses.quadratic(out, y))
    before = trainer.train(x, y).loss[0], trainer.evaluate(x, y)
    gain[0] = 2
    assert_allclose([trainer.train(x, y).loss[0], trainer.evaluate(x, y)], np.multiply(2, before))


def test_rates_seeds_and_row_counts_compile_nothing(compiles, rng):
    def train(value, seed, rows):
        model = nn.Sequential(nn.Dropout(value), nn.Dense(3, 2))
        schedule = optim.cosine_decay(rows)
        optimizer = optim.SGD(value, momentum=value, l2=value, schedule=schedule)
        trainer = bp.Trainer(model, losses.softmax_cross_entropy, optimizer, seed=seed)
        trainer.train(rng.normal(size=(rows, 3)), np.arange(rows) % 2, epochs=seed)

    train(0.1, seed=1, rows=64)
    assert compiles
    compiles.clear()
    train(0.3, seed=2, rows=1001)
    assert not compiles


def test_a_tied_weight_moves_once_by_the_sum_of_its_gradients(x):
    model = nn.Sequential(nn.Dense(3, 3), nn.Tanh(), nn.Dense(3, 3)).astype(np.float64)
    model[2].weight = model.parameters()["0.weight"]
    model.initialize(0)
    gradient = bp.grad(lambda model: losses.quadratic(model(x), x).mean())(model)
    expected = model[0].weight - 0.5 * gradient["0.weight"]
    bp.Trainer(model, losses.quadratic, optim.SGD(0.5)).train(x, x)
    assert_allclose(model[2].weight, expected)
    assert model[0].weight is model[2].weight


def test_dropout_draws_fresh_scaled_masks_only_in_training():
    class Recorder(nn.Module):
        def __init__(self):
            self.dropout, self.gain = nn.Dropout(0.25), nn.Parameter(1.0)
            self.seen = nn.Parameter(np.zeros((2, 2000)), trainable=False)

        def forward(self, x):
            if bp.is_training():
                self.seen = bp.stack([self.dropout(x).sum(0), self.dropout(x).sum(0)])
            return self.gain * self.dropout(x)

    x = np.ones((1, 2000))
    model = Recorder()
    trainer = bp.Trainer(model, losses.quadratic, optim.SGD(0))
    masks = []
    trainer.train(x, x, epochs=2, callbacks=[lambda *_: masks.extend(model.seen)])
    assert_allclose(np.unique(masks), [0, 4 / 3], rtol=1e-6)
    assert_allclose(np.mean(masks, axis=1), 1, atol=0.05)
    assert_allclose(np.corrcoef(masks), np.eye(4), atol=0.08)
    assert_array_equal(model(x), x)


def test_an_objective_over_several_inputs_with_one_value_a_batch(x):
    def objective(model, batch):
        left, right = batch
        return ((model(left) - model(right) - 1) ** 2).mean()

    model = nn.Dense(3, 1, bias=False)
    trainer = bp.Trainer(model, optimizer=optim.SGD(0.1), objective=objective, batch_size=4)
    pairs = (x + np.array([1, 0, 0]), x)
    trainer.train(pairs, epochs=30)
    assert model.weight[0, 0] == pytest.approx(1, abs=1e-4)
    assert trainer.evaluate(pairs) < 1e-8


def test_a_profile_names_kernels_and_leaves_the_model_alone(linear, x, y):
    trainer = linear()
    before = trainer.model.weight.copy()
    profile = trainer.profile(x, y, seconds=0)
    assert profile.kernels[0].kernel in str(profile)
    assert_array_equal(trainer.model.weight, before)
