import os
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(scope="session", autouse=True)
def _private_code_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BACKPASS_CACHE_DIR", str(tmp_path_factory.mktemp("code-cache")))
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def data_dir():
    """The folder of public data sets."""
    folder = os.environ.get("BACKPASS_DATA")
    if not folder:
        pytest.skip("set BACKPASS_DATA to the folder of public data sets")
    return Path(folder)


@pytest.fixture
def compiles(monkeypatch):
    """A list that grows each time a program is not already in memory."""
    from backpass.compiler.cpu import cache

    requests, cached = [], cache.cached

    def counting(description, build):
        requests.append(description)
        return cached(description, build)

    monkeypatch.setattr(cache, "cached", counting)
    return requests
