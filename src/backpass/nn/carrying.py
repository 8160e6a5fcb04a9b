"""The states that recurrent layers hand from one training step to the next."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Self

from backpass.graph.elementwise import where
from backpass.graph.indexing import iota, scatter_add, take
from backpass.graph.primitive import placeholder
from backpass.graph.tensor import Array, DType, Tensor

_active: ContextVar[Carry | None] = ContextVar("carry", default=None)


def active_carry() -> Carry | None:
    return _active.get()


class Carry:
    """While one is active, each row of the batch starts where that row of the last batch ended.

    Rows for which `continues` is false start from zeros. A stored state is an input of the step,
    so no delta flows into it: that is the truncation.
    """

    def __init__(self, continues: Array, capacity: int) -> None:
        self._continues, self._capacity = continues, capacity
        self._places = iota(continues.shape, 0)
        self.following: dict[Tensor, Tensor] = {}
        """Each stored state, and its value for the next step."""

    def __enter__(self) -> Self:
        self._token = _active.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _active.reset(self._token)

    def store(self, units: int, dtype: DType) -> Tensor:
        return placeholder((self._capacity, units), dtype)

    def read(self, store: Tensor) -> Array:
        return where(self._continues[:, None], take(store, self._places), 0)

    def write(self, store: Tensor, state: Array) -> None:
        self.following[store] = scatter_add(state, self._places, self._capacity)
