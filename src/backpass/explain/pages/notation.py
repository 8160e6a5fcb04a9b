"""How the walk names things and writes numbers. Indices are marked as in `w^{2}_{11}`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from backpass.explain.diagram import Diagram
from backpass.explain.step import Connection
from backpass.graph.tensor import NDArray

UNITS_DRAWN = 5
MINUS, TIMES, PRIME, SIGMA = "\N{MINUS SIGN}", "·", "\N{PRIME}", "\N{GREEK SMALL LETTER SIGMA}"

_TERMS_WRITTEN = 4
_LETTERS = "uwvpqrs"
_FUNCTIONS = {"sigmoid": SIGMA, "linear": "id", "other": "f", "leaky_relu": "leaky"}


def number(value: float, digits: int = 4) -> str:
    """This many significant digits; in powers of ten if it is very small or large."""
    if value and not 1e-4 <= abs(value) < 1e6:
        text = np.format_float_scientific(value, digits - 1, trim="-", exp_digits=1)
    else:
        text = np.format_float_positional(value + 0.0, digits, fractional=False, trim="-")
    return text.replace("-", MINUS)


def fixed(value: float, decimals: int) -> str:
    """This many decimals, unless that would hide the number."""
    if value and not 1e-3 <= abs(value) < 1e6:
        return number(value, max(decimals - 2, 3))
    return f"{value + 0.0:.{decimals}f}".replace("-", MINUS)


def factor(value: float) -> str:
    return f"({number(value)})" if value < 0 else number(value)


def products(pairs: Iterable[tuple[float, float]]) -> str:
    """A sum of products, cut short if it is long."""
    terms = [f"{factor(a)}{TIMES}{factor(b)}" for a, b in pairs]
    return " + ".join(
        terms if len(terms) <= _TERMS_WRITTEN else [*terms[: _TERMS_WRITTEN - 1], "…"]
    )


def indexed(symbol: str, *units: int) -> str:
    """People count units from 1."""
    return f"{symbol}_{{{''.join(str(unit + 1) for unit in units)}}}"


def capital(symbol: str) -> str:
    return symbol[0].upper() + symbol[1:]


def transposed(symbol: str) -> str:
    return f"({capital(symbol)})^{{T}}" if "^" in symbol else f"{capital(symbol)}^{{T}}"


@dataclass(frozen=True)
class Matrix:
    cells: list[list[str]]

    @classmethod
    def of(cls, values: NDArray) -> Matrix:
        """The top left corner, with dots for the rest."""
        values = np.atleast_2d(values)
        more = ["…"] * (values.shape[1] > UNITS_DRAWN)
        kept = values[:UNITS_DRAWN, : UNITS_DRAWN - 2 * len(more)]
        cells = [[*map(number, row.tolist()), *more] for row in kept]
        return cls(cells + [["⋮"] * len(cells[0])] * (len(values) > UNITS_DRAWN))


class Notation:
    """Layers are numbered from 1. Where they share weights, each weight has a letter instead."""

    def __init__(self, diagram: Diagram) -> None:
        self._diagram = diagram
        self.numbers = {at: count for count, at in enumerate(diagram.layers, 1)}
        uses = [(at, each) for at, layer in diagram.layers.items() for each in layer.connections]
        self.shares_weights = len(uses) > len({each.path for _, each in uses})
        is_lettered = self.shares_weights or len(uses) > len(diagram.layers)
        self.side_inputs = sum(self.is_input(each) for _, each in uses) > 1
        self.parameters: dict[str, str] = {}
        for at, each in uses:
            lap, letter = divmod(len(self.parameters), len(_LETTERS))
            own = _LETTERS[letter] + PRIME * lap if is_lettered else self.of("w", at)
            self.parameters.setdefault(each.path, own)
        for at, layer in diagram.layers.items():
            if layer.bias_path is not None:
                self.parameters.setdefault(layer.bias_path, self.of("b", at))

    def of(self, letter: str, at: int) -> str:
        return f"{letter}^{{{self.numbers[at]}}}"

    def is_input(self, connection: Connection) -> bool:
        return connection.source not in self._diagram.layers

    def source(self, at: int, connection: Connection) -> str:
        if connection.source in self._diagram.layers:
            return self.of("a", connection.source)
        return self.of("x", at) if self.side_inputs else "x"

    def function(self, at: int) -> str:
        name = self._diagram.layers[at].function
        return _FUNCTIONS.get(name, name)

    def slope(self, at: int, argument: str) -> str:
        return f"{self.function(at)}{PRIME}({argument})"
