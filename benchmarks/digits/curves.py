"""A learning curve against the clock, which stops while the test set is scored."""

import time
from collections.abc import Callable, Iterator

Curve = list[tuple[float, float]]
"""For each epoch, the seconds of training so far and the test accuracy."""


def follow(epochs: Iterator[Callable[[], float]]) -> Curve:
    """`epochs` trains for one epoch at a time, and after each gives a way to score the model."""
    curve: Curve = []
    spent, start = 0.0, time.perf_counter()
    for score in epochs:
        spent += time.perf_counter() - start
        curve.append((spent, score()))
        start = time.perf_counter()
    return curve


def seconds_to(accuracy: float, curve: Curve) -> float:
    return next((seconds for seconds, reached in curve if reached >= accuracy), float("inf"))
