import platform

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from random_graphs import RandomGraph

import backpass as bp
from backpass.compiler.cpu.machine import current_target


def random_graph(seed):
    return RandomGraph(seed, (np.float32, np.float64)[seed % 2], symbolic=seed % 4 > 1)


@pytest.mark.parametrize("seed", range(60))
def test_compiled_results_match_the_evaluator(seed, threads):
    threads(2)
    random_graph(seed).check()


@settings(
    max_examples=80,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    seed=st.integers(0, 2**32 - 1),
    dtype=st.sampled_from([np.float32, np.float64]),
    symbolic=st.booleans(),
    empty=st.booleans(),
    special=st.lists(st.sampled_from([np.nan, np.inf, -np.inf]), max_size=3),
)
def test_empty_axes_and_special_values_touch_no_guard(
    guard_zones, seed, dtype, symbolic, empty, special
):
    RandomGraph(seed, dtype, symbolic, empty, special).check()


@pytest.mark.parametrize("seed", range(200, 216))
def test_bits_do_not_depend_on_the_thread_count(seed, threads):
    graph, results = random_graph(seed), []
    for count in (1, 2, 5):
        threads(count)
        results.append([array.tobytes() for array in graph.compiled()])
    assert results[0] == results[1] == results[2]


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs an x86 processor")
@pytest.mark.parametrize(("cpu", "vector_bytes"), [("haswell", 32), ("x86-64", 16)])
@pytest.mark.parametrize("seed", range(300, 316))
def test_older_processors(cpu, vector_bytes, seed, monkeypatch):
    monkeypatch.setenv("BACKPASS_CPU", cpu)
    try:
        assert current_target().vector_bytes == vector_bytes
    except bp.SettingError as error:
        pytest.skip(str(error))
    random_graph(seed).check()


@pytest.mark.parametrize("rows", [1, 5])
def test_a_lookup_in_the_batch_is_not_mistaken_for_a_copy_of_it(rng, rows):
    order = np.array([2, 2, 0, 1, 0], np.int32)
    x = rng.normal(size=(rows, 3, 20)).astype(np.float32)
    model = bp.nn.Sequential(lambda x: bp.tanh(bp.take(x, order, axis=1)))
    np.testing.assert_allclose(model(x), np.tanh(x[:, order]), atol=1e-6)
