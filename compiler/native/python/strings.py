"""Strings on their way between arrays of Python's objects and native code."""

from __future__ import annotations

from typing import cast

from ..language.subset import NULL, Address, Bytes, Ptr, Span, copy, stack, start_of, text_at
from ..system import allocate, deallocate
from . import api
from .api import Object


def _text_of(item: Object) -> bytes:
    """It starts at null unless the item is `bytes`, or a `str` that UTF-8 can hold."""
    start: Ptr[Bytes] = stack()
    size: Ptr[int] = stack()
    if item and api.class_of(item) == api.STR:
        start[0] = api.PyUnicode_AsUTF8AndSize(item, size)
    elif item:
        api.PyBytes_AsStringAndSize(item, start, size)
    if not start[0]:
        api.PyErr_Clear()
    return text_at(start[0], size[0])


def copy_in(items: Span[Object], blocks: Ptr[Address]) -> Address:
    """Handles of copies, since other threads may change the array. Null if an item is no string.

    They lie in a new block, which joins the list `blocks`.
    """
    room = 0
    for item in items:
        text = _text_of(item)
        if not start_of(text):
            return NULL
        room += len(text)
    block: Ptr[Address] = allocate(16 * (len(items) + 1) + room)
    if not block:
        return NULL
    block[0], blocks[0] = blocks[0], block
    strings = cast(Ptr[bytes], block) + 1
    at = cast(Bytes, strings + len(items))
    for number, item in enumerate(items):
        text = _text_of(item)
        size = max(min(len(text), room), 0)  # without the GIL, an item may have been replaced
        copy(at, start_of(text), size)
        strings[number], at, room = text_at(at, size), at + size, room - size
    return strings


def free_blocks(block: Ptr[Address]) -> None:
    while block:
        following = block[0]
        deallocate(block)
        block = following


def copy_out(strings: Span[bytes], items: Ptr[Object]) -> bool:
    """Fills a new array. Gives whether there was enough memory."""
    for number, text in enumerate(strings):
        api.Py_DecRef(items[number])
        items[number] = api.PyBytes_FromStringAndSize(start_of(text), len(text))
        if not items[number]:
            return False
    return True
