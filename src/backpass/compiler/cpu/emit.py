"""A whole plan as an LLVM module: one function for each phase, and the loop over steps."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from backpass.compiler.costs import CACHE_LINE
from backpass.compiler.cpu.builder import (
    I32,
    I64,
    POINTER,
    VOID,
    Builder,
    Carried,
    Integer,
    Type,
    Value,
)
from backpass.compiler.cpu.expressions import Frame
from backpass.compiler.cpu.handover import PHASE_PARAMETERS, flush_denormals
from backpass.compiler.cpu.machine import Target
from backpass.compiler.cpu.nests import LoopNest
from backpass.compiler.cpu.pacing import ALWAYS_WORTH_SHARING, paced_step, read_clock
from backpass.compiler.cpu.pool_layout import ACTIVE, SHARE
from backpass.compiler.cpu.prefetch import Lookahead
from backpass.compiler.cpu.shuffles import emit_transpose
from backpass.compiler.cpu.spans import spans_of
from backpass.compiler.cpu.tiling import SCRATCH_BYTES
from backpass.compiler.kernel import Kernel, Repeat, by_loop
from backpass.compiler.plan import Plan
from backpass.compiler.schedule import Phase

# A tuple's items follow its header, and an array's data pointer follows the object header.
# Reading them natively costs nothing, where asking NumPy for each address costs a microsecond.
_TUPLE_ITEMS = tuple.__basicsize__
_ARRAY_DATA = object.__basicsize__


def timer_offsets(plan: Plan) -> tuple[list[list[int]], int]:
    """Where each part of each kernel adds up its time, past the arena; and where timers end.

    The last word before that end times the whole loop.
    """
    offsets, end = [], plan.arena_bytes
    for phase in plan.phases:
        for _ in phase.kernels:
            offsets.append([end + part * CACHE_LINE for part in range(phase.parts)])
            end += phase.parts * CACHE_LINE
    return offsets, end + CACHE_LINE


def _runs_in(kernels: list[Kernel], part: Integer) -> Value | bool:
    """Kernels that are not cut run with the first part alone."""
    return isinstance(part, int) or any(k.split is not None for k in kernels) or part.equals(0)


class Emitter:
    def __init__(self, plan: Plan, target: Target, timed: bool) -> None:
        self._plan, self._target = plan, target
        self._builder = Builder(target.fuses)
        self._lookahead = Lookahead.of(plan.kernels)
        self._timers = dict(zip(plan.kernels, timer_offsets(plan)[0], strict=True)) if timed else {}
        self._attributes = (
            f'"min-legal-vector-width"="{8 * target.vector_bytes}" '
            f'"prefer-vector-width"="{8 * target.vector_bytes}"'
        )

    def source(self) -> str:
        for number, phase in enumerate(self._plan.phases):
            if phase.parts > 1:
                self._phase_function(f"phase{number}", phase)
        self._run_function()
        return str(self._builder)

    def _scratch(self) -> Value:
        return self._builder.instruction(POINTER, f"alloca [{SCRATCH_BYTES + 8} x i8], align 64")

    def _phase_function(self, name: str, phase: Phase) -> None:
        builder = self._builder
        with builder.function(name, VOID, PHASE_PARAMETERS, self._attributes) as arguments:
            arena, rows, next_rows, first_row, step, thread = arguments
            frame = Frame(builder, arena, rows, next_rows, first_row, step, thread=thread)
            scratch = self._scratch()
            if phase.parts == phase.threads:
                self._part(phase, frame, scratch, thread)
                return
            first, end = (phase.parts * each // phase.threads for each in (thread, thread + 1))
            builder.loop(first, end, 1, lambda part, _: self._part(phase, frame, scratch, part))

    def _repeat(self, loop: Repeat, frame: Frame, body: Callable[[Frame], None]) -> None:
        builder = self._builder

        def iteration(carried: Carried) -> tuple[Value, Carried]:
            (count,) = carried
            time = loop.length - 1 - count if loop.reverse else count
            body(replace(frame, times={**frame.times, loop: time}))
            again = count + 1 < loop.length
            if loop.condition is not None:
                again &= builder.load(Type("i8"), frame.start_of(loop.condition)).compare("ne", 0)
            return again, [count + 1]

        builder.repeat(iteration, [builder.integer(0)])

    def _part(self, phase: Phase, frame: Frame, scratch: Value, part: Integer) -> None:
        def emit(kernels: list[Kernel], depth: int, frame: Frame) -> None:
            for loop, run in by_loop(kernels, lambda kernel: kernel.loops, depth):
                if loop is not None:
                    inside = partial(emit, run, depth + 1)
                    self._builder.when(
                        _runs_in(run, part), partial(self._repeat, loop, frame, inside)
                    )
                    continue
                for kernel in run:
                    code = partial(self._kernel, kernel, phase, frame, scratch, part)
                    self._builder.when(_runs_in([kernel], part), code)

        emit(phase.kernels, len(phase.loops), frame)

    def _kernel(
        self, kernel: Kernel, phase: Phase, frame: Frame, scratch: Value, part: Integer
    ) -> None:
        builder = self._builder
        builder.write(f"; {kernel}")
        timer = part * CACHE_LINE + self._timers[kernel][0] if self._timers else 0
        with builder.scope(), self._timed(frame.arena, timer):
            spans = spans_of(kernel, phase, frame, part, self._plan.lanes)
            if kernel.split is not None:
                frame = replace(frame, part=part, part_begins=spans[kernel.split].begin)
            buffers = dict.fromkeys(access.buffer for access in kernel.reads() + kernel.writes())
            frame = replace(frame, starts={buffer: frame.start_of(buffer) for buffer in buffers})
            if kernel.source_lane is not None:
                emit_transpose(kernel, frame, spans, self._plan.lanes)
            else:
                trickle = None
                if self._lookahead and kernel in self._lookahead.stretches:
                    parts = 1 if kernel.split is None else phase.parts
                    cursor = scratch.offset("i8", SCRATCH_BYTES)
                    trickle = self._lookahead.trickle(kernel, frame, part, parts, cursor)
                nest = LoopNest(kernel, frame, spans, self._plan, self._target.registers, scratch)
                nest.emit(part, trickle)

    @contextmanager
    def _timed(self, arena: Value, offset: Integer) -> Iterator[None]:
        started = read_clock(self._builder, self._target) if self._timers else None
        yield
        if started is not None:
            timer = arena.offset("i8", offset)
            self._builder.store(
                read_clock(self._builder, self._target)
                - started
                + self._builder.load(I64, timer, 8),
                timer,
                8,
            )

    def _run_function(self) -> None:
        """`run(request, arrays)` gives the steps taken. `program.py` packs the request."""
        builder, plan = self._builder, self._plan
        with builder.function("run", I64, (POINTER, POINTER), self._attributes) as (
            request,
            arrays,
        ):
            epoch_rows, batch, first_position, steps, pool, arena = (
                builder.load(type, request.offset("i64", word))
                for word, type in enumerate((I64, I64, I64, I64, POINTER, POINTER))
            )
            scratch = self._scratch()
            restore = flush_denormals(builder, self._target)

            def note_address(slot: Integer, _: Carried) -> None:
                array = builder.load(
                    POINTER, arrays.offset("i8", _TUPLE_ITEMS).offset("ptr", slot), 8
                )
                data = builder.load(POINTER, array.offset("i8", _ARRAY_DATA), 8)
                builder.store(data, arena.offset("ptr", slot), 8)

            def step(carried: Carried) -> tuple[Value, Carried]:
                number, first_row, position = carried
                rows = batch.at_most(epoch_rows - position)
                following = (position + rows < epoch_rows).select(position + rows, 0)
                next_rows = (number + 1 < steps).select(batch.at_most(epoch_rows - following), 0)
                frame = Frame(builder, arena, rows, next_rows, first_row, number)
                phases = partial(self._phases, plan.phases, 0, scratch=scratch, frame=frame)
                if plan.threads > 1 and plan.cycles < ALWAYS_WORTH_SHARING:
                    record = arena.offset("i8", plan.arena_bytes - CACHE_LINE)
                    paced_step(phases, pool, rows.equals(batch), record, self._target)
                else:
                    phases(pool)
                again = number + 1 < steps
                if plan.status is not None:
                    status = arena.offset("i8", plan.status.offset)
                    again &= builder.instruction(I32, f"load i32, {status}").equals(0)
                return again, [number + 1, first_row + rows, following]

            builder.loop(0, plan.arrays, 1, note_address)
            self._mark_pool(pool, 1)
            with self._timed(arena, timer_offsets(plan)[1] - 8):
                taken = builder.repeat(
                    step, [builder.integer(0), builder.integer(0), first_position]
                )[0]
            self._mark_pool(pool, 0)
            restore()
            builder.write(f"ret {taken}")

    def _has_helpers(self, pool: Value) -> Value:
        return pool.compare("ne", Value(self._builder, POINTER, "null"))

    def _mark_pool(self, pool: Value, active: int) -> None:
        def mark() -> None:
            self._builder.write(
                f"store atomic i64 {active}, {pool.offset('i64', ACTIVE)} release, align 8"
            )

        self._builder.when(self._has_helpers(pool), mark)

    def _phases(
        self, phases: list[Phase], depth: int, pool: Value, scratch: Value, frame: Frame
    ) -> None:
        if depth:
            loop = phases[0].loops[depth - 1]
            self._builder.store(frame.time(loop), frame.start_of(loop.counter), 8)
        for inner, run in by_loop(phases, lambda phase: phase.loops, depth):
            if inner is not None:
                self._repeat(inner, frame, partial(self._phases, run, depth + 1, pool, scratch))
                continue
            for phase in run:
                if phase.parts == 1:
                    self._part(phase, frame, scratch, 0)
                else:
                    self._call_phase(f"phase{self._plan.phases.index(phase)}", phase, frame, pool)

    def _call_phase(self, name: str, phase: Phase, frame: Frame, pool: Value) -> None:
        builder = self._builder
        step = (frame.arena, frame.rows, frame.next_rows, frame.first_row, frame.step)

        def alone() -> None:
            builder.loop(
                0, phase.threads, 1, lambda t, _: builder.call(name, *step, builder.integer(t))
            )

        def shared() -> None:
            share = builder.load(POINTER, pool.offset("i64", SHARE), 8)
            builder.call(
                share,
                pool,
                Value(builder, POINTER, f"@{name}"),
                builder.integer(phase.threads),
                *step,
            )

        if phase.threads == 1:
            alone()
        else:
            builder.when(self._has_helpers(pool), shared)
            builder.when(self._has_helpers(pool) ^ 1, alone)
