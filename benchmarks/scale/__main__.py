"""Time whole commands on a large table, with their peak resident memory.

python -m benchmarks.scale train DATA [options]    one epoch of 29-100-3 at batch 200
python -m benchmarks.scale pandas CSV              the same from pandas and scikit-learn
python -m benchmarks.scale backpass ...            any other command
"""

import json
import os
import subprocess
import sys
import time

from benchmarks.scale import BATCH, HIDDEN

BACKPASS = [sys.executable, "-m", "backpass.cli"]
ONE_EPOCH = ["--layers", str(HIDDEN), "--batch-size", str(BATCH), "--epochs", "1", "--json"]
COMMANDS = {
    "train": [*BACKPASS, "train", *ONE_EPOCH],
    "pandas": [sys.executable, "-m", "benchmarks.scale.with_pandas"],
    "backpass": BACKPASS,
}


def measure(command: list[str]) -> str:
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if status:
        raise SystemExit("The command failed. Run it on its own to see why.")
    accuracy = f", accuracy {json.loads(output)['accuracy']:.4f}" if output else ""
    cpu = usage.ru_utime + usage.ru_stime
    return f"{seconds:.2f} s ({cpu:.1f} s of CPU), {usage.ru_maxrss / 1024:.0f} MiB{accuracy}"


if __name__ == "__main__":
    print(measure([*COMMANDS[sys.argv[1]], *sys.argv[2:]]))
