"""Read tables into arrays, and write predictions back out."""

from backpass.data.read import read_table
from backpass.data.schema import Encoded, Feature, Schema
from backpass.data.table import Table
from backpass.data.target import EncodedTarget, Target
from backpass.data.write import write_predictions

__all__ = [
    "Encoded",
    "EncodedTarget",
    "Feature",
    "Schema",
    "Table",
    "Target",
    "read_table",
    "write_predictions",
]
