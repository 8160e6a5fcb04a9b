"""The native side of the thread pool: how a phase's parts are handed out and waited for.

The calling thread posts each helper's share in that helper's own slot, runs its own share, and
then runs any share that is still unclaimed. A helper that is asleep or has lost its core therefore
holds nothing up, and one that is awake gets the same slice of the data in every step.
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
from backpass.compiler.cpu.pool_layout import ACTIVE, SLOT_WORDS, YIELD

PHASE_PARAMETERS = (POINTER, I64, I64, I64, I64, I64)
"""The arena, the row count, the first row, the step, the first part and the end of the parts."""

_IDLE, _POSTED, _CLAIMED = range(3)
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


def _publish(word: Value, number: int) -> None:
    word.builder.write(f"store atomic i64 {number}, {word} release, align 8")


def _run_if_posted(slot: Value) -> None:
    builder = slot.builder

    def run() -> None:
        types = (POINTER, *PHASE_PARAMETERS)
        job = [
            builder.load(type, slot.offset("i64", word), 8) for word, type in enumerate(types, 1)
        ]
        builder.call(*job)
        _publish(slot, _IDLE)

    def claim() -> None:
        swap = builder.instruction(
            VOID, f"cmpxchg {slot}, i64 {_POSTED}, i64 {_CLAIMED} acquire monotonic"
        )
        builder.when(builder.instruction(I1, f"extractvalue {{i64, i1}} {swap.name}, 1"), run)

    builder.when(_read(slot).equals(_POSTED), claim)


def _wait(pool: Value, target: Target, spins: Value) -> None:
    """Spin at first, then offer the core to anything else that wants it."""
    builder = pool.builder
    pause(builder, target)
    builder.when(
        spins > _SPINS_BEFORE_YIELDING,
        lambda: builder.call(builder.load(POINTER, pool.offset("i64", YIELD), 8)),
    )


def emit_share(builder: Builder, target: Target) -> None:
    parameters = (POINTER, POINTER, I64, I64, *PHASE_PARAMETERS[:4])
    with builder.function("share", VOID, parameters) as (pool, phase, parts, threads, *frame):

        def slot_of(thread: Integer) -> Value:
            return pool.offset("i64", thread * SLOT_WORDS)

        def post(thread: Integer, _: Carried) -> None:
            job = [phase, *frame, parts * thread // threads, parts * (thread + 1) // threads]
            for word, value in enumerate(job, 1):
                builder.store(value, slot_of(thread).offset("i64", word), 8)
            _publish(slot_of(thread), _POSTED)

        def finish(thread: Integer, _: Carried) -> None:
            def poll(carried: Carried) -> tuple[Value, Carried]:
                busy = _read(slot_of(thread)).compare("ne", _IDLE)
                builder.when(busy, lambda: _wait(pool, target, carried[0]))
                return busy, [carried[0] + 1]

            builder.repeat(poll, [builder.integer(0)])

        builder.loop(1, threads, 1, post)
        builder.call(phase, *frame, builder.integer(0), parts // threads)
        builder.loop(1, threads, 1, lambda thread, _: _run_if_posted(slot_of(thread)))
        builder.loop(1, threads, 1, finish)


def emit_serve(builder: Builder, target: Target) -> None:
    """A helper's loop. It returns, to sleep in Python, once the pool has lain unused a while."""
    with builder.function("serve", VOID, (POINTER, I64)) as (pool, thread):
        restore = flush_denormals(builder, target)
        slot = pool.offset("i64", thread * SLOT_WORDS)

        def poll(carried: Carried) -> tuple[Value, Carried]:
            (spins,) = carried
            posted = _read(slot).equals(_POSTED)
            builder.when(posted, lambda: _run_if_posted(slot))
            builder.when(posted ^ 1, lambda: _wait(pool, target, spins))
            bored = spins > _SPINS_BEFORE_YIELDING + _YIELDS_BEFORE_SLEEPING
            (stay,) = builder.when(
                bored,
                lambda: [_read(pool.offset("i64", ACTIVE)).compare("ne", 0)],
                [builder.constant(I1, 1)],
            )
            return stay, [posted.select(builder.integer(0), spins + 1)]

        builder.repeat(poll, [builder.integer(0)])
        restore()
