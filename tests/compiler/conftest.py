import pytest

import backpass as bp


@pytest.fixture
def guard_zones(monkeypatch):
    monkeypatch.setenv("BACKPASS_CHECK", "1")


@pytest.fixture
def threads():
    """Sets the thread count for one test."""
    yield bp.set_threads
    bp.set_threads(None)
