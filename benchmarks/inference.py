"""Time `model(x)` beside ONNX Runtime, on one row, on a batch and on many rows.

The goal is 2x on 54-100-7 for one row and for 100,000, and never to be slower elsewhere.
"""

from statistics import geometric_mean

from benchmarks.cases import MOST_VALUES, Case
from benchmarks.race import OURS, Race, chosen_cases, microseconds, parse_options
from benchmarks.results import print_table

PEER = "onnxruntime"
FACTORIES = {
    OURS: ["benchmarks.with_backpass:inference"],
    PEER: ["benchmarks.with_onnxruntime:inference"],
}
GOALS = {("54-100-7", 1): 2.0, ("54-100-7", 100_000): 2.0}


def row_counts(case: Case) -> list[int]:
    ends = max(case.widths[0], case.widths[-1])
    many = min(100_000, MOST_VALUES // ends, 2_000_000_000 // case.weight_count)
    return sorted({1, case.batch, many})


def main() -> None:
    options = parse_options(__doc__, list(FACTORIES))
    table = []
    ratios = []
    met = 0
    with Race(options, FACTORIES) as race:
        for number, case in chosen_cases(options).items():
            for rows in row_counts(case):
                name = f"{case.shape} {case.activation} rows={rows}"
                records = race.run(name, case, rows)
                cells = [f"{number:2} {name}", *(microseconds(records.get(n)) for n in FACTORIES)]
                if OURS in records and PEER in records:
                    ratio = records[PEER]["seconds"] / records[OURS]["seconds"]
                    goal = GOALS.get((case.shape, rows), 1.0)
                    ratios.append(ratio)
                    met += ratio >= goal
                    cells += [
                        f"{ratio:.2f}x",
                        f"{records[OURS]['first_call']:.2f}",
                        f"{goal:.0f}x {'met' if ratio >= goal else 'MISSED'}",
                    ]
                table.append(cells)
    print("Microseconds a call.")
    if options.cpu != "native":
        print("ONNX Runtime is not capped: it uses every instruction this CPU has.")
    print_table(["Case", *FACTORIES, "Ratio", "First call of backpass, s", "Goal"], table)
    if ratios:
        print(f"{met} of {len(ratios)} meet their goal.")
        print(f"Geometric mean: {geometric_mean(ratios):.2f}x.")


if __name__ == "__main__":
    main()
