from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import backpass as bp
from backpass import losses

OPTIONS = {"exponential": {"tau": 2.0}, "huber": {"delta": 0.2}}
FORMULAS = {
    "quadratic": lambda a, y: (a - y) ** 2 / 2,
    "squared_error": lambda a, y: (a - y) ** 2,
    "exponential": lambda a, y: 2 * np.exp(((a - y) ** 2).sum(1, keepdims=True) / 2),
    "absolute_error": lambda a, y: abs(a - y),
    "huber": lambda a, y: special.huber(0.2, a - y),
    "cross_entropy": lambda a, y: -y * np.log(a) - (1 - y) * np.log(1 - a),
    "hellinger": lambda a, y: (np.sqrt(a) - np.sqrt(y)) ** 2 / np.sqrt(2),
    "kullback_leibler": lambda a, y: special.rel_entr(y, a),
    "generalized_kullback_leibler": lambda a, y: special.kl_div(y, a),
    "itakura_saito": lambda a, y: y / a - np.log(y / a) - 1,
    "sigmoid_cross_entropy": lambda a, y: np.logaddexp(0, a) - a * y,
    "softmax_cross_entropy": lambda a, y: -y * special.log_softmax(a, 1),
}


@pytest.mark.parametrize("name", sorted({*losses.__all__} - {"contrastive", "triplet"}))
def test_value_and_gradient(name, rng):
    loss = partial(getattr(losses, name), **OPTIONS.get(name, {}))
    a, y = rng.dirichlet([3, 3, 3], (2, 4))
    assert_allclose(loss(a, y), FORMULAS[name](a, y).sum(1), strict=True)
    bp.check_gradient(loss, a, y)


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_labels_mean_the_same_as_one_hot_rows(smoothing, rng):
    logits, labels = rng.normal(size=(4, 3)), np.array([2, 0, 1, 2])
    loss = partial(losses.softmax_cross_entropy, smoothing=smoothing)
    shares = np.eye(3)[labels] * (1 - smoothing) + smoothing / 3
    expected = FORMULAS["softmax_cross_entropy"](logits, shares).sum(1)
    for targets in (labels, labels[:, None], labels.astype(float), np.eye(3)[labels]):
        assert_allclose(loss(logits, targets), expected)
    bp.check_gradient(loss, logits, labels)


@pytest.mark.parametrize(
    ("loss", "targets", "expected"),
    [
        (losses.softmax_cross_entropy, [1], 2e4),
        (losses.softmax_cross_entropy, [[0, 1]], 2e4),
        (losses.sigmoid_cross_entropy, [[0, 1]], 2e4),
        (lambda z, y: losses.cross_entropy(bp.sigmoid(z), y), [[0, 1]], 2e4),
    ],
)
def test_compiled_cross_entropy_is_exact_at_huge_logits(loss, targets, expected):
    compiled = bp.jit(bp.value_and_grad(lambda z, y: loss(z, y).sum()))
    value, gradient = compiled(np.float32([[1e4, -1e4]]), np.array(targets))
    assert value == expected
    assert_allclose(gradient, [[1, -1]], atol=1e-30)


@pytest.mark.parametrize(
    "name", ["cross_entropy", "hellinger", "kullback_leibler", "generalized_kullback_leibler"]
)
def test_outputs_that_have_rounded_to_their_targets_cost_nothing(name):
    y = np.float32([[0, 1]])
    value, gradient = bp.value_and_grad(lambda a: getattr(losses, name)(a, y).sum())(y)
    assert value == pytest.approx(0)
    assert np.isfinite(gradient).all()


def test_a_column_and_a_vector_are_paired_and_never_broadcast():
    y = np.arange(3.0)
    assert losses.squared_error(y[:, None] + 1, y).tolist() == [1, 1, 1]
    assert losses.squared_error(y + 1, y[:, None]).tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("loss", "targets", "error", "message"),
    [
        (losses.softmax_cross_entropy, [0, 3], bp.DataError, "row 1 is 3.* 0 to 2"),
        (losses.softmax_cross_entropy, [-1, 0], bp.DataError, "row 0 is -1"),
        (losses.softmax_cross_entropy, [0, 0.5], bp.DataError, "whole numbers"),
        (losses.sigmoid_cross_entropy, -np.ones((2, 3)), bp.DataError, "from 0 to 1"),
        (losses.hellinger, -np.ones((2, 3)), bp.DataError, "0 or more"),
        (losses.itakura_saito, np.zeros((2, 3)), bp.DataError, "above 0"),
        (losses.quadratic, [0, 1], bp.ShapeError, r"one_hot\(labels, 3\)"),
        (losses.quadratic, [0, 1, 2], bp.ShapeError, r"\(2, 3\), but the targets \(3,\)"),
        (partial(losses.huber, delta=0), np.ones((2, 3)), bp.SettingError, "delta"),
        (lambda a, y: losses.softmax_cross_entropy(a[:, :1], y), [0, 0], bp.ShapeError, "sigmoid"),
    ],
)
def test_unusable_targets_are_named(loss, targets, error, message):
    with pytest.raises(error, match=message):
        loss(np.full((2, 3), 0.5), targets)


@pytest.mark.parametrize("name", ["softmax", "sigmoid"])
def test_squashing_twice_is_refused(name):
    loss, squash = getattr(losses, f"{name}_cross_entropy"), getattr(bp, name)
    with pytest.raises(bp.SettingError, match="Remove the last"):
        bp.grad(lambda z: loss(squash(z), np.eye(2)).sum())(np.ones((2, 2)))
