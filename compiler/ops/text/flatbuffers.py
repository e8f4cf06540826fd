"""Reads the fields of a flatbuffer by their numbers, and checks every offset."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....protos.dtypes import Array
from ....protos.errors import InvalidArgumentError


def require(condition: object, fault: str, what: str) -> None:
    if not condition:
        raise InvalidArgumentError(f"{what} is damaged: {fault}; export the model again")


class Table:
    """The one that the offset at `place` leads to. `what` names the buffer in errors."""

    def __init__(self, data: bytes, what: str, place: int = 0) -> None:
        self._data, self.what = data, what
        place += self._items(place, "<u4").item()
        start = place - self._items(place, "<i4").item()
        offsets = self._items(start, "<u2", self._items(start, "<u2").item() // 2)[2:].tolist()
        self._places = {number: place + offset for number, offset in enumerate(offsets) if offset}

    def _items(self, place: int, dtype: str, count: int = 1) -> Array:
        fits = 0 <= place <= len(self._data) - count * np.dtype(dtype).itemsize
        require(fits, "a field lies outside its flatbuffer", self.what)
        return np.frombuffer(self._data, dtype, count, place)

    def _vector_at(self, place: int, dtype: str) -> tuple[Array, int]:
        """With where its items start."""
        start = place + self._items(place, "<u4").item() + 4
        return self._items(start, dtype, self._items(start - 4, "<u4").item()), start

    def scalar(self, number: int, dtype: str = "<i4", default: int = 0) -> Any:
        return self._items(place, dtype).item() if (place := self._places.get(number)) else default

    def vector(self, number: int, dtype: str) -> Array:
        place = self._places.get(number)
        return self._vector_at(place, dtype)[0] if place else np.zeros(0, dtype)

    def string(self, number: int) -> bytes:
        return self.vector(number, "u1").tobytes()

    def strings(self, number: int) -> list[bytes]:
        require(number in self._places, "it has no vocabulary", self.what)
        offsets, start = self._vector_at(self._places[number], "<u4")
        found = [self._vector_at(start + 4 * k, "u1")[0] for k in range(len(offsets))]
        require(sum(map(len, found)) <= len(self._data), "its strings overlap", self.what)
        return [each.tobytes() for each in found]

    def inner_vector(self, number: int, dtype: str) -> Array:
        """The first field of a table in this one."""
        place = self._places.get(number)
        return Table(self._data, self.what, place).vector(0, dtype) if place else np.zeros(0, dtype)
