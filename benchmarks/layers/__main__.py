"""Time a training step of convolutional and recurrent networks beside JAX and PyTorch.

The goal is 3x the fastest peer as a geometric mean, and 2x in every case. Where that peer is
above 40% of the FMA limit, the goal is 80% of the limit, and the case stays out of the mean.
"""

import argparse
from collections.abc import Mapping

from benchmarks.layers.cases import STANDARD, Case, draw_cases
from benchmarks.race import OURS, Race, choose, race_parser
from benchmarks.results import Record, Results, print_table
from benchmarks.training import Outcome, print_outcomes
from benchmarks.workers import Worker

_HERE = "benchmarks.layers"
FACTORIES = {
    OURS: [f"{_HERE}.with_backpass:training"],
    "jax": [f"{_HERE}.with_jax:training_scanned", f"{_HERE}.with_jax:training_stepwise"],
    "torch": [f"{_HERE}.with_torch:training", f"{_HERE}.with_torch:training_channels_first"],
}
LATE_IMPORTS = {OURS: "llvmlite.binding", "torch": "torch._dynamo"}
"""Loaded only when training starts, but no more a part of its cost than the other imports."""
SHARE_GOAL = 0.80


def _footprint_cells(records: Mapping[str, Record], imports: Mapping[str, Record]) -> list[str]:
    totals, cells = {}, []
    for name in LATE_IMPORTS:
        if name in records:
            totals[name] = imports[name]["megabytes"] + records[name]["megabytes"]
        cells.append(
            f"{totals[name]:.0f} ({records[name]['megabytes']:.0f})" if name in totals else ""
        )
    verdict = "" if len(totals) < 2 else "met" if totals[OURS] <= totals["torch"] else "MISSED"
    return [*cells, verdict, f"{records[OURS]['compile']:.2f}" if OURS in records else ""]


def report_footprints(cases: Mapping[int, Case], options: argparse.Namespace) -> None:
    results = Results(options.results)
    for name in set(LATE_IMPORTS).intersection(options.contenders):
        factory = FACTORIES[name][0]
        with Worker(options.cores) as worker:
            loaded = worker.call(f"{_HERE}.footprint:load", factory, LATE_IMPORTS[name])
            results.add("imports", name, loaded)
            for case in cases.values():
                record = worker.call(f"{_HERE}.footprint:measure", factory, case)
                results.add(f"footprint {case.name}", name, record)
    print("Peak memory of the process (and beyond its imports); compile time with an empty cache.")
    rows = []
    for number, case in cases.items():
        cells = _footprint_cells(results.of(f"footprint {case.name}"), results.of("imports"))
        rows.append([f"{number:2} {case.name}", *cells])
    print_table(["Case", f"{OURS}, MB", "torch, MB", "No higher", "Compile, s"], rows)


def report_speed(cases: Mapping[int, Case], options: argparse.Namespace) -> None:
    with Race(options, FACTORIES) as race:
        limit = race.fma_limit()
        outcomes = {
            number: Outcome(case, race.run(case.name, case, units=case.steps), limit, SHARE_GOAL)
            for number, case in cases.items()
        }
    print_outcomes(outcomes, list(FACTORIES), limit, options)


def main() -> None:
    parser = race_parser(__doc__, list(FACTORIES))
    parser.add_argument("--only", choices=["speed", "footprint"], help="default: both")
    options = parser.parse_args()
    every = STANDARD + draw_cases(options.random, options.seed)
    cases = choose(every, [case.title for case in every], options.cases)
    if options.only != "footprint":
        report_speed(cases, options)
    if options.only != "speed":
        report_footprints(cases, options)


if __name__ == "__main__":
    main()
