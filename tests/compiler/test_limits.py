import numpy as np
import pytest

import backpass as bp
from backpass.compiler import memory


def test_a_stray_store_is_caught_by_the_guards(guard_zones, monkeypatch):
    set_strides = memory._set_strides
    monkeypatch.setattr(memory, "_set_strides", lambda *args: set_strides(*args) - 64)
    monkeypatch.setattr("backpass.compiler.cpu.cache.cached", lambda key, build: build())
    with pytest.raises(AssertionError, match="outside a buffer"):
        bp.jit(lambda x: (x @ x) @ x + 0.271)(np.ones((32, 32), np.float32))


def test_more_memory_than_the_machine_has_is_refused():
    with pytest.raises(bp.ShapeError, match="GiB"):
        bp.jit(lambda x: bp.tanh(x[:, None] * x) @ x)(np.ones(1_000_000))


def test_an_absurd_broadcast_is_refused():
    with pytest.raises(bp.ShapeError, match="too large"):
        bp.jit(lambda x: (x[:, None, None] * x[:, None] * x).sum())(np.ones(100_000))


def test_a_long_python_loop_is_refused_with_the_remedy():
    def unrolled(x):
        for _ in range(31_000):
            x = bp.tanh(x)
        return x

    with pytest.raises(bp.ShapeError, match=r"bp\.scan"):
        bp.jit(unrolled)(np.ones(3))


def test_a_long_chain_within_the_limit_compiles():
    def chain(x):
        for _ in range(700):
            x = 0.5 * x + 1
        return x.sum()

    assert bp.jit(bp.value_and_grad(chain))(np.ones(3))[0] == 6
