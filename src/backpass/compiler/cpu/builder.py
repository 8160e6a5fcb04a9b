"""Writing LLVM IR: typed values with operators, counted loops, and shared subexpressions.

The text goes straight to code generation with no optimisation passes, which keeps compiling fast,
so this builder keeps values in SSA form and never writes the same instruction twice.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

_FLOAT_SUFFIXES = {"float": "f32", "double": "f64", "ptr": "p0"}
_VALUE_NAME = re.compile(r"%v\d+")


class Type(NamedTuple):
    element: str
    lanes: int = 1

    def __str__(self) -> str:
        return self.element if self.lanes == 1 else f"<{self.lanes} x {self.element}>"

    @property
    def is_float(self) -> bool:
        return self.element in ("float", "double")

    @property
    def suffix(self) -> str:
        """How an intrinsic's name spells this type."""
        element = _FLOAT_SUFFIXES.get(self.element, self.element)
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def of(self, element: str) -> Type:
        return Type(element, self.lanes)


I1, I32, I64, POINTER, VOID = Type("i1"), Type("i32"), Type("i64"), Type("ptr"), Type("void")


class Value:
    """The result of an instruction, or a constant. Its operators write more instructions."""

    __slots__ = ("builder", "name", "type")

    def __init__(self, builder: Builder, type: Type, name: str) -> None:
        self.builder, self.type, self.name = builder, type, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, other: Value | float) -> Value:
        return other if isinstance(other, Value) else self.builder.constant(self.type, other)

    def binary(self, opcode: str, other: Value | float) -> Value:
        return self.builder.pure(self.type, f"{opcode} {self}, {self.like(other).name}")

    def _arithmetic(self, opcode: str, other: Value | float, neutral: int) -> Value:
        if self.type.is_float:
            return self.binary("f" + opcode, other)
        return self if other == neutral else self.binary(opcode, other)

    def __add__(self, other: Value | float) -> Value:
        return self._arithmetic("add", other, 0)

    def __sub__(self, other: Value | float) -> Value:
        return self._arithmetic("sub", other, 0)

    def __mul__(self, other: Value | float) -> Value:
        return self._arithmetic("mul", other, 1)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __truediv__(self, other: Value | float) -> Value:
        return self.binary("fdiv", other)

    def __floordiv__(self, other: Value | int) -> Value:
        return self if other == 1 else self.binary("udiv", other)

    def __neg__(self) -> Value:
        return self.builder.pure(self.type, f"fneg {self}") if self.type.is_float else 0 - self

    def __and__(self, other: Value | int) -> Value:
        return self.binary("and", other)

    def __or__(self, other: Value | int) -> Value:
        return self.binary("or", other)

    def __xor__(self, other: Value | int) -> Value:
        return self.binary("xor", other)

    def compare(self, predicate: str, other: Value | float) -> Value:
        opcode = "fcmp" if self.type.is_float else "icmp"
        text = f"{opcode} {predicate} {self}, {self.like(other).name}"
        return self.builder.pure(self.type.of("i1"), text)

    def __lt__(self, other: Value | float) -> Value:
        return self.compare("olt" if self.type.is_float else "slt", other)

    def __gt__(self, other: Value | float) -> Value:
        return self.compare("ogt" if self.type.is_float else "sgt", other)

    def equals(self, other: Value | float) -> Value:
        return self.compare("oeq" if self.type.is_float else "eq", other)

    def select(self, chosen: Value, otherwise: Value | float) -> Value:
        return self.builder.pure(chosen.type, f"select {self}, {chosen}, {chosen.like(otherwise)}")

    def at_most(self, limit: Value | float) -> Value:
        """The smaller of the two. NaN in `self` is kept."""
        return (self > limit).select(self.like(limit), self)

    def at_least(self, limit: Value | float) -> Value:
        return (self < limit).select(self.like(limit), self)

    def convert(self, opcode: str, element: str) -> Value:
        target = self.type.of(element)
        return self.builder.pure(target, f"{opcode} {self} to {target}")

    def intrinsic(self, name: str, *others: Value | float) -> Value:
        arguments = [self, *map(self.like, others)]
        function = f"llvm.{name}.{self.type.suffix}"
        return self.builder.pure(self.type, self.builder.call_text(self.type, function, arguments))

    def fma(self, factor: Value | float, addend: Value | float) -> Value:
        return self.intrinsic("fmuladd", factor, addend)

    def splat(self, lanes: int) -> Value:
        if self.type.lanes == lanes:
            return self
        vector = Type(self.type.element, lanes)
        first = self.builder.pure(vector, f"insertelement {vector} poison, {self}, i32 0")
        return first.shuffle(first, [0] * lanes)

    def shuffle(self, other: Value, picks: Sequence[int]) -> Value:
        """The chosen lanes of `self` followed by `other`."""
        result = Type(self.type.element, len(picks))
        if self.type.lanes == 1:
            pair = Type(self.type.element, 2)
            both = self.builder.pure(pair, f"insertelement {self.splat(2)}, {other}, i32 1")
            return both.shuffle(both, picks)
        if len(picks) == 1:
            source, lane = (self, other)[picks[0] // self.type.lanes], picks[0] % self.type.lanes
            return self.builder.pure(result, f"extractelement {source}, i32 {lane}")
        mask = self.builder.vector(I32.element, picks)
        return self.builder.pure(result, f"shufflevector {self}, {other}, {mask}")

    def prefetch(self, level: int) -> None:
        """Ask for this address's line in a level of the cache. The address need not be valid."""
        hints = [self.builder.constant(I32, hint) for hint in (0, 4 - level, 1)]
        self.builder.call("llvm.prefetch.p0", self, *hints)

    def offset(self, element: str, count: Integer) -> Value:
        """This pointer moved on by `count` elements; a vector of counts gives one of pointers."""
        if isinstance(count, int) and count == 0:
            return self
        count = self.builder.integer(count)
        return self.builder.pure(count.type.of("ptr"), f"getelementptr {element}, {self}, {count}")


Integer: TypeAlias = int | Value
Carried: TypeAlias = list[Value]


class Builder:
    """One module's worth of IR."""

    def __init__(self, fuses: bool = False) -> None:
        self.fuses = fuses
        """Whether `fma` is sure to round only once."""
        self._lines: list[str] = []
        self._declarations: dict[str, str] = {}
        self._known: dict[str, Value] = {}
        self._count = 0
        self._block = ""

    def __str__(self) -> str:
        return "\n".join([*self._declarations.values(), *self._lines, ""])

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def constant(self, type: Type, number: float) -> Value:
        if type.is_float:
            if type.element == "float":
                (number,) = struct.unpack("f", struct.pack("f", number))
            text = "0x" + struct.pack(">d", number).hex()
        else:
            text = str(int(number))
        return Value(self, type, text if type.lanes == 1 else f"splat ({type.element} {text})")

    def vector(self, element: str, numbers: Sequence[int]) -> Value:
        listed = ", ".join([f"{element} {int(number)}" for number in numbers])
        return Value(self, Type(element, len(numbers)), f"<{listed}>")

    def integer(self, number: Integer) -> Value:
        return number if isinstance(number, Value) else self.constant(I64, number)

    def write(self, text: str) -> None:
        self._lines.append("  " + text)

    def instruction(self, type: Type, text: str) -> Value:
        name = self._fresh("%v")
        self.write(f"{name} = {text}")
        return Value(self, type, name)

    def pure(self, type: Type, text: str) -> Value:
        """An instruction that gives the same value if it is written again in this scope."""
        if text not in self._known:
            self._known[text] = self.instruction(type, text)
        return self._known[text]

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Values made inside, loads included, are not reused outside."""
        outer = dict(self._known)
        yield
        self._known = outer

    def interleave(self, bodies: Sequence[Callable[[], None]]) -> None:
        """Write the instructions of several bodies in turns. None may store or branch.

        A processor looks only so far ahead, so it overlaps long chains only if they lie together.
        """
        start, turns = len(self._lines), dict[str, int]()
        for body in bodies:
            first, turn = len(self._lines), 0
            body()
            for line in self._lines[first:]:
                name, *operands = _VALUE_NAME.findall(line)
                turn = turns[name] = max(turn + 1, *(turns.get(each, 0) for each in operands), 0)
        self._lines[start:] = sorted(
            self._lines[start:], key=lambda line: turns[line.split(None, 1)[0]]
        )

    def call_text(self, result: Type, function: str | Value, arguments: Sequence[Value]) -> str:
        if isinstance(function, str) and function.startswith("llvm."):
            types = ", ".join([str(argument.type) for argument in arguments])
            self._declarations[function] = f"declare {result} @{function}({types})"
        callee = f"@{function}" if isinstance(function, str) else function.name
        return f"call {result} {callee}({', '.join(map(str, arguments))})"

    def call(self, function: str | Value, *arguments: Value) -> None:
        self.write(self.call_text(VOID, function, arguments))

    def load(self, type: Type, address: Value, align: int = 1) -> Value:
        return self.pure(type, f"load {type}, {address}, align {align}")

    def store(self, value: Value, address: Value, align: int = 1) -> None:
        self.write(f"store {value}, {address}, align {align}")

    @contextmanager
    def function(
        self, name: str, result: Type, parameters: Sequence[Type], attributes: str = ""
    ) -> Iterator[list[Value]]:
        values = [Value(self, type, self._fresh("%a")) for type in parameters]
        signature = f"{result} @{name}({', '.join(map(str, values))})"
        self._lines.append(f'define {signature} nounwind "no-stack-arg-probe" {attributes} {{')
        self._known = {}
        self.start_block(self.new_label())
        yield values
        if result == VOID:
            self.write("ret void")
        self._lines.append("}")

    def new_label(self) -> str:
        return self._fresh("b")

    def start_block(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self._block = label

    def _phi(self, sources: Sequence[tuple[Value, str]]) -> str:
        incoming = ", ".join(f"[{value.name}, %{block}]" for value, block in sources)
        return f"phi {sources[0][0].type} {incoming}"

    def when(
        self,
        condition: Value | bool,
        body: Callable[[], Carried | None],
        carried: Carried | None = None,
    ) -> Carried:
        """Run `body` if the condition holds. Gives its results, or else `carried`."""
        if isinstance(condition, bool):
            return (body() if condition else carried) or []
        before, inside, after = self._block, self.new_label(), self.new_label()
        self.write(f"br {condition}, label %{inside}, label %{after}")
        self.start_block(inside)
        with self.scope():
            results = body() or []
        last = self._block
        self.write(f"br label %{after}")
        self.start_block(after)
        return [
            self.instruction(new.type, self._phi([(old, before), (new, last)]))
            for old, new in zip(carried or [], results, strict=True)
        ]

    def repeat(self, body: Callable[[Carried], tuple[Value, Carried]], carried: Carried) -> Carried:
        """Run `body` at least once. It returns whether to go round again, and the next values."""
        before, top, after = self._block, self.new_label(), self.new_label()
        self.write(f"br label %{top}")
        self.start_block(top)
        first_phi = len(self._lines)
        current = [self.instruction(value.type, "") for value in carried]
        with self.scope():
            again, results = body(current)
        for line, (old, new) in enumerate(zip(carried, results, strict=True), first_phi):
            self._lines[line] += self._phi([(old, before), (new, self._block)])
        self.write(f"br {again}, label %{top}, label %{after}")
        self.start_block(after)
        return results

    def loop(
        self,
        begin: Integer,
        end: Integer,
        step: int,
        body: Callable[[Integer, Carried], Carried | None],
        carried: Carried | None = None,
        unroll_up_to: int = 1,
    ) -> Carried:
        """`for position in range(begin, end, step): carried = body(position, carried)`."""
        values = carried or []
        static = isinstance(begin, int) and isinstance(end, int)
        if isinstance(begin, int) and isinstance(end, int) and end - begin <= step * unroll_up_to:
            for position in range(begin, end, step):
                values = body(position, values) or []
            return values

        def iteration(current: Carried) -> tuple[Value, Carried]:
            results = body(current[0], current[1:]) or []
            following = current[0].binary("add nsw", step)
            return following < end, [following, *results]

        def iterations() -> Carried:
            return self.repeat(iteration, [self.integer(begin), *values])[1:]

        return self.when(static or self.integer(begin) < end, iterations, values)


def smaller(a: Integer, b: Integer) -> Integer:
    if isinstance(a, Value):
        return a.at_most(b)
    return b.at_most(a) if isinstance(b, Value) else min(a, b)


def larger(a: Integer, b: int) -> Integer:
    return a.at_least(b) if isinstance(a, Value) else max(a, b)
