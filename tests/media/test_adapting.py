import numpy as np
import pytest

import backpass as bp
from backpass import losses, nn


def changed(before, after):
    old, new = before.network.parameters(), after.network.parameters()
    return [name for name in old if not np.array_equal(old[name].value, new[name].value)]


def test_a_new_voice_is_learned_and_the_old_ones_kept(sound_model, sounds, make, rng):
    new = [(make["sound"](rng, at % 2, pitch=2.3), 8000) for at in range(24)]
    y = ["down", "up"] * 12
    adapted = bp.adapt(sound_model, new[:4], y[:4])
    before, after = (each.evaluate(new[4:], y[4:]) for each in (sound_model, adapted))
    assert after["log_loss"] < before["log_loss"]
    assert after["accuracy"] == adapted.evaluate(sounds)["accuracy"] == 1


def test_only_the_last_layers_move(image_model, rng):
    adapted = bp.adapt(image_model, rng.random((4, 12, 12)), ["level", "upright"] * 2, last=1)
    layers = {name.split(".")[1] for name in changed(image_model, adapted)}
    assert layers == {str(len(image_model.network.body) - 1)}
    with pytest.raises(bp.DataError, match="no class 'slanted'"):
        bp.adapt(image_model, [np.zeros((12, 12))], ["slanted"])


def test_rehearsal_holds_a_table_with_gaps_to_its_old_answers(rng):
    x = rng.normal(size=(200, 2))
    y = x[:, 0].copy()
    x[::7, 1] = np.nan
    model = bp.Regressor(layers=(16,), random_state=0).fit(x, y).model_
    new = np.c_[np.linspace(-1, 1, 8), np.full(8, 4.0)]
    options = {"data": new, "y": new[:, 0] + 1, "learning_rate": 0.05}
    plain, held = bp.adapt(model, **options), bp.adapt(model, **options, rehearse=x)
    assert held.evaluate(x, y)["rmse"] < plain.evaluate(x, y)["rmse"] * 0.75
    assert held.evaluate(new, options["y"])["rmse"] < 0.4


def test_a_bare_network(rng):
    network, x = nn.Sequential(nn.Dense(3, 1)).initialize(0), rng.normal(size=(32, 3))
    y = 1.1 * network(x)
    adapted = bp.adapt(network, x, y, loss=losses.squared_error)
    assert abs(adapted(x) - y).mean() < abs(network(x) - y).mean() / 2
