"""The drop-ins against scikit-learn's results, and in the cases that its users complain of."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neural_network
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import recall_score
from sklearn.utils.class_weight import compute_sample_weight

from backpass.sklearn import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def table(target, rows=450):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 5))
    scores = x @ rng.normal(size=(5, 3)) + 0.3 * rng.normal(size=(rows, 3))
    targets = {
        "classes": np.array(["a", "b", "c"])[scores.argmax(1)],
        "binary": np.where(scores[:, 0] > 0, 7, -2),
        "labels": (scores > 0).astype(int),
        "number": scores[:, 0],
        "numbers": scores,
        "counts": rng.poisson(np.exp(scores[:, 0] / 3)),
    }
    return x, targets[target]


def make(target, **options):
    kind = MLPClassifier if target in ("classes", "binary", "labels") else MLPRegressor
    return kind(**{"hidden_layer_sizes": 7, "max_iter": 12, "random_state": 0, **options})


def peer_of(model):
    return getattr(neural_network, type(model).__name__)(**model.get_params())


def public(model):
    return {name: value for name, value in vars(model).items() if name.endswith("_")}


def assert_same(ours, theirs, tolerance=1e-7):
    assert ours.keys() == theirs.keys()
    for name, expected in theirs.items():
        actual = ours[name]
        if name in ("coefs_", "intercepts_"):
            assert [(x.shape, x.dtype) for x in actual] == [(x.shape, x.dtype) for x in expected]
            actual, expected = np.concatenate(actual, None), np.concatenate(expected, None)
        if np.asarray(expected).dtype.kind == "f":
            assert_allclose(actual, expected, tolerance, tolerance, err_msg=name)
        else:
            assert_array_equal(actual, expected, err_msg=name)


@pytest.mark.parametrize(
    ("target", "weighted", "options"),
    [
        ("classes", False, {}),
        ("classes", True, {"alpha": 0.5, "activation": "tanh", "hidden_layer_sizes": (6, 4)}),
        ("classes", False, {"early_stopping": True, "validation_fraction": 0.6, "max_iter": 99}),
        ("classes", False, {"solver": "lbfgs"}),
        ("binary", True, {"early_stopping": True, "activation": "logistic"}),
        ("binary", False, {"solver": "sgd", "learning_rate": "invscaling", "power_t": 0.1}),
        ("labels", False, {"early_stopping": True, "hidden_layer_sizes": ()}),
        ("number", False, {"tol": 0.02, "n_iter_no_change": 3, "shuffle": False}),
        ("number", False, {"solver": "sgd", "learning_rate": "adaptive", "tol": 1, "max_iter": 99}),
        ("numbers", True, {"solver": "sgd", "nesterovs_momentum": False, "early_stopping": True}),
        ("numbers", True, {"solver": "lbfgs", "alpha": 0.5}),
        ("counts", False, {"loss": "poisson", "early_stopping": True}),
    ],
)
def test_a_seed_gives_scikit_learns_model_and_printout(target, weighted, options, rng, capsys):
    x, y = table(target)
    weight = rng.uniform(0, 3, len(y)) if weighted else None
    ours = make(target, **options).fit(x, y, weight)
    theirs = peer_of(ours).fit(x, y, weight)
    assert_same(public(ours), public(theirs))
    assert ours.predict(x).dtype == theirs.predict(x).dtype
    method = "predict_proba" if hasattr(ours, "classes_") else "predict"
    assert_allclose(getattr(ours, method)(x), getattr(theirs, method)(x), atol=1e-7)
    assert ours.score(x, y) == pytest.approx(theirs.score(x, y))

    theirs.set_params(verbose=True).fit(x, y, weight)
    printed = capsys.readouterr().out
    ours.set_params(verbose=True).fit(x, y, weight)
    assert capsys.readouterr().out == printed


def test_a_large_table_trains_in_float32_and_predicts_in_float64():
    x, y = table("classes", 10_000)
    ours = make("classes", max_iter=3).fit(x, y)
    assert_same(public(ours), public(peer_of(ours).fit(x, y)), 1e-4)
    assert_array_equal(ours.coefs_[0], ours.coefs_[0].astype(np.float32))
    compiled = ours.predict_proba(np.tile(x, (10, 1)))
    assert_allclose(compiled, np.tile(ours.predict_proba(x), (10, 1)), atol=1e-13)


@pytest.mark.parametrize("target", ["classes", "labels"])
def test_unscaled_features_give_scikit_learns_bounded_losses(target):
    x, y = table(target)
    ours = make(target).fit(x * 1e4, y)
    assert_allclose(ours.loss_curve_, peer_of(ours).fit(x * 1e4, y).loss_curve_, rtol=1e-4)


def test_batches_of_any_length_share_one_program(monkeypatch):
    x, y = table("number")
    model = make("number").partial_fit(x, y)
    monkeypatch.setattr("backpass.train.engine.compile_loop", pytest.fail)
    for rows in (1, 7, 33, 199, 201):
        model.partial_fit(x[:rows], y[:rows])
    assert model.t_ == 450 + 441


@pytest.mark.parametrize(("scale", "rate"), [(1e25, 1e-3), (1, 1e-9)])
def test_float64_is_kept_where_float32_would_fail(scale, rate):
    x, y = table("number", 2000)
    ours = make("number", max_iter=2, learning_rate_init=rate).fit(x * scale, y)
    assert_same(public(ours), public(peer_of(ours).fit(x * scale, y)), 1e-10)


@pytest.mark.parametrize(
    ("solver", "density"), [("adam", 0.002), ("adam", 0.025), ("lbfgs", 0.002)]
)
def test_sparse_input_is_never_dense_all_at_once(solver, density, rng):
    x = sparse.random_array((1500, 4000), density=density, format="csc", rng=rng)
    y = rng.integers(3, size=1500)
    ours = make("classes", solver=solver, max_iter=3, hidden_layer_sizes=2).fit(x, y)
    assert_same(public(ours), public(peer_of(ours).fit(x, y)))
    tracemalloc.start()
    ours.fit(x, y).predict(x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * 1500 * 4000 / 2


def test_very_sparse_rows_and_dense_ones_can_take_turns(rng):
    """With weights, empty rows, a short last batch, and the optimiser's state carried across."""
    x = sparse.random_array((450, 300), density=0.005, format="csr", rng=rng)
    y, weights = rng.normal(size=(450, 2)), rng.random(450)
    ours = MLPRegressor(hidden_layer_sizes=4, shuffle=False, random_state=0)
    peer = peer_of(ours)
    for rows in (x, x.toarray(), x):
        assert_allclose(*(m.partial_fit(rows, y, weights).loss_ for m in (ours, peer)), rtol=1e-9)
    assert_allclose(ours.coefs_[0], peer.coefs_[0], atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"solver": "sgd", "learning_rate": "invscaling"}])
