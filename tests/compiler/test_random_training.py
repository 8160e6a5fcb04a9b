"""Whole training steps of random networks, against the evaluator on the same graph."""

import random

import numpy as np
import pytest

import backpass as bp
from backpass import losses, nn, optim
from backpass.compiler.cpu.program import Workspace, compile_loop, request
from backpass.compiler.loop import Place

WIDTHS = (1, 3, 10, 16, 29, 50, 64, 130, 400)


def random_network(pick):
    """A network, the shape of one sample, and the number of classes."""
    kind, width = pick(("dense", "dense", "image", "sequence")), pick(WIDTHS[:7])
    shape = {"dense": (), "image": (pick((8, 11)), pick((8, 12))), "sequence": (pick((2, 9)),)}[
        kind
    ]
    shape, layers = (*shape, width), []
    for _ in range(pick((1, 2)) * (kind != "dense")):
        width, before = pick(WIDTHS[1:7]), width
        if kind == "image":
            layers += [nn.Conv2d(before, width, 3, padding=1, stride=pick((1, 1, 2)))]
            layers += [*pick(([nn.BatchNorm(width)], [nn.AvgPool2d(2)], [])), nn.Tanh()]
        else:
            layers += [pick((nn.RNN, nn.GRU, nn.LSTM))(before, width)]
    layers += [] if kind == "dense" else [nn.GlobalAvgPool()]
    for _ in range(pick((0, 1, 2, 3))):
        width, before = pick(WIDTHS), width
        layers += [nn.Dense(before, width), pick((nn.Tanh, nn.GELU, nn.Softplus))()]
        tied = nn.Dense(width, width)
        layers += pick(([], [], [nn.Dropout(0.2)], [tied, nn.Tanh(), tied]))
    classes = pick(WIDTHS[1:])
    return nn.Sequential(*layers, nn.Dense(width, classes)), shape, classes


def check_steps(seed):
    pick, rng = random.Random(seed).choice, np.random.default_rng(seed)
    model, shape, classes = random_network(pick)
    batch = pick((1, 5, 16, 33, 70) if len(shape) > 1 else (1, 5, 16, 33, 200, 700))
    rows = batch + max(batch * pick((1, 2, 3)) // 3, 1)
    x, y = rng.normal(size=(rows, *shape)).astype(np.float32), rng.integers(0, classes, rows)
    # A large epsilon keeps Adam from making much of rounding in a gradient near zero.
    optimizer = pick(
        (optim.SGD(0.1, 0.9, l2=0.1), optim.SGD(0.1, clip_norm=1), optim.Adam(0.1, epsilon=1))
    )
    trainer = bp.Trainer(model, losses.softmax_cross_entropy, optimizer, batch_size=batch)
    trainer.train(x, y)
    engine = trainer._engine
    loop = engine.step.loop
    workspace = Workspace(compile_loop(loop))
    resident = {
        position: engine.workspace.resident(position, node).copy()
        for position, node in enumerate(loop.graph.inputs)
        if loop.inputs[position] is Place.RESIDENT
    }
    for position, value in resident.items():
        workspace.resident(position, loop.graph.inputs[position])[...] = value

    order, got = rng.permutation(rows).astype(np.int32), np.empty(2, np.float32)
    workspace.run(request(rows, batch, 0, 2), (order, np.ones(2, np.float32), x, y, got))
    for step, chosen in enumerate((order[:batch], order[batch:])):
        results = loop.graph.evaluate([chosen, np.float32(1), x, y, *resident.values()])
        assert got[step] == pytest.approx(results[0], rel=1e-3, abs=1e-5)
        resident.update((p, x) for p, x in zip(loop.outputs, results, strict=True) if p in resident)
    for position, expected in resident.items():
        value = workspace.resident(position, loop.graph.inputs[position])
        np.testing.assert_allclose(
            value, expected, rtol=0, atol=1e-3 * max(abs(expected).max(), 0.1)
        )


@pytest.mark.parametrize("seed", range(12))
def test_two_steps_match_the_evaluator(seed, threads):
    threads(2 + seed % 2)
    check_steps(seed)
