import numpy as np
import pytest

import backpass as bp


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_it_matches_numpy(rng, axis):
    x = rng.normal(size=(4, 5, 3))
    indices = np.argsort(x, axis).take([0, -1], axis) - 1
    np.testing.assert_array_equal(
        bp.take_along_axis(x, indices, axis), np.take_along_axis(x, indices, axis)
    )
    bp.check_gradient(lambda x: bp.take_along_axis(x, indices, axis), x)


def test_it_makes_a_loss_that_trains_like_the_built_in_one(rng):
    def picked(logits, labels):
        return -bp.take_along_axis(bp.log_softmax(logits), labels[:, None])

    x, y = rng.normal(size=(50, 4)), rng.integers(0, 3, 50)
    ours, built_in = (
        bp.Trainer(bp.nn.Dense(4, 3), loss).train(x, y, 3).loss
        for loss in (picked, bp.losses.softmax_cross_entropy)
    )
    np.testing.assert_allclose(ours, built_in, rtol=1e-5)
    with pytest.raises(IndexError):
        bp.Trainer(bp.nn.Dense(4, 3), picked).train(x, y + 1)
