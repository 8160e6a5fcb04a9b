"""Your own activation, wiring and loss: a network that predicts a value and how noisy it is.

python examples/custom_network.py
"""

import numpy as np

import backpass as bp
from backpass import nn, optim


def mish(x):
    return x * bp.tanh(bp.softplus(x))


class MeanAndSpread(nn.Module):
    def __init__(self, width):
        self.first = nn.Dense(1, width)
        self.second = nn.Dense(width, width)
        self.mean = nn.Dense(width, 1)
        self.spread = nn.Dense(width, 1)

    def forward(self, x):
        hidden = mish(self.first(x))
        hidden = hidden + mish(self.second(hidden))
        return self.mean(hidden)[:, 0], bp.softplus(self.spread(hidden))[:, 0]


def gaussian_loss(outputs, y):
    mean, spread = outputs
    return bp.log(spread) + 0.5 * ((y - mean) / spread) ** 2


def run():
    """How far the predicted mean and spread are from the true ones, on average."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, (4000, 1))
    y = rng.normal(np.sin(x), 0.1 + 0.1 * np.abs(x))[:, 0]

    model = MeanAndSpread(16).initialize(0)
    bp.check_gradient(lambda model: gaussian_loss(model(x[:4]), y[:4]), model)
    trainer = bp.Trainer(model, gaussian_loss, optim.Adam(3e-3))
    trainer.train(x, y, epochs=500, validation=0.2, patience=20)

    grid = np.linspace(-3, 3, 100)
    mean, spread = model(grid[:, None])
    errors = np.abs(mean - np.sin(grid)).mean(), np.abs(spread - 0.1 - 0.1 * np.abs(grid)).mean()
    print(f"error of the mean {errors[0]:.3f}, of the spread {errors[1]:.3f}")
    return errors


if __name__ == "__main__":
    run()
