"""Time a step of 784-1024-1024-10 on one-core ranks: mpiexec -n N python -m benchmarks.scale.ranks.

Rank 0 also times the same step alone, in turns with the ranks, while the others sleep.
"""

import os
import statistics
import sys
import time

import numpy as np

import backpass as bp
from backpass import losses, nn
from backpass.train.ranks import ALONE

STEPS, TURNS = 16, 7


def make_trainer(batch, ranks):
    layers = nn.Dense(784, 1024), nn.ReLU(), nn.Dense(1024, 1024), nn.ReLU(), nn.Dense(1024, 10)
    loss = losses.softmax_cross_entropy
    return bp.Trainer(nn.Sequential(*layers), loss, batch_size=batch, ranks=ranks, progress=False)


def milliseconds(function, *arguments, times=STEPS):
    started = time.perf_counter()
    function(*arguments)
    return 1000 * (time.perf_counter() - started) / times


def main(ranks, batch):
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[ranks.rank % len(cores)]})
    bp.set_threads(1)
    rng = np.random.default_rng(0)
    x, y = rng.random((STEPS * batch, 784), np.float32), rng.integers(10, size=STEPS * batch)
    own = ranks.share(len(x))
    alone, together = make_trainer(batch, ALONE), make_trainer(batch, ranks)
    message = np.zeros(sum(p.value.size for p in alone.model.parameters().values()), np.float32)
    turns, pause = [], 1.0
    for _ in range(1 + TURNS):  # The first turn compiles.
        one = milliseconds(alone.train, x, y) if ranks.is_first else time.sleep(pause)
        pause = 0.9 * STEPS * ranks.from_first(one) / 1000
        many = milliseconds(together.train, x[own], y[own])
        turns.append((one, many, milliseconds(ranks.add_up, message, times=1)))
    if ranks.is_first:
        one, many, summing = map(statistics.median, zip(*turns[1:], strict=True))
        print(f"batch {batch}: one rank {one:.1f} ms a step, {ranks.size} ranks {many:.1f} ms")
        print(f"speed-up {one / many:.2f}; by turn", *(f"{a / b:.2f}" for a, b, _ in turns[1:]))
        print(f"all-reduce of {message.nbytes / 1e6:.2f} MB: {summing:.2f} ms")


if __name__ == "__main__":
    with bp.mpi() as everyone:
        main(everyone, int(sys.argv[1]) if sys.argv[1:] else 1024)
