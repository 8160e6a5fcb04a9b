"""Native shuffling. NumPy's takes longer over a row than a small network takes to learn it."""

from __future__ import annotations

from backpass.compiler.cpu.builder import I32, I64, POINTER, VOID, Builder, Carried, Integer, Value

_GOLDEN_RATIO = 0x9E3779B97F4A7C15


def _mix(bits: Value) -> Value:
    """The output function of SplitMix64."""
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits.binary("lshr", shift)) * multiplier
    return bits ^ bits.binary("lshr", 31)


def _below(bits: Value, bound: Value) -> Value:
    product = bits.convert("zext", "i128") * bound.convert("zext", "i128")
    return product.binary("lshr", 64).convert("trunc", "i64")


def emit_permutations(builder: Builder) -> None:
    """`permutations(out, rows, seed, first, count)`: an inside-out Fisher-Yates for each epoch."""
    with builder.function("permutations", VOID, (POINTER, *[I64] * 4)) as (
        out,
        rows,
        seed,
        first,
        count,
    ):

        def one_epoch(epoch: Integer, _: Carried) -> None:
            order = out.offset("i32", rows * epoch)

            def insert(row: Integer, carried: Carried) -> Carried:
                number = builder.integer(row)
                other = order.offset("i32", _below(_mix(carried[0]), number + 1))
                builder.store(builder.load(I32, other, 4), order.offset("i32", row), 4)
                builder.store(number.convert("trunc", "i32"), other, 4)
                return [carried[0] + _GOLDEN_RATIO]

            builder.loop(0, rows, 1, insert, [_mix(_mix(seed) + first + epoch)])

        builder.loop(0, count, 1, one_epoch)
