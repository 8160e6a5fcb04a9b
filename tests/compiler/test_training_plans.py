"""What the compiler makes of a training step, on shapes that take each of its strategies."""

import os
import subprocess
import sys
import threading
import tracemalloc
from itertools import pairwise

import numpy as np
import pytest

import backpass as bp
from backpass import losses, nn, optim
from backpass.compiler.cpu.build import build, build_runtime
from backpass.compiler.cpu.machine import Target
from backpass.compiler.plan import make_plan

SHAPES = {
    "rows shared out": ((20, 50, 7), 200),
    "weights shared out": ((700, 90, 5), 6),
    "both": ((70, 130, 130, 3), 64),
    "one long sum": ((5, 9, 3), 5000),
}


def setup(widths, batch, rows=None):
    layers = [layer for pair in pairwise(widths) for layer in (nn.Dense(*pair), nn.Tanh())]
    model = nn.Sequential(*layers[:-1])
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows or 2 * batch + 3, widths[0])).astype(np.float32)
    y = x[:, : widths[-1]].argmax(1)
    optimizer = optim.SGD(0.1, momentum=0.5)
    return (
        bp.Trainer(model, losses.softmax_cross_entropy, optimizer, batch_size=batch, shuffle=False),
        x,
        y,
    )


def weights(model):
    return {path: parameter.value for path, parameter in model.parameters().items()}


def loop_of(trainer, x, y):
    trainer.train(x, y)
    return trainer._engine.step.loop


@pytest.mark.parametrize("case", SHAPES)
def test_steps_match_the_evaluator_with_the_same_bits_on_1_2_and_5_threads(case, threads):
    results = []
    for count in (1, 2, 5):
        threads(count)
        trainer, x, y = setup(*SHAPES[case])
        history = trainer.train(x, y)
        results.append((history.loss, [w.tobytes() for w in weights(trainer.model).values()]))
    assert results[0] == results[1] == results[2]

    model, batch = setup(*SHAPES[case])[0].model, trainer.batch_size
    gradient = bp.grad(lambda model, x, y: losses.softmax_cross_entropy(model(x), y).mean())
    velocity = dict.fromkeys(weights(model), 0)
    for start in range(0, len(x), batch):
        for path, g in gradient(model, x[start : start + batch], y[start : start + batch]).items():
            velocity[path] = 0.5 * velocity[path] + g
            weights(model)[path] -= 0.1 * velocity[path]
    for path, expected in weights(model).items():
        np.testing.assert_allclose(weights(trainer.model)[path], expected, atol=2e-5)


def test_a_large_embedding_is_updated_in_one_pass_by_both_threads():
    model = nn.Sequential(nn.Embedding(40_000, 32), nn.GlobalAvgPool(), nn.Dense(32, 3))
    trainer = bp.Trainer(model, losses.softmax_cross_entropy, optim.Adam(), batch_size=16)
    loop = loop_of(trainer, np.arange(160).reshape(16, 10), np.arange(16) % 3)
    kernels = make_plan(loop, vector_bytes=64, threads=2).kernels
    (update,) = [k for k in kernels if k.shape and k.shape[0].size == 40_000 and not k.sealed]
    assert len(update.writes()) == 3
    assert update.split == 0


def test_a_weight_gradient_is_never_stored():
    plan = make_plan(loop_of(*setup((300, 200, 10), 32)), vector_bytes=64, threads=2)
    (update,) = [k for k in plan.kernels if [extent.size for extent in k.shape] == [300, 200]]
    assert update.is_contraction
    assert [access.buffer.place.name for access in update.writes()] == ["RESIDENT"] * 2


def test_the_aarch64_objects_build():
    target = Target("aarch64-unknown-linux-gnu", "neoverse-n1", "", 16)
    loop = loop_of(*setup(*SHAPES["both"]))
    for _, code in (build(loop, target, 4, timed=False), build_runtime(target)):
        assert code[:4] == b"\x7fELF"
        assert int.from_bytes(code[18:20], "little") == 183


def test_training_copies_no_float32_data_and_steps_allocate_nothing():
    trainer, x, y = setup((500, 8, 3), 10, rows=8000)
    trainer.train(x[:10], y[:10])
    peaks = []
    for epochs in (40, 80):
        tracemalloc.start()
        trainer.train(x, y, epochs)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert max(peaks) < x.nbytes / 10
    assert peaks[1] < 1.1 * peaks[0]


def test_one_model_serves_many_threads(threads):
    threads(2)
    trainer, x, _ = setup((70, 130, 130, 3), 64, rows=700)
    expected, wrong = trainer.model(x), []

    def serve():
        wrong.extend(True for _ in range(30) if not np.array_equal(trainer.model(x), expected))

    workers = [threading.Thread(target=serve) for _ in range(8)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert not wrong


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_training_goes_on_in_a_forked_child():
    script = """if True:
        import os, numpy as np, backpass as bp
        bp.set_threads(2)
        model = bp.nn.Sequential(bp.nn.Dense(90, 90), bp.nn.Tanh(), bp.nn.Dense(90, 90))
        x = np.random.default_rng(0).normal(size=(640, 90))
        trainer = bp.Trainer(model, bp.losses.quadratic, batch_size=128)
        trainer.train(x, x)
        if os.fork():
            os.wait()
        print(trainer.train(x, x, 3).loss)
    """
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    child, parent = run.stdout.splitlines()
    assert child == parent


def test_the_profile_names_each_product_and_leaves_the_model_alone():
    trainer, x, y = setup((70, 130, 3), 64)
    before = trainer.model[0].weight.copy()
    profile = trainer.profile(x, y, seconds=0.01)
    assert sum(each.kernel.startswith("contract") for each in profile.kernels) == 5
    assert "contract 70 x 130 over n(64)" in str(profile)
    np.testing.assert_array_equal(trainer.model[0].weight, before)


def test_the_default_thread_count_respects_omp_num_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert bp.get_threads() == 1


def test_each_thread_runs_a_small_recurrent_layer_through_time_without_barriers():
    model = nn.Sequential(nn.LSTM(16, 64), nn.LastStep(), nn.Dense(64, 10))
    trainer = bp.Trainer(model, losses.softmax_cross_entropy)
    loop = loop_of(trainer, np.zeros((32, 50, 16), np.float32), np.arange(32) % 10)
    plan = make_plan(loop, vector_bytes=64, threads=2)
    assert not any(phase.loops for phase in plan.phases)
    assert all(kernel.split is not None for kernel in plan.kernels if kernel.loops)
