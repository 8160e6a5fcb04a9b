"""The form in which a network is given its data."""

from __future__ import annotations

from typing import Any

import numpy as np

from backpass.graph.elementwise import astype
from backpass.graph.tensor import DType, NDArray, Tensor
from backpass.graph.trace import INT32, INT64, as_array

InputSpec = tuple[tuple[int, ...], DType]
"""The shape of one sample of an input, and its dtype."""


def as_network_array(values: Any, float_dtype: DType) -> NDArray:
    """Data as a network is given it: floats in the network's own precision."""
    array = np.asarray(values)
    if isinstance(values, np.ndarray) and hasattr(values, "mask") and values.mask.any():
        array = np.where(values.mask, np.nan, array)  # What lies under a mask is no data.
    if array.dtype.kind == "f" or array.dtype == object:
        try:
            with np.errstate(over="ignore"):
                return np.asarray(array, float_dtype, order="C")
        except (TypeError, ValueError):
            pass  # The next line names the problem.
    return as_array(array)


def as_network_input(x: Tensor, float_dtype: DType) -> Tensor:
    """Bytes and booleans become floats, lest they overflow. Wider integers may be indices."""
    return x if x.dtype in (INT32, INT64) else astype(x, float_dtype)
