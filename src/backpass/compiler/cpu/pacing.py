"""Deciding, while a loop runs, whether its helper threads are worth having.

The time that a cache line takes to cross between two cores differs threefold between machines, and
on a virtual one from minute to minute. A light step can then be much faster on one thread. Results
are the same either way, so now and then the loop times a few steps both ways and keeps the faster.
"""

from __future__ import annotations

from collections.abc import Callable

from backpass.compiler.cpu.builder import I64, POINTER, Builder, Value
from backpass.compiler.cpu.machine import Target

ALWAYS_WORTH_SHARING = 1e6
"""Steps of this many cycles are not timed."""

_TRIAL_STEPS = 16
_STEPS_BETWEEN_TRIALS = 2048


def read_clock(builder: Builder, target: Target) -> Value:
    if target.is_x86:
        builder.call("llvm.x86.sse2.lfence")
    name = "llvm.readcyclecounter" if target.is_x86 else "llvm.readsteadycounter"
    return builder.instruction(I64, builder.call_text(I64, name, []))


def paced_step(
    step: Callable[[Value], None], pool: Value, full: Value, record: Value, target: Target
) -> None:
    """Emit `step(pool)`, with null for the pool when that is faster.

    `record` points at three words that last from call to call. Only `full` steps are timed.
    """
    builder = pool.builder
    words = [record.offset("i64", word) for word in range(3)]
    count, shared, alone = (builder.instruction(I64, f"load i64, {word}") for word in words)
    shared, alone = (
        count.equals(0).select(builder.integer(2**60), best) for best in (shared, alone)
    )
    trying_shared, trying = count < _TRIAL_STEPS, count < 2 * _TRIAL_STEPS
    # A helper that was still waking up makes a near tie, so a tie goes to sharing.
    wanted = trying.select(trying_shared, (alone + alone // 16 < shared) ^ 1)
    started = read_clock(builder, target)
    step(wanted.select(pool, Value(builder, POINTER, "null")))
    ticks = (trying & full).select(read_clock(builder, target) - started, 2**60)
    builder.store(trying_shared.select(shared.at_most(ticks), shared), words[1], 8)
    builder.store(trying_shared.select(alone, alone.at_most(ticks)), words[2], 8)
    builder.store((count + 1) & (_STEPS_BETWEEN_TRIALS - 1), words[0], 8)
