"""Lookup tables.

A table is the bytes of a variable. They hold no pointer, so a library can have them as a constant:

    Table | slots | entries | text

A slot is 0 or one more than an entry's number, and is found by linear probing. An entry is a key
and its row of values. A string in it is an offset into the text and a length. No bytes at all are a
table that was never filled. Keys are int64 or strings.
"""

from __future__ import annotations

from ctypes import sizeof
from typing import TypeVar, cast

from ....protos.errors import FailedPreconditionError, InvalidArgumentError, ResourceExhaustedError
from .. import heap
from ..abi import CellRecord, SlotRecord
from ..heap import Vector
from ..language.subset import (
    U8,
    U32,
    Address,
    Bytes,
    Ptr,
    Record,
    Span,
    clear,
    copy,
    item_size,
    record,
    shift_right,
    stack,
    start_of,
    text_at,
)
from ..memory import release, reserve
from .hashes import MURMUR, fingerprint, murmur

K = TypeVar("K", int, bytes)
V = TypeVar("V", int, float, bytes)
MAX_ENTRIES = 2**31
_KEY = 16  # bytes of an entry


@record
class Table(Record):
    count: int
    room: int  # for entries, a power of two; there are twice as many slots
    entry_bytes: int
    text_bytes: int  # used so far, with what changed entries have left behind
    text_room: int
    buckets: int  # that TensorFlow's dense table would have


def _slots(table: Table) -> Ptr[U32]:
    return cast(Ptr[U32], cast(Bytes, table) + sizeof(Table))


def _entry(table: Table, number: int) -> Bytes:
    return cast(Bytes, _slots(table) + 2 * table.room) + number * table.entry_bytes


def _hash(key: K) -> int:
    if isinstance(key, bytes):
        return fingerprint(key)
    return shift_right((key ^ shift_right(key, 32)) * MURMUR, 32)


def _get(table: Table, place: Address, target: Ptr[V]) -> None:
    """A string stays in the table."""
    words: Ptr[int] = place
    if isinstance(target[0], bytes):
        target[0] = text_at(_entry(table, table.room) + words[0], words[1])
    else:
        target[0] = cast(Ptr[V], place)[0]


def _put(table: Table, place: Address, source: Ptr[V]) -> None:
    words: Ptr[int] = place
    value = source[0]
    if isinstance(value, bytes):
        words[0], words[1] = table.text_bytes, len(value)
        copy(_entry(table, table.room) + table.text_bytes, start_of(value), len(value))
        table.text_bytes += len(value)
    else:
        cast(Ptr[V], place)[0] = value


def _slot_of(table: Table, key: Ptr[K]) -> int:
    """That of the key, or else the empty one where it would go."""
    slots, mask = _slots(table), 2 * table.room - 1
    other: Ptr[K] = stack()
    slot = _hash(key[0]) & mask
    while slots[slot]:
        _get(table, _entry(table, slots[slot] - 1), other)
        if other[0] == key[0]:
            break
        slot = slot + 1 & mask
    return slot


def _row_of(table: Table, key: Ptr[K]) -> Bytes:
    """Adds an entry if there is none, for which there must be room."""
    slot = _slots(table) + _slot_of(table, key)
    if not slot[0]:
        _put(table, _entry(table, table.count), key)
        table.count += 1
        slot[0] = table.count
    return _entry(table, slot[0] - 1) + _KEY


def _text_bytes(items: Span[V]) -> int:
    total = 0
    for item in items:
        if isinstance(item, bytes):
            total += len(item)
    return total


def _with_room(cell: CellRecord, keys: Span[K], values: Span[V], width: int, keeps: bool) -> Table:
    """For these entries too. Unless the old ones are kept, it is empty."""
    old: Table = cell.data
    count, text = len(keys), _text_bytes(keys) + _text_bytes(values)
    keeps = keeps and cell.sizes[0] > 0
    if keeps and old.count + count <= old.room and old.text_bytes + text <= old.text_room:
        return old
    key: Span[K] = stack()
    item: Span[V] = stack()
    for number in range(old.count if keeps else 0):
        _get(old, _entry(old, number), key.data)
        count, text = count + 1, text + _text_bytes(key)
        for at in range(width):
            _get(old, _entry(old, number) + _KEY + at * item_size(item), item.data)
            text += _text_bytes(item)
    room, entry_bytes = 2, _KEY + (width * item_size(values) + 7 & -8)
    while room < count * (1 + keeps):
        room *= 2
    text = 2 * text + 8 * count if keeps else text
    size = sizeof(Table) + room * (8 + entry_bytes) + text
    fresh: SlotRecord = stack()
    table: Table = reserve(fresh, size, False) if count < MAX_ENTRIES else fresh.data
    if not table:
        raise ResourceExhaustedError(f"out of memory for a table of {count} entries")
    clear(table, size)
    table.room, table.entry_bytes, table.text_room = room, entry_bytes, text
    table.buckets = old.buckets if keeps else 0
    for number in range(old.count if keeps else 0):
        _get(old, _entry(old, number), key.data)
        row = _row_of(table, key.data)
        for at in range(0, width * item_size(item), item_size(item)):
            _get(old, _entry(old, number) + _KEY + at, item.data)
            _put(table, row + at, item.data)
    release(cell)
    cell.data, cell.capacity, cell.rank, cell.sizes[0] = table, size, 1, size
    return table


