"""The native side of the thread pool: how a phase's parts are handed out and waited for.

The calling thread posts a numbered job to each helper and runs its own share. It then runs any
share that is still unclaimed, so a helper that is asleep or has lost its core holds nothing up. One
that is awake gets the same slice of the data in every step. Posts, claims and completions have a
cache line each, so a phase moves just two lines between the cores.
"""

from __future__ import annotations

from collections.abc import Callable

from backpass.compiler.cpu.builder import (
    I1,
    I32,
    I64,
    POINTER,
    VOID,
    Builder,
    Carried,
    Integer,
    Value,
)
from backpass.compiler.cpu.machine import Target
from backpass.compiler.cpu.pool_layout import (
    ACTIVE,
    CLAIM,
    DONE,
    PATIENCE,
    POST,
    POSTED,
    SLOT_WORDS,
    YIELD,
)

PHASE_PARAMETERS = (POINTER, I64, I64, I64, I64, I64)
"""The arena, the rows of this step and the next, the first row, the step, and the thread."""

_SPINS_BEFORE_STEALING = 64
_SPINS_BEFORE_YIELDING = 1 << 10
_YIELDS_BEFORE_SLEEPING = 1 << 10


def pause(builder: Builder, target: Target) -> None:
    if target.is_x86:
        builder.call("llvm.x86.sse2.pause")
    else:
        builder.call("llvm.aarch64.hint", builder.constant(I32, 1))


def flush_denormals(builder: Builder, target: Target) -> Callable[[], None]:
    """Treat denormals as zero, as they can be a hundred times slower. Gives the way to undo it."""
    if not target.is_x86:
        saved = builder.instruction(I64, builder.call_text(I64, "llvm.aarch64.get.fpcr", []))
        builder.call("llvm.aarch64.set.fpcr", saved | 1 << 24)
        return lambda: builder.call("llvm.aarch64.set.fpcr", saved)
    before, during = (builder.instruction(POINTER, "alloca i32") for _ in range(2))
    builder.call("llvm.x86.sse.stmxcsr", before)
    # Flush to zero, denormals are zero, round to nearest, and every exception masked.
    builder.store(builder.constant(I32, 0x9FC0), during, 4)
    builder.call("llvm.x86.sse.ldmxcsr", during)
    return lambda: builder.call("llvm.x86.sse.ldmxcsr", before)


def _read(word: Value) -> Value:
    return word.builder.instruction(I64, f"load atomic i64, {word} acquire, align 8")


def _publish(word: Value, number: Value) -> None:
    word.builder.write(f"store atomic {number}, {word} release, align 8")


def _run_if_unclaimed(slot: Value, job: Value, thread: Integer) -> Value:
    """Run a helper's share of a job, unless someone already has. Tells whether it was run here."""
    builder = slot.builder

    def run() -> None:
        types = (POINTER, *PHASE_PARAMETERS[:-1])
        call = [
            builder.load(type, slot.offset("i64", POST + word), 8)
            for word, type in enumerate(types, 1)
        ]
        builder.call(*call, builder.integer(thread))
        _publish(slot.offset("i64", DONE), job)

    swap = builder.instruction(
        VOID, f"cmpxchg {slot.offset('i64', CLAIM)}, {job - 1}, {job} acquire monotonic"
    )
    won = builder.instruction(I1, f"extractvalue {{i64, i1}} {swap.name}, 1")
    builder.when(won, run)
    return won


def _wait(pool: Value, target: Target, spins: Value) -> None:
    """Spin at first, then offer the core to anything else that wants it."""
    builder = pool.builder
    pause(builder, target)
    builder.when(
        spins > _SPINS_BEFORE_YIELDING,
        lambda: builder.call(builder.load(POINTER, pool.offset("i64", YIELD), 8)),
    )


def emit_share(builder: Builder, target: Target) -> None:
    """`share(pool, phase, threads, *frame)` runs a phase, and returns when all of it is done."""
    parameters = (POINTER, POINTER, I64, *PHASE_PARAMETERS[:-1])
    with builder.function("share", VOID, parameters) as (pool, phase, threads, *frame):

        def post(thread: Integer, _: Carried) -> None:
            slot = pool.offset("i64", thread * SLOT_WORDS)
            job = builder.load(I64, slot.offset("i64", POSTED), 8) + 1
            builder.store(job, slot.offset("i64", POSTED), 8)
            for word, value in enumerate([phase, *frame], 1):
                builder.store(value, slot.offset("i64", POST + word), 8)
            _publish(slot.offset("i64", POST), job)

        def finish(thread: Integer, _: Carried) -> None:
            slot = pool.offset("i64", thread * SLOT_WORDS)
            job = builder.load(I64, slot.offset("i64", POSTED), 8)
            patience = builder.load(I64, slot.offset("i64", PATIENCE), 8)
            builder.store(builder.integer(_SPINS_BEFORE_STEALING), slot.offset("i64", PATIENCE), 8)

            def steal() -> None:
                # A helper that has missed one job is not waited for at the next.
                builder.when(
                    _run_if_unclaimed(slot, job, thread),
                    lambda: builder.store(builder.integer(0), slot.offset("i64", PATIENCE), 8),
                )

            def poll(carried: Carried) -> tuple[Value, Carried]:
                (spins,) = carried
                busy = _read(slot.offset("i64", DONE)).compare("ne", job)
                builder.when(busy & spins.equals(patience), steal)
                builder.when(
                    busy & spins.compare("ne", patience), lambda: _wait(pool, target, spins)
                )
                return busy, [spins + 1]

            builder.repeat(poll, [builder.integer(0)])

        builder.loop(1, threads, 1, post)
        builder.call(phase, *frame, builder.integer(0))
        builder.loop(1, threads, 1, finish)


def emit_serve(builder: Builder, target: Target) -> None:
    """A helper's loop. It returns, to sleep in Python, once the pool has lain unused a while."""
    with builder.function("serve", VOID, (POINTER, I64)) as (pool, thread):
        restore = flush_denormals(builder, target)
        slot = pool.offset("i64", thread * SLOT_WORDS)

        def poll(carried: Carried) -> tuple[Value, Carried]:
            spins, seen = carried
            job = _read(slot.offset("i64", POST))
            idle = job.equals(seen)

            def take() -> None:
                _run_if_unclaimed(slot, job, thread)

            builder.when(idle ^ 1, take)
            builder.when(idle, lambda: _wait(pool, target, spins))
            (stay,) = builder.when(
                idle & (spins > _SPINS_BEFORE_YIELDING + _YIELDS_BEFORE_SLEEPING),
                lambda: [_read(pool.offset("i64", ACTIVE)).compare("ne", 0)],
                [builder.constant(I1, 1)],
            )
            return stay, [idle.select(spins + 1, 0), job]

        builder.repeat(poll, [builder.integer(0), builder.integer(0)])
        restore()
