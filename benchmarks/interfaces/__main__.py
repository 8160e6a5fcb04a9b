"""Time each interface on a small input and one ten times larger, beside its usual alternative.

Cold and warm are the first call in a new process, with the code cache empty and full. Again is the
best of the calls that follow. Memory is what the first call adds, or all of a command's.
The alternative gets the better of one core and all.
"""

import importlib
import pkgutil
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

from benchmarks.interfaces import jobs, report
from benchmarks.interfaces.job import SIDES, Case, Job
from benchmarks.results import Record, Results, make_parser
from benchmarks.workers import ALL_CORES, Worker

GROWTH = 10


def find_jobs(words: list[str]) -> Iterator[tuple[str, str, Job]]:
    """The title, module and job of each whose title, such as `tables: read CSV`, has a word."""
    for found in pkgutil.iter_modules(jobs.__path__):
        module = importlib.import_module(f"{jobs.__name__}.{found.name}")
        for job in module.JOBS:
            title = f"{found.name}: {job.name}"
            if not words or any(word in title for word in words):
                yield title, module.__name__, job


def measure(module: str, job: Job, side: str, case: Case, patience: float) -> Record:
    work = getattr(job, side)(case)

    def in_new_process(cores: int, patience: float) -> Record:
        with Worker(cores, {"BACKPASS_CACHE_DIR": cache}) as worker:
            if isinstance(work, list):
                return worker.call("benchmarks.interfaces.measure:command", work, patience)
            arguments = module, job.name, side, case, patience
            return worker.call("benchmarks.interfaces.measure:call", *arguments)

    with tempfile.TemporaryDirectory() as cache:
        if side == "backpass":
            cold = in_new_process(ALL_CORES, 0)["first"]
            return {"cold": cold, **in_new_process(ALL_CORES, patience)}
        tries = [in_new_process(cores, patience) for cores in {1, ALL_CORES}]
        return {key: min(each[key] for each in tries) for key in tries[0]}


def main() -> None:
    parser = make_parser(__doc__, SIDES)
    parser.add_argument("words", nargs="*", help="run the jobs with one of these in their title")
    parser.add_argument("--list", action="store_true", help="only print the titles")
    parser.add_argument("--brief", action="store_true", help="one row a job: small / large")
    parser.add_argument("--seed", type=int, default=0, help="decides every input")
    parser.add_argument("--inputs", type=Path, metavar="FOLDER", help="keep the inputs for reuse")
    parser.add_argument("--patience", type=float, default=0.3, help="seconds of later calls")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # Fits of a set length warn that they were cut short.
    chosen = list(find_jobs(options.words))
    if options.list or not chosen:
        print(*(title for title, _, _ in chosen or find_jobs([])), sep="\n")
        return

    results, measured = Results(options.results), {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.inputs or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        for title, module, job in chosen:
            print(title, file=sys.stderr)
            by_size = {}
            for size in (job.size, GROWTH * job.size):
                case, key = Case(size, options.seed, folder), f"{title}, {size}, {options.seed}"
                for side in (side for side in options.contenders if getattr(job, side)):
                    results.add(key, side, measure(module, job, side, case, options.patience))
                by_size[size] = results.of(key)
            if all("backpass" in sides for sides in by_size.values()):
                measured[title] = by_size
    (report.print_brief if options.brief else report.print_full)(measured)


if __name__ == "__main__":
    main()
