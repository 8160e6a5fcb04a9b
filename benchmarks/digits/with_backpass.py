"""The examples' own trainers. Building the network and compiling it count as training."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import mnist_convolutional as mnist
import numpy as np
import zip_codes

import backpass as bp
from benchmarks.digits.curves import Curve, follow


def _curve(make: Callable[[], bp.Trainer], training: Any, x: Any, y: Any, epochs: int) -> Curve:
    def train() -> Iterator[Callable[[], float]]:
        trainer = make()
        trainer.progress = False
        for _ in range(epochs):
            trainer.train(*training)
            yield lambda: float(np.mean(trainer.model(x).argmax(1) == y))

    return follow(train())


def zip_curve(data: Path, seed: int) -> Curve:
    training, (x, y) = zip_codes.read_part(data, "train"), zip_codes.read_part(data, "test")
    make = partial(zip_codes.make_trainer, len(training[0]), seed)
    return _curve(make, training, x, y.argmax(1), zip_codes.PASSES)


def mnist_curve(data: Path, seed: int, epochs: int, selectivity: float = 0) -> Curve:
    recipe = mnist.RECIPES["quick"]._replace(epochs=epochs)
    training, (x, y) = mnist.read_images(data, "train"), mnist.read_images(data, "t10k")
    make = partial(mnist.make_trainer, recipe, len(training[0]), seed, selectivity)
    return _curve(make, training, x, y, recipe.epochs)
