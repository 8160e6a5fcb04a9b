"""Run the trials at length: `python -m benchmarks.trust [TRIAL ...]`."""

from __future__ import annotations

import argparse
import os
import tempfile
from collections import Counter
from pathlib import Path

import backpass as bp
from backpass import nn
from benchmarks.trust import damage, exports, kills, memory
from benchmarks.trust.specimens import KINDS

FIXTURES = Path(__file__).parents[2] / "tests" / "fixtures"


def kill(folder: Path) -> None:
    data = kills.write_table(folder / "data.csv", 4000)
    for training in (kills.command, kills.script):
        print(training.__name__, kills.kill_and_resume(training, data, 50))


def interrupt(folder: Path) -> None:
    data = kills.write_table(folder / "data.csv", 20_000)
    os.environ["BACKPASS_CACHE_DIR"] = str(folder / "empty")
    for after in (0.15, 0.3, 0.45, 0.6, 2.0, 0.8, 1.0, 1.2, 1.4):
        model = folder / f"{after}.safetensors"
        answer, end = kills.interrupt(data, model, after)
        kept = "a model" if model.exists() else "no model"
        print(f"after {after} s: answer in {answer:.3f} s, exit in {end:.3f} s, {kept}")


def damaged(folder: Path) -> None:
    files = sorted(FIXTURES.glob("*.safetensors"))
    print(damage.count_refusals(files, 1000, folder / "model"), "of 1,000 refused")


def fuzz(folder: Path) -> None:
    total: Counter[str] = Counter()
    for make in KINDS.values():
        specimen = make()
        part = "network" if isinstance(specimen.model, nn.Module) else "model"
        total += damage.fuzz(specimen, part, range(500), folder / "model")
    print(dict(total))


def export(folder: Path) -> None:
    for kind, make in KINDS.items():
        specimen = make()
        bp.save(specimen.model, folder / "model")
        model = bp.load(folder / "model")
        print(f"{kind}: {exports.largest_difference(model, specimen.data, folder / 'onnx'):.1e}")


def calls(folder: Path) -> None:
    print("MiB by quarter:", *(f"{size:.1f}" for size in memory.during_calls(1_000_000)))


def fits(folder: Path) -> None:
    print("MiB by quarter:", *(f"{size:.1f}" for size in memory.during_fits(1000, 1000)))


TRIALS = {each.__name__: each for each in (calls, fits, kill, damaged, fuzz, export, interrupt)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="*", help=f"Of {', '.join(TRIALS)}; by default all.")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["BACKPASS_CACHE_DIR"] = scratch
        for name in parser.parse_args().trials or TRIALS:
            print(f"== {name}", flush=True)
            TRIALS[name](Path(scratch))
