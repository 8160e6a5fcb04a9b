import numpy as np
import pytest
from numpy.testing import assert_allclose

import backpass as bp
from backpass import losses, nn


def test_the_four_equations_of_backpropagation(rng):
    model = nn.Sequential(nn.Dense(3, 5), nn.Dense(5, 4), nn.Dense(4, 2)).astype(np.float64)
    model.initialize(0)
    x, y = rng.normal(size=(7, 3)), rng.uniform(size=(7, 2))

    def cost(model, nudges):
        """The gradient of a zero that is added to a weighted input is that layer's delta."""
        activations = [x]
        for layer, nudge in zip(model, nudges, strict=True):
            activations.append(bp.sigmoid(layer(activations[-1]) + nudge))
        return losses.quadratic(activations[-1], y).sum(), activations

    zeros = [np.zeros((7, layer.outputs)) for layer in model]
    (gradients, deltas), a = bp.grad(cost, argnums=(0, 1), has_aux=True)(model, zeros)

    assert_allclose(deltas[2], (a[3] - y) * a[3] * (1 - a[3]))
    for layer in (0, 1):
        slope = a[layer + 1] * (1 - a[layer + 1])
        assert_allclose(deltas[layer], deltas[layer + 1] @ model[layer + 1].weight.T * slope)
    for layer in (0, 1, 2):
        assert_allclose(gradients[f"{layer}.bias"], deltas[layer].sum(0))
        assert_allclose(gradients[f"{layer}.weight"], a[layer].T @ deltas[layer])


def test_the_gradient_has_the_nesting_and_dtypes_of_its_argument():
    weights = {"w": [np.ones(2, np.float32), 3.0], "unused": (np.ones((1, 2)),)}
    value, gradient = bp.value_and_grad(lambda p: (p["w"][0] * p["w"][1]).sum())(weights)
    assert value == 6
    np.testing.assert_array_equal(gradient["w"][0], np.float32([3, 3]), strict=True)
    assert gradient["w"][1] == 2
    assert gradient["unused"][0].tolist() == [[0, 0]]


def test_one_array_passed_twice_is_two_variables():
    x = np.array(2.0)
    assert bp.grad(lambda a, b: a * a * b, argnums=(0, -1))(x, x) == (8, 4)


def test_higher_derivatives():
    assert bp.grad(bp.grad(bp.grad(lambda x: x**4)))(2.0) == 48
    s = 1 / (1 + np.exp(-0.3))
    assert bp.grad(bp.grad(bp.sigmoid))(0.3) == pytest.approx(s * (1 - s) * (1 - 2 * s))


def test_an_inner_gradient_does_not_mistake_an_outer_variable_for_its_own():
    assert bp.grad(lambda x: x * bp.grad(lambda y: x + y)(x))(1.0) == 1


def test_a_deep_graph_needs_no_recursion():
    assert bp.grad(lambda x: sum([x] * 3000))(1.0) == 3000


def test_a_module_gradient_sums_tied_weights_and_omits_frozen_ones():
    layer = nn.Dense(1, 1)
    layer.weight, layer.bias = 3, 0
    model = nn.Sequential(layer, layer).freeze("bias")
    assert bp.grad(lambda m: m(np.ones((1, 1))).sum())(model) == {"0.weight": 6}


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: bp.grad(bp.tanh)(np.ones(2)), bp.ShapeError, "bp.sum"),
        (lambda: bp.grad(bp.sum)(np.arange(2)), bp.TraceError, "astype"),
        (lambda: bp.grad(lambda x: (x, x))(1.0), bp.TraceError, "has_aux"),
        (lambda: bp.grad(bp.sum, has_aux=True)(1.0), bp.TraceError, "has_aux"),
        (lambda: bp.grad(lambda x: x > 0)(1.0), bp.TraceError, "needs a float"),
        (lambda: bp.grad(bp.sum, argnums=1)(1.0), bp.SettingError, "argnums"),
        (lambda: bp.check_gradient(bp.sum, np.arange(2)), bp.SettingError, "float array"),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_traced_value_cannot_outlive_its_function():
    kept = []
    bp.grad(lambda x: kept.append(x) or x.sum())(np.ones(2))
    with pytest.raises(bp.TraceError, match="kept and used"):
        bp.exp(kept[0])


class TestCustomGradient:
    def test_the_rule_replaces_the_derivative_and_both_get_the_options(self):
        @bp.custom_gradient(lambda delta, out, x, *, step: delta * step)
        def rounded(x, *, step):
            return step * bp.floor(x / step)

        assert bp.value_and_grad(lambda x: 3 * rounded(x, step=0.5))(1.7) == (4.5, 1.5)

    def test_several_results_of_which_one_is_unused(self, rng):
        @bp.custom_gradient(lambda deltas, outs, x: deltas[0] * outs[1] - deltas[1] * outs[0])
        def sin_and_cos(x):
            return bp.sin(x), bp.cos(x)

        x = rng.normal(size=3)
        assert_allclose(bp.grad(lambda x: sin_and_cos(x)[1].sum())(x), -np.sin(x))

    @pytest.mark.parametrize(
        ("rule", "error", "message"),
        [
            (lambda delta, out, a, b: delta, bp.TraceError, "1 deltas for 2"),
            (lambda delta, out, a, b: (delta, delta), bp.ShapeError, "argument 1"),
        ],
    )
    def test_a_malformed_rule_is_named(self, rule, error, message):
        add = bp.custom_gradient(rule)(lambda a, b: a + b)
        with pytest.raises(error, match=message):
            bp.grad(lambda a: add(a, 1.0).sum())(np.ones(2))

    def test_a_variable_that_bypasses_the_rule_is_refused(self):
        def cost(w):
            return bp.custom_gradient(lambda delta, out, x: delta * w)(lambda x: x * w)(2.0)

        with pytest.raises(bp.TraceError, match="Pass that value as an argument"):
            bp.grad(cost)(1.0)


