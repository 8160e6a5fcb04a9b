"""Killing training at random moments, and comparing how it ends with an unbroken run."""

from __future__ import annotations

import contextlib
import io
import multiprocessing
import random
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import backpass as bp
from backpass import losses, nn, optim
from backpass.cli import main

Training = Callable[[Path, Path], None]
"""From a data file to a model file. It keeps its checkpoints in MODEL.checkpoints."""

_EARLIER = b"an earlier model"


def write_table(path: Path, rows: int) -> Path:
    x = np.random.default_rng(0).normal(size=(rows, 6))
    table = np.c_[x, np.sin(x[:, 0] * x[:, 1]) + x[:, 2]]
    np.savetxt(path, table, "%.4f", ",", header="a,b,c,d,e,f,y", comments="")
    return path


def command(data: Path, model: Path) -> None:
    options = ["--layers", "32,32", "--epochs", "20", "--folds", "2", "--checkpoint-every", "0"]
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        main(["train", str(data), "-o", str(model), *options])


def script(data: Path, model: Path) -> None:
    table = np.loadtxt(data, delimiter=",", skiprows=1)
    network = nn.Sequential(
        nn.Dense(6, 64), nn.BatchNorm(64), nn.ReLU(), nn.Dropout(0.1), nn.Dense(64, 1)
    )
    optimizer = optim.Adam(0.01, schedule=optim.cosine_decay(5000))
    trainer = bp.Trainer(network, losses.squared_error, optimizer, batch_size=16)
    checkpoints = bp.Checkpoints(f"{model}.checkpoints", every=0)
    for _ in range(2):
        trainer.train(
            table[:, :-1], table[:, -1], 25, validation=0.1, patience=20, checkpoint=checkpoints
        )
    bp.save(network, model)
    checkpoints.remove()


@dataclass
class Tally:
    kills: int = 0
    with_checkpoint: int = 0
    """Kills that left a checkpoint for the next start."""
    spoilt_files: int = 0
    endings: int = 0
    same_bits: int = 0


def _run(training: Training, data: Path, model: Path, seconds: float) -> bool:
    """Whether it ended by itself in time. Children come from a server that has done the imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "backpass.tasks.table.problem"])
    child = context.Process(target=training, args=(data, model))
    child.start()
    child.join(seconds)
    child.kill()
    child.join()
    if child.exitcode not in (0, -signal.SIGKILL):
        raise RuntimeError(f"Training failed with status {child.exitcode}.")
    return child.exitcode == 0


def kill_and_resume(training: Training, data: Path, kills: int) -> Tally:
    model, rng, tally = data.with_name("model.safetensors"), random.Random(0), Tally()
    for _ in range(2):  # The second run finds its code compiled, as those that are killed will.
        started = time.monotonic()
        _run(training, data, model, 600)
    duration, unbroken = time.monotonic() - started, model.read_bytes()
    while tally.kills < kills:
        model.write_bytes(_EARLIER)
        started, kills_before = time.monotonic(), tally.kills
        while not _run(
            training, data, model, rng.uniform(0, duration) if tally.kills < kills else 600
        ):
            tally.kills += 1
            tally.with_checkpoint += any(data.parent.glob("*.checkpoints/*.checkpoint"))
            tally.spoilt_files += model.read_bytes() not in (_EARLIER, unbroken)
        if tally.kills == kills_before:  # The machine has sped up, so the kills must come sooner.
            duration = time.monotonic() - started
        tally.endings += 1
        tally.same_bits += model.read_bytes() == unbroken
    return tally


def interrupt(data: Path, model: Path, after: float) -> tuple[float, float]:
    """The seconds from Ctrl-C, this long into the training, to the answer and to the exit."""
    arguments = ["train", str(data), "-o", str(model), "--epochs", "100000"]
    with subprocess.Popen(
        [sys.executable, "-m", "backpass.cli", *arguments],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # As in a terminal.
    ) as child:
        assert child.stderr is not None
        next(line for line in child.stderr if line.startswith("Training"))
        time.sleep(after)
        sent = time.monotonic()
        child.send_signal(signal.SIGINT)
        next(line for line in child.stderr if line.startswith("Interrupted"))
        answered = time.monotonic()
        child.communicate()
        return answered - sent, time.monotonic() - sent
