"""Model files that are damaged by accident, and others that are wrong under a valid checksum."""

from __future__ import annotations

import copy
import random
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import backpass as bp
from backpass import nn
from backpass.formats.model_file import read_model_file, write_model_file
from backpass.formats.node_rules import FORMS
from backpass.graph.primitive import DTYPE_NAMES
from benchmarks.trust.specimens import Specimen, outputs

ODD_VALUES: list[Any] = [
    *(None, True, False, 0, 1, -1, 2, 7, 1.5, 1e308, 2**31 - 1, 2**31, 2**62, 10**30, -(2**63)),
    *("", "x", ".", ",", "*", "\ud800", "\x1b[2J", "object", "U99999999", "dmy", "days"),
    *([], {}, [[]], [0], [-1], [2**31 - 1] * 3, [1] * 40, ["a", "a"], ["a", 1]),
    *({"rows": 0}, {"rows": 1}, {"rows": 3}, {"rows": -1}, {"float": "nan"}, {"float": "x"}),
]


def damaged(content: bytes, rng: random.Random) -> bytes:
    """Cut, extended, or changed in a bit, a byte or a block. Most changes are in the header."""
    header = 8 + int.from_bytes(content[:8], "little")
    at = rng.randrange(rng.choice([120, header, header, len(content)]))
    at = rng.choice([at, at, at, header - 1])  # That byte is often padding, which JSON ignores.
    before, after, size = content[:at], content[at:], rng.randint(1, 512)
    result = rng.choice(
        [
            before,
            content + rng.randbytes(size),
            before + bytes([after[0] ^ 1 << rng.randrange(8)]) + after[1:],
            before + rng.choice([b"\t", b"\n", b"0", b"9", b"\xff"]) + after[1:],
            before + bytes(len(after[:size])) + after[size:],
            before + rng.randbytes(size) + after,
            before + after[size:],
        ]
    )
    return damaged(content, rng) if result == content else result


def count_refusals(files: list[Path], trials: int, path: Path) -> int:
    """How many damaged copies are refused with a message that names the file."""
    contents, refused = [file.read_bytes() for file in files], 0
    for seed in range(trials):
        path.write_bytes(damaged(contents[seed % len(contents)], random.Random(seed)))
        try:
            bp.load(path)
        except bp.ModelFileError as error:
            refused += str(path) in str(error)
    return refused


def _places(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, list | dict):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def mutate(description: Any, rng: random.Random) -> None:
    """Change one value: most often to a likely one, which gets further than nonsense does."""
    places = list(_places(description))
    holder, key = rng.choice(places)
    value, choice = holder[key], rng.random()
    if choice < 0.05:
        del holder[key]
    elif choice < 0.15:
        other, other_key = rng.choice(places)
        holder[key] = copy.deepcopy(other[other_key])
    elif choice < 0.7 and type(value) is int:
        holder[key] = rng.choice([value + 1, value - 1, value - 2, value * 2, -value, 0])
    elif choice < 0.7 and isinstance(value, list):
        holder[key] = rng.choice([value[::-1], value[1:], value + copy.deepcopy(value[-1:])])
    elif choice < 0.7 and isinstance(value, str) and value in FORMS:
        holder[key] = rng.choice([name for name in FORMS if FORMS[name] == FORMS[value]])
    elif choice < 0.7 and value in DTYPE_NAMES.values():
        holder[key] = rng.choice(list(DTYPE_NAMES.values()))
    else:
        holder[key] = copy.deepcopy(rng.choice(ODD_VALUES))


def fuzz(specimen: Specimen, part: str, seeds: range, path: Path) -> Counter[str]:
    """Load and use files whose `part` is changed. Anything but a clear error is raised."""
    bp.save(specimen.model, path)
    original, arrays = read_model_file(path)
    endings: Counter[str] = Counter()
    for seed in seeds:
        rng, description = random.Random(seed), copy.deepcopy(original)
        for _ in range(rng.choice([1, 1, 2])):
            mutate(description[part], rng)
        write_model_file(path, description, arrays)
        try:
            endings[_try_out(path, specimen.data)] += 1
        except BaseException as error:
            error.add_note(f"The seed is {seed}.")
            raise
    return endings


def _try_out(path: Path, data: Any) -> str:
    try:
        model = bp.load(path)
    except bp.ModelFileError:
        return "refused on loading"
    try:
        with np.errstate(all="ignore"):
            outputs(model, data) if isinstance(model, nn.Module) else model.predict_columns(data)
    except bp.BackpassError:
        return "refused on use"
    except IndexError as error:
        if "An index is out of range" not in str(error):
            raise
        return "refused on use"
    return "ran"
