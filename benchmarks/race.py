"""Contenders take turns at the same case, each in its own process, and keep their best time."""

import argparse
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self, TypeVar

from benchmarks.cases import STANDARD, Case, draw_cases
from benchmarks.results import Record, Results, make_parser
from benchmarks.workers import ALL_CORES, Worker

AnyCase = TypeVar("AnyCase")

OURS = "backpass"
CPU_VARIABLES = {
    "native": {},
    "avx2": {
        "BACKPASS_CPU": "haswell",
        # XLA's YNNPACK kernels ignore the cap, so its products go to oneDNN, which obeys it.
        "XLA_FLAGS": "--xla_cpu_max_isa=AVX2 --xla_cpu_experimental_ynn_fusion_type=",
        "ATEN_CPU_CAPABILITY": "avx2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "OPENBLAS_CORETYPE": "Haswell",
    },
}
HOPELESS = 1.5  # A set-up this many times slower than the contender's best gets no more turns.


def race_parser(description: str | None, contenders: Sequence[str]) -> argparse.ArgumentParser:
    parser = make_parser(description, contenders)
    parser.add_argument("--random", type=int, default=0, metavar="N", help="add N drawn networks")
    parser.add_argument("--seed", type=int, default=0, help="of the drawn networks")
    parser.add_argument(
        "--cases", nargs="+", metavar="CASE", help="only these: row numbers, or shapes like 4-5-3"
    )
    parser.add_argument("--cpu", choices=CPU_VARIABLES, default="native")
    parser.add_argument("--cores", type=int, default=ALL_CORES, help="default: all")
    parser.add_argument("--turns", type=int, default=4)
    parser.add_argument("--turn-seconds", type=float, default=0.08)
    return parser


def parse_options(description: str | None, contenders: Sequence[str]) -> argparse.Namespace:
    return race_parser(description, contenders).parse_args()


def choose(
    cases: Sequence[AnyCase], titles: Sequence[str], wanted: Sequence[str] | None
) -> dict[int, AnyCase]:
    """The cases whose row number or title is wanted, or all, by row number."""
    if wanted is None:
        return dict(enumerate(cases))
    names = [{str(number), title} for number, title in enumerate(titles)]
    if unknown := set(wanted).difference(*names):
        raise SystemExit(f"No such case: {', '.join(sorted(unknown))}. Is --random large enough?")
    return {number: case for number, case in enumerate(cases) if names[number] & set(wanted)}


def chosen_cases(options: argparse.Namespace) -> dict[int, Case]:
    """The six standard networks, then the drawn ones, by row number."""
    cases = STANDARD + draw_cases(options.random, options.seed)
    return choose(cases, [case.shape for case in cases], options.cases)


@dataclass
class Setup:
    """One way to run a contender: a thread count and a function that builds its job."""

    contender: str
    threads: int
    factory: str
    worker: Worker


class Race:
    """backpass runs as it does by default. A peer gets the best of all its set-ups."""

    def __init__(self, options: argparse.Namespace, factories: Mapping[str, Sequence[str]]) -> None:
        self._options = options
        self._results = Results(options.results)
        self._stack = ExitStack()
        empty_cache = self._stack.enter_context(tempfile.TemporaryDirectory())
        variables = {**CPU_VARIABLES[options.cpu], "BACKPASS_CACHE_DIR": empty_cache}
        self._setups: list[Setup] = []
        for name in options.contenders:
            for threads in {options.cores} if name == OURS else {1, options.cores}:
                worker = self._stack.enter_context(Worker(threads, variables))
                self._setups += [Setup(name, threads, each, worker) for each in factories[name]]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def _key(self, name: str) -> str:
        return f"{name} cpu={self._options.cpu} cores={self._options.cores}"

    def fma_limit(self) -> float:
        """The highest figure seen, now or in the stored results: noise can only lower it."""
        with Worker(self._options.cores) as worker:
            measured: float = worker.call("benchmarks.limit:measure", self._options.cpu)
        key = self._key("limit")
        limit: float = max([measured, *(old["flops"] for old in self._results.of(key).values())])
        self._results.add(key, "machine", {"flops": limit})
        return limit

    def run(self, name: str, *arguments: object, units: int = 1) -> dict[str, Record]:
        """Each contender's record, stored ones included. One repeat of a job does `units` units."""
        print(name, file=sys.stderr)
        entries: list[tuple[Setup, Record]] = []
        for setup in self._setups:
            first = setup.worker.call("benchmarks.stopwatch:prepare", setup.factory, *arguments)
            if first is not None:
                record = {"first_call": first, "threads": setup.threads, "job": setup.factory}
                entries.append((setup, {**record, "seconds": float("inf")}))
        best: dict[str, Record] = {}
        for _ in range(self._options.turns):
            for setup, record in entries:
                seconds = setup.worker.call(
                    "benchmarks.stopwatch:take_turn", setup.factory, self._options.turn_seconds
                )
                record["seconds"] = min(record["seconds"], seconds / units)
                if record["seconds"] < best.setdefault(setup.contender, record)["seconds"]:
                    best[setup.contender] = record
            entries = [
                (setup, record)
                for setup, record in entries
                if record["seconds"] < HOPELESS * best[setup.contender]["seconds"]
            ]
        for contender, record in best.items():
            self._results.add(self._key(name), contender, record)
        return self._results.of(self._key(name))


def microseconds(record: Record | None) -> str:
    if record is None:
        return ""
    value = record["seconds"] * 1e6
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"
