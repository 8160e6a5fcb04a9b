"""Growing a short list of rules, in which the first that fits a row decides.

Each round a tree proposes regions where another answer would do better than the list does. The
best are stripped of idle conditions, and one goes to the top of the list.
"""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from backpass.explain.levels import Levels
from backpass.explain.rule_tree import Tree
from backpass.graph.tensor import NDArray

_LEAVES = 48
_PROPOSALS_SIMPLIFIED = 12
_WORTH_A_RULE = 0.003
_WORTH_A_CONDITION = 0.004
"""Both are shares of the loss of the best single answer."""

Region = dict[int, NDArray]
"""For some features, by position, which of their levels are allowed."""


@dataclass
class Draft:
    region: Region
    answer: int


def covered(region: Region, levels: Sequence[NDArray]) -> NDArray:
    inside = np.ones(len(levels[0]), bool)
    for feature, allowed in region.items():
        inside &= allowed.take(levels[feature])
    return inside


def deciders(regions: Sequence[Region], levels: Sequence[NDArray]) -> NDArray:
    """For each row, the first region that holds it. The last must hold all."""
    first = np.empty(len(levels[0]), int)
    for at in reversed(range(len(regions))):
        first[covered(regions[at], levels)] = at
    return first


class Search:
    """`losses` is (rows, answers): what it costs to give a row each of the possible answers."""

    def __init__(
        self, features: Sequence[Levels], levels: Sequence[NDArray], losses: NDArray
    ) -> None:
        self._levels, self._losses = [x.astype(np.intp) for x in levels], losses
        self._orders = [
            (at, np.unique(order, return_inverse=True)[1])
            for at, feature in enumerate(features)
            for order in feature.orders(levels[at], losses)
        ]
        """Features, each with one way to rank its levels."""
        self._tree = Tree([ranks[levels[at]] for at, ranks in self._orders])
        totals = losses.sum(0, np.float64)
        self._rules = [Draft({}, int(totals.argmin()))]
        self._unit = float(totals.min())

    def run(self, most: int) -> list[Draft]:
        """At most this many rules, of which the last has no conditions."""
        for _ in range(2 * most):
            if len(self._rules) >= most:
                break
            gains = self._row_losses(self._rules)[:, None] - self._losses
            tried = [self._stripped(each, gains) for each in self._proposals(gains)]
            worth, best = max(tried, key=lambda pair: pair[0], default=(0.0, None))
            if best is None or worth <= _WORTH_A_RULE * self._unit:
                break
            self._rules.insert(0, best)
            self._drop_idle_rules()
        self._drop_idle_conditions()
        self._drop_idle_rules()
        return self._rules

    def _row_losses(self, rules: Sequence[Draft]) -> NDArray:
        first = deciders([rule.region for rule in rules], self._levels)
        answers = np.array([rule.answer for rule in rules])[first]
        return np.asarray(self._losses[np.arange(len(first)), answers])

    def _loss(self, rules: Sequence[Draft]) -> float:
        return float(self._row_losses(rules).sum(dtype=np.float64))

    def _proposals(self, gains: NDArray) -> list[Draft]:
        regions: list[Region] = [{}]
        proposals = []
        # Fitted to the gains alone, a tree would spend its leaves on where a change does harm.
        for branch in self._tree.grow(np.maximum(gains, 0), _LEAVES):
            (feature, ranks), before = self._orders[branch.column], regions[branch.parent]
            allowed = ((ranks <= branch.rank) == branch.is_below) & before.get(feature, True)
            regions.append({**before, feature: allowed})
            totals = np.ones(len(branch.rows), gains.dtype) @ gains.take(branch.rows, 0)
            proposals.append((totals.max(), Draft(regions[-1], int(totals.argmax()))))
        best = heapq.nlargest(_PROPOSALS_SIMPLIFIED, proposals, key=lambda pair: pair[0])
        return [draft for gain, draft in best if gain > 0]

    def _stripped(self, rule: Draft, gains: NDArray) -> tuple[float, Draft]:
        """The rule with each condition dropped or moved while that pays, and what it is worth."""
        gain, price = gains[:, rule.answer].copy(), _WORTH_A_CONDITION * self._unit
        region = dict(rule.region)
        while len(region) > 1:
            others = {at: _without(region, at) for at in region}
            totals = {at: float(gain @ covered(rest, self._levels)) for at, rest in others.items()}
            idlest = max(totals, key=totals.__getitem__)
            if totals[idlest] < gain @ covered(region, self._levels) - price:
                break
            region = others[idlest]
        for feature in region:
            inside = covered(_without(region, feature), self._levels)
            by_level = np.bincount(self._levels[feature], gain * inside, len(region[feature]))
            region[feature] = self._best_cut(feature, region[feature], by_level, price)
        worth = float(gain @ covered(region, self._levels)) - price * (len(region) - 1)
        return worth, Draft(region, rule.answer)

    def _best_cut(self, feature: int, allowed: NDArray, gains: NDArray, price: float) -> NDArray:
        """A single cut of the feature's levels, unless what is allowed now is clearly better."""
        below = [x[None] <= np.unique(x)[:-1, None] for at, x in self._orders if at == feature]
        cuts = np.concatenate([*below, *(~each for each in below)])
        totals = cuts @ gains
        return cuts[totals.argmax()] if totals.max() > allowed @ gains - price / 2 else allowed

    def _drop_idle_rules(self) -> None:
        loss = self._loss(self._rules)
        for at in reversed(range(len(self._rules) - 1)):
            rest = self._rules[:at] + self._rules[at + 1 :]
            if (without := self._loss(rest)) <= loss + _WORTH_A_RULE * self._unit:
                self._rules, loss = rest, without

    def _drop_idle_conditions(self) -> None:
        """Rules that came later may have made an earlier one's conditions needless."""
        loss = self._loss(self._rules)
        for rule in self._rules:
            for feature in list(rule.region):
                whole, rule.region = rule.region, _without(rule.region, feature)
                without = self._loss(self._rules)
                if rule.region and without <= loss + _WORTH_A_CONDITION * self._unit / 2:
                    loss = without
                else:
                    rule.region = whole


def _without(region: Region, feature: int) -> Region:
    return {at: allowed for at, allowed in region.items() if at != feature}