def test_warm_or_partial_epochs_equal_one_fit(options):
    x, y = table("binary")
    whole = make("binary", max_iter=5, **options).fit(x, y)
    warm = make("binary", max_iter=1, warm_start=True, **options)
    partial = make("binary", **options)
    for _ in range(5):
        warm.fit(x, y)
        partial.partial_fit(x, y, classes=[7, -2])
    for model in (warm, partial):
        assert model.loss_curve_ == whole.loss_curve_
        assert_array_equal(model.coefs_[0], whole.coefs_[0])


@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
def test_weight_two_repeats_a_row_and_zero_removes_it(solver, rng):
    x, y = table("number", 90)
    counts = rng.integers(3, size=90)
    weighted = make("number", solver=solver, alpha=0.1).fit(x, y, counts)
    repeated = make("number", solver=solver, alpha=0.1).fit(x.repeat(counts, 0), y.repeat(counts))
    assert_allclose(weighted.predict(x), repeated.predict(x), atol=1e-8)


def test_a_batch_with_no_weight_does_no_harm():
    x, y = table("number")
    model = make("number", shuffle=False).fit(x, y, np.arange(450) >= 200)
    assert model.loss_curve_[-1] < model.loss_curve_[0]


def test_balanced_weights_raise_minority_recall(rng):
    y = (np.arange(450) % 20 == 0).astype(int)
    x = rng.normal(size=(450, 5)) + 0.6 * y[:, None]
    model = make("binary", max_iter=40, learning_rate_init=0.01)
    plain = recall_score(y, model.fit(x, y).predict(x))
    balanced = recall_score(y, model.fit(x, y, compute_sample_weight("balanced", y)).predict(x))
    assert balanced > plain + 0.3


