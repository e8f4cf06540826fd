"""One variable of a session, in native memory."""

from __future__ import annotations

import ctypes
import math
import weakref
from typing import Any

import numpy as np

from ...compiler.native import abi, handles
from ...compiler.native.interface import Packing
from ...compiler.native.system import ALIGNMENT
from ...protos import tensors
from ...protos.dtypes import Array, DType
from ...protos.errors import ResourceExhaustedError
from . import native

MIN_ADOPTED_BYTES = 1 << 16


class Cell:
    """Its memory is freed with this object. All methods need its store's lock on layouts.

    Until code is loaded that uses the cell's own memory, only Python can change the value. Python
    then packs the panels that code reads, and they stand in for that memory. Once the cell is
    pinned, a run packs them again whenever the version has changed.
    """

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype
        self.native: Any = abi.CellRecord(rank=abi.UNSET)
        self.address = ctypes.addressof(self.native)
        self._is_pinned = False
        self._adopted: Array | None = None
        self._panels: weakref.WeakValueDictionary[Packing, Array] = weakref.WeakValueDictionary()
        self._stand_in: tuple[Packing, Array] | None = None
        weakref.finalize(self, _free, self.native).atexit = False

    @property
    def shape(self) -> tuple[int, ...] | None:
        rank = self.native.rank
        return None if rank == abi.UNSET else tuple(self.native.sizes[:rank])

    @property
    def nbytes(self) -> int:
        return 0 if (shape := self.shape) is None else math.prod(shape) * self.dtype.itemsize

    def _memory(self) -> Array:
        memory = (ctypes.c_char * self.nbytes).from_address(self.native.data)
        return np.frombuffer(memoryview(memory), np.uint8)

    def copy(self) -> Array | None:
        """The value as `protos.tensors` gives tensors."""
        if (shape := self.shape) is None:
            return None
        if self.dtype is DType.string:
            return handles.from_memory(self.native.data, shape)
        raw = _unpacked(*self._stand_in) if self._stand_in else self._memory().copy()
        return tensors.from_bytes(raw, self.dtype).reshape(shape)

    def reserve(self, size: int, name: str) -> None:
        """Room for so many elements, which keeps the value."""
        if not native.support().reserve(self.address, size * self.dtype.itemsize, True):
            raise ResourceExhaustedError(f"out of memory for the variable {name!r}")

    def can_adopt(self, value: Array) -> bool:
        is_plain = value.flags.c_contiguous and value.flags.writeable
        is_plain &= self.dtype is not DType.bfloat16 and value.dtype == self.dtype.numpy
        return is_plain and value.nbytes >= MIN_ADOPTED_BYTES and not value.ctypes.data % ALIGNMENT

    def set(self, value: Array, adopted: Array | None = None) -> None:
        """Unless the cell is to take over memory that holds the value, it must have room."""
        self.native.rank, self.native.sizes[: value.ndim] = value.ndim, value.shape
        self.native.version += 1
        self._stand_in = None
        if adopted is not None:
            _free(self.native)
            self.native.data, self.native.capacity = adopted.ctypes.data, adopted.nbytes
            self._adopted, self.native.is_borrowed = adopted, True
        elif self.dtype is DType.bfloat16:
            self._memory()[:] = tensors.to_bytes(value, self.dtype)
        else:
            self._memory().view(self.dtype.numpy).reshape(value.shape)[...] = value
        self._pack()

    def pin(self, name: str) -> None:
        if self._stand_in and self.nbytes:
            self.reserve(self.nbytes // self.dtype.itemsize, name)
            self._memory()[:] = _unpacked(*self._stand_in)
        self._is_pinned, self._stand_in = True, None

    def add_panels(self, packing: Packing, buffer: Array) -> None:
        if self._panels.get(packing) is not buffer:
            self._panels[packing] = buffer
            self._pack()

    def _pack(self) -> None:
        """Code for panels of another size refuses the variable's shape, and never reads them."""
        fitting = [x for x in self._panels.items() if 4 * x[0].depth * x[0].columns == self.nbytes]
        if self._is_pinned or not fitting:
            return
        matrix = _unpacked(*self._stand_in) if self._stand_in else self._memory()
        for packing, buffer in fitting:
            shared = abi.SharedRecord.from_buffer(buffer.data)
            if shared.versions != self.native.version + 1:
                start = buffer.ctypes.data + abi.SHARED_HEADER
                native.support().pack(matrix.ctypes.data, start, *packing)
                shared.versions = self.native.version + 1
        _free(self.native)
        self._stand_in, self._adopted = fitting[0], None


def _unpacked(packing: Packing, buffer: Array) -> Array:
    """The bytes of the variable."""
    panels = buffer[abi.SHARED_HEADER :].view(np.uint32).reshape(-1, packing.depth, packing.width)
    matrix = np.empty(packing.depth * packing.columns, np.uint32)
    by_column = (
        matrix.reshape(-1, packing.depth)
        if packing.transposed
        else matrix.reshape(packing.depth, -1).T
    )
    for first, panel in zip(range(0, packing.columns, packing.width), panels, strict=True):
        by_column[first : first + packing.width] = panel.T[: packing.columns - first]
    return matrix.view(np.uint8)


def _free(cell: abi.CellRecord) -> None:
    native.support().release(ctypes.addressof(cell))
