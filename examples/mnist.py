"""The 784-30-10 network of Michael Nielsen's "Neural Networks and Deep Learning".

    BACKPASS_DATA=FOLDER python examples/mnist.py [--epochs 30] [--seeds 5]

As in the book, it trains on the first 50,000 images and reports the best epoch on the test set.
That peak flatters a network a little, so the last epoch is shown too.
"""

import argparse
import gzip
import os
from pathlib import Path

import numpy as np

import backpass as bp
from backpass import losses, nn, optim

TRAINING_IMAGES = 50_000


def read_part(folder, part):
    pixels = gzip.decompress((folder / f"{part}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((folder / f"{part}-labels-idx1-ubyte.gz").read_bytes())
    images = np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 784)
    return images / np.float32(255), np.frombuffer(labels, np.uint8, offset=8)


def network(init):
    options = {"init": init, "bias_init": nn.normal(1)}
    hidden, output = nn.Dense(784, 30, **options), nn.Dense(30, 10, **options)
    return nn.Sequential(hidden, nn.Sigmoid(), output, nn.Sigmoid())


def quadratic(seed):
    """Chapter 1."""
    model = network(nn.normal(1))
    return bp.Trainer(model, losses.quadratic, optim.SGD(3.0), batch_size=10, seed=seed)


def cross_entropy_and_l2(seed):
    """Chapter 3, with its smaller starting weights. The book's lambda is 5."""
    optimizer = optim.SGD(0.1, l2=5 / TRAINING_IMAGES)
    return bp.Trainer(network(nn.lecun), losses.cross_entropy, optimizer, batch_size=10, seed=seed)


def accuracy_by_epoch(trainer, training, test, epochs):
    accuracies = []

    def score(trainer, history):
        accuracies.append(np.mean(trainer.model(test[0]).argmax(1) == test[1]))

    trainer.train(*training, epochs=epochs, callbacks=[score])
    return accuracies


def run(data, epochs=30, seeds=5):
    """The median peak accuracy of each recipe."""
    x, labels = (array[:TRAINING_IMAGES] for array in read_part(data / "mnist", "train"))
    training, test = (x, bp.one_hot(labels, 10)), read_part(data / "mnist", "t10k")
    peaks = []
    for recipe in (quadratic, cross_entropy_and_l2):
        curves = np.array(
            [accuracy_by_epoch(recipe(seed), training, test, epochs) for seed in range(seeds)]
        )
        peaks.append(np.median(curves.max(1)))
        last = np.median(curves[:, -1])
        print(f"{recipe.__name__}: median peak {peaks[-1]:.2%}, last epoch {last:.2%}")
    return peaks


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    if not os.environ.get("BACKPASS_DATA"):
        parser.error("set BACKPASS_DATA to a folder that holds mnist/ (see docs/data-sets.md)")
    run(Path(os.environ["BACKPASS_DATA"]), options.epochs, options.seeds)


if __name__ == "__main__":
    main()
