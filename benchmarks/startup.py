"""Time what a fresh process pays: the import, a command, the first step, and shared cores."""

import argparse
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.cases import STANDARD, Case
from benchmarks.interfaces.inputs import frame
from benchmarks.results import print_table
from benchmarks.workers import ALL_CORES, Worker, environment, pinned_python

TRAINING = "benchmarks.with_backpass:training"
CROWD = 4


def import_seconds(cores: int) -> float:
    """What backpass adds to NumPy, with the modules that a training script names."""
    program = (
        "import time, numpy; start = time.perf_counter();"
        "import backpass; from backpass import losses, nn, optim;"
        "print(time.perf_counter() - start)"
    )
    command = [*pinned_python(cores), "-c", program]
    return float(subprocess.check_output(command, env=environment(cores, {})))


def command_seconds(cores: int, repeats: int) -> list[float]:
    """Whole processes: `--help`, `predict` on 1,000 rows, and the imports of the usual script."""
    with tempfile.TemporaryDirectory() as folder:
        # Bytecode is kept, as it is for an installed package.
        variables = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": f"{folder}/bytecode"}

        def seconds(arguments: list[str]) -> float:
            start = time.perf_counter()
            subprocess.run(
                [*pinned_python(cores), *arguments],
                cwd=folder,
                env=environment(cores, variables),
                capture_output=True,
                check=True,
            )
            return time.perf_counter() - start

        backpass = ["-m", "backpass.cli"]
        frame(seed=0, rows=1000).to_csv(Path(folder, "table.csv"), index=False)
        seconds([*backpass, "train", "table.csv", "-o", "model.safetensors"])
        commands = [
            [*backpass, "--help"],
            [*backpass, "predict", "model.safetensors", "table.csv", "-o", "answers.csv"],
            ["-c", "import pandas, sklearn.neural_network"],
        ]
        _warming, *rounds = ([seconds(each) for each in commands] for _ in range(repeats + 1))
        return [median(times) for times in zip(*rounds, strict=True)]


def first_step_seconds(case: Case, cores: int) -> tuple[float, float]:
    """In one process with an empty cache, then in another with the cache the first one left."""

    def measure(cache: str) -> float:
        with Worker(cores, {"BACKPASS_CACHE_DIR": cache}) as worker:
            return float(worker.call("benchmarks.with_backpass:first_step_seconds", case))

    with tempfile.TemporaryDirectory() as cache:
        return measure(cache), measure(cache)


def crowding(case: Case, cores: int, repeats: int) -> float:
    """The time of four trainings at once over that of the same four in sequence, all compiled."""
    with ExitStack() as stack:
        cache = {"BACKPASS_CACHE_DIR": stack.enter_context(tempfile.TemporaryDirectory())}
        workers = [stack.enter_context(Worker(cores, cache)) for _ in range(CROWD)]
        for worker in workers:
            worker.call("benchmarks.stopwatch:prepare", TRAINING, case)
        epoch_seconds = workers[0].call("benchmarks.stopwatch:take_turn", TRAINING, 0.1)
        epochs = max(1, round(0.4 / epoch_seconds))

        def train(worker: Worker) -> tuple[float, float]:
            start, end = worker.call("benchmarks.stopwatch:span", TRAINING, epochs)
            return start, end

        ratios: list[float] = []
        with ThreadPoolExecutor(CROWD) as pool:
            for _ in range(repeats):
                in_sequence = sum(end - start for start, end in map(train, workers))
                starts, ends = zip(*pool.map(train, workers), strict=True)
                ratios.append((max(ends) - min(starts)) / in_sequence)
        return median(ratios)


def row(title: str, value: float, goal: float, unit: str) -> list[str]:
    return [title, f"{value:.3f}{unit}", f"{goal}{unit} {'met' if value <= goal else 'MISSED'}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="each figure is their median")
    parser.add_argument("--cores", type=int, default=ALL_CORES, help="default: all")
    options = parser.parse_args()
    cores, repeats = options.cores, options.repeats

    extra = median(import_seconds(cores) for _ in range(repeats))
    rows = [row("Import, beyond NumPy", extra, 0.15, " s")]
    helping, predicting, importing = command_seconds(cores, repeats)
    rows.append(row("backpass --help", helping, 0.2, " s"))
    title = f"backpass predict ({predicting:.2f} s) over importing pandas and scikit-learn"
    rows.append(row(title, predicting / importing, 0.5, "x"))
    for case in (case for case in STANDARD if len(case.layers) == 2):
        empty, warm = zip(*(first_step_seconds(case, cores) for _ in range(repeats)), strict=True)
        rows.append(row(f"First step, empty cache: {case.name}", median(empty), 0.4, " s"))
        rows.append(row(f"First step, warm cache: {case.name}", median(warm), 0.05, " s"))
    # Large enough to use threads, small enough to meet at barriers often.
    for case in STANDARD[3:5]:
        ratio = crowding(case, cores, repeats)
        rows.append(row(f"Four at once over four in sequence: {case.name}", ratio, 1.3, "x"))
    print_table(["Measure", "Median", "Goal"], rows)


if __name__ == "__main__":
    main()
