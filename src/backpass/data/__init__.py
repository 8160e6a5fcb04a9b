"""Read tables into arrays, and write predictions back out."""

from backpass.data.query import Query
from backpass.data.read import open_table, read_table
from backpass.data.schema import Encoded, Feature, Schema
from backpass.data.table import Table
from backpass.data.target import EncodedTarget, Target
from backpass.data.write import write_predictions

__all__ = [
    "Encoded",
    "EncodedTarget",
    "Feature",
    "Query",
    "Schema",
    "Table",
    "Target",
    "open_table",
    "read_table",
    "write_predictions",
]
