"""Makes the tries that `dialects/tokens.py` describes. No step in one can leave its array."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ....protos.dtypes import Array
from ....protos.errors import InvalidArgumentError
from ...dialects.tokens import LABEL_BITS, MAY_JOIN, NO_LABEL
from ..strings import lookups
from .flatbuffers import require

_BLOCK, _VALUE = 256, -1
MAX_NODES = 1 << 31 - LABEL_BITS
NO_KEYS = np.tile([NO_LABEL, -1], (_BLOCK, 1))


def _nodes(bases: Array, labels: Array, values: Array) -> Array:
    if len(bases) > MAX_NODES:
        raise InvalidArgumentError(f"the vocabulary needs more than {MAX_NODES} nodes in a trie")
    labels[0], values[0] = NO_LABEL, -1
    return np.stack([bases << LABEL_BITS | labels, values], 1)


def build(keys: Mapping[bytes, int]) -> Array:
    """Each node's children take the first free slots that fit, in the last block or a new one."""
    root: dict[int, Any] = {}
    for key, value in keys.items():
        node = root
        for byte in key:
            node = node.setdefault(byte, {})
        node[_VALUE] = value
    rows, pending, size = [], [(0, NO_LABEL, root)], _BLOCK
    free, taken = set(range(1, _BLOCK)), {0}  # slots, and bases; 0 is the base of every leaf
    while pending:
        slot, label, node = pending.pop()
        value, base = node.pop(_VALUE, -1), 0
        if node:
            bases = map(next(iter(node)).__xor__, free)
            fitting = (x for x in bases if x not in taken and free.issuperset(map(x.__xor__, node)))
            if (base := next(fitting, size)) == size:
                free, size = set(range(size, size + _BLOCK)), size + _BLOCK
            taken.add(base)
            free.difference_update(map(base.__xor__, node))
            pending += ((base ^ byte, byte, child) for byte, child in node.items())
        rows.append((slot, base, label, value))
    table, filled = np.tile([0, NO_LABEL, -1], (size, 1)), np.array(rows)
    table[filled[:, 0]] = filled[:, 1:]
    return _nodes(*table.T)


def from_darts(units: Array, what: str) -> Array:
    """From the double array of the library darts-clone, whose node numbers stay the same."""
    units = units.astype(np.int64)
    units = np.pad(units, (0, -len(units) % _BLOCK if len(units) else _BLOCK), constant_values=-1)
    is_value = units >> 31 != 0
    bases = np.where(is_value, 0, np.arange(len(units)) ^ (units >> 10 << (units >> 6 & 8)))
    require(bases.max() < len(units), "a node of its trie lies outside it", what)
    values = np.where(~is_value & (units & 256 != 0), units[bases] & 0x7FFFFFFF, -1)
    return _nodes(bases, np.where(is_value, NO_LABEL, units & 255), values)


def _children(trie: Array, node: int) -> Array:
    """The child for each byte, or 0."""
    slots = trie[node, 0] >> LABEL_BITS ^ np.arange(256)
    return np.where(trie[slots, 0] % (1 << LABEL_BITS) == np.arange(256), slots, 0)


def rules(
    trie: Array,
    replacement: Callable[[int], bytes | None],
    flags: int = 0,
    symbols: Array = NO_KEYS,
    nul: int = -1,
) -> Array:
    """The bundle for `tries.rewrite`. `nul` is the value of a NUL, which is in no key."""
    values, places = np.unique(np.append(trie[:, 1], nul), return_inverse=True)
    found = [replacement(value) if value >= 0 else None for value in values.tolist()]
    numbers = np.array([-1 if x is None else k for k, x in enumerate(found)])[places]
    plain, is_symbol = np.full(256, -1), _children(symbols, 0)
    for byte, node in enumerate(_children(trie, 0)[: 128 if flags else 256]):
        written = found[places[node]] if numbers[node] >= 0 else bytes([byte])
        following = _children(trie, node) * bool(node)
        is_alone = byte and not is_symbol[byte] and not following[:128].any()
        if is_alone and written and len(written) == 1 and not (flags and written == b" "):
            plain[byte] = written[0] | MAY_JOIN * following.any()
    keys, strings = np.c_[trie[:, 0], numbers[:-1]], lookups.texts([x or b"" for x in found])
    return lookups.bundle(keys, *strings, plain, symbols, flags, numbers[-1])
