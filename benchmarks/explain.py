"""The figures of the pages on sensitivity, rules and pruning.

BACKPASS_DATA=FOLDER python -m benchmarks.explain [CASE ...] [--models FOLDER]
"""

import argparse
import gzip
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import backpass as bp
from backpass import explain, losses, nn, optim
from benchmarks.results import print_table

Figures = Iterator[tuple[str, str]]

MNIST_TRAINING = 50_000
MONK_COLUMNS = ["a1", "a2", "a3", "a4", "a5", "a6"]
SEEDS = range(5)


@dataclass(frozen=True)
class Bench:
    data: Path
    models: Path

    def images(self, part: str) -> tuple[Any, Any]:
        pixels = gzip.decompress((self.data / f"mnist/{part}-images-idx3-ubyte.gz").read_bytes())
        labels = gzip.decompress((self.data / f"mnist/{part}-labels-idx1-ubyte.gz").read_bytes())
        images = np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 784)
        return images / np.float32(255), np.frombuffer(labels, np.uint8, offset=8)

    def lenet(self) -> Any:
        """784-300-100-10, trained on the first 50,000 images."""
        layers = [nn.Dense(784, 300), nn.ReLU(), nn.Dense(300, 100), nn.ReLU(), nn.Dense(100, 10)]
        model, path = nn.Sequential(*layers), self.models / "lenet.safetensors"
        if not path.exists():
            x, y = (each[:MNIST_TRAINING] for each in self.images("train"))
            optimizer = optim.AdamW(3e-3, schedule=optim.linear_decay(12 * 391), weight_decay=0.05)
            bp.Trainer(model, losses.softmax_cross_entropy, optimizer, batch_size=128).train(
                x, y, 12
            )
            bp.save(model, path)
        return bp.load(path, like=model)

    def adult(self) -> Path:
        """The file of the default model."""
        path = self.models / "adult.safetensors"
        if not path.exists():
            command("train", self.data / "adult/adult-train.csv", "-o", path)
        return path

    def monk(self, part: str) -> tuple[pl.DataFrame, Any]:
        table = pl.read_csv(self.data / f"monks/monks-1-{part}.csv")
        return table.select(MONK_COLUMNS), table["class"].to_numpy()


def command(*arguments: object) -> None:
    words = [sys.executable, "-m", "backpass.cli", *map(str, arguments)]
    subprocess.run(words, check=True, capture_output=True)


def best_seconds(job: Callable[[], object], repeats: int = 5) -> float:
    def once() -> float:
        start = time.perf_counter()
        job()
        return time.perf_counter() - start

    return min(once() for _ in range(repeats))


def completeness(sums: Any, change: Any) -> str:
    misses = np.abs(sums - change) / np.abs(change)
    return f"{np.mean(misses <= 0.01):.1%} of rows within 1%, worst {misses.max():.2%}"


def captum(bench: Bench) -> Figures:
    import torch
    from captum.attr import IntegratedGradients

    model, x = bench.lenet(), bench.images("t10k")[0][:1000]
    layers: list[torch.nn.Module] = []
    for dense in model[::2].layers:
        linear = torch.nn.Linear(dense.inputs, dense.outputs).requires_grad_(False)
        linear.weight.copy_(torch.tensor(dense.weight.T))
        linear.bias.copy_(torch.tensor(dense.bias))
        layers += [linear, torch.nn.ReLU()]
    peer, labels = IntegratedGradients(torch.nn.Sequential(*layers[:-1])), model(x).argmax(1)

    def theirs(rows: int = len(x), steps: int = 50, block: int | None = None) -> Any:
        given, target = torch.tensor(x[:rows]), torch.tensor(labels[:rows])
        return peer.attribute(
            given, target=target, n_steps=steps, internal_batch_size=block
        ).numpy()

    ours = explain.integrated_gradients(model, x)
    our_time = best_seconds(lambda: explain.integrated_gradients(model, x))
    their_time = min(best_seconds(lambda: theirs(block=block), 2) for block in (None, 1000, 4000))  # noqa: B023
    yield "MNIST, 1,000 rows: backpass", f"{our_time:.3f} s"
    yield "Captum, 50 steps", f"{their_time:.3f} s ({their_time / our_time:.1f}x as long)"
    exact = theirs(50, steps=1000, block=4000)
    for name, values in (("backpass", ours.values), ("Captum", theirs(block=4000))):
        error = np.linalg.norm(values[:50] - exact) / np.linalg.norm(exact)
        yield f"Sums, {name}", completeness(values.sum(1), ours.change)
        yield f"Distance from 1,000 steps, {name}", f"{error:.2%}"


