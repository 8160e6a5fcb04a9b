"""Odd arrays, threads and processes."""

import ctypes
import ctypes.util
import multiprocessing
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

import backpass as bp
from backpass import forks
from benchmarks.trust import memory
from benchmarks.trust.processes import fit, wide_network
from benchmarks.trust.specimens import outputs

X = np.random.default_rng(0).normal(size=(40, 64)).astype(np.float32)
LABELS = np.arange(40) % 3
needs_fork = pytest.mark.skipif(sys.platform == "win32", reason="needs fork")


def read_only(x, _):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


def mapped(x, folder):
    np.save(path := folder / f"{len(list(folder.iterdir()))}.npy", x)
    return np.load(path, mmap_mode="r")


FORMS = {
    "strided": lambda x, _: np.repeat(x, 2, -1)[..., ::2],
    "reversed": lambda x, _: x[::-1].copy()[::-1],
    "column order": lambda x, _: np.asfortranarray(x),
    "big-endian": lambda x, _: x.astype(x.dtype.newbyteorder(">")),
    "unaligned": lambda x, _: np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    "read-only": read_only,
    "memory-mapped": mapped,
}


def uses(x, labels):
    model = fit(x, labels, validation=(x, labels))
    estimator = bp.Classifier(layers=(), epochs=1).fit(x[:, :2], labels)
    return [
        *(model(x), model(x), bp.jit(bp.grad(lambda x: bp.tanh(x).sum()))(x), bp.tanh(x)),
        *(
            bp.jit(bp.take)(x, labels),
            estimator.predict_proba(x[:, :2]),
            estimator.predict(x[:, :2]),
        ),
    ]


@pytest.mark.parametrize("form", FORMS)
def test_odd_arrays_give_the_same_bits_and_are_not_changed(form, tmp_path):
    x, labels = (FORMS[form](each, tmp_path) for each in (X, LABELS))
    assert_equal(uses(x, labels), uses(X.copy(), LABELS.copy()))
    assert_equal((x, labels), (X, LABELS))


def test_floating_point_modes_are_not_changed():
    fit(X * 1e-42, LABELS)(X * 1e-42)
    tiny = np.full(64, 1e-42, np.float32)
    assert (tiny * np.float32(2)).view(np.int32).all()  # Neither flushed nor read as zero.


@pytest.mark.skipif(sys.platform != "linux", reason="needs libm")
def test_floating_point_flags_are_not_changed():
    libm, every_flag = ctypes.CDLL(ctypes.util.find_library("m")), 0x3F
    misbehave = bp.jit(lambda x: bp.log(x) / (x - x))
    misbehave(X)
    libm.feclearexcept(every_flag)
    misbehave(X)
    assert libm.fetestexcept(every_flag) == 0


@pytest.mark.parametrize("kind", ["wide", "recurrent", "table_targets"])
def test_one_model_serves_eight_threads(kind, specimen):
    if kind == "wide":
        model, data = wide_network().initialize(0), (np.tile(X, (8, 1)),)
    else:
        model, data = specimen(kind).model, specimen(kind).data

    def serve(model, number):
        rows = slice(1 + number * 37 % 300)
        return outputs(model, [x[rows] for x in data] if isinstance(data, tuple) else data[rows])

    alone, untouched = [serve(model, n) for n in range(64)], pickle.loads(pickle.dumps(model))
    with ThreadPoolExecutor(8) as pool:  # The copy has compiled nothing, so they race to do that.
        assert_equal(list(pool.map(serve, [untouched] * 64, range(64))), alone)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", [pytest.param("fork", marks=needs_fork), "spawn"])
def test_processes_train_at_once_and_share_a_cache(method, tmp_path, monkeypatch):
    fit(X, LABELS)  # The helper threads are now running.
    monkeypatch.setenv("BACKPASS_CACHE_DIR", str(tmp_path))
    x = X[: 20 + len(method)]  # Neither the parent nor the cache has this program.
    with multiprocessing.get_context(method).Pool(2) as pool:
        models = pool.starmap_async(fit, [(x, LABELS[: len(x)])] * 2, 1).get(120)
    for model in models:
        assert_array_equal(model[0].weight, fit(x, LABELS[: len(x)])[0].weight)
    assert {path.suffix for path in tmp_path.iterdir()} == {".backpass-code"}


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork")
def test_tables_are_refused_where_polars_would_hang(specimen, monkeypatch):
    found = specimen("array_regressor")
    monkeypatch.setattr(forks, "_SECONDS_FOR_A_TINY_QUERY", 0.1)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        result = pool.apply_async(outputs, (found.model, found.data))
        with pytest.raises(bp.SettingError, match="spawn"):
            result.get(60)


def test_memory_stays_flat():
    for sizes in (memory.during_calls(40_000), memory.during_fits(400, shapes=3)):
        assert sizes[-1] - sizes[0] < 2
