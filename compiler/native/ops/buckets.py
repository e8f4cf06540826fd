"""Dense hash tables, whose buckets are TensorFlow's own, since its checkpoints hold them.

They are laid out as in `tables`, with an entry for each bucket and its state in the slot of that
number. As in TensorFlow, an insertion takes the first deleted bucket on its way, even if a later
one has the key. The table's size then counts that key twice.
"""

from __future__ import annotations

from typing import cast

from ....protos.errors import InvalidArgumentError
from ..abi import CellRecord
from ..heap import Vector
from ..language.subset import U8, Bytes, Ptr, Span, item_size, stack
from .hashes import murmur
from .tables import (
    KEY,
    K,
    Table,
    V,
    copy_out,
    entry_at,
    get,
    install,
    new_table,
    put,
    slots_of,
    text_bytes,
)

_EMPTY, _USED, _DELETED = range(3)


def _probe(table: Table, key: Ptr[K], takes_deleted: bool) -> int:
    """The bucket with the key, or else a free one, or -1."""
    wanted = key[0]
    other: Ptr[K] = stack()
    bucket = murmur(wanted) if isinstance(wanted, bytes) else wanted
    for step in range(table.room):
        bucket = bucket + step & table.room - 1
        state = slots_of(table)[bucket]
        if state == _USED:
            get(table, entry_at(table, bucket), other)
        if other[0] == wanted if state == _USED else state == _EMPTY or takes_deleted:
            return bucket
    return -1


def _claim(table: Table, bucket: int, key: Ptr[K]) -> Bytes:
    if slots_of(table)[bucket] != _USED:
        put(table, entry_at(table, bucket), key)
        slots_of(table)[bucket], table.count = _USED, table.count + 1
    return entry_at(table, bucket) + KEY


def _rebuilt(old: Table, room: int, text: int, key: Span[K], item: Span[V], width: int) -> Table:
    """With room for more text. The keys move only if the number of buckets changes."""
    for bucket in range(old.room):
        for at in range(-1, width if slots_of(old)[bucket] == _USED else -1):
            if at < 0:
                get(old, entry_at(old, bucket), key.data)
            else:
                get(old, entry_at(old, bucket) + KEY + at * item_size(item), item.data)
            text += text_bytes(key) if at < 0 else text_bytes(item)
    table = new_table(room, width * item_size(item), 2 * text + room)
    for bucket in range(old.room):
        if slots_of(old)[bucket] == _USED:
            get(old, entry_at(old, bucket), key.data)
            row = _claim(
                table, bucket if room == old.room else _probe(table, key.data, True), key.data
            )
            for at in range(0, width * item_size(item), item_size(item)):
                get(old, entry_at(old, bucket) + KEY + at, item.data)
                put(table, row + at, item.data)
        elif room == old.room:
            slots_of(table)[bucket] = slots_of(old)[bucket]
    return table


def _put_row(table: Table, row: Bytes, values: Span[V], start: int, width: int) -> None:
    for at in range(width):
        put(table, row + at * item_size(values), values.data + (start + at))


def refuse_marks(keys: Span[K], marks: Span[K]) -> None:
    """`marks` are the keys of empty and of deleted buckets."""
    for key in keys:
        if key == marks[0] or key == marks[1]:
            raise InvalidArgumentError(f"{key!r} is the table's empty_key or deleted_key")


def insert(
    cell: CellRecord, keys: Span[K], values: Span[V], width: int, first: int, load: int
) -> None:
    """It has `first` buckets to begin with. `load` is the most that they take, in millionths."""
    if not cell.sizes[0]:
        install(cell, new_table(first, width * item_size(values), 0))
    table: Table = cell.data
    room, text = table.room, text_bytes(keys) + text_bytes(values)
    while (table.count + len(keys)) * 10**6 > room * load:
        room *= 2
    if room > table.room or table.text_bytes + text > table.text_room:
        key: Span[K] = stack()
        item: Span[V] = stack()
        table = _rebuilt(table, room, text, key, item, width)
        install(cell, table)
    for number in range(len(keys)):
        row = _claim(table, _probe(table, keys.data + number, True), keys.data + number)
        _put_row(table, row, values, number * width, width)


def _holding(table: Table, key: Ptr[K]) -> int:
    bucket = _probe(table, key, False)
    return bucket if bucket >= 0 and slots_of(table)[bucket] == _USED else -1


def remove(cell: CellRecord, keys: Span[K]) -> None:
    table: Table = cell.data
    for number in range(len(keys) if cell.sizes[0] else 0):
        bucket = _holding(table, keys.data + number)
        if bucket >= 0:
            slots_of(table)[bucket], table.count = _DELETED, table.count - 1


def find(contents: Span[U8], keys: Span[K], default: Span[V], found: Span[V], width: int) -> None:
    table = cast(Table, contents.data)
    for number in range(len(keys)):
        bucket = _holding(table, keys.data + number) if contents else -1
        if bucket >= 0:
            copy_out(table, entry_at(table, bucket) + KEY, found.data + number * width, width)
        for at in range(width if bucket < 0 else 0):
            found[number * width + at] = default[at + number * width * (len(default) > width)]


def fill(cell: CellRecord, keys: Span[K], values: Span[V], marks: Span[K], width: int) -> None:
    """From the keys and the values of all buckets."""
    if not keys or len(keys) & len(keys) - 1:
        raise InvalidArgumentError(f"a dense table has a power of two buckets, not {len(keys)}")
    table = new_table(len(keys), width * item_size(values), text_bytes(keys) + text_bytes(values))
    for bucket, key in enumerate(keys):
        if key == marks[1]:
            slots_of(table)[bucket] = _DELETED
        elif key != marks[0]:
            _put_row(
                table, _claim(table, bucket, keys.data + bucket), values, bucket * width, width
            )
    install(cell, table)


def export(
    contents: Span[U8], marks: Span[K], keys: Vector[K], values: Vector[V], width: int, first: int
) -> int:
    table = cast(Table, contents.data)
    zero: Ptr[V] = stack()
    for bucket in range(table.room if contents else first):
        state = slots_of(table)[bucket] if contents else _EMPTY
        if state == _USED:
            copy_out(table, entry_at(table, bucket), keys.grow(1), 1)
            copy_out(table, entry_at(table, bucket) + KEY, values.grow(width), width)
            continue
        keys.append(marks[state == _DELETED])
        for _ in range(width):
            values.append(zero[0])
    return keys.count
