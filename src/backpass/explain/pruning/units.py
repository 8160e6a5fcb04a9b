"""Removing whole hidden units, and rebuilding the layers without them."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

from backpass import nn
from backpass.explain.anatomy import Anatomy
from backpass.explain.layers import OTHER, Layer, find_layers
from backpass.explain.pruning.weights import operate
from backpass.explain.pruning.workshop import Chain, Workshop
from backpass.explain.subject import Inputs
from backpass.graph.graph import topological_order
from backpass.graph.parameter import Parameter
from backpass.graph.tensor import NDArray
from backpass.nn.activations import ACTIVATIONS

_ROWS_MEASURED = 2048


@dataclass(frozen=True)
class _Dense:
    layer: Layer
    weight: Parameter
    bias: Parameter | None


class Stack:
    """The run of plain dense layers that ends a network. It may be empty."""

    def __init__(self, network: nn.Module, examples: Inputs) -> None:
        self.anatomy = anatomy = Anatomy(network, examples)
        self.layers: list[_Dense] = []
        for layer in reversed(find_layers(anatomy)):
            if not (self._is_plain(layer) and self._feeds_only_the_stack(layer)):
                break
            bias = None if layer.bias is None else anatomy.parameters[layer.bias]
            self.layers.insert(0, _Dense(layer, anatomy.parameters[layer.terms[0].weight], bias))

    def _is_plain(self, layer: Layer) -> bool:
        term, z = layer.terms[0], layer.weighted
        stored = [term.weight] if layer.bias is None else [term.weight, layer.bias]
        return (
            len(layer.terms) == 1
            and term.product.inputs[1] is term.weight
            and term.product.attrs.get("subscripts") == "ij,jk->ik"
            and (z is term.product if layer.bias is None else term.product in set(z.inputs))
            and (layer.bias is None or layer.bias.shape == z.shape[1:])
            and all(len(self.anatomy.users[x]) == 1 for x in stored)
            and all(self.anatomy.parameters[x].trainable for x in stored)
        )

    def _feeds_only_the_stack(self, layer: Layer) -> bool:
        if self.layers:
            source = self.layers[0].layer.terms[0].source
            if source is not layer.activation or layer.function in (OTHER, "softmax"):
                return False
        # Nothing may go round the layer, as a skip connection does.
        behind = topological_order([self.anatomy.output], stop=[layer.terms[0].product])
        return set(behind).isdisjoint(self.anatomy.inputs)

    def widths(self) -> list[int]:
        return [int(self.alive(at).sum()) for at in range(len(self.layers) - 1)]

    def alive(self, at: int) -> NDArray:
        """Which units of a hidden layer have a way out."""
        return np.asarray(self.layers[at + 1].weight.value.any(1))

    def drop_stranded(self, inputs: Inputs) -> None:
        """Zero the weights of units that have no way out, or that have no way in."""
        activations = self.activations(inputs)
        for at in range(len(self.layers) - 1):
            constant = np.count_nonzero(self.layers[at].weight.value, axis=0) == 0
            if self.layers[at + 1].bias is not None:
                self.silence(at, constant, activations[at].mean(0))
        for at in reversed(range(len(self.layers) - 1)):
            self.silence(at, ~self.alive(at), activations[at].mean(0))

    def activations(self, inputs: Inputs) -> list[NDArray]:
        rows = slice(None, None, -(-len(inputs[0]) // _ROWS_MEASURED))
        given = {node: x[rows] for node, x in zip(self.anatomy.inputs, inputs, strict=True)}
        return self.anatomy.evaluate([each.layer.activation for each in self.layers[:-1]], given)

    def silence(self, at: int, units: NDArray, means: NDArray) -> None:
        """Cut units out. The next layer's bias takes over what they gave on average."""
        own, following = self.layers[at : at + 2]
        if following.bias is not None:
            following.bias.assign(
                following.bias.value + means[units] @ following.weight.value[units]
            )
        following.weight.assign(np.where(units[:, None], 0, following.weight.value))
        own.weight.assign(np.where(units, 0, own.weight.value))
        if own.bias is not None:
            own.bias.assign(np.where(units, 0, own.bias.value))

    def rebuilt(self) -> nn.Module:
        """The same function, in layers that have only the units that are alive."""
        hidden = [self.alive(at) for at in range(len(self.layers) - 1)]
        hidden = [each if each.any() else np.arange(len(each)) == 0 for each in hidden]
        layers: list[nn.Module] = []
        masks: list[NDArray | slice] = [slice(None), *hidden, slice(None)]
        kept = itertools.pairwise(masks)
        for each, (inputs, outputs) in zip(self.layers, kept, strict=True):
            weight = each.weight.value[inputs][:, outputs]
            dense = nn.Dense(*weight.shape, bias=each.bias is not None, dtype=weight.dtype)
            dense.weight = weight
            if each.bias is not None:
                dense.bias = each.bias.value[outputs]
            layers.append(dense)
            if each is not self.layers[-1]:
                layers.append(ACTIVATIONS[each.layer.function]())
        anatomy, first, last = self.anatomy, self.layers[0].layer, self.layers[-1].layer
        front = anatomy.piece(anatomy.inputs, [first.terms[0].source])
        return Chain(
            front, nn.Sequential(*layers), anatomy.piece([last.weighted], [anatomy.output])
        )


class Units:
    """The units go that the others can best stand in for, and the others then do so."""

    def __init__(self, shop: Workshop) -> None:
        self._stack, self._features = Stack(shop.body, shop.features), shop.features

    def count(self) -> int:
        return sum(self._stack.widths())

    def remove(self, count: int) -> None:
        stack, widths = self._stack, np.array(self._stack.widths())
        goals = widths.copy()
        for _ in range(count):
            goals[(goals / np.sqrt(widths) * (goals > 1)).argmax()] -= 1
        for at, (width, goal) in enumerate(zip(widths, goals.clip(1), strict=True)):
            if goal < width:
                self._thin(at, stack.activations(self._features)[at], width - goal)

    def _thin(self, at: int, activations: NDArray, count: int) -> None:
        """This is the surgeon's rule, for the next layer's weighted input and a unit at a time."""
        following, alive = self._stack.layers[at + 1], np.flatnonzero(self._stack.alive(at))
        means = activations.mean(0, np.float64) * (following.bias is not None)
        centred = (activations - means)[:, alive]
        before = following.weight.value
        after = np.zeros_like(before)
        after[alive] = operate(before[alive], centred.T @ centred, count)
        if following.bias is not None:
            following.bias.assign(following.bias.value + means @ (before - after))
        following.weight.assign(after)
        self._stack.silence(at, ~self._stack.alive(at), means)


def hidden_widths(network: nn.Module, examples: Inputs) -> list[int]:
    """The last axis of each trainable layer's weight, but for the last layer's."""
    anatomy = Anatomy(network, examples)
    weights = [anatomy.parameters[layer.terms[0].weight] for layer in find_layers(anatomy)]
    return [each.shape[-1] for each in weights if each.trainable][:-1]
