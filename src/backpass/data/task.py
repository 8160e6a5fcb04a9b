"""Decide whether a target made of numbers names classes or measures something."""

import re

import numpy as np
import polars as pl

from backpass.data.infer import is_whole, name_words

CLASS_NAME = re.compile(
    r"(.* )?(class|label|digit|category|type|kind|species|variety|cluster|group|code|id|status)"
)
QUANTITY_NAME = re.compile(
    r"(.* )?(count|cnt|price|cost|amount|total|quantity|qty|age|score|rating|quality|sales|salary"
    r"|years|days|hours|minutes)( .*)?|(n|num|number|no) .+"
)
MOST_CODES = 30


def guess_task(name: str, values: pl.Series) -> tuple[str, str]:
    """`classes` or `numbers`, and the reason in a few words."""
    if not is_whole(values):
        return "numbers", "it has fractions"
    distinct, counts = np.unique(values.drop_nulls().to_numpy(), return_counts=True)
    if len(distinct) == 2:
        return "classes", "it has two values"
    # Some people call any target "label", prices included.
    most_classes = MOST_CODES if name_words(name) == "label" else 1000
    could_be_classes = counts.mean() >= 2 and len(distinct) <= most_classes
    if could_be_classes and CLASS_NAME.fullmatch(name_words(name)):
        return "classes", "its name suggests labels"
    if QUANTITY_NAME.fullmatch(name_words(name)):
        return "numbers", "its name suggests a quantity"
    if counts.mean() < 3:
        return "numbers", "its values seldom repeat"

    starts_like_codes = -1 <= distinct[0] <= 1 and distinct[-1] < 2 * len(distinct)
    tails_off = len(counts) >= 6 and counts[-2:].max() < counts.max() / 10
    tails_off = tails_off and bool(np.corrcoef(distinct, counts)[0, 1] < -0.5)
    is_balanced = counts.min() >= max(5, counts.max() / 1.5)
    if starts_like_codes and tails_off:
        return "numbers", "its whole numbers grow rare as they rise, like counts"
    if starts_like_codes and (len(distinct) <= MOST_CODES or is_balanced):
        return "classes", f"its values run from {distinct[0]:.0f} to {distinct[-1]:.0f}, like codes"
    if len(distinct) <= 4:
        return "classes", "it has few values"
    return "numbers", "its whole numbers lie on a scale"
