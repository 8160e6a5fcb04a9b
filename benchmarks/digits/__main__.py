"""Time the examples' networks to their target accuracy.

zip: LeCun's 1989 network beside PyTorch. The goal is 5.5% error, 20 times as fast.
mnist: the quick recipe beside PyTorch. The goal is 99.3% in a third of the time.
selective: the quick recipe with and without selective backpropagation.
"""

import argparse
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.digits.curves import Curve, seconds_to
from benchmarks.results import print_table
from benchmarks.workers import ALL_CORES, ROOT, Worker

TARGETS = (0.99, 0.993)
SELECTIVITY = 2
MOST_EPOCHS = 6
_PATH = {"PYTHONPATH": str(ROOT / "examples")}


def fresh_curve(function: str, cores: int, *arguments: object) -> Curve:
    """From a new process with an empty cache."""
    with (
        tempfile.TemporaryDirectory() as cache,
        Worker(cores, {**_PATH, "BACKPASS_CACHE_DIR": cache}) as worker,
    ):
        return list(worker.call(f"benchmarks.digits.{function}", *arguments))


def race_zip(options: argparse.Namespace) -> None:
    """PyTorch is slow, so it gets only the first seed. At a batch of 1, one core suits it best."""
    entries = [("backpass", options.cores, seed) for seed in options.seeds]
    rows, times = [], []
    for name, cores, seed in [*entries, ("torch", 1, options.seeds[0])]:
        seconds, accuracy = fresh_curve(f"with_{name}:zip_curve", cores, options.data, seed)[-1]
        times.append(seconds)
        rows.append([name, str(seed), f"{seconds:.2f}", f"{1 - accuracy:.2%}"])
    print_table(["Contender", "Seed", "Seconds", "Test error"], rows)
    print(f"PyTorch's time over the median of backpass's: {times[-1] / median(times[:-1]):.1f}x")


def shortest_runs(train: Callable[[int], Curve]) -> Curve:
    """The ends of whole runs of 1, 2, ... epochs, each with its own schedule, until one will do."""
    ends: Curve = []
    while len(ends) < MOST_EPOCHS and not (ends and ends[-1][1] >= TARGETS[-1]):
        ends.append(train(len(ends) + 1)[-1])
    return ends


def compare(trainers: Mapping[str, Callable[[int, int], Curve]], seeds: Sequence[int]) -> None:
    """Each trainer is a function of the seed and the number of epochs."""
    rows = []
    for seed in seeds:
        for name, train in trainers.items():
            ends = shortest_runs(partial(train, seed))
            times = [f"{seconds_to(target, ends):.2f}" for target in TARGETS]
            runs = ", ".join(f"{1 - accuracy:.2%} in {seconds:.2f} s" for seconds, accuracy in ends)
            rows.append([name, str(seed), *times, runs])
    titles = [f"Seconds to {target:.1%}" for target in TARGETS]
    print_table(["Contender", "Seed", *titles, "Test error of runs of 1, 2, ... epochs"], rows)


def race_mnist(options: argparse.Namespace) -> None:
    trainers = {
        name: partial(fresh_curve, f"with_{name}:mnist_curve", options.cores, options.data)
        for name in ("backpass", "torch")
    }
    compare(trainers, options.seeds)


def compare_selection(options: argparse.Namespace) -> None:
    with Worker(options.cores, _PATH) as worker:

        def train(selectivity: float, seed: int, epochs: int) -> Curve:
            function = "benchmarks.digits.with_backpass:mnist_curve"
            return list(worker.call(function, options.data, seed, epochs, selectivity))

        train(SELECTIVITY, 0, 1)  # This compiles the step and the scoring, so neither side pays.
        trainers = {f"selectivity={each}": partial(train, each) for each in (0, SELECTIVITY)}
        compare(trainers, options.seeds)


TASKS = {"zip": race_zip, "mnist": race_mnist, "selective": compare_selection}


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--cores", type=int, default=ALL_CORES, help="default: all")
    options = parser.parse_args()
    if not os.environ.get("BACKPASS_DATA"):
        parser.error("set BACKPASS_DATA to the folder of data sets (see docs/data-sets.md)")
    options.data = Path(os.environ["BACKPASS_DATA"]).resolve()
    TASKS[options.task](options)


if __name__ == "__main__":
    main()
