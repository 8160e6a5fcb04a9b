"""Bad input is refused with the facts, before a step is taken."""

import numpy as np
import pytest

import backpass as bp
from backpass import losses, nn, optim

X, Y = np.ones((6, 3)), np.array([0, 1, 0, 1, 0, 1])


def with_entry(value):
    x = X.astype(object)
    x[4, 2] = value
    return x


def trainer_with(**options):
    defaults = {"model": nn.Dense(3, 2), "loss": losses.softmax_cross_entropy}
    return bp.Trainer(**{"optimizer": optim.SGD(), **defaults, **options})


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"x": with_entry(np.nan)}, bp.DataError, r"x\[4, 2\] is NaN"),
        ({"x": with_entry(None)}, bp.DataError, r"x\[4, 2\] is NaN"),
        ({"x": with_entry(-np.inf)}, bp.DataError, r"x\[4, 2\] is infinite"),
        ({"x": with_entry(1e300)}, bp.DataError, "too large for float32"),
        ({"x": with_entry("red")}, bp.DataError, "x must hold numbers"),
        ({"x": X.astype(complex)}, bp.DataError, "x must hold numbers"),
        ({"x": np.ma.masked_equal(with_entry(9).astype(float), 9)}, bp.DataError, r"x\[4, 2\]"),
        ({"x": [[1, 2, 3], [1]]}, bp.ShapeError, "same length"),
        ({"x": X[:0], "y": Y[:0]}, bp.DataError, "nothing to learn"),
        ({"x": X[:, :2]}, bp.ShapeError, "expects 3 features"),
        ({"x": X[:5]}, bp.ShapeError, "x has 5 rows, but y has 6"),
        ({"x": None}, bp.DataError, "x is missing"),
        ({"y": None}, bp.DataError, "y is missing"),
        ({"y": Y + 1}, bp.DataError, "row 1 is 2"),
        ({"y": Y * 2**32}, bp.DataError, "from 0 to 1"),
        ({"y": Y * np.nan}, bp.DataError, r"y\[0\] is NaN"),
        ({"y": list("ababab")}, bp.DataError, "np.unique"),
        ({"y": {"label": Y}}, bp.DataError, "as a tuple"),
        ({"x": zip(X, Y, strict=True), "y": None}, bp.DataError, "train_chunks"),
        ({"y": X}, bp.ShapeError, r"\(n, 2\), but the targets \(n, 3\)"),
        ({"sample_weight": -Y}, bp.DataError, "not negative"),
        ({"sample_weight": 0 * Y}, bp.DataError, "not all be zero"),
        ({"sample_weight": X}, bp.ShapeError, "one number a row"),
        ({"validation": (with_entry(np.nan), Y)}, bp.DataError, r"validation x\[4, 2\]"),
        ({"validation": (X, Y + 1)}, bp.DataError, "row 1 is 2"),
        ({"validation": (X[:, :2], Y)}, bp.ShapeError, "expects 3 features"),
        ({"validation": X}, bp.SettingError, "validation must be"),
        ({"validation": 1.5}, bp.SettingError, "below 1"),
        ({"validation": 0.99}, bp.DataError, "leaves none"),
        ({"patience": 3}, bp.SettingError, "needs validation"),
        ({"epochs": 1.5}, bp.SettingError, "epochs"),
        ({"callbacks": print}, bp.SettingError, "list of functions"),
    ],
)
def test_arguments_of_train(arguments, error, message):
    trainer = trainer_with()
    with pytest.raises(error, match=message):
        trainer.train(**{"x": X, "y": Y, **arguments})
    assert trainer.steps == 0


OUTSIDER = nn.Dense(2, 1).initialize(0)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"model": nn.Dense}, bp.SettingError, "nn.Module"),
        ({"model": nn.Dense(3, 2).freeze()}, bp.SettingError, "frozen"),
        ({"loss": "mse"}, bp.SettingError, "loss=losses"),
        ({"objective": print}, bp.SettingError, "either"),
        ({"optimizer": optim.Adam}, bp.SettingError, r"optim\.Adam\(1e-3\)"),
        ({"optimizer": optim.SGD(rates={"head": 1})}, bp.SettingError, "No parameter matches"),
        ({"optimizer": optim.SGD(schedule=lambda step: -1)}, bp.SettingError, "0 or more"),
        ({"batch_size": 0}, bp.SettingError, "batch_size"),
        ({"reduction": "none"}, bp.SettingError, "reduction"),
        ({"seed": -1}, bp.SettingError, "seed"),
        ({"model": nn.BatchNorm(3), "batch_size": 1}, bp.SettingError, "batches of one row"),
        ({"loss": lambda out, y: out.argmax(1) != y}, bp.SettingError, "no gradient"),
        ({"loss": lambda out, y: (out[:, 0], y)}, bp.ShapeError, "not a tuple"),
        ({"loss": lambda out, y: None}, bp.TraceError, "return its result"),
        ({"loss": lambda out, y: out / out.size(0)}, bp.TraceError, r"x\.shape\[axis\]"),
        ({"loss": lambda out, y: out}, bp.ShapeError, "one value for each sample"),
        ({"loss": lambda out, y: out[:, :1] - y}, bp.ShapeError, r"\(n,\) and \(n, 1\)"),
        ({"loss": lambda out, y: out.sum() / len(y)}, bp.TraceError, r"x\.shape\[0\]"),
        ({"loss": lambda out, y: out[1:, 0]}, bp.TraceError, "sample axis"),
        ({"loss": lambda out, y: OUTSIDER(out)}, bp.SettingError, "not part of the model"),
        ({"loss": lambda out, y: out * bp.one_hot(y, 1) @ X[0, :2]}, bp.DataError, "one_hot"),
    ],
)
def test_settings_of_the_trainer(options, error, message):
    with pytest.raises(error, match=message):
        trainer_with(**options).train(X, Y)


def test_data_and_settings_spoilt_after_a_first_call_are_still_named():
    trainer, x, y = trainer_with(), X.astype(np.float32), Y.copy()
    trainer.train(x, y)
    y[2] = 5
    with pytest.raises(bp.DataError, match="row 2 is 5"):
        trainer.train(x, y)
    trainer.batch_size = 0
    with pytest.raises(bp.SettingError, match="batch_size"):
        trainer.train(x, Y)
    trainer.batch_size, x[1, 0] = 32, np.nan
    with pytest.raises(bp.DataError, match=r"x\[1, 0\] is NaN"):
        trainer.train(x, Y)
    assert np.isfinite(trainer.model.weight).all()
