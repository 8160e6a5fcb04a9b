import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import backpass as bp
from backpass import nn
from backpass.nn.activations import ACTIVATIONS

FORMULAS = {
    nn.Identity: lambda x: x,
    nn.Sigmoid: special.expit,
    nn.Tanh: np.tanh,
    nn.ReLU: lambda x: np.maximum(x, 0),
    nn.LeakyReLU: lambda x: np.maximum(x, 0.01 * x),
    nn.SELU: lambda x: 1.05070099 * (np.maximum(x, 0) + 1.67326324 * np.expm1(np.minimum(x, 0))),
    nn.GELU: lambda x: x * special.ndtr(x),
    nn.SiLU: lambda x: x * special.expit(x),
    nn.Softplus: lambda x: -special.log_expit(-x),
    nn.Softmax: lambda x: special.softmax(x, -1),
}
each_activation = pytest.mark.parametrize("kind", FORMULAS, ids=lambda kind: kind.__name__)


def test_every_activation_has_a_formula():
    layers = {getattr(nn, name) for name in nn.__all__}
    assert set(FORMULAS) == {x for x in layers if x.__module__ == nn.ReLU.__module__}
    assert set(FORMULAS) == set(ACTIVATIONS.values())


@each_activation
def test_compiled_activation_matches_its_formula_with_finite_slopes(kind):
    x = np.float32([[-1e4, -90, -3, -1e-3, 0, 0.5, 4, 90, 1e4], np.linspace(-2, 2, 9)])
    x = np.vstack([x, np.full(9, np.nan, np.float32)])

    def cost(x):
        return (kind()(x) * np.arange(9)).sum(), kind()(x)

    slopes, values = bp.jit(bp.grad(cost, has_aux=True))(x)
    assert_allclose(values, FORMULAS[kind](x.astype(float)), rtol=1e-5, atol=1e-6)
    assert np.isfinite(slopes[:2]).all()


@each_activation
def test_activation_passes_finite_differences_twice(kind, rng):
    x = 2 * rng.normal(size=(2, 5))
    bp.check_gradient(kind(), x)
    bp.check_gradient(bp.grad(lambda x: bp.sin(kind()(x)).sum()), x)


@pytest.mark.parametrize(
    ("init", "variance"),
    [
        ("lecun", 1 / 300),
        ("glorot", 2 / 400),
        ("he", 2 / 300),
        (nn.normal(3), 9),
        (nn.uniform(-1, 1), 1 / 3),
    ],
)
def test_starting_weights_have_the_stated_variance(init, variance):
    layer = nn.Dense(300, 100, init=init).initialize(0)
    assert np.mean(layer.weight**2) == pytest.approx(variance, rel=0.03)
    assert not layer.bias.any()


def test_dense_without_a_bias_works_on_the_last_axis(rng):
    layer = nn.Dense(3, 2, bias=False).initialize(0)
    x = rng.normal(size=(4, 5, 3))
    assert list(layer.parameters()) == ["weight"]
    assert_allclose(layer(x), x @ layer.weight, atol=1e-5)


def test_a_slice_of_a_sequential_shares_its_layers():
    model = nn.Sequential(nn.Dense(2, 3), bp.tanh, nn.Dense(3, 1))
    assert (len(model), len(model[:2])) == (3, 2)
    assert model[:2][0] is model[0]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.Dense(0, 3), "inputs must be"),
        (lambda: nn.Dense(2, 3.0), "outputs must be"),
        (lambda: nn.Dense(2, 3, init="xavier"), "glorot"),
        (lambda: nn.Dense(2, 3, init=np.ones((2, 3))), "init must be"),
        (lambda: nn.Dense(2, 3, dtype=np.float16), "float32 or float64"),
        (lambda: nn.Dense(2, 3).astype(np.float16), "float32 or float64"),
        (lambda: nn.Dense(2, 3).initialize(None), "seed"),
        (lambda: nn.Dense(2, 3).freeze("wieght"), "There are: weight, bias"),
        (lambda: nn.Dense(2, 3).freeze(0), "A pattern is text"),
        (lambda: nn.Dense(2, 3).weight, "initialize"),
        (lambda: setattr(nn.LayerNorm(2), "weight", np.ones(2)), "It has: gain, bias"),
        (lambda: nn.Dropout(1), "below 1"),
        (lambda: nn.LeakyReLU(-1), "slope"),
        (lambda: nn.Sequential(nn.ReLU), r"ReLU\(\)"),
        (lambda: nn.Sequential([nn.ReLU()]), r"\*layers"),
        (lambda: nn.Sequential(nn.ReLU()).__setitem__(0, nn.Tanh), r"Tanh\(\)"),
        (lambda: nn.Parameter(shape=(2,)), "init function"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(bp.SettingError, match=message):
        make()