class TestCheckGradient:
    @staticmethod
    def tanh_wrong_at(shape, index, factor=1.001):
        error = np.ones(shape)
        error[index] = factor
        return bp.custom_gradient(lambda delta, out, x: delta * (1 - out**2) * error)(bp.tanh)

    @pytest.mark.parametrize("shape", [(3, 4), (30, 40)])
    @pytest.mark.parametrize("factor", [1.001, np.nan])
    def test_names_the_one_slightly_wrong_entry(self, shape, factor, rng):
        tanh = self.tanh_wrong_at(shape, (2, 1), factor)
        arguments = {"w": [rng.uniform(-1, 1, shape).astype(np.float32)]}
        with pytest.raises(bp.GradientError, match=r"argument 1\['w'\]\[0\] .* entry \[2, 1\]"):
            bp.check_gradient(lambda _, p: tanh(p["w"][0]), "text", arguments)

    def test_names_a_parameter_and_leaves_the_model_alone(self):
        model = nn.Sequential(nn.Dense(2, 3), self.tanh_wrong_at(3, 2)).initialize(0)
        before = model[0].weight.copy()
        with pytest.raises(bp.GradientError, match=r"parameter 0\.weight .* entry \[0, 2\]"):
            bp.check_gradient(lambda m: m(np.ones((1, 2))), model)
        np.testing.assert_array_equal(model[0].weight, before, strict=True)

    @pytest.mark.parametrize("factor", [1e-4, 1e6])
    def test_judges_small_and_large_costs_alike(self, factor):
        x = np.array([0.3, -0.5])
        bp.check_gradient(lambda x: factor * bp.tanh(x), x)
        with pytest.raises(bp.GradientError):
            bp.check_gradient(lambda x: factor * self.tanh_wrong_at(2, 0, 1.01)(x), x)


def test_a_norm_has_a_finite_gradient_at_zero():
    slopes = bp.jit(bp.grad(lambda x: np.linalg.norm(x, axis=1).sum()))
    assert_allclose(slopes(np.array([[3.0, 4], [0, 0]])), [[0.6, 0.8], [0, 0]])


def test_a_pandas_series_may_stand_left_of_a_traced_value():
    pd = pytest.importorskip("pandas")
    y = pd.Series([1.0, 2, 4])
    assert_allclose(bp.grad(lambda w: ((y - w) ** 2).sum())(np.zeros(3)), -2 * y)
    with pytest.raises(bp.TraceError, match="to_numpy"):
        bp.grad(lambda w: (pd.DataFrame(np.eye(3)) @ w).sum())(np.zeros(3))


def test_a_penalty_on_the_values_of_parameters_has_a_gradient():
    model = nn.Dense(2, 3).initialize(0)
    penalty = bp.grad(lambda model: sum((p.value**2).sum() for p in model.parameters().values()))
    assert_allclose(penalty(model)["weight"], 2 * model.weight)
    model.parameters()["bias"].value -= 1
    assert model.bias.tolist() == [-1, -1, -1]


def test_running_products_have_a_gradient_at_zero():
    slopes = bp.jit(bp.grad(lambda x: x.prod() + x.cumsum().sum()))(np.array([2.0, 0, 3]))
    assert slopes.tolist() == [3, 8, 1]


class TestOutputsAgainstTargets:
    @pytest.mark.parametrize("compile", [bp.jit, lambda function: function])
    @pytest.mark.parametrize(
        "errors",
        [
            lambda out, y: out - y,
            lambda out, y: y * bp.tanh(out),
            lambda out, y: out[:, 0] - y[:, None] * 2,
        ],
    )
    def test_a_column_never_meets_a_vector(self, errors, compile):
        gradient = compile(bp.grad(lambda model, x, y: errors(model(x), y).mean()))
        with pytest.raises(bp.ShapeError, match=r"\(4,\) and \(4, 1\)"):
            gradient(nn.Dense(2, 1).initialize(0), np.ones((4, 2)), np.ones(4))

    def test_pairs_on_purpose_and_square_batches_are_let_through(self, rng):
        model = nn.Sequential(nn.LayerNorm(4), nn.Dense(4, 1)).initialize(0).freeze("0")
        x, y = rng.normal(size=(4, 4)), rng.normal(size=4)
        assert bp.grad(lambda model: (model(x) - y[None]).mean())(model)["1.bias"] == 1
        assert_allclose(bp.grad(lambda column: (column * y).sum())(x[:, :1]), y.sum())
