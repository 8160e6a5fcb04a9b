"""Time a training step (shuffling, loss and update included) beside JAX, PyTorch and scikit-learn.

The goal is 3x the fastest peer as a geometric mean, and 2x in every case. Where that peer is
above 40% of the FMA limit, the goal is 85% of the limit, and the case stays out of the mean.
"""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from benchmarks.cases import Workload
from benchmarks.race import OURS, Race, chosen_cases, microseconds, parse_options
from benchmarks.results import Record, print_table

FACTORIES = {
    OURS: ["benchmarks.with_backpass:training"],
    "jax": ["benchmarks.with_jax:training", "benchmarks.with_jax:training_transposed"],
    "torch": ["benchmarks.with_torch:training"],
    "sklearn": ["benchmarks.with_sklearn:training"],
}
MEAN_GOAL = 3.0
CASE_GOAL = 2.0
NEAR_LIMIT = 0.40
SHARE_GOAL = 0.85


@dataclass(frozen=True)
class Outcome:
    case: Workload
    records: dict[str, Record]
    limit: float
    share_goal: float = SHARE_GOAL

    @property
    def ours(self) -> Record | None:
        return self.records.get(OURS)

    @property
    def peer(self) -> Record | None:
        peers = [record for name, record in self.records.items() if name != OURS]
        return min(peers, key=lambda record: record["seconds"], default=None)

    def share(self, record: Record) -> float:
        return float(self.case.step_flops / record["seconds"] / self.limit)

    @property
    def ratio(self) -> float | None:
        return self.peer["seconds"] / self.ours["seconds"] if self.ours and self.peer else None

    @property
    def near_limit(self) -> bool:
        return self.peer is not None and self.share(self.peer) > NEAR_LIMIT

    @property
    def met(self) -> bool:
        assert self.ours and self.ratio
        if self.near_limit:
            return self.share(self.ours) >= self.share_goal
        return self.ratio >= CASE_GOAL

    def cells(self, contenders: Sequence[str]) -> list[str]:
        both = (self.ours, self.peer)
        goal = f"{self.share_goal:.0%}" if self.near_limit else f"{CASE_GOAL:.0f}x"
        return [
            *(microseconds(self.records.get(name)) for name in contenders),
            f"{self.ratio:.2f}x" if self.ratio else "",
            " / ".join(f"{self.share(record):.0%}" if record else "-" for record in both),
            " / ".join(f"{record['first_call']:.2f}" if record else "-" for record in both),
            f"{goal} {'met' if self.met else 'MISSED'}" if self.ratio else "",
        ]


def print_verdict(outcomes: list[Outcome]) -> None:
    compared = [outcome for outcome in outcomes if outcome.ratio]
    if not compared:
        return
    met = sum(outcome.met for outcome in compared)
    passed = met == len(compared)
    print(f"{met} of {len(compared)} cases meet their goal.")
    if ratios := [each.ratio for each in compared if each.ratio and not each.near_limit]:
        mean = geometric_mean(ratios)
        passed &= mean >= MEAN_GOAL
        print(f"Geometric mean of {len(ratios)} cases: {mean:.2f}x (goal {MEAN_GOAL:.0f}x).")
    print("Verdict:", "met" if passed else "MISSED")


def print_outcomes(
    outcomes: Mapping[int, Outcome], names: Sequence[str], limit: float, options: argparse.Namespace
) -> None:
    print(f"FMA limit ({options.cpu}, {options.cores} cores): {limit / 1e9:.0f} GFLOP/s")
    print("Microseconds a step. Pairs are backpass / fastest peer. The first call is one epoch.")
    print_table(
        ["Case", *names, "Ratio", "Share of limit", "First call, s", "Goal"],
        [[f"{number:2} {each.case.name}", *each.cells(names)] for number, each in outcomes.items()],
    )
    print_verdict(list(outcomes.values()))


def main() -> None:
    options = parse_options(__doc__, list(FACTORIES))
    with Race(options, FACTORIES) as race:
        limit = race.fma_limit()
        outcomes = {
            number: Outcome(case, race.run(case.name, case, units=case.steps), limit)
            for number, case in chosen_cases(options).items()
        }
    print_outcomes(outcomes, list(FACTORIES), limit, options)


if __name__ == "__main__":
    main()
