"""Slots that grow, and the contexts that own them. Null stands for a lack of memory."""

from __future__ import annotations

from ctypes import sizeof
from typing import cast

from .abi import Context, SlotRecord
from .language.subset import NULL, Address, Inline, Ptr, copy
from .system import allocate, calloc, deallocate


def reserve(slot: SlotRecord, size: int, keep: int) -> Address:
    """If the slot must grow, its contents are lost unless `keep` is set."""
    if size <= slot.capacity and slot.data:
        return slot.data
    room = max(size, slot.capacity + slot.capacity // 2)  # growth by steps must not be quadratic
    grown = allocate(room)
    if grown:
        if keep:
            copy(grown, slot.data, slot.capacity)
        release(slot)
        slot.data, slot.capacity = grown, room
    return grown


def release(slot: SlotRecord) -> None:
    if not slot.is_borrowed:
        deallocate(slot.data)
    slot.data, slot.capacity, slot.is_borrowed = NULL, 0, False


def slots_of(context: Context) -> Ptr[Inline[SlotRecord]]:
    return cast(Ptr[Inline[SlotRecord]], cast(Ptr[Inline[Context]], context) + 1)


def new_context(arena_bytes: int, slots: int) -> Address:
    arena = allocate(arena_bytes)
    context: Context = calloc(1, sizeof(Context) + slots * sizeof(SlotRecord)) if arena else NULL
    if not context:
        deallocate(arena)
        return NULL
    context.arena, context.slots, context.threads = arena, slots, 1
    return context
