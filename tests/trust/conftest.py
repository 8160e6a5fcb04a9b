import functools

import pytest

from benchmarks.trust.specimens import KINDS


@pytest.fixture(scope="session")
def specimen():
    return functools.cache(lambda kind: KINDS[kind]())
