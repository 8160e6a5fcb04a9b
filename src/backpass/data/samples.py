"""The small tables that scikit-learn ships, as `sample:NAME`."""

from dataclasses import replace

import polars as pl

from backpass.data.frames import from_polars
from backpass.data.table import Table
from backpass.data.wording import quote
from backpass.errors import DataError

SAMPLE_PREFIX = "sample:"
SAMPLE_TARGETS = {
    "iris": "species",
    "wine": "cultivar",
    "breast_cancer": "diagnosis",
    "digits": "digit",
    "diabetes": "progression",
}


def read_sample(name: str) -> Table:
    if name not in SAMPLE_TARGETS:
        raise DataError(f"There is no sample {quote(name)}. Choose {', '.join(SAMPLE_TARGETS)}.")
    from sklearn import datasets

    if name == "diabetes":
        sample = datasets.load_diabetes(scaled=False)
        answers = pl.Series(sample.target)
    else:
        sample = getattr(datasets, f"load_{name}")()
        answers = pl.Series(sample.target_names[sample.target])
    target = SAMPLE_TARGETS[name]
    frame = pl.from_numpy(sample.data, schema=list(map(str, sample.feature_names)), orient="row")
    table = from_polars(frame.with_columns(answers.alias(target)), SAMPLE_PREFIX + name)
    return replace(table, default_target=target)
