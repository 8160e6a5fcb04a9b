"""The trace that is recording in this thread, if any."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from backpass.graph.trace import Trace

ACTIVE: ContextVar[Trace | None] = ContextVar("trace", default=None)
active_trace = ACTIVE.get


def current_trace() -> Trace:
    """The active trace, for code that only ever runs inside one."""
    trace = active_trace()
    assert trace is not None
    return trace
