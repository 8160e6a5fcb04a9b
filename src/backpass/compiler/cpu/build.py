"""Compiling a loop: the plan, its machine code, and the facts needed to run that code later."""

from __future__ import annotations

from backpass.compiler.cpu.builder import Builder
from backpass.compiler.cpu.cache import Entry
from backpass.compiler.cpu.emit import Emitter, timer_offsets
from backpass.compiler.cpu.handover import emit_serve, emit_share
from backpass.compiler.cpu.machine import Target, build_object
from backpass.compiler.cpu.permutation import emit_permutations
from backpass.compiler.loop import Loop, Place
from backpass.compiler.plan import make_plan


def build(loop: Loop, target: Target, threads: int, timed: bool, guarded: bool = False) -> Entry:
    plan = make_plan(loop, target.vector_bytes, threads, guarded)
    timers, timers_end = timer_offsets(plan)
    facts = {
        "arena_bytes": timers_end if timed else plan.arena_bytes,
        "threads": plan.threads,
        "cycles": plan.cycles,
        "bytes_touched": plan.bytes_touched,
        "status": plan.status and plan.status.offset,
        "guards": plan.guards,
        "failures": plan.failures,
        "residents": [
            (buffer.offset, buffer.strides) if buffer.place is Place.RESIDENT else None
            for buffer in plan.inputs
        ],
        "timers_start": plan.arena_bytes,
        "timers": [
            (number, phase.threads, str(kernel), timers[plan.kernels.index(kernel)])
            for number, phase in enumerate(plan.phases if timed else [])
            for kernel in phase.kernels
        ],
    }
    return facts, build_object(Emitter(plan, target, timed).source(), target)


def build_runtime(target: Target) -> Entry:
    builder = Builder()
    emit_share(builder, target)
    emit_serve(builder, target)
    emit_permutations(builder)
    return {}, build_object(str(builder), target)
