"""The variables and random streams that a model's contexts share, and their part in fork."""

from __future__ import annotations

from ctypes import sizeof
from typing import Annotated

from .. import cells, heap, pool, system
from ..abi import UNSET, CellRecord
from ..language.subset import (
    NULL,
    TARGET,
    Address,
    Inline,
    Ptr,
    Record,
    clear,
    copy,
    fetch_add,
    record,
    ref,
    static,
)
from ..memory import release, reserve
from .tables import MODEL, StartRow


@record
class State(Record):
    handles: int  # how many share it
    next: State
    link: Ptr[State]  # the pointer that leads here; null until the state is in the list
    cells: Annotated[Ptr[Inline[CellRecord]], 0]  # as many as the model has


@record
class StateList(Record):
    first: State
    guard: Inline[CellRecord]


STATES = static("states", StateList)


def new_state() -> Address:
    """Null if there is no memory."""
    state: State = system.calloc(1, sizeof(State) + len(MODEL.starts) * sizeof(CellRecord))
    if not state:
        return NULL
    state.handles = 1
    for number, start in enumerate(MODEL.starts):
        if not _start(state.cells[number], start):
            release_state(state)
            return NULL
    cells.lock(STATES.guard, True, NULL)
    _join(ref(state.next), STATES.first)
    _join(ref(STATES.first), state)
    cells.unlock(STATES.guard, True)
    return state


def _start(cell: CellRecord, start: StartRow) -> bool:
    cell.rank = start.rank
    if start.rank == UNSET:
        return True
    if not reserve(cell, start.bytes, False):
        return False
    copy(cell.data, MODEL.weights + start.offset, start.bytes)
    copy(cell.sizes, start.shape, 8 * start.rank)
    if start.strings:
        return bool(heap.unpack(cell, MODEL.weights + start.offset, start.strings))
    return _draw_seed(cell, start)


def _draw_seed(cell: CellRecord, start: StartRow) -> bool:
    """If the cell is an unseeded stream: its key, and the upper half of its counter."""
    if not start.is_unseeded or cell.rank == UNSET:
        return True
    return system.fill_randomly(cell.data, 8) and system.fill_randomly(cell.data + 16, 8)


def _join(link: Ptr[State], state: State) -> None:
    link[0] = state
    if state:
        state.link = link


def release_state(state: State) -> None:
    if not state or fetch_add(ref(state.handles), -1) != 1:
        return
    cells.lock(STATES.guard, True, NULL)
    if state.link:
        _join(state.link, state.next)
    if TARGET.platform.system != "linux" and not STATES.first:  # there, unloading may come next
        pool.stop()
        pool.reset()
    cells.unlock(STATES.guard, True)
    for number in range(len(MODEL.starts)):
        release(state.cells[number])
    system.free(state)


def before_fork() -> None:
    cells.lock(STATES.guard, True, NULL)
    state, deadline = STATES.first, system.now() + cells.FORK_PATIENCE_NANOSECONDS
    while state:
        for number in MODEL.lock_order:
            cells.before_fork(state.cells[number], deadline - system.now())
        state = state.next


def _after_fork(is_child: bool) -> None:
    state = STATES.first
    while state:
        for number, start in enumerate(MODEL.starts):
            cells.after_fork(state.cells[number], is_child)
            if is_child:
                _draw_seed(state.cells[number], start)
        state = state.next


def in_parent() -> None:
    _after_fork(False)
    cells.unlock(STATES.guard, True)


def in_child() -> None:
    pool.reset()
    _after_fork(True)
    clear(STATES.guard, sizeof(CellRecord))
