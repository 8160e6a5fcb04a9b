"""See inside a network: its deltas, its health, what its inputs do, and which weights matter."""

import importlib
from typing import TYPE_CHECKING, Any

from backpass.explain.checkup import Health, health
from backpass.explain.diagram import Paths, paths
from backpass.explain.maps import Saliency, saliency
from backpass.explain.pruning.search import Pruned, prune
from backpass.explain.sensitivity import Attribution, gradients, integrated_gradients, permutation
from backpass.explain.step import Step, trace

if TYPE_CHECKING:
    from backpass.explain.curves import Curve, response_curve
    from backpass.explain.pages.report import report
    from backpass.explain.pages.walk import show
    from backpass.explain.rule_list import Rules, rules

# These need Polars, or the libraries of the `explain` extra.
_LAZY = {
    "Curve": "curves",
    "Rules": "rule_list",
    "report": "pages.report",
    "response_curve": "curves",
    "rules": "rule_list",
    "show": "pages.walk",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)


__all__ = [
    "Attribution",
    "Curve",
    "Health",
    "Paths",
    "Pruned",
    "Rules",
    "Saliency",
    "Step",
    "gradients",
    "health",
    "integrated_gradients",
    "paths",
    "permutation",
    "prune",
    "report",
    "response_curve",
    "rules",
    "saliency",
    "show",
    "trace",
]
