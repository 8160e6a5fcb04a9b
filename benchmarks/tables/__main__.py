"""Compare the default estimators with RealMLP-TD and CatBoost: test error and fit time."""

import sys
from statistics import fmean, geometric_mean

from benchmarks.results import Record, Results, make_parser, print_table
from benchmarks.tables.contenders import CONTENDERS
from benchmarks.tables.tasks import SUITES, TASKS
from benchmarks.workers import Worker

MEASURES = ("error", "seconds")


def key(task: str, seed: int, cores: int) -> str:
    return f"{task} seed={seed} cores={cores}"


def mean_over_seeds(runs: list[dict[str, Record]]) -> dict[str, Record]:
    """The mean figures of each contender that has a result for every seed."""
    return {
        name: {measure: fmean(run[name][measure] for run in runs) for measure in MEASURES}
        for name in CONTENDERS
        if all(name in run for run in runs)
    }


def report(scores: dict[str, dict[str, Record]]) -> None:
    def cell(record: Record | None) -> str:
        return f"{record['error']:.4f}, {record['seconds']:5.1f} s" if record else ""

    rows = [[task, *(cell(row.get(name)) for name in CONTENDERS)] for task, row in scores.items()]
    print_table(["Task", *CONTENDERS], rows)
    for ours, peer in [("backpass", "realmlp"), ("backpass", "catboost"), ("realmlp", "catboost")]:
        pairs = [(row[ours], row[peer]) for row in scores.values() if ours in row and peer in row]
        if pairs:
            error = geometric_mean(a["error"] / b["error"] for a, b in pairs)
            speed = geometric_mean(b["seconds"] / a["seconds"] for a, b in pairs)
            print(
                f"{ours} against {peer}, geometric mean of {len(pairs)} tasks: "
                f"{error:.3f}x the error at {speed:.2f}x the speed"
            )


def main() -> None:
    parser = make_parser(__doc__, list(CONTENDERS))
    parser.add_argument(
        "--suite", choices=SUITES, default="report", help="report is small and full together"
    )
    parser.add_argument("--tasks", nargs="+", choices=TASKS, metavar="TASK", help="only these")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--cores", type=int, default=1, help="for each contender (default: 1)")
    options = parser.parse_args()

    tasks = options.tasks or [task.name for task in SUITES[options.suite]]
    results = Results(options.results)
    for name in options.contenders:
        with Worker(options.cores) as worker:
            for seed in options.seeds:
                for task in tasks:
                    record = worker.call("benchmarks.tables.contenders:score", name, task, seed)
                    results.add(key(task, seed, options.cores), name, record)
                    print(name, task, f"{record['error']:.4f}", file=sys.stderr)
    runs = {
        task: [results.of(key(task, seed, options.cores)) for seed in options.seeds]
        for task in tasks
    }
    report({task: mean_over_seeds(seeds) for task, seeds in runs.items()})


main()