def noise(bench: Bench) -> Figures:
    table, rng = (
        pl.read_csv(bench.data / "california_housing/housing.csv"),
        np.random.default_rng(0),
    )
    table = table.with_columns(
        noise_normal=rng.normal(size=len(table)),
        noise_uniform=rng.uniform(size=len(table)),
        noise_category=rng.choice(list("abcde"), len(table)),
    )
    x = table.drop("median_house_value")
    model = bp.Regressor(random_state=0).fit(x, table["median_house_value"])
    for method in (explain.gradients, explain.integrated_gradients, explain.permutation):
        ranked = list(method(model, x.sample(500, seed=0)).overall())
        places = [at + 1 for at, name in enumerate(ranked) if name.startswith("noise")]
        yield f"Housing: places of 3 noise columns, {method.__name__}", f"{places} of {len(ranked)}"
    found = explain.rules(model, x)
    yield "Housing: rules", f"{len(found.rules)} at R2 {found.fidelity:.3f}"


def monk(bench: Bench) -> Figures:
    (x, y), (every, truth) = bench.monk("train"), bench.monk("test")
    hot, every_hot = (each.to_dummies().to_numpy().astype(np.float32) for each in (x, every))
    default = bp.Classifier(random_state=0).fit(every, truth)
    found = explain.rules(default, every)
    yield "MONK-1: rules", f"{len(found.rules)} at {found.fidelity:.1%} fidelity"
    for seed in SEEDS:
        model = nn.Sequential(nn.Dense(17, 3), nn.Tanh(), nn.Dense(3, 1))
        loss, optimizer = losses.sigmoid_cross_entropy, optim.Adam(0.03, l2=1e-3)
        bp.Trainer(model, loss, optimizer, batch_size=None, seed=seed).train(hot, y, 2000)
        # As in the paper, only the 124 training rows decide what goes.
        pruned = explain.prune(
            model, hot, y, loss, method="surgeon", validation=(hot, y), seed=seed
        )
        before, after = (
            np.mean((each(every_hot)[:, 0] > 0) == truth) for each in (model, pruned.model)
        )
        sizes = f"{pruned.before.weights} to {pruned.after.weights} weights"
        yield f"MONK-1: surgeon, seed {seed}", f"{sizes}, {before:.1%} to {after:.1%} of all 432"


def mnist(bench: Bench) -> Figures:
    model, (x, y), (x_test, y_test) = bench.lenet(), bench.images("train"), bench.images("t10k")
    held_out, first = (x[MNIST_TRAINING:], y[MNIST_TRAINING:]), slice(MNIST_TRAINING)
    pruned = explain.prune(
        model, x[first], y[first], method="magnitude", keep=0.1, validation=held_out
    )
    before, after = (np.mean(each(x_test).argmax(1) == y_test) for each in (model, pruned.model))
    yield "MNIST: weights", f"{pruned.before.weights:,} to {pruned.after.weights:,}"
    yield "MNIST: test accuracy", f"{before:.2%} to {after:.2%}"


def adult_explained(bench: Bench) -> Figures:
    model, test = bp.load(bench.adult()), bench.data / "adult/adult-test.csv"
    found = explain.rules(model, bench.data / "adult/adult-train.csv")
    agreed = np.mean(found.predict(test) == model.predict(test))
    yield (
        "Adult: rules",
        f"{len(found.rules)} at {found.fidelity:.1%}; {agreed:.1%} on the test file",
    )
    shares = explain.integrated_gradients(model, test)
    assert shares.change is not None
    yield "Adult: sums", completeness(shares.values.sum(1), shares.change)


def adult_pruned(bench: Bench) -> Figures:
    paths = bench.adult(), bench.models / "adult-pruned.safetensors"
    start = time.perf_counter()
    command("prune", paths[0], bench.data / "adult/adult-train.csv", "-o", paths[1])
    yield "Adult: backpass prune", f"{time.perf_counter() - start:.1f} s"
    table = pl.read_csv(bench.data / "adult/adult-test.csv")
    for name, path in zip(("original", "pruned"), paths, strict=True):
        model = bp.load(path)
        inputs = model.encoder.inputs(model.encoder.read(table))
        whole = best_seconds(lambda: model.predict(table), 15)  # noqa: B023
        network = best_seconds(lambda: model.network(*inputs), 15)  # noqa: B023
        yield f"Adult, {name}: file", f"{path.stat().st_size:,} bytes"
        yield f"Adult, {name}: test accuracy", f"{model.evaluate(table)['accuracy']:.2%}"
        yield (
            f"Adult, {name}: predict",
            f"{1e3 * whole:.1f} ms ({1e3 * network:.1f} in the network)",
        )


CASES = {
    case.__name__: case for case in (captum, noise, monk, mnist, adult_explained, adult_pruned)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)} (default: all)")
    parser.add_argument("--models", type=Path, help="a folder that keeps the trained models")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(os.environ["BACKPASS_DATA"]), options.models or Path(scratch))
        figures = [row for name in options.cases or CASES for row in CASES[name](bench)]
    print_table(["Measure", "Result"], figures)


if __name__ == "__main__":
    main()
