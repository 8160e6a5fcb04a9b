"""Compiled training of a linear model against the same steps written out in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import backpass as bp
from backpass import losses, nn, optim

STEPS = 6
X, Y = np.random.default_rng(0).normal(size=(2, 5, 2))
IS_WEIGHT = np.array([[1], [1], [0]])  # The bias is the last row of the parameters.


def assert_trains_like(optimizer, change):
    """`change(w, gradient, step, memory)` is what NumPy subtracts, with steps counted from 1."""
    model = nn.Dense(2, 2, bias_init=nn.normal(), dtype=np.float64).initialize(0)
    w, memory = np.vstack([model.weight, model.bias]), {"mean": 0, "square": 0}
    inputs = np.column_stack([X, np.ones(len(X))])
    for step in range(1, STEPS + 1):
        w = w - change(w, inputs.T @ (inputs @ w - Y) / len(X), step, memory)
    trainer = bp.Trainer(model, losses.quadratic, optimizer, batch_size=None)
    trainer.train(X, Y, epochs=2)
    trainer.train(X, Y, epochs=STEPS - 2)
    assert_allclose(np.vstack([model.weight, model.bias]), w, rtol=1e-10)


def momentum(w, g, step, memory):
    memory["mean"] = 0.8 * memory["mean"] + g
    return 0.1 * memory["mean"]


def nesterov(w, g, step, memory):
    return 0.1 * g + 0.8 * momentum(w, g, step, memory)


def rmsprop(w, g, step, memory):
    memory["square"] = 0.7 * memory["square"] + 0.3 * g**2
    return 0.1 * g / (np.sqrt(memory["square"]) + 0.01)


def adam(w, g, step, memory):
    memory["mean"] = 0.9 * memory["mean"] + 0.1 * g
    memory["square"] = 0.999 * memory["square"] + 0.001 * g**2
    mean, square = memory["mean"] / (1 - 0.9**step), memory["square"] / (1 - 0.999**step)
    return 0.1 * mean / (np.sqrt(square) + 0.01)


CASES = {
    "sgd": (optim.SGD(0.1), lambda w, g, *_: 0.1 * g),
    "momentum": (optim.SGD(0.1, momentum=0.8), momentum),
    "nesterov": (optim.SGD(0.1, momentum=0.8, nesterov=True), nesterov),
    "rmsprop": (optim.RMSProp(0.1, decay=0.7, epsilon=0.01), rmsprop),
    "adam": (optim.Adam(0.1, epsilon=0.01), adam),
    "adamw": (
        optim.AdamW(0.1, epsilon=0.01, weight_decay=0.3),
        lambda w, *rest: adam(w, *rest) + 0.1 * 0.3 * w * IS_WEIGHT,
    ),
    "l1 and l2 spare the bias": (
        optim.SGD(0.1, l1=0.2, l2=0.3),
        lambda w, g, *_: 0.1 * (g + (0.2 * np.sign(w) + 0.3 * w) * IS_WEIGHT),
    ),
    "l2 on everything": (optim.SGD(0.1, l2=0.3, spare=()), lambda w, g, *_: 0.1 * (g + 0.3 * w)),
    "clip by value": (optim.SGD(0.1, clip_value=0.3), lambda w, g, *_: 0.1 * g.clip(-0.3, 0.3)),
    "clip by norm": (
        optim.SGD(0.5, clip_norm=0.5),
        lambda w, g, *_: 0.5 * g * min(1, 0.5 / np.linalg.norm(g)),
    ),
    "groups under a schedule": (
        optim.SGD(0.1, rates={"bias": 0.5}, schedule=lambda step: 1 / (step + 1)),
        lambda w, g, step, _: np.where(IS_WEIGHT, 0.1, 0.5) * g / step,
    ),
}


def test_every_rule_has_a_case():
    rules = {name for name in optim.__all__ if name[0].isupper()} - {"Optimizer"}
    assert {type(optimizer).__name__ for optimizer, _ in CASES.values()} == rules


@pytest.mark.parametrize("name", CASES)
def test_rule_matches_numpy(name):
    assert_trains_like(*CASES[name])


def test_a_rule_of_ones_own():
    class SignDescent(optim.Optimizer):
        def update(self, weight, gradient, state, rate, common):
            return weight - rate * bp.sign(gradient), state

    assert_trains_like(SignDescent(0.1), lambda w, g, *_: 0.1 * np.sign(g))


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (optim.linear_decay(4, final=0.2), [1, 0.8, 0.6, 0.4, 0.2, 0.2]),
        (optim.cosine_decay(3), [1, 0.75, 0.25, 0, 0, 0]),
        (optim.step_decay(2, 0.5), [1, 1, 0.5, 0.5, 0.25, 0.25]),
        (optim.exponential_decay(2), 0.5 ** (np.arange(6) / 2)),
        (optim.warmup(4), [0.25, 0.5, 0.75, 1, 1, 1]),
        (optim.warmup(2, then=lambda step: 1 / (step + 1)), [0.5, 1, 1, 1 / 2, 1 / 3, 1 / 4]),
    ],
)
def test_schedule_values(schedule, expected):
    assert_allclose([schedule(step) for step in range(6)], expected, atol=1e-15)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: optim.SGD(-1), "rate must be"),
        (lambda: optim.SGD(np.nan), "rate must be"),
        (lambda: setattr(optim.SGD(), "lr", 1), "Set optimizer.rate"),
        (lambda: optim.SGD(momentum=1), "momentum"),
        (lambda: optim.SGD(nesterov=True), "needs a momentum"),
        (lambda: optim.SGD(spare="bias"), r"spare=\['bias'\]"),
        (lambda: optim.SGD(schedule=0.5), "function of the step"),
        (lambda: optim.SGD(rates={"0": -1}), "rate for '0'"),
        (lambda: optim.SGD(clip_norm=0), "clip_norm"),
        (lambda: optim.Adam(nn.Dense(1, 1).parameters()), "first argument is the learning rate"),
        (lambda: optim.Adam(optim.cosine_decay(9)), "schedule="),
        (lambda: optim.Adam(betas=0.9), "pair"),
        (lambda: optim.AdamW(weight_decay=-1), "weight_decay"),
        (lambda: optim.RMSProp(epsilon=0), "epsilon"),
        (lambda: optim.cosine_decay(0), "steps"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(bp.SettingError, match=message):
        make()
