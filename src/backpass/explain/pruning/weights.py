"""Three ways to choose which single weights go. Each sets `count` of them to zero."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from backpass.errors import SettingError
from backpass.explain.anatomy import Anatomy, stand_in
from backpass.explain.pruning.workshop import Workshop
from backpass.graph.backward import backpropagate
from backpass.graph.tensor import NDArray

MOST_WEIGHTS_FOR_SURGEON = 2500
_ROWS_FOR_CURVATURE = 1024
_DAMPING = 1e-3


class Magnitude:
    """The smallest weights go. Biases are few and not on the weights' scale, so they stay."""

    def __init__(self, shop: Workshop) -> None:
        self.shop = shop

    def count(self) -> int:
        return int(np.count_nonzero(self.shop.flat()))

    def remove(self, count: int) -> None:
        flat = self.shop.flat()
        alive = np.flatnonzero(flat)
        flat[alive[np.argsort(self.saliency(flat, alive), kind="stable")[:count]]] = 0
        self.shop.assign(flat)

    def saliency(self, flat: NDArray, alive: NDArray) -> NDArray:
        arrays = [each.value for each in self.shop.weights]
        is_bias = np.repeat([x.ndim < 2 for x in arrays], [x.size for x in arrays])
        return np.where(is_bias[alive], np.inf, np.abs(flat[alive]))


class Damage(Magnitude):
    """Optimal Brain Damage (LeCun and others, 1990): the least w^2 * H_ww go.

    The Hessian H is taken to be the mean outer product of single rows' gradients.
    """

    def __init__(self, shop: Workshop) -> None:
        super().__init__(shop)
        anatomy, targets = Anatomy(shop.body, shop.features), stand_in(shop.targets)
        with anatomy.trace:
            cost = shop.loss(anatomy.output, targets).sum()
            gradients = backpropagate(cost, [anatomy.trace.stored(each) for each in shop.weights])
        self._gradient = anatomy.piece([*anatomy.inputs, targets], gradients)
        self._rows = np.random.default_rng(shop.seed).permutation(len(shop.targets))

    def row_gradients(self, alive: NDArray) -> Iterator[NDArray]:
        arrays = (*self.shop.features, self.shop.targets)
        for row in self._rows[:_ROWS_FOR_CURVATURE]:
            gradients = self._gradient(*(x[row : row + 1] for x in arrays))
            yield np.concatenate([x.ravel() for x in gradients])[alive].astype(np.float64)

    def saliency(self, flat: NDArray, alive: NDArray) -> NDArray:
        return np.asarray(flat[alive] ** 2 * sum(x * x for x in self.row_gradients(alive)))


class Surgeon(Damage):
    """Optimal Brain Surgeon (Hassibi and Stork, 1993): the least w^2 / inverse(H)_ww goes, and
    all the others move to make up for it."""

    def __init__(self, shop: Workshop) -> None:
        super().__init__(shop)
        if self.count() > MOST_WEIGHTS_FOR_SURGEON:
            raise SettingError(
                f"The surgeon takes at most {MOST_WEIGHTS_FOR_SURGEON:,} weights, and this network "
                f"has {self.count():,}. Remove units first, or use the method magnitude or damage."
            )

    def remove(self, count: int) -> None:
        flat = self.shop.flat()
        alive = np.flatnonzero(flat)
        gradients = np.array(list(self.row_gradients(alive)))
        flat[alive] = operate(flat[alive, None], gradients.T @ gradients, count)[:, 0]
        self.shop.assign(flat)


def operate(weights: NDArray, hessian: NDArray, count: int) -> NDArray:
    """Zero `count` rows of weights, one by one, moving the others so that the loss rises least."""
    scale = hessian.diagonal().mean() or 1
    inverse = np.linalg.inv(hessian / scale + _DAMPING * np.eye(len(hessian)))
    weights, left = weights.astype(np.float64), np.ones(len(weights), bool)
    for _ in range(count):
        rises = (weights[left] ** 2).sum(1) / inverse.diagonal()[left]
        chosen = np.flatnonzero(left)[rises.argmin()]
        response = inverse[:, chosen] / inverse[chosen, chosen]
        weights -= np.outer(response, weights[chosen])
        inverse -= np.outer(response, inverse[chosen])
        left[chosen] = False
    return np.where(left[:, None], weights, 0)