def test_partial_fit_after_early_stopping_on_a_batch_that_lacks_a_class():
    x, y = table("classes")
    model = make("classes", early_stopping=True, warm_start=True).fit(x, y)
    before = model.predict_proba(x)[:, 0].mean()
    model.set_params(early_stopping=False, learning_rate_init=0.1)
    for _ in range(5):
        model.partial_fit(x[y == "a"], y[y == "a"])
    assert model.predict_proba(x)[:, 0].mean() > before + 0.1
    with pytest.raises(ValueError, match="has classes not in"):
        model.partial_fit(x[:1], ["d"])


def test_a_warm_start_validates_on_the_same_rows():
    x, y = table("number")
    model = make("number", early_stopping=True, warm_start=True).fit(x, y)
    best = model.best_validation_score_
    model.set_params(learning_rate_init=1e-12, max_iter=1).fit(x, y)
    assert model.validation_scores_[-1] == pytest.approx(best)


def test_assigned_and_edited_weights_are_used():
    x, y = table("number")
    model = make("number").fit(x, y)
    model.coefs_ = [np.ones((5, 7)), np.zeros((7, 1))]
    model.intercepts_[1][:] = 40
    assert_array_equal(model.predict(x), 40)
    assert_allclose(model.partial_fit(x, y).predict(x), 40, atol=1)


def test_the_solver_may_change_between_warm_fits():
    x, y = table("number")
    model = make("number", warm_start=True)
    scores = [model.set_params(solver=s).fit(x, y).score(x, y) for s in ("lbfgs", "adam", "sgd")]
    assert min(scores) > 0.9


def test_divergence_is_not_blamed_on_nan_input():
    x, y = table("number")
    model = make("number", solver="sgd", learning_rate_init=3, max_iter=99)
    with pytest.raises(ValueError, match="lower learning_rate_init") as caught:
        model.fit(x, y)
    assert "NaN" not in str(caught.value)
    with pytest.warns(ConvergenceWarning, match="diverged"):
        model.set_params(early_stopping=True, n_iter_no_change=99).fit(x, y)
    assert np.isfinite(model.predict(x)).all()


def test_an_interrupt_keeps_what_was_learned(monkeypatch):
    def interrupt(text):
        if text.startswith("Iteration 2"):
            raise KeyboardInterrupt

    x, y = table("number")
    monkeypatch.setattr("builtins.print", interrupt)
    with pytest.warns(UserWarning, match="interrupted"):
        model = make("number", verbose=True).fit(x, y)
    assert_array_equal(model.predict(x), make("number", max_iter=2).fit(x, y).predict(x))


def test_warnings_point_at_the_caller():
    with pytest.warns(UserWarning) as caught:
        make("number", batch_size=999).fit(*table("number", 90))
    assert [(w.category, w.filename) for w in caught] == [
        (UserWarning, __file__),
        (ConvergenceWarning, __file__),
    ]


@pytest.mark.parametrize(
    "options",
    [{"alpha": -1}, {"solver": "newton"}, {"hidden_layer_sizes": (3, 0)}, {"batch_size": 0.5}],
)
def test_bad_settings_raise_what_scikit_learn_raises(options):
    model = make("number", **options)
    with pytest.raises(ValueError) as theirs:
        peer_of(model).fit(*table("number"))
    with pytest.raises(theirs.type, match=next(iter(options))):
        model.fit(*table("number"))
