"""Each refusal must come from a process with little memory and little processor time."""

import subprocess
import sys

import pytest

SCRIPT = """
import resource
from pathlib import Path
import numpy as np
import polars as pl
import backpass as bp
from backpass import nn
from backpass.data import Target, read_table

resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))


def text(content):
    with open("table.csv", "w") as file:
        file.write(content)
    return "table.csv"


def unrolled(x):
    for _ in range(31_000):
        x = bp.tanh(x)
    return x


def huge_image():
    Path("huge.pgm").write_bytes(b"P5 20000 20000 255 ")
    return bp.fit_images(["huge.pgm"] * 4, [0, 0, 1, 1])


def huge_product(x):
    square = bp.tanh(x[:, None] * x)
    return bp.tanh(square @ square).sum()


CASES = {
    "pixels": huge_image,
    "planned memory": lambda: bp.jit(huge_product)(np.ones(2**19)),
    "columns of a file": lambda: read_table(text(("1," * 200_000 + "1\\n") * 3)),
    "columns of an array": lambda: read_table(np.zeros((2, 100_001))),
    "cell of a file": lambda: read_table(text("a,b\\n1,2\\n3," + "x" * 2_000_000 + "\\n")),
    "cell of a frame": lambda: read_table(pl.DataFrame({"a": ["x" * 1_000_001]})),
    "classes": lambda: Target.from_values(np.arange(10_001), task="classes"),
    "graph": lambda: bp.jit(unrolled)(np.ones(2)),
    "array": lambda: bp.jit(lambda x: bp.tanh(x[:, None] * x).sum())(np.ones(2**21)),
    "weights": lambda: nn.Dense(10**6, 10**6).initialize(0),
}
for name, case in CASES.items():
    try:
        case()
    except bp.BackpassError as error:
        print(f"{name}: {error}")
"""
EXPECTED = {
    "pixels": "exceeds limit",
    "planned memory": "GiB, but the machine has",
    "columns of a file": "200,001 columns in table.csv, and the limit is 100,000",
    "columns of an array": "the limit is 100,000",
    "cell of a file": "line 3, column 'b'",
    "cell of a frame": "limit of 1,000,000 bytes",
    "classes": "too many to be classes",
    "graph": "the limit is 30,000",
    "array": "too large to compute",
    "weights": "the limit is",
}


@pytest.mark.skipif(sys.platform != "linux", reason="needs resource limits")
def test_input_past_a_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("POLARS_MAX_THREADS", "2")  # Each thread's stack counts against the cap.
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    messages = dict(line.split(": ", 1) for line in done.stdout.splitlines())
    assert messages.keys() == EXPECTED.keys()
    for name, words in EXPECTED.items():
        assert words in messages[name]
