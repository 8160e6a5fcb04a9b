"""`prune`: remove, retrain and check, until no more can go."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from backpass import nn
from backpass.errors import SettingError
from backpass.explain.pruning.units import Stack, Units, hidden_widths
from backpass.explain.pruning.weights import Damage, Magnitude, Surgeon
from backpass.explain.pruning.workshop import Workshop, predicts_classes, score
from backpass.explain.subject import Inputs, Loss, Subject, subject_of
from backpass.explain.tables import Rows, Tabular
from backpass.formats.network import SavedNetwork, describe_network
from backpass.graph.tensor import NDArray
from backpass.settings import check_number

METHODS: dict[str, Callable[[Workshop], Units | Magnitude]] = {
    "units": Units,
    "magnitude": Magnitude,
    "damage": Damage,
    "surgeon": Surgeon,
}
_FIRST_BITE = 0.4
_LEAST_BITE = 0.05
_STUDENTS = ((64, 32), (192, 192))
_NARROWINGS = (0.7, 0.5, 0.25, 0.125)
_MOST_ROWS_JUDGED = 20_000
_CELLS_TAUGHT = 1_000_000
_MOST_ROWS_TAUGHT = 50_000


@dataclass(frozen=True)
class Size:
    """
    Attributes:
        weights: Trainable numbers that are not zero, biases included.
        bytes: What all of the network's arrays take, zeros included.
        score: Accuracy, or R2, on the held-out rows.
    """

    weights: int
    bytes: int
    score: float


@dataclass(frozen=True, repr=False)
class Pruned(Tabular):
    """
    Attributes:
        model: A new network or fitted model, to call or to save.
        widths: The units left in each of its hidden layers.
        distilled: Whether it is a new network that learned from the original's answers.
        measure: `"accuracy"` or `"R2"`.
        rows: How many rows were held out.
    """

    model: Any
    before: Size
    after: Size
    widths: list[int]
    distilled: bool
    measure: str
    rows: int

    def table(self) -> tuple[Sequence[str], Rows]:
        style = ".2%" if self.measure == "accuracy" else ".4f"
        rows = [
            [name, f"{size.weights:,}", f"{size.bytes:,}", format(size.score, style)]
            for name, size in (("original", self.before), ("pruned", self.after))
        ]
        return [
            "",
            "weights",
            "bytes of arrays",
            f"{self.measure} on {self.rows:,} held-out rows",
        ], rows

    def remarks(self) -> list[str]:
        if self.after == self.before:
            return [
                "No smaller network was good enough. Raise the tolerance, or judge by rows that "
                "the model was not trained on."
            ]
        notes = []
        if self.distilled:
            notes.append("This is a new, smaller network that learned the model's answers.")
        if self.widths:
            notes.append(f"Hidden units left: {', '.join(map(str, self.widths))}.")
        return notes

    def to_json(self) -> dict[str, Any]:
        facts = {name: value for name, value in vars(self).items() if name != "model"}
        return {**facts, "before": vars(self.before), "after": vars(self.after)}


def prune(
    model: Any,
    data: Any,
    y: Any = None,
    loss: Loss | None = None,
    *,
    method: str = "units",
    tolerance: float = 0.005,
    keep: float | None = None,
    validation: Any = None,
    seed: int = 0,
    announce: Callable[[str], None] = lambda text: None,
) -> Pruned:
    """Find the smallest network that scores nearly as well. `model` is left as it was.

    Args:
        model, data, y, loss: As for `trace`.
        method: `"units"` removes whole hidden units. `"magnitude"`, `"damage"` and `"surgeon"`
            zero single weights, and then remove any unit that is left unconnected.
        tolerance: How much accuracy, or R2, may be lost: on the held-out rows, and on the rest.
        keep: The share of units or weights to keep, whatever the score then is.
        validation: The rows to hold out, as data or `(x, y)`; by default a quarter of `data`.
    """
    if method not in METHODS:
        raise SettingError(f"The method must be one of {', '.join(METHODS)}, not {method!r}.")
    check_number("tolerance", tolerance, at_least=0, below=1)
    if keep is not None:
        check_number("keep", keep, above=0, below=1)
    known = subject_of(model, data, y, loss).labelled()
    if validation is None:
        known, held_out = known.split(seed)
    else:
        rows, answers = validation if isinstance(validation, tuple) else (validation, None)
        held_out = subject_of(model, rows, answers, loss).labelled()
    judges = [held_out, known.sample(_MOST_ROWS_JUDGED, seed)]
    floors = np.array([score(each, each.outputs()) for each in judges]) - tolerance - 1e-9
    job = _Job(_lessons(known, seed), judges, floors, seed, announce)

    original = _detached(known.network, known)
    network, distilled = _smaller(job, known, method, keep)
    before, after = _size(original, held_out), _size(network, held_out)
    if after.weights >= before.weights:
        network, after, distilled = original, before, False
    widths = hidden_widths(network, known.inputs)
    result: Any = _detached(network, known)
    if known.fitted is not None:
        facts = {"method": method, "distilled": distilled, "weights": after.weights}
        training = {**known.fitted.training, "pruned": facts}
        result = dataclasses.replace(known.fitted, network=result, training=training)
    measure = "accuracy" if predicts_classes(held_out) else "R2"
    return Pruned(result, before, after, widths, distilled, measure, len(held_out))


def _smaller(job: _Job, known: Subject, method: str, keep: float | None) -> tuple[nn.Module, bool]:
    """The pruned network, and whether it is a student of the original."""
    network, fitted = _detached(known.network, known), known.fitted
    has_units = len(Stack(network, known.inputs).layers) > 1
    if fitted is not None and known.columns and _has_members(network) and not has_units:
        student = job.distil(known, force=keep is not None)
        if student is None:
            return network, False
        if method != "units":
            student = job.shrink(student, "units", None)
        return job.shrink(student, method, keep), True
    if method != "units" or has_units:
        return job.shrink(network, method, keep), False
    if fitted is not None and not known.columns and hidden_widths(network, known.inputs):
        return job.narrow(known, keep) or network, True
    raise SettingError(
        "This network does not end in plain dense layers with hidden units to remove. Use the "
        "method magnitude, which works on any network."
    )


@dataclass(frozen=True)
class _Job:
    lessons: tuple[Inputs, NDArray]
    judges: list[Subject]
    floors: NDArray
    seed: int
    announce: Callable[[str], None]

    def distil(self, teacher: Subject, force: bool) -> nn.Module | None:
        """The first student that is good enough; or with `force`, else the last."""
        from backpass.explain.pruning.student import table_student

        for widths in _STUDENTS:
            student = table_student(teacher, widths, self.seed)
            shop = Workshop(student, self.lessons, self.judges, self.seed)
            shop.retrain(effort=4)
            if self._passes(shop.scores(), f"A student with {widths[0]} and {widths[1]} units"):
                return student
        return student if force else None

    def narrow(self, teacher: Subject, keep: float | None) -> nn.Module | None:
        """For images and sounds: students of ever fewer units, until one is not good enough."""
        from backpass.explain.pruning.student import media_student

        best = None
        for share in _NARROWINGS if keep is None else [keep]:
            student = media_student(teacher, share, self.seed)
            scores = np.array([score(each, student(*each.inputs)) for each in self.judges])
            if not self._passes(scores, f"A student with {share:.0%} of the units") and not keep:
                break
            best = student
        return best

    def shrink(self, network: nn.Module, method: str, keep: float | None) -> nn.Module:
        """Take bites, each a share of what is left. One that does harm is undone and halved."""
        shop = Workshop(network, self.lessons, self.judges, self.seed)
        pruner, noun = METHODS[method](shop), "units" if method == "units" else "weights"
        stack = Stack(shop.body, shop.features)
        least = len(stack.layers) - 1 if method == "units" else 1
        goal = max(least, math.floor((keep or 0) * pruner.count()))
        bite, best = _FIRST_BITE, shop.flat()
        while bite >= _LEAST_BITE and (left := pruner.count()) > goal:
            count = min(math.ceil(bite * left), left - goal)
            pruner.remove(count)
            stack.drop_stranded(shop.features)
            shop.retrain()
            what = f"{pruner.count():,} {noun}"
            passed = self._passes(shop.scores(), what)
            if not passed and keep is None and (count == 1 or bite / 2 < _LEAST_BITE):
                shop.retrain(effort=3)
                passed = self._passes(shop.scores(), f"{what}, retrained for longer")
            if passed or keep is not None:
                best = shop.flat()
            else:
                shop.assign(best)
                bite = bite / 2 if count > 1 else 0
        whole = Stack(network, self.lessons[0])
        return whole.rebuilt() if len(whole.layers) > 1 else network

    def _passes(self, scores: NDArray, what: str) -> bool:
        passed = bool((scores >= self.floors).all())
        verdict = "" if passed else " (too low)"
        self.announce(f"{what}: {scores[0]:.4f} held out, {scores[1]:.4f} on the rest{verdict}")
        return passed


def _lessons(known: Subject, seed: int) -> tuple[Inputs, NDArray]:
    """A table model is imitated, on invented rows too. Any other retrains on the answers."""
    if known.fitted is None or not known.columns:
        return known.inputs, known.targets()
    total = min(_CELLS_TAUGHT // len(known.columns), _MOST_ROWS_TAUGHT, 20 * len(known))
    real = known.sample(_MOST_ROWS_TAUGHT * 2, seed)
    inputs = real.with_invented_rows(total, seed)
    return inputs, known.targets(known.outputs(inputs))


def _has_members(network: nn.Module) -> bool:
    return any(x.trainable and len(x.shape) > 2 for x in network.parameters().values())


def _detached(network: nn.Module, subject: Subject) -> nn.Module:
    """A copy that stands alone, as if saved and loaded."""
    specs = [(x.shape[1:], x.dtype) for x in subject.inputs]
    return SavedNetwork(*describe_network(network, specs))


def _size(network: nn.Module, held_out: Subject) -> Size:
    parameters = network.parameters().values()
    weights = sum(np.count_nonzero(each.value) for each in parameters if each.trainable)
    size = sum(each.value.nbytes for each in parameters)
    return Size(int(weights), size, score(held_out, network(*held_out.inputs)))
