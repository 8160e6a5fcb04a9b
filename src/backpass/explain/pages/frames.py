"""The steps of the walk: each one's equations, with the numbers of the trace written into them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from backpass import losses
from backpass.explain.diagram import Diagram
from backpass.explain.lessons import Lesson
from backpass.explain.pages.notation import (
    MINUS,
    TIMES,
    UNITS_DRAWN,
    Matrix,
    Notation,
    capital,
    factor,
    fixed,
    indexed,
    number,
    products,
    transposed,
)
from backpass.explain.step import Connection

_WEIGHTS_WRITTEN = 6


@dataclass(frozen=True)
class Line:
    """`name = working = result`."""

    name: str
    working: str
    result: str


@dataclass
class Frame:
    """
    Attributes:
        kind: start, forward, cost, delta, gradient, update or training.
        layer: The layer that it works on.
        laws, lines: The equations for one sample, and then with numbers.
        matrix_laws, matrices: The same for a batch, with one row a sample.
    """

    kind: str
    title: str
    prose: str
    layer: int | None = None
    laws: list[str] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    matrix_laws: list[str] = field(default_factory=list)
    matrices: list[list[str | Matrix]] = field(default_factory=list)


class Script:
    """Writes the frames. It does no calculus: every result is read from a traced step."""

    def __init__(self, lesson: Lesson) -> None:
        self.lesson = lesson
        self.whole, self.first = lesson.step(), lesson.step(slice(1))
        self.batch, self.one = Diagram(self.whole), Diagram(self.first)
        self.names = Notation(self.one)
        self.updated, _ = lesson.trained(1)
        self.updated_step = self.updated.step()
        self.after = Diagram(self.updated_step)
        self.targets = lesson.subject.targets()
        self.trained, self.costs = lesson.trained(lesson.updates)
        self.trained_step = self.trained.step()
        self.at_last = Diagram(self.trained_step)
        self._is_quadratic = lesson.subject.own_loss is losses.quadratic
        last = self.batch.layers[self.batch.last]
        self._is_quadratic &= np.array_equal(last.activation, self.whole.outputs)

    def frames(self) -> list[Frame]:
        frames = [self._start(), *map(self._forward, self.one.layers), self._cost()]
        for at in reversed(self.one.layers):
            frames += [self._output_delta() if at == self.one.last else self._delta(at)]
            frames += [self._gradients(at)]
        return [*frames, self._update(), self._training()]

    def _result(self, value: float) -> str:
        return number(value, self.lesson.digits)

    def _cost_text(self, value: float) -> str:
        return fixed(value, self.lesson.digits + 4)

    def _units(self, at: int) -> range:
        return range(min(self.one.layers[at].delta.shape[1], UNITS_DRAWN))

    def _start(self) -> Frame:
        prose = (
            f"{self.lesson.summary} Each line is a weight: blue if positive, orange if negative."
        )
        if not self.one.is_whole:
            prose += " Only the last dense layers are drawn, and of an ensemble only one member."
        frame = Frame("start", "The network and its sample", prose.strip())
        frame.laws = [
            "z: weighted input",
            "a: activation",
            "C: cost",
            "δ = ∂C/∂z",
            "w_{ij}: from unit i to unit j",
        ]
        for at, layer in self.batch.layers.items():
            for each in filter(self.names.is_input, layer.connections):
                frame.matrices.append(
                    [f"{capital(self.names.source(at, each))} =", Matrix.of(each.inputs)]
                )
        frame.matrices.append(["Y =", Matrix.of(self.targets.reshape(len(self.targets), -1))])
        for path, values in self._parameters(self.batch).items():
            symbol = self.names.parameters[path]
            frame.matrices.append(
                [f"{capital(symbol) if values.ndim > 1 else symbol} =", Matrix.of(values)]
            )
        frame.matrices = [[part for line in frame.matrices for part in line]]
        return frame

    def _forward(self, at: int) -> Frame:
        layer, whole, names = self.one.layers[at], self.batch.layers[at], self.names
        z, a, function = names.of("z", at), names.of("a", at), names.function(at)
        pairs = [(names.source(at, x), names.parameters[x.path]) for x in layer.connections]
        bias = [] if layer.bias_path is None else [names.parameters[layer.bias_path]]
        terms = [f"Σ_{{i}} {x}_{{i}} {w}_{{ij}}" for x, w in pairs] + [f"{b}_{{j}}" for b in bias]
        prose = f"Each unit sums its weighted inputs{' and its bias' * len(bias)}"
        prose += (
            ". This layer is linear."
            if layer.function == "linear"
            else f", and applies {layer.function}."
        )
        frame = Frame("forward", f"Forward through layer {names.numbers[at]}", prose, at)
        frame.laws = [f"{z}_{{j}} = {' + '.join(terms)}", f"{a}_{{j}} = {function}({z}_{{j}})"]
        for unit in self._units(at):
            total = products(
                pair
                for x in layer.connections
                for pair in zip(x.inputs[0], x.weight[:, unit], strict=True)
            )
            total += "" if layer.bias is None else f" + {factor(layer.bias[unit])}"
            weighted = layer.weighted_input[0, unit]
            squashed = f"{function}({number(weighted)}{', …' * (layer.slope is None)})"
            frame.lines.append(Line(indexed(z, unit), total, self._result(weighted)))
            frame.lines.append(
                Line(indexed(a, unit), squashed, self._result(layer.activation[0, unit]))
            )

        terms = [f"{capital(x)} {capital(w)}" for x, w in pairs] + bias
        frame.matrix_laws = [
            f"{capital(z)} = {' + '.join(terms)}",
            f"{capital(a)} = {function}({capital(z)})",
        ]
        parts: list[str | Matrix] = []
        for each in whole.connections:
            parts += ["+", Matrix.of(each.inputs), Matrix.of(each.weight)]
        parts += [] if whole.bias is None else ["+", Matrix.of(whole.bias)]
        frame.matrices = [
            [f"{capital(z)} =", *parts[1:], "=", Matrix.of(whole.weighted_input)],
            [f"{capital(a)} =", Matrix.of(whole.activation)],
        ]
        return frame

    def _cost(self) -> Frame:
        at = self.one.last
        a, outputs = self.names.of("a", at), self.one.layers[at].activation[0]
        frame = Frame("cost", "The cost", "One number says how wrong the outputs are.", at)
        working = f"loss({a}, y)"
        frame.laws = [f"C = {working}"]
        if self._is_quadratic:
            frame.laws = [f"C = ½ Σ_{{j}} ({a}_{{j}} {MINUS} y_{{j}})^{{2}}"]
            frame.matrix_laws = [f"C = ½ ‖{capital(a)} {MINUS} Y‖^{{2}}"]
            squares = [f"½({self._error(unit)})^{{2}}" for unit in self._units(at)]
            working = " + ".join(squares + ["…"] * (len(outputs) > len(squares)))
            errors = Matrix.of(self.batch.layers[at].activation_delta)
            frame.matrices = [["C = ½ ‖", errors, f"‖^{{2}} = {self._cost_text(self.whole.cost)}"]]
        elif (fitted := self.lesson.subject.fitted) is not None:
            frame.prose += (
                " It is minus the log of the probability that the model gives the right class."
                if fitted.task == "classes"
                else " It is half the squared error, on a standard scale."
            )
        frame.lines = [Line("C", working, self._cost_text(self.first.cost))]
        return frame

    def _error(self, unit: int) -> str:
        output = self.one.layers[self.one.last].activation[0, unit]
        return f"{number(output)} {MINUS} {factor(self.targets[0].flat[unit])}"

    def _output_delta(self) -> Frame:
        at, names = self.one.last, self.names
        layer, whole = self.one.layers[at], self.batch.layers[at]
        z, a, delta = (names.of(letter, at) for letter in "zaδ")
        prose = "A delta says how fast the cost grows with a unit's weighted input."
        frame = Frame("delta", "Equation 1: the output deltas", prose, at)
        if layer.slope is None or whole.slope is None:
            frame.prose += " Here each output depends on every weighted input."
            frame.laws = [f"{delta}_{{j}} = Σ_{{k}} ∂C/∂{a}_{{k}} {TIMES} ∂{a}_{{k}}/∂{z}_{{j}}"]
            frame.lines = [
                Line(indexed(delta, x), "", self._result(layer.delta[0, x]))
                for x in self._units(at)
            ]
            frame.matrices = [[f"{capital(delta)} =", Matrix.of(whole.delta)]]
            return frame
        slope = names.slope(at, f"{z}_{{j}}")
        known = f" = ({a}_{{j}} {MINUS} y_{{j}}) {TIMES} {slope}" if self._is_quadratic else ""
        frame.laws = [f"{delta}_{{j}} = ∂C/∂{a}_{{j}} {TIMES} {slope}{known}"]
        for unit in self._units(at):
            error = (
                self._error(unit) if self._is_quadratic else number(layer.activation_delta[0, unit])
            )
            working = f"({error}) {TIMES} {factor(layer.slope[0, unit])}"
            frame.lines.append(
                Line(indexed(delta, unit), working, self._result(layer.delta[0, unit]))
            )
        frame.matrix_laws = [f"{capital(delta)} = ∂C/∂{capital(a)} ⊙ {names.slope(at, capital(z))}"]
        errors, slopes, deltas = map(Matrix.of, (whole.activation_delta, whole.slope, whole.delta))
        frame.matrices = [[f"{capital(delta)} =", errors, "⊙", slopes, "=", deltas]]
        return frame

    def _delta(self, at: int) -> Frame:
        layer, whole, names = self.one.layers[at], self.batch.layers[at], self.names
        assert layer.slope is not None and whole.slope is not None
        z, delta = names.of("z", at), names.of("δ", at)
        prose = "The later deltas come back through the same weights, and then through the slope."
        frame = Frame("delta", f"Equation 2: the deltas of layer {names.numbers[at]}", prose, at)
        pairs = [(names.parameters[x.path], names.of("δ", to)) for to, x in self.one.onward(at)]
        sent = " + ".join(f"Σ_{{k}} {w}_{{jk}} {later}_{{k}}" for w, later in pairs)
        frame.laws = [f"{delta}_{{j}} = ({sent}) {TIMES} {names.slope(at, z + '_{j}')}"]
        for unit in self._units(at):
            total = products(
                pair
                for to, each in self.one.onward(at)
                for pair in zip(each.weight[unit], self.one.layers[to].delta[0], strict=True)
            )
            working = f"({total}) {TIMES} {factor(layer.slope[0, unit])}"
            frame.lines.append(
                Line(indexed(delta, unit), working, self._result(layer.delta[0, unit]))
            )

        sent = " + ".join(f"{capital(later)} {transposed(w)}" for w, later in pairs)
        frame.matrix_laws = [f"{capital(delta)} = ({sent}) ⊙ {names.slope(at, capital(z))}"]
        parts: list[str | Matrix] = []
        for to, each in self.batch.onward(at):
            parts += ["+", Matrix.of(self.batch.layers[to].delta), Matrix.of(each.weight.T)]
        parts += [") ⊙", Matrix.of(whole.slope), "=", Matrix.of(whole.delta)]
        frame.matrices = [[f"{capital(delta)} = (", *parts[1:]]]
        return frame

    def _gradients(self, at: int) -> Frame:
        layer, whole, names = self.one.layers[at], self.batch.layers[at], self.names
        delta = names.of("δ", at)
        which = "Equation 4" if layer.bias is None else "Equations 3 and 4"
        title = f"{which}: the gradients of layer {names.numbers[at]}"
        prose = "A weight's gradient is what went into it, times the delta of the unit it feeds."
        if names.shares_weights:
            prose += " These are this layer's shares of it."
        frame = Frame("gradient", title, prose, at)
        if layer.bias_path and layer.bias_gradient is not None and whole.bias_gradient is not None:
            bias = f"∂C/∂{names.parameters[layer.bias_path]}"
            frame.laws.append(f"{bias}_{{j}} = {delta}_{{j}}")
            frame.matrix_laws.append(f"{bias} = Σ_{{rows}} {capital(delta)}")
            frame.matrices.append([f"{bias} =", Matrix.of(whole.bias_gradient)])
            for unit in self._units(at):
                result = self._result(layer.bias_gradient[unit])
                frame.lines.append(Line(indexed(bias, unit), indexed(delta, unit), result))
        for each, batch in zip(layer.connections, whole.connections, strict=True):
            x, w = names.source(at, each), names.parameters[each.path]
            frame.laws.append(f"∂C/∂{w}_{{ij}} = {x}_{{i}} {TIMES} {delta}_{{j}}")
            frame.matrix_laws.append(f"∂C/∂{capital(w)} = {transposed(x)} {capital(delta)}")
            factors = Matrix.of(batch.inputs.T), Matrix.of(whole.delta)
            frame.matrices.append([f"∂C/∂{capital(w)} =", *factors, "=", Matrix.of(batch.gradient)])
            frame.lines += [self.gradient_line(at, each, *x) for x in _entries(each.weight.shape)]
        return frame

    def gradient_line(self, at: int, connection: Connection, source: int, unit: int) -> Line:
        name = indexed(f"∂C/∂{self.names.parameters[connection.path]}", source, unit)
        working = products([(connection.inputs[0, source], self.one.layers[at].delta[0, unit])])
        return Line(name, working, self._result(connection.gradient[source, unit]))

    def _parameters(self, diagram: Diagram) -> dict[str, np.ndarray]:
        found = {x.path: x.weight for layer in diagram.layers.values() for x in layer.connections}
        biases = ((layer.bias_path, layer.bias) for layer in diagram.layers.values())
        return found | {path: bias for path, bias in biases if path and bias is not None}

    def _update(self) -> Frame:
        rate, parameters = f"{self.lesson.rate:g}", self.lesson.subject.network.parameters()
        prose = f"Each weight takes a step against its gradient, at the rate η = {rate}."
        if len(self.targets) > 1:
            prose += " The gradient is summed over all the samples."
        if self.names.shares_weights:
            prose += " A shared weight's gradient is the sum of its shares."
        frame = Frame("update", "The update", prose)
        frame.laws = [f"w_{{ij}} ← w_{{ij}} {MINUS} η {TIMES} ∂C/∂w_{{ij}}"]
        frame.matrix_laws = [f"W ← W {MINUS} η {TIMES} ∂C/∂W"]
        after = self._parameters(self.after)
        for path, old in self._parameters(self.batch).items():
            if not parameters[path].trainable:
                continue
            symbol, gradient = self.names.parameters[path], self.whole.gradients[path]
            gradient = gradient[0] if gradient.ndim > old.ndim else gradient
            for place in _entries(old.shape):
                working = f"{number(old[place])} {MINUS} {rate}{TIMES}{factor(gradient[place])}"
                result = fixed(after[path][place], self.lesson.digits)
                frame.lines.append(Line(indexed(symbol, *place), working, result))
            name = capital(symbol) if old.ndim > 1 else symbol
            before, slope, new = map(Matrix.of, (old, gradient, after[path]))
            frame.matrices.append([f"{name} =", before, f"{MINUS} {rate}", slope, "=", new])
        frame.lines.append(Line("C before", "", self._cost_text(self.whole.cost)))
        frame.lines.append(Line("C after", "", self._cost_text(self.updated_step.cost)))
        return frame

    def _training(self) -> Frame:
        lesson, at = self.lesson, self.one.last
        prose = "Training is these steps, over and over."
        if lesson.momentum:
            prose += f" Here each update adds {lesson.momentum:g} of the one before: momentum."
        frame = Frame("training", f"After {lesson.updates:,} updates", prose)
        outputs, a = self.at_last.layers[at].activation, self.names.of("a", at)
        frame.lines = [
            Line(indexed(a, x), "", fixed(outputs[0, x], lesson.digits)) for x in self._units(at)
        ]
        frame.lines.append(Line("C", "", self._cost_text(self.trained_step.cost)))
        if len(outputs) > 1:
            frame.matrices = [
                [f"{capital(a)} =", Matrix.of(outputs), "Y =", Matrix.of(self.targets)]
            ]
        return frame


def _entries(shape: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """The first few places that are drawn, unit by unit."""
    drawn = [min(size, UNITS_DRAWN) for size in reversed(shape)]
    return (place[::-1] for place in islice(np.ndindex(*drawn), _WEIGHTS_WRITTEN))
