"""Python's side of strings in native memory, where each is a pointer and a length."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence

import numpy as np

from ...protos.dtypes import Array


def _ends(strings: list[bytes]) -> Array:
    return np.cumsum(np.fromiter(map(len, strings), np.int64, len(strings)))


def packed(array: Array) -> Array:
    """What `heap.unpack` reads: bytes without pointers."""
    strings = array.reshape(-1).tolist()
    return np.frombuffer(b"".join([_ends(strings).tobytes(), *strings]), np.uint8)


def to_memory(array: Array) -> Array:
    """The handles of an array of `bytes`, followed by the bytes that they point to."""
    strings, head = array.reshape(-1).tolist(), 16 * array.size
    ends, text = _ends(strings), np.frombuffer(b"".join(strings), np.uint8)
    memory = np.empty(head + text.size + 1, np.uint8)
    memory[head:-1], pairs = text, memory[:head].view(np.int64).reshape(-1, 2)
    pairs[:, 1] = np.diff(ends, prepend=0)
    pairs[:, 0] = memory.ctypes.data + head + ends - pairs[:, 1]
    return memory


def from_memory(address: int, shape: Sequence[int]) -> Array:
    """Copies of the strings whose handles lie there."""
    found = np.empty(math.prod(shape), object)
    if found.size:
        words = (ctypes.c_int64 * (2 * found.size)).from_address(address)[:]
        found[:] = list(map(ctypes.string_at, words[::2], words[1::2]))
    return found.reshape(shape)