def insert(cell: CellRecord, keys: Span[K], values: Span[V], width: int, replaces: int) -> None:
    table = _with_room(cell, keys, values, width, not replaces)
    for number in range(len(keys)):
        row = _row_of(table, keys.data + number)
        for at in range(width):
            _put(table, row + at * item_size(values), values.data + (number * width + at))


def initialise(cell: CellRecord, keys: Span[K], values: Span[V], is_lenient: int) -> None:
    """Fills a table that never changes. A second time is allowed, with as many entries."""
    table: Table = cell.data
    if cell.sizes[0]:
        if table.count != len(keys) and not is_lenient:
            raise FailedPreconditionError("the table is already filled with other entries")
        return
    table = _with_room(cell, keys, values, 1, False)
    earlier: Ptr[V] = stack()
    for number, key in enumerate(keys):
        count, row = table.count, _row_of(table, keys.data + number)
        if table.count > count:
            _put(table, row, values.data + number)
            continue
        _get(table, row, earlier)
        if earlier[0] != values[number]:
            cell.sizes[0] = 0
            raise FailedPreconditionError(f"the key {key!r} is given two different values")


def remove(cell: CellRecord, keys: Span[K]) -> None:
    """The last entry fills the gap, and later slots move up if they may."""
    table: Table = cell.data
    other: Ptr[K] = stack()
    for number in range(len(keys) if cell.sizes[0] else 0):
        slots, mask, gap = _slots(table), 2 * table.room - 1, _slot_of(table, keys.data + number)
        freed, slot = slots[gap], gap + 1 & mask
        if not freed:
            continue
        while slots[slot]:
            _get(table, _entry(table, slots[slot] - 1), other)
            if slot - _hash(other[0]) & mask >= slot - gap & mask:
                slots[gap], gap = slots[slot], slot
            slot = slot + 1 & mask
        slots[gap] = 0
        table.count -= 1
        if freed <= table.count:
            _get(table, _entry(table, table.count), other)
            slots[_slot_of(table, other)] = freed
            copy(_entry(table, freed - 1), _entry(table, table.count), table.entry_bytes)


def _copy_out(table: Table, place: Bytes, target: Ptr[V], count: int) -> None:
    """Strings go to the heap, since the table may change."""
    for at in range(count):
        _get(table, place + at * item_size(target), target + at)
        if isinstance(target[at], bytes):
            target[at] = heap.copied(cast(Ptr[bytes], target)[at])


def find(
    contents: Span[U8], keys: Span[K], default: Span[V], found: Span[V], width: int, is_static: int
) -> None:
    """`default` is one row, or one for each key."""
    table = cast(Table, contents.data)
    if is_static and not contents:
        raise FailedPreconditionError(
            "the table is not filled; run its initialiser first, or call run_init()"
        )
    for number in range(len(keys)):
        entry = _slots(table)[_slot_of(table, keys.data + number)] if contents else 0
        target = found.data + number * width
        if entry:
            _copy_out(table, _entry(table, entry - 1) + _KEY, target, width)
        else:
            row = default.data + (number * width if len(default) > width else 0)
            for at in range(width):
                target[at] = row[at]


def size(contents: Span[U8]) -> int:
    return cast(Table, contents.data).count if contents else 0


def export(contents: Span[U8], keys: Vector[K], values: Vector[V], width: int) -> int:
    table = cast(Table, contents.data)
    for number in range(size(contents)):
        _copy_out(table, _entry(table, number), keys.grow(1), 1)
        _copy_out(table, _entry(table, number) + _KEY, values.grow(width), width)
    return keys.count


# TensorFlow's dense tables are saved as their buckets, each key where its own probing finds it.


def refuse_marks(keys: Span[K], marks: Span[K]) -> None:
    """`marks` are the keys of empty and of deleted buckets."""
    for key in keys:
        if key == marks[0] or key == marks[1]:
            raise InvalidArgumentError(f"{key!r} is the table's empty_key or deleted_key")


def note_buckets(cell: CellRecord, least: int, more: int, load: int) -> None:
    """Ahead of `more` entries. `load` is the most that the buckets take, in millionths."""
    table: Table = cell.data
    table.buckets = max(table.buckets, least, 1)
    while (table.count + more) * 10**6 > table.buckets * load:
        table.buckets *= 2


def buckets(contents: Span[U8], keys: Span[K], found: Vector[int], least: int) -> int:
    """The number of the key in each bucket, or that after the last."""
    count = max(cast(Table, contents.data).buckets if contents else 0, 1) if contents else least
    places = found.grow(count)
    for bucket in range(count):
        places[bucket] = len(keys)
    for number, key in enumerate(keys):
        bucket, probes = murmur(key) if isinstance(key, bytes) else key, 0
        while places[bucket & count - 1] != len(keys):
            probes += 1
            bucket += probes
        places[bucket & count - 1] = number
    return count
