"""The printed table: a row for each size of a job, or in brief one row for both."""

from collections.abc import Iterator, Mapping

from benchmarks.results import Record, print_table

Sides = Mapping[str, Record]
Measured = Mapping[int, Sides]
"""One job's records at its two sizes, the smaller first."""

_COMPARED = {"Cold": ("first", "cold"), "Warm": ("first", "first"), "Again": ("again", "again")}


def print_full(jobs: Mapping[str, Measured]) -> None:
    header = ["Job", "Size", "Cold, ms", "Warm", "Again", "Usual: first", "Again"]
    header += ["Speed-up: cold", "Warm", "Again", "Growth", "MiB", "Usual MiB"]
    print_table(header, (row for title, job in jobs.items() for row in _full_rows(title, job)))


def _full_rows(title: str, job: Measured) -> Iterator[list[str]]:
    for (size, sides), label, growth in zip(
        job.items(), (title, ""), ("", _growth(job)), strict=True
    ):
        times = [_milliseconds(sides, "backpass", key) for key in ("cold", "first", "again")]
        times += [_milliseconds(sides, "usual", key) for key in ("first", "again")]
        speed_ups = [_speed_up(sides, *keys) for keys in _COMPARED.values()]
        yield [label, f"{size:,}", *times, *speed_ups, growth, *_memory(sides)]


def print_brief(jobs: Mapping[str, Measured]) -> None:
    header = ["Job", "Small size", "ms", *_COMPARED, "Growth", "MiB, ours / usual"]
    print_table(header, (_brief_row(title, job) for title, job in jobs.items()))


def _brief_row(title: str, job: Measured) -> list[str]:
    (size, small), (_, large) = job.items()

    def both(cell, *keys: str) -> str:
        return " / ".join(filter(None, (cell(sides, *keys) for sides in (small, large))))

    speed_ups = [both(_speed_up, *keys) for keys in _COMPARED.values()]
    times, memory = both(_milliseconds, "backpass", "again"), filter(None, _memory(large))
    return [title, f"{size:,}", times, *speed_ups, _growth(job), " / ".join(memory)]


def _milliseconds(sides: Sides, side: str, key: str) -> str:
    if side not in sides:
        return ""
    value = 1000 * sides[side][key]
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def _speed_up(sides: Sides, theirs: str, ours: str) -> str:
    if "usual" not in sides:
        return ""
    ratio = sides["usual"][theirs] / sides["backpass"][ours]
    return f"{ratio:.1f}" if ratio >= 1 else f"{ratio:.{2 if ratio >= 0.01 else 3}f}"


def _growth(job: Measured) -> str:
    small, large = (sides["backpass"]["again"] for sides in job.values())
    return f"{large / small:.1f}"


def _memory(sides: Sides) -> list[str]:
    return [f"{sides[side]['mib']:.0f}" if side in sides else "" for side in ("backpass", "usual")]
