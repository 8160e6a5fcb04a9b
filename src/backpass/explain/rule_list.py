"""If-then rules that imitate a model, in the names and units of the user's columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from backpass.data.wording import quote, quote_all
from backpass.errors import SettingError
from backpass.explain.levels import Levels, levels_of
from backpass.explain.rule_search import Region, Search, deciders
from backpass.explain.subject import Subject, subject_of
from backpass.explain.tables import Rows, Tabular
from backpass.graph.tensor import NDArray
from backpass.printing import visible
from backpass.settings import check_count

_USUAL_RULES = 20
_ROWS_ASKED = 30_000
_CELLS_ASKED = 500_000
_MOST_ANSWERS = 64
_VALUES_TRIED = 8


@dataclass(frozen=True)
class Rule:
    """
    Attributes:
        text: The conditions in words. The last rule has none, and says "otherwise".
        conditions: Each has `column` and `text`, and `in`, `not_in`, `above`, `at_most` or `empty`.
        coverage: The share of held-out rows that this rule decides.
        fidelity: On those rows, the share where the model agrees; None for numbers or no rows.
    """

    text: str
    conditions: list[dict[str, Any]]
    prediction: Any
    coverage: float
    fidelity: float | None

    @property
    def answer(self) -> str:
        """The prediction as text."""
        text = str(self.prediction)
        return text.removesuffix(".0") if isinstance(self.prediction, float) else text

    @property
    def support(self) -> str:
        agreed = "" if self.fidelity is None else f", fidelity {self.fidelity:.1%}"
        return f"coverage {self.coverage:.1%}{agreed}"


@dataclass(frozen=True, repr=False)
class Rules(Tabular):
    """The first rule that fits a row gives its answer.

    Attributes:
        fidelity: On held-out rows, the share where rules and model agree; for numbers, the share
            of the variance of the model's answers that the rules account for.
        rows: How many rows were held out.
    """

    target: str
    task: str
    rules: list[Rule]
    fidelity: float
    rows: int
    _model: Any = field(compare=False)
    _features: list[Levels] = field(compare=False)
    _regions: list[Region] = field(compare=False)

    def predict(self, data: Any) -> NDArray:
        """What the rules say of each row."""
        inputs = subject_of(self._model, data).inputs
        first = deciders(self._regions, [feature.of(inputs) for feature in self._features])
        return np.asarray(np.array([rule.prediction for rule in self.rules])[first])

    def to_json(self) -> dict[str, Any]:
        facts = {name: getattr(self, name) for name in ("target", "task", "fidelity", "rows")}
        return {**facts, "rules": [asdict(rule) for rule in self.rules]}

    def table(self) -> tuple[Sequence[str], Rows]:
        rows = [[rule.text, rule.answer, rule.support] for rule in self.rules]
        return ["if", f"then {self.target} is", ""], rows

    def __repr__(self) -> str:
        lines = ["The first rule that fits a row decides."]
        for number, rule in enumerate(self.rules, 1):
            lines.append("")
            for at, condition in enumerate(rule.conditions):
                lines.append(f"{'    and' if at else f'{number:2}.  if'} {condition['text']}")
            lead = "   then" if rule.conditions else f"{number:2}. otherwise"
            name = "" if self.target.isdecimal() else f"{self.target} = "
            lines.append(f"{lead} {name}{rule.answer}   ({rule.support})")
        return "\n".join(map(visible, [*lines, "", *self.remarks()]))

    def remarks(self) -> list[str]:
        rows = f"{self.rows:,} held-out rows"
        if self.task == "classes":
            return [f"Fidelity: the rules agree with the model on {self.fidelity:.1%} of {rows}."]
        return [f"Fidelity: R2 of the rules against the model is {self.fidelity:.3f} on {rows}."]


def rules(
    model: Any, data: Any, *, max_rules: int | None = None, target: Any = None, seed: int = 0
) -> Rules:
    """Find a few rules that give the model's answers. The data needs no answers of its own.

    A quarter of the rows is held out. The rest, and mixtures of them, are put to the model.

    Args:
        max_rules: The last, "otherwise", counts too. By default 20, or twice the classes.
        target: Which of several targets; by default the first. For a network, the position of an
            output to treat as a number; by default the rules give the largest output's position.
    """
    subject = subject_of(model, data)
    subject.need_columns("Rules")
    known, held_out = subject.split(seed)
    features = levels_of(known)
    if not features:
        raise SettingError("Rules need a column of numbers, categories or dates.")
    count = min(max(_CELLS_ASKED // len(features), 4000), _ROWS_ASKED)
    asked = known.sample(count, seed).with_invented_rows(count, seed)
    name, labels, said = _answers(subject, subject.outputs(asked), target)
    usual = max(_USUAL_RULES, 0 if labels is None else 2 * len(labels))
    most = check_count("max_rules", usual if max_rules is None else max_rules)

    levels = [feature.of(asked) for feature in features]
    options, losses = _options(said, labels is not None)
    drafts = Search(features, levels, losses).run(most)
    worded = [
        {at: features[at].describe(x) for at, x in sorted(each.region.items())} for each in drafts
    ]
    regions = [{at: allowed for at, (allowed, _, _) in each.items()} for each in worded]
    answers = options[[draft.answer for draft in drafts]]
    if labels is None:
        answers = _rounded_means(said, deciders(regions, levels), answers)

    truth = _answers(subject, held_out.outputs(), target)[2]
    first = deciders(regions, [feature.of(held_out.inputs) for feature in features])
    found = []
    for at, conditions in enumerate(worded):
        own = truth[first == at]
        found.append(
            Rule(
                " and ".join(words for _, words, _ in conditions.values()) or "otherwise",
                [
                    {"column": features[x].name, "text": words, **facts}
                    for x, (_, words, facts) in conditions.items()
                ],
                answers[at].item() if labels is None else labels[answers[at]],
                len(own) / len(truth),
                float((own == answers[at]).mean()) if labels is not None and len(own) else None,
            )
        )
    task = "numbers" if labels is None else "classes"
    fidelity = _fidelity(truth, answers[first], task)
    owner = subject.fitted or subject.network
    return Rules(name, task, found, fidelity, len(truth), owner, features, regions)


def _answers(
    subject: Subject, outputs: NDArray, target: Any
) -> tuple[str, list[Any] | None, NDArray]:
    """The target's name, its labels if it has any, and each row's class number or number."""
    flat = outputs.reshape(len(outputs), -1)
    if subject.fitted is None and target is None and flat.shape[1] > 1:
        return "class", list(range(flat.shape[1])), flat.argmax(1)
    fitted = subject.fitted
    names: list[Any] = list(range(flat.shape[1]) if fitted is None else fitted.target.names)
    if target is not None and target not in names:
        raise SettingError(f"There is no target {quote(target)}, only {quote_all(names)}.")
    at = 0 if target is None else names.index(target)
    if fitted is not None and fitted.task == "classes":
        return names[at], fitted.target.classes[at].tolist(), outputs[:, at].argmax(1)
    return str(names[at]) if fitted else f"output {at}", None, flat[:, at].astype(np.float64)


def _options(said: NDArray, are_classes: bool) -> tuple[NDArray, NDArray]:
    """The answers that a rule may give, and the loss of each on each row."""
    if are_classes:
        classes, counts = np.unique(said, return_counts=True)
        options = np.sort(classes[np.argsort(-counts, kind="stable")[:_MOST_ANSWERS]])
        return options, (said[:, None] != options).astype(np.float32)
    options = np.linspace(np.quantile(said, 0.03), np.quantile(said, 0.97), _VALUES_TRIED)
    return options, (((said[:, None] - options) / (said.std() or 1)) ** 2).astype(np.float32)


def _rounded_means(said: NDArray, first: NDArray, fallback: NDArray) -> NDArray:
    counts = np.bincount(first, minlength=len(fallback))
    means = np.where(counts, np.bincount(first, said, len(fallback)) / counts.clip(1), fallback)
    decimals = 2 - int(np.floor(np.log10(said.std() or abs(said[0]) * 1e-3 or 1)))
    return np.array([round(mean, decimals) for mean in means.tolist()])


def _fidelity(truth: NDArray, given: NDArray, task: str) -> float:
    if task == "classes":
        return float((truth == given).mean())
    if np.ptp(truth) == 0:
        return float(np.allclose(truth, given, rtol=1e-4))
    return float(1 - ((truth - given) ** 2).mean() / truth.var())
