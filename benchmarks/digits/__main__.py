"""Time the examples' networks to their target accuracy.

zip: LeCun's 1989 network beside PyTorch. The goal is 5.5% error, 20 times as fast.
mnist: the quick recipe beside PyTorch. The goal is 99.3% in a third of the time.
selective: the quick recipe with and without selective backpropagation.
"""

import argparse
import os
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.digits.curves import Curve, seconds_to
from benchmarks.results import print_table
from benchmarks.workers import ALL_CORES, ROOT, Worker

TARGETS = (0.99, 0.993)
SELECTIVITIES = (0, 2)
MOST_EPOCHS = 6
_PATH = {"PYTHONPATH": str(ROOT / "examples")}


def curve(contender: str, task: str, cores: int, data: Path, seed: int) -> Curve:
    """From a new process with an empty cache."""
    with (
        tempfile.TemporaryDirectory() as cache,
        Worker(cores, {**_PATH, "BACKPASS_CACHE_DIR": cache}) as worker,
    ):
        return list(worker.call(f"benchmarks.digits.with_{contender}:{task}_curve", data, seed))


def race(task: str, options: argparse.Namespace) -> None:
    """PyTorch is slow, so it gets only the first seed. At a batch of 1, one core suits it best."""
    entries = [("backpass", options.cores, seed) for seed in options.seeds]
    entries.append(("torch", 1 if task == "zip" else options.cores, options.seeds[0]))
    rows, times = [], []
    for contender, cores, seed in entries:
        points = curve(contender, task, cores, options.data, seed)
        times.append(points[-1][0] if task == "zip" else seconds_to(TARGETS[-1], points))
        rows.append([contender, str(seed), f"{times[-1]:.2f}", f"{1 - points[-1][1]:.2%}"])
    goal = "all passes" if task == "zip" else f"{TARGETS[-1]:.1%}"
    print_table(["Contender", "Seed", f"Seconds to {goal}", "Last test error"], rows)
    print(f"PyTorch's time over the median of backpass's: {times[-1] / median(times[:-1]):.1f}x")


def budgets(worker: Worker, data: Path, seed: int, selectivity: float) -> Curve:
    """The ends of whole runs of 1, 2, ... epochs, each with its own schedule, until one will do."""
    ends: Curve = []
    for epochs in range(1, MOST_EPOCHS + 1):
        function = "benchmarks.digits.with_backpass:mnist_curve"
        ends.append(worker.call(function, data, seed, selectivity, epochs)[-1])
        if ends[-1][1] >= TARGETS[-1]:
            break
    return ends


def compare_selection(options: argparse.Namespace) -> None:
    rows = []
    with Worker(options.cores, _PATH) as worker:
        # This compiles both the step and the scoring, so that neither side pays for that.
        worker.call("benchmarks.digits.with_backpass:mnist_curve", options.data, 0, 2, 1)
        for seed in options.seeds:
            for selectivity in SELECTIVITIES:
                ends = budgets(worker, options.data, seed, selectivity)
                times = [f"{seconds_to(target, ends):.2f}" for target in TARGETS]
                errors = " ".join(f"{1 - accuracy:.2%}" for _, accuracy in ends)
                rows.append([str(selectivity), str(seed), *times, errors])
    titles = [f"Seconds to {target:.1%}" for target in TARGETS]
    print_table(["Selectivity", "Seed", *titles, "Test error of runs of 1, 2, ... epochs"], rows)


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("task", choices=["zip", "mnist", "selective"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--cores", type=int, default=ALL_CORES, help="default: all")
    options = parser.parse_args()
    if not os.environ.get("BACKPASS_DATA"):
        parser.error("set BACKPASS_DATA to the folder of data sets (see docs/data-sets.md)")
    options.data = Path(os.environ["BACKPASS_DATA"]).resolve()
    if options.task == "selective":
        compare_selection(options)
    else:
        race(options.task, options)


if __name__ == "__main__":
    main()
