"""`stages`: what the compiler makes of a function, as text to read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from backpass.compiler.batched import trace_function
from backpass.compiler.cpu.machine import build_assembly, current_target
from backpass.compiler.cpu.threads import get_threads
from backpass.compiler.loop import Loop, Place
from backpass.graph.calls import inline_calls
from backpass.graph.trace import as_array, float_dtype_of


class Stages(NamedTuple):
    graph: str
    plan: str
    llvm: str
    assembly: str


def stages(function: Callable[..., Any], *arrays: Any) -> Stages:
    """The graph, kernel plan, LLVM IR and assembly of `function` on arrays like these."""
    from backpass.compiler.cpu.emit import Emitter
    from backpass.compiler.plan import make_plan

    examples, target = [as_array(array) for array in arrays], current_target()
    specs = [(example.shape, example.dtype) for example in examples]
    graph = inline_calls(trace_function(function, specs, float_dtype_of(examples))[0])
    loop = Loop(graph, (Place.WHOLE,) * len(graph.inputs), (Place.WHOLE,) * len(graph.outputs))
    plan = make_plan(loop, target.vector_bytes, get_threads())
    source = Emitter(plan, target, timed=False).source()
    return Stages(str(graph), str(plan), source, build_assembly(source, target))
