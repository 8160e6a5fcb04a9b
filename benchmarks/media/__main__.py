"""BACKPASS_DATA=FOLDER python -m benchmarks.media [CASE ...] [--seeds 0 1 2] [--time]"""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

from benchmarks.media import accuracy, timing


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--time", action="store_true", help="time whole commands beside PyTorch")
    parser.add_argument("--folder", type=Path, help="keep the unpacked data here")
    options = parser.parse_args()
    if not os.environ.get("BACKPASS_DATA"):
        parser.error("set BACKPASS_DATA to the folder of data sets (see docs/data-sets.md)")
    cases = timing.CASES if options.time else accuracy.CASES
    if set(options.cases) - set(cases):
        parser.error(f"the cases are {', '.join(cases)}")
    with tempfile.TemporaryDirectory() as scratch:
        data, work = Path(os.environ["BACKPASS_DATA"]), options.folder or Path(scratch)
        for name in options.cases or cases:
            runs = [cases[name](data, work, seed) for seed in options.seeds]
            for key in runs[0]:
                values = [run[key] for run in runs]
                each = ", ".join(f"{value:.4f}" for value in values)
                print(f"{name}, {key}: median {statistics.median(values):.4f} ({each})", flush=True)


main()
