"""The network of LeCun and others (1989) that read handwritten ZIP codes: 9,760 parameters.

    BACKPASS_DATA=FOLDER python examples/zip_codes.py [--seeds 5]

It learns online, one image at a time, for 23 passes. The paper reports 5.0% error on the test set.
It used second derivatives to set the rates; here a falling rate and an L2 penalty stand in.
"""

import argparse
import os
from pathlib import Path

import numpy as np

import backpass as bp
from backpass import losses, nn, optim

PASSES = 23
RATE, L2 = 0.006, 0.003


def start(rng, shape):
    limit = 2.4 / np.prod(shape[:-1])
    return rng.uniform(-limit, limit, shape)


def squash(x):
    return 1.7159 * bp.tanh(x * (2 / 3))


class FeatureMaps(nn.Module):
    """Twelve 5x5 maps at stride 2. Positions share weights, but each has a bias of its own."""

    def __init__(self, inputs, groups, side):
        options = {"stride": 2, "groups": groups, "bias": False, "init": start}
        self.shared = nn.Conv2d(inputs, 12, 5, **options)
        self.bias = nn.Parameter(np.zeros((side, side, 12)))

    def forward(self, x):
        # Beyond the edge lies background, -1, where convolution would put zeros.
        padded = bp.pad(x + 1, [(0, 0), (2, 1), (2, 1), (0, 0)]) - 1
        return squash(self.shared(padded) + self.bias)


def eight_of_twelve(maps):
    """Three groups of four maps will each see a different eight of these."""
    return bp.concatenate([maps, maps], axis=-1)


def network():
    return nn.Sequential(
        FeatureMaps(1, groups=1, side=8),
        eight_of_twelve,
        FeatureMaps(24, groups=3, side=4),
        nn.Flatten(),
        nn.Dense(192, 30, init=start),
        squash,
        nn.Dense(30, 10, init=start),
        squash,
    )


def read_part(data, part):
    """Images from -1 to 1, and targets that are 1 at the digit and -1 elsewhere."""
    table = np.loadtxt(data / "usps" / f"zip.{part}.gz", np.float32)
    return table[:, 1:].reshape(-1, 16, 16, 1), 2 * bp.one_hot(table[:, 0], 10) - 1


def make_trainer(rows, seed):
    optimizer = optim.SGD(RATE, l2=L2, schedule=optim.linear_decay(PASSES * rows))
    return bp.Trainer(network(), losses.squared_error, optimizer, batch_size=1, seed=seed)


def run(data, seeds=5):
    """The median test error."""
    training, (x, y) = read_part(data, "train"), read_part(data, "test")
    errors = []
    for seed in range(seeds):
        trainer = make_trainer(len(training[0]), seed)
        trainer.train(*training, epochs=PASSES)
        errors.append(np.mean(trainer.model(x).argmax(1) != y.argmax(1)))
        print(f"seed {seed}: {errors[-1]:.2%} test error")
    return np.median(errors)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    if not os.environ.get("BACKPASS_DATA"):
        parser.error("set BACKPASS_DATA to a folder that holds usps/ (see docs/data-sets.md)")
    print(f"median: {run(Path(os.environ['BACKPASS_DATA']), options.seeds):.2%}")


if __name__ == "__main__":
    main()
