"""Finding the layers in a graph: products with weights, their sums, and what squashes those."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from backpass import nn
from backpass.explain.anatomy import VIEWS, Anatomy
from backpass.graph.tensor import NDArray, Tensor, resolve
from backpass.graph.trace import FLOAT64, as_tensor, evaluate_now
from backpass.nn.activations import ACTIVATIONS

OTHER = "other"
_PRODUCTS = ("contract", "call", "take")


@dataclass(frozen=True, eq=False)
class Term:
    """One use of a stored weight: `product` combines it with `source`."""

    product: Tensor
    source: Tensor
    weight: Tensor


@dataclass(frozen=True, eq=False)
class Layer:
    """`activation = function(weighted)`, where `weighted` sums the terms and the bias."""

    name: str
    terms: tuple[Term, ...]
    bias: Tensor | None
    weighted: Tensor
    activation: Tensor
    function: str
    unitwise: bool
    """Whether each unit's activation depends on its own weighted input alone."""


def find_layers(anatomy: Anatomy) -> list[Layer]:
    """Every layer, in the order of computation. One that is used again is numbered each time."""
    terms = {node: term for node in anatomy.nodes if (term := _as_term(anatomy, node))}
    varying = anatomy.after([*anatomy.inputs, *terms])
    members: dict[Tensor, list[Term]] = {}
    biases: dict[Tensor, Tensor] = {}
    for term in terms.values():
        weighted, bias = _whole_sum(anatomy, term.product, terms, varying)
        members.setdefault(weighted, []).append(term)
        if bias is not None:
            biases[weighted] = bias

    layers = []
    for weighted in (node for node in anatomy.nodes if node in members):
        activation = _activation(anatomy, weighted, terms, varying)
        path = anatomy.paths[members[weighted][0].weight]
        own = (tuple(members[weighted]), biases.get(weighted), weighted, activation)
        name = path.removesuffix(".weight")
        layers.append(Layer(name, *own, *_recognise(anatomy, weighted, activation)))
    return _numbered(layers)


def _stored_behind(anatomy: Anatomy, node: Tensor) -> Tensor | None:
    while node.op.name in VIEWS:
        node = node.inputs[0]
    return node if node in anatomy.paths and node.dtype.kind == "f" else None


def _as_term(anatomy: Anatomy, node: Tensor) -> Term | None:
    if node.op.name in _PRODUCTS and len(node.inputs) == 2:
        for operand, source in (node.inputs[::-1], node.inputs):
            weight = _stored_behind(anatomy, operand)
            if weight is not None and weight.ndim > 1:
                return Term(node, source, weight)
    return None


def _whole_sum(
    anatomy: Anatomy, product: Tensor, terms: dict[Tensor, Term], varying: set[Tensor]
) -> tuple[Tensor, Tensor | None]:
    """Follow a product through the additions of other terms and a bias."""
    node, weighted, bias = product, product, None
    while len(anatomy.users[node]) == 1:
        (user,) = anatomy.users[node]
        other = next((x for x in user.inputs if x is not node), node)
        if user.op.name == "pick":
            weighted = user
        elif user.op.name == "add":
            if bias is not None and other not in terms:
                break
            stored = _stored_behind(anatomy, other)
            weighted, bias = user, bias if stored is None else stored
        elif bias is not None or not _only_rearranges(user, other, varying):
            break
        node = user
    return weighted, bias


def _only_rearranges(node: Tensor, other: Tensor, varying: set[Tensor]) -> bool:
    rescales = node.op.name == "multiply" and other not in varying
    return rescales or node.op.name in ("reshape", "transpose")


def _activation(
    anatomy: Anatomy, weighted: Tensor, terms: dict[Tensor, Term], varying: set[Tensor]
) -> Tensor:
    """The last node of the same shape that follows from `weighted` alone, before any weights.

    An image may be pooled before it is squashed, and then only its channels stay the same.
    """
    region, last, pending = {weighted}, weighted, list(anatomy.users[weighted])
    pooled = weighted
    while pending:
        node = pending.pop()
        operands = [x for x in node.inputs if x in varying]
        ends = node in terms or (node.op.name == "cast" and node.inputs[0].dtype.kind == "f")
        if node in region or ends or not region.issuperset(operands):
            continue
        region.add(node)
        pending += anatomy.users[node]
        alike = (node.shape, node.dtype) == (weighted.shape, weighted.dtype)
        if alike and node.op.name not in VIEWS:
            last = node
        elif node.ndim == 4 and node.shape[-1] == weighted.shape[-1] and _squashes(node):
            pooled = node
    return pooled if last is weighted else last


def _squashes(node: Tensor) -> bool:
    return node.dtype.kind == "f" and (node.op.elementwise or node.op.name == "pick")


def _recognise(anatomy: Anatomy, weighted: Tensor, activation: Tensor) -> tuple[str, bool]:
    """The function's name, found by trying it, as a file keeps no names; and if it is unitwise."""
    if activation is weighted:
        return "linear", True
    if activation.shape != weighted.shape:
        return OTHER, False
    shape = resolve(weighted.shape, math.ceil(32 / math.prod(resolve(weighted.shape, 1))))
    probe = np.linspace(-5, 5, math.prod(shape), dtype=weighted.dtype).reshape(shape)
    (response,) = anatomy.evaluate([activation], {weighted: probe})
    for name, kind in ACTIVATIONS.items():
        if np.allclose(response, _respond(kind(), probe), atol=1e-5):
            return name, name != "softmax"
    probe.flat[0] = 1
    (changed,) = anatomy.evaluate([activation], {weighted: probe})
    return OTHER, np.array_equal(changed.flat[1:], response.flat[1:], equal_nan=True)


def _respond(layer: nn.Module, probe: NDArray) -> NDArray:
    return np.asarray(evaluate_now(lambda: layer.forward(as_tensor(probe)), FLOAT64))


def _numbered(layers: list[Layer]) -> list[Layer]:
    uses, seen = Counter(layer.name for layer in layers), Counter[str]()
    numbered = []
    for layer in layers:
        seen[layer.name] += 1
        suffix = f" (step {seen[layer.name]})" if uses[layer.name] > 1 else ""
        numbered.append(replace(layer, name=layer.name + suffix))
    return numbered
