"""Nested lists, tuples and dicts, taken apart into leaves and put together again."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any


def flatten(tree: Any) -> tuple[list[Any], Hashable]:
    """The leaves in order, and a hashable description of the nesting."""
    leaves: list[Any] = []
    return leaves, _describe(tree, leaves)


def _describe(tree: Any, leaves: list[Any]) -> Hashable:
    if isinstance(tree, dict):
        return dict, tuple([_describe(item, leaves) for item in tree.values()]), tuple(tree)
    if isinstance(tree, list | tuple):
        return type(tree), tuple([_describe(item, leaves) for item in tree]), None
    leaves.append(tree)
    return None


def unflatten(structure: Hashable, leaves: Iterable[Any]) -> Any:
    return _build(structure, iter(leaves))


def _build(structure: Any, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, children, keys = structure
    items = [_build(child, leaves) for child in children]
    if kind is dict:
        return dict(zip(keys, items, strict=True))
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves, structure = flatten(tree)
    return unflatten(structure, [function(leaf) for leaf in leaves])


def leaf_paths(tree: Any, prefix: str) -> list[str]:
    """How a user would write each leaf, such as `w['hidden'][0]`."""
    if not isinstance(tree, dict | list | tuple):
        return [prefix]
    items = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return [path for key, item in items for path in leaf_paths(item, f"{prefix}[{key!r}]")]
