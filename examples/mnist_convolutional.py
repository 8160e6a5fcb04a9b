"""Modern networks for MNIST: convolution, BatchNorm, and shifts inside the compiled step.

BACKPASS_DATA=FOLDER python examples/mnist_convolutional.py [--recipe quick|long] [--seed 0]

The long recipe takes minutes. With --checkpoint FOLDER, a run that is stopped carries on later.
"""

import argparse
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from mnist import read_part

import backpass as bp
from backpass import losses, nn, optim

BATCH, SMOOTHING, WEIGHT_DECAY, WARMUP = 64, 0.1, 0.05, 200


class Recipe(NamedTuple):
    convolutions: list  # Each is (channels, size, whether a pool follows).
    dropout: float
    shift: int
    rate: float
    epochs: int


RECIPES = {
    "quick": Recipe([(16, 5, True), (32, 5, True)], dropout=0.0, shift=1, rate=0.01, epochs=4),
    "long": Recipe(
        [(32, 5, True), (64, 3, False), (64, 3, True)], dropout=0.2, shift=2, rate=0.005, epochs=20
    ),
}


def network(recipe):
    layers, inputs, side = [nn.RandomShift(recipe.shift)], 1, 28
    for channels, size, pooled in recipe.convolutions:
        layers.append(nn.Conv2d(inputs, channels, size, bias=False))
        # Pooling first leaves BatchNorm and ReLU a quarter of the work.
        layers += [nn.MaxPool2d(2)] * pooled + [nn.BatchNorm(channels), nn.ReLU()]
        inputs, side = channels, (side - size + 1) // (2 if pooled else 1)
    hidden = nn.Dense(side * side * inputs, 128, bias=False), nn.BatchNorm(128), nn.ReLU()
    head = nn.Flatten(), nn.Dropout(recipe.dropout), *hidden, nn.Dense(128, 10)
    return nn.Sequential(*layers, *head)


def loss(outputs, labels):
    return losses.softmax_cross_entropy(outputs, labels, SMOOTHING)


def schedule(recipe, rows, selectivity=0):
    steps = int(recipe.epochs * rows / BATCH / (1 + selectivity))
    return optim.warmup(WARMUP, then=optim.linear_decay(steps - WARMUP))


def make_trainer(recipe, rows, seed=0, selectivity=0):
    rates = schedule(recipe, rows, selectivity)
    optimizer = optim.AdamW(recipe.rate, weight_decay=WEIGHT_DECAY, schedule=rates)
    options = {"batch_size": BATCH, "seed": seed, "selectivity": selectivity}
    return bp.Trainer(network(recipe), loss, optimizer, **options)


def read_images(data, part):
    pixels, labels = read_part(data / "mnist", part)
    return pixels.reshape(-1, 28, 28, 1), labels


def run(data, recipe, seed=0, checkpoint=None):
    """The test accuracy after the last epoch."""
    (x, y), (x_test, y_test) = read_images(data, "train"), read_images(data, "t10k")
    trainer = make_trainer(recipe, len(x), seed)
    trainer.train(x, y, epochs=recipe.epochs, checkpoint=checkpoint)
    return np.mean(trainer.model(x_test).argmax(1) == y_test)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--recipe", choices=RECIPES, default="quick")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--checkpoint", metavar="FOLDER")
    options = parser.parse_args()
    if not os.environ.get("BACKPASS_DATA"):
        parser.error("set BACKPASS_DATA to a folder that holds mnist/ (see docs/data-sets.md)")
    data, recipe = Path(os.environ["BACKPASS_DATA"]), RECIPES[options.recipe]
    print(f"test accuracy {run(data, recipe, options.seed, options.checkpoint):.2%}")


if __name__ == "__main__":
    main()
