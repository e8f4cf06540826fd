"""Memory for weights. Large ones are held once in a process, whoever uses them."""

from __future__ import annotations

import ctypes
import hashlib
import mmap
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

import numpy as np

from ...compiler.native.abi import HUGE_PAGE
from ...protos.dtypes import Array
from ...protos.errors import ResourceExhaustedError

_TRIM_BYTES = 8 << 20
_ALIGNMENT = 64
_PRIVATE = {} if sys.platform == "win32" else {"flags": mmap.MAP_PRIVATE}


def new_block(size: int) -> Array:
    """Zeroed bytes, on huge pages where they fill one."""
    try:
        memory = mmap.mmap(-1, size + HUGE_PAGE, **_PRIVATE)
    except (OSError, OverflowError):
        raise ResourceExhaustedError(f"out of memory for {size} bytes of weights") from None
    block = np.frombuffer(memory, np.uint8)
    start = -block.ctypes.data % HUGE_PAGE
    with suppress(AttributeError, OSError):  # huge pages are optional, and Linux's alone
        memory.madvise(mmap.MADV_HUGEPAGE, start, size - size % HUGE_PAGE)
    return block[start:][:size]


def return_free_memory() -> None:
    """glibc keeps freed arrays of a few megabytes, which would count twice in the peak."""
    if sys.platform == "linux":
        with suppress(AttributeError):
            ctypes.CDLL(None).malloc_trim(0)


class Trimmer:
    """Returns memory now and then, while weights move from one place to another."""

    def __init__(self) -> None:
        self._freed = 0

    def freed(self, size: int) -> None:
        self._freed += size
        if self._freed >= _TRIM_BYTES:
            return_free_memory()
            self._freed = 0


class _Carver:
    """Cuts one block into pieces, so that small ones lie on huge pages too."""

    def __init__(self, sizes: list[int]) -> None:
        self._rest = new_block(sum(size + -size % _ALIGNMENT for size in sizes))

    def take(self, size: int) -> Array:
        piece, self._rest = self._rest[:size], self._rest[size + -size % _ALIGNMENT :]
        return piece


class Pool:
    """Buffers by key, each for as long as anything else refers to it."""

    def __init__(self) -> None:
        self._buffers: weakref.WeakValueDictionary[str, Array] = weakref.WeakValueDictionary()

    def held(self) -> dict[str, Array]:
        found = ((reference.key, reference()) for reference in self._buffers.valuerefs())
        return {key: buffer for key, buffer in found if buffer is not None}

    def acquire(
        self, sizes: Mapping[str, int], fill: Callable[[str, Array], object] = lambda *_: None
    ) -> dict[str, Array]:
        """A buffer for each key. Those that are new start as zeros, and go through `fill`."""
        found = {key: x for key in sizes if (x := self._buffers.get(key)) is not None}
        missing = {key: size for key, size in sizes.items() if key not in found}
        carver = _Carver(list(missing.values()))
        for key, size in missing.items():
            fill(key, buffer := carver.take(size))
            found[key] = self._buffers.setdefault(key, buffer)
        return found

    def offer(self, buffer: Array) -> Array:
        """Add bytes that are in memory already, under their hash. Gives the pool's own."""
        return self._buffers.setdefault(_hash(buffer), buffer)

    def intern(self, values: list[tuple[int, Array]]) -> list[tuple[int, str, Array]]:
        """Move arrays in under their hashes, emptying the list so that two copies never exist."""
        carver, found = _Carver([value.nbytes for _, value in values]), []
        for label, value in _draining(values):
            flat = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
            if (buffer := self._buffers.get(key := _hash(flat))) is None:
                buffer = self._buffers[key] = carver.take(len(flat))
                buffer[:] = flat
            found.append((label, key, buffer))
        return found


CONSTANTS = Pool()  # by the hash of their bytes


def _hash(buffer: Array) -> str:
    return hashlib.sha256(buffer.data).hexdigest()


def _draining(values: list[tuple[int, Array]]) -> Iterator[tuple[int, Array]]:
    trimmer, size = Trimmer(), sum(value.nbytes for _, value in values)
    while values:
        trimmer.freed(size)  # at first, what making them has left behind
        size = values[-1][1].nbytes
        yield values.pop()


def gather_weights(weights: list[tuple[int, Array]], size: int) -> Array:
    """Move the weights into one block, emptying the list."""
    block = new_block(size)
    for offset, value in _draining(weights):
        block[offset : offset + value.nbytes].view(value.dtype).reshape(value.shape)[...] = value
    return block
