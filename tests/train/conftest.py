"""Most tests here train one linear model, so that they share a few compiled programs."""

import numpy as np
import pytest

import backpass as bp
from backpass import losses, nn, optim


@pytest.fixture
def x(rng):
    return rng.normal(size=(10, 3))


@pytest.fixture
def y(x):
    return x @ [[1.0], [-2.0], [0.5]] + 1


@pytest.fixture
def linear():
    def make(optimizer=None, loss=losses.quadratic, **options):
        model = nn.Dense(3, 1, dtype=np.float64).initialize(0)
        return bp.Trainer(model, loss, optimizer or optim.SGD(0.1), **{"batch_size": 4, **options})

    return make
