import numpy as np
import pytest

import backpass as bp
from backpass import explain, losses, nn
from backpass.explain.lessons import make_lesson


@pytest.fixture
def batch(rng):
    return rng.normal(size=(5, 3)), rng.normal(size=(5, 2))


@pytest.mark.parametrize("from_file", [False, True])
def test_a_trace_obeys_the_four_equations(network, batch, reloaded, from_file):
    x, y = batch
    step = explain.trace(reloaded(network) if from_file else network, x, y, reduction="sum")
    first, second, last = step.layers
    assert [each.function for each in step.layers] == ["tanh", "sigmoid", "linear"]
    np.testing.assert_allclose(first.weighted_input, x @ network[0].weight + network[0].bias)
    np.testing.assert_allclose(last.delta, network(x) - y)
    slope = second.activation * (1 - second.activation)
    np.testing.assert_allclose(second.delta, last.delta @ last.weight.T * slope)
    np.testing.assert_allclose(second.bias_gradient, second.delta.sum(0))
    np.testing.assert_allclose(second.weight_gradient, first.activation.T @ second.delta)


@pytest.mark.parametrize(
    ("layers", "shape"),
    [
        (lambda: [nn.Conv2d(1, 2, 3), nn.Tanh(), nn.Flatten(), nn.Dense(18, 3)], (4, 5, 5, 1)),
        (lambda: [nn.LSTM(2, 3), nn.LastStep(), nn.Dense(3, 3)], (4, 6, 2)),
    ],
)
def test_any_network_has_the_gradients_of_grad(layers, shape, rng, reloaded):
    network = nn.Sequential(*layers()).astype(np.float64).initialize(0)
    x, y = rng.normal(size=shape), np.array([0, 1, 2, 1])
    wanted = bp.grad(lambda model: losses.softmax_cross_entropy(model(x), y).mean())(network)
    for model in (network, reloaded(network, example=x)):
        step = explain.trace(model, x, y)
        uses = [use for layer in step.layers for use in layer.connections]
        for path, gradient in wanted.items():
            np.testing.assert_allclose(step.gradients[path], gradient, atol=1e-12)
            if gradient.ndim > 1:
                shares = sum(use.gradient for use in uses if use.path == path)
                np.testing.assert_allclose(shares, gradient, atol=1e-12)


@pytest.mark.parametrize(
    ("what", "index"),
    [("weighted_input", (2, 1)), ("activation", (0, 3)), ("weight", (1, 2)), ("bias", 0)],
)
def test_a_nudge_changes_the_cost_as_the_delta_predicts(network, batch, what, index):
    step = explain.trace(network, *batch)
    small, large = (step.nudge(0, index, by, what=what) for by in (1e-6, 2.0))
    assert small.actual == pytest.approx(small.predicted, rel=1e-4)
    assert large.actual != pytest.approx(large.predicted, rel=1e-2)


def test_labels_are_not_squashed_twice(network, batch, reloaded):
    labels = np.array([0, 1, 1, 0, 1])
    squashed = reloaded(nn.Sequential(network, nn.Softmax()))
    plain, other = (explain.trace(model, batch[0], labels) for model in (network, squashed))
    np.testing.assert_allclose(other.layers[-1].delta, plain.layers[-1].delta)


def test_the_paths_sum_to_the_gradient(network, batch):
    found = explain.paths(explain.trace(network, *batch), "0.weight", (2, 1))
    assert len(found.paths) == 5 * 3 * 2
    assert found.total == pytest.approx(found.gradient, rel=1e-12)


def test_the_paths_of_a_shared_weight_start_at_each_use():
    found = explain.paths(make_lesson("rnn").step(), "read.weight", (0, 1))
    assert len(found.paths) == 4 + 2 + 1
    assert found.total == pytest.approx(found.gradient, rel=1e-12)


def test_a_trace_prints_and_shows_in_a_notebook():
    step = make_lesson("mazur").step()
    for text in (str(step), step._repr_html_()):
        assert "0.138499" in text and "0.298371109" in text


def test_mistakes_are_named(network, batch):
    step = explain.trace(network, *batch)
    with pytest.raises(bp.SettingError, match=r"shape \(5, 4\)"):
        step.nudge(0, (0, 4))
    with pytest.raises(bp.SettingError, match=r"0\.weight"):
        explain.paths(step, "weight", (0, 0))
    with pytest.raises(bp.DataError, match="Give y"):
        explain.trace(network, batch[0])
    with pytest.raises(bp.DataError, match="one row a sample"):
        explain.trace(network, batch[0][0], batch[1][0])


def stack(activation, depth, init, bias=0.0):
    hidden = [(nn.Dense(16, 16, init=init), activation()) for _ in range(depth)]
    for dense, _ in hidden:
        dense.bias = bias
    layers = [layer for pair in hidden for layer in pair]
    return nn.Sequential(*layers, nn.Dense(16, 2)).initialize(0, only_missing=True)


@pytest.mark.parametrize(
    ("recipe", "kinds"),
    [
        ((nn.ReLU, 3, "he"), []),
        ((nn.ReLU, 1, "he", -4.5), ["dead"]),
        ((nn.Tanh, 1, "glorot", 4.0), ["saturated"]),
        ((nn.Sigmoid, 6, "glorot"), ["vanishing"]),
        ((nn.LeakyReLU, 6, nn.normal(1.5)), ["exploding"]),
    ],
)
def test_health_names_the_trouble(recipe, kinds, rng):
    found = explain.health(stack(*recipe), rng.normal(size=(200, 16)), rng.integers(2, size=200))
    assert [(each.kind, each.layer) for each in found.findings] == [(kind, "0") for kind in kinds]
    assert all(each.remedy in str(found) for each in found.findings)


def test_health_sees_a_gradient_vanish_through_time(rng):
    network = nn.Sequential(nn.RNN(2, 4), nn.LastStep(), nn.Dense(4, 2)).initialize(0)
    for parameter in network[0].parameters().values():
        parameter.assign(parameter.value * 0.3)
    (finding,) = explain.health(network, rng.normal(size=(8, 12, 2)), [0, 1] * 4).findings
    assert finding.kind == "vanishing" and "step 1)" in finding.layer
