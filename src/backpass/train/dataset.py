"""Arrays to train on, checked before any native code sees them."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from backpass.compiler.cpu.runtime import MOST_ROWS
from backpass.errors import DataError, ShapeError
from backpass.graph.tensor import DType, NDArray, Tensor
from backpass.nn.carrying import Carry
from backpass.nn.inputs import as_network_array
from backpass.train.order import Shuffle, row_order
from backpass.train.padding import gaps_are_padding

_ELEMENTS_CHECKED_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class Dataset:
    """A network's inputs, then its targets, then perhaps weights, all with one row a sample."""

    arrays: tuple[NDArray, ...]
    names: tuple[str, ...]
    inputs: int
    weighted: bool

    @staticmethod
    def of(
        x: Any, y: Any, sample_weight: Any, dtype: DType, label: str = "", is_part: bool = False
    ) -> Dataset:
        """`x` and `y` are each an array, or a tuple of arrays. `label` starts their names.

        A part of a larger whole may have no rows, and its weights are left on their own scale.
        """
        inputs, targets = _named(x, f"{label}x"), _named(y, f"{label}y")
        named = {**inputs, **targets, **_named(sample_weight, f"{label}sample_weight")}
        arrays = [_as_rows(values, name, dtype, is_part) for name, values in named.items()]
        if not inputs:
            raise DataError(f"{label}x is missing.")
        for name, array in zip(named, arrays, strict=True):
            if len(array) != len(arrays[0]):
                raise ShapeError(
                    f"{next(iter(named))} has {len(arrays[0])} rows, but {name} has {len(array)}. "
                    "Each must have one row for each sample."
                )
        if sample_weight is not None:
            arrays[-1] = normalised_weights(arrays[-1], dtype, 1.0 if is_part else None)
        return Dataset(tuple(arrays), tuple(named), len(inputs), sample_weight is not None)

    def __len__(self) -> int:
        return len(self.arrays[0])

    @property
    def kind(self) -> Hashable:
        """What compiled code depends on: everything but the values and the row count."""
        return self.inputs, self.weighted, *[(x.shape[1:], x.dtype) for x in self.arrays]

    @property
    def samples(self) -> int:
        """What an epoch's summed loss is divided by."""
        return len(self)

    @property
    def order_shape(self) -> tuple[int, ...]:
        """The shape of each entry of `order`. Here, that is one row number."""
        return ()

    def order(self, shuffle: Shuffle, batch: int, seed: int, first: int, epochs: int) -> NDArray:
        """An entry for each row of `epochs` epochs, from epoch `first` on."""
        return row_order(batch < len(self) and shuffle, len(self), seed, first, epochs)

    def rows_in(self, order: Any) -> Sequence[Any]:
        """For each array, the rows that these entries of `order` take from it."""
        return [order] * len(self.arrays)

    def carry(self, order: Tensor, capacity: int) -> Carry | None:
        """How recurrent states pass from batch to batch, if they do."""
        return None

    def gather(self, order: NDArray) -> Dataset:
        """The rows that a step would see for these entries of `order`."""
        arrays = [array[rows] for array, rows in zip(self.arrays, self.rows_in(order), strict=True)]
        return Dataset(tuple(arrays), self.names, self.inputs, self.weighted)

    def take(self, rows: NDArray) -> Dataset:
        arrays = [array[rows] for array in self.arrays]
        if self.weighted:
            arrays[-1] = normalised_weights(arrays[-1], arrays[-1].dtype)
        return Dataset(tuple(arrays), self.names, self.inputs, self.weighted)

    def check_finite(self, except_for: Sequence[weakref.ref[NDArray]] = ()) -> None:
        for name, array in zip(self.names, self.arrays, strict=True):
            if array.dtype.kind == "f" and not any(array is known() for known in except_for):
                _check_finite(array, name, self.arrays[: self.inputs])


def _named(values: Any, name: str) -> dict[str, Any]:
    if isinstance(values, Iterable) and not (
        isinstance(values, Sequence) or hasattr(values, "__array__")
    ):
        raise DataError(
            f"{name} is a {type(values).__name__}, but must be a dense array with a row for each "
            "sample. Give several arrays as a tuple, and a stream of batches to train_chunks."
        )
    if isinstance(values, tuple) and all(hasattr(each, "shape") and each.shape for each in values):
        return {f"{name}[{position}]": each for position, each in enumerate(values)}
    return {} if values is None else {name: values}


def _as_rows(values: Any, name: str, dtype: DType, may_be_empty: bool) -> NDArray:
    try:
        array = as_network_array(values, dtype)
    except DataError as error:
        raise DataError(
            f"{name} must hold numbers. {error} Number the labels with np.unique(y, "
            "return_inverse=True), or use bp.Classifier, which takes text."
        ) from None
    except ValueError:
        raise ShapeError(f"The rows of {name} are not all the same length.") from None
    if not array.ndim or not (array.size or (may_be_empty and not len(array))):
        raise DataError(f"{name} has shape {array.shape}, so there is nothing to learn from.")
    if len(array) > MOST_ROWS:
        raise DataError(f"{name} has {len(array):,} rows. The limit for one call is {MOST_ROWS:,}.")
    return array


def normalised_weights(weights: NDArray, dtype: DType, mean: float | None = None) -> NDArray:
    """Weights with a mean of 1, so that they matter in any batch size and leave the rate alone."""
    if weights.ndim != 1:
        raise ShapeError(f"sample_weight must be one number a row, not shape {weights.shape}.")
    mean = weights.mean(dtype=np.float64) if mean is None else mean
    if not (weights.min(initial=0) >= 0 and 0 < mean < np.inf):
        raise DataError("Each sample_weight must be finite and not negative, and not all be zero.")
    return (weights / mean).astype(dtype)


def _check_finite(array: NDArray, name: str, inputs: Sequence[NDArray]) -> None:
    flat = array.reshape(-1)
    for start in range(0, flat.size, _ELEMENTS_CHECKED_AT_ONCE):
        finite = np.isfinite(flat[start : start + _ELEMENTS_CHECKED_AT_ONCE])
        if not finite.all():
            if gaps_are_padding(array, inputs):
                return
            index = np.unravel_index(start + np.argmin(finite), array.shape)
            what = "NaN" if np.isnan(array[index]) else f"infinite, or too large for {array.dtype}"
            raise DataError(
                f"{name}[{', '.join(map(str, index))}] is {what}. Fill in or drop such values, or "
                "use bp.Classifier or bp.Regressor, which handle gaps."
            )
