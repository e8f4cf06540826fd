"""Removes a copy by letting its source and its target be the same memory, wherever that is safe.

A snapshot of a variable or an array is read in place if nothing writes there meanwhile. A kernel
writes straight to where its result is wanted (a result, a loop's carried value, a variable, an
array) if the old contents are dead by then, or if it reads each one just before replacing it.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from ...compiler.dialects import array, calls, control, loop, mem, state
from ...compiler.ir import Block, Func, Operation, Return, Value
from ..context import PassContext


class _Touch(NamedTuple):
    time: float
    op: Operation
    writes: bool


def _time(access: _Touch) -> float:
    return access.time


def elide_copies(func: Func, context: PassContext) -> None:
    memory = _Memory(func)
    copies = [op for op in memory.spans if isinstance(op, mem.Copy)]
    for attempt in memory.read_in_place, memory.write_in_place, memory.drop_if_idle:
        for copy in copies:
            if copy.parent is not None:
                attempt(copy)
    for kernel in func.find(loop.Kernel):
        owners = [mem.owner(x) for x in kernel.operands]
        shared = {mem.owner(x) for x in kernel.written if owners.count(mem.owner(x)) > 1}
        if shared:
            kernel.overlaps = tuple(i for i, each in enumerate(owners) if each in shared)


class _Memory:
    """Who touches the memory of each owner, in program order."""

    def __init__(self, func: Operation) -> None:
        self.spans = mem.spans(func)
        self._accesses: dict[Hashable, list[_Touch]] = defaultdict(list)
        self._barriers: list[float] = []  # ops that an opening for writing must not move above
        self._exits: dict[Block, float] = {}  # where the body of each loop may be left
        for op, span in self.spans.items():
            touched = [x for x in op.operands if not isinstance(op, mem.View)]
            for x in touched:
                writes = x in op.written or isinstance(op, mem.Fill)
                self._accesses[mem.owner(x)].append(_Touch(span.start, op, writes))
            for owner in _changed_by(op):
                self._accesses[owner].append(_Touch(span.start, op, True))
            if isinstance(op, control.Condition):
                self._exits[op.block] = span.start
            moves_freely = op.is_pure or isinstance(op, mem.Copy | mem.Fill | state.Fill)
            if not moves_freely or op.defines or isinstance(op, calls.Call):
                self._barriers.append(span.start)

    def _between(self, owner: Hashable, start: float, end: float) -> list[_Touch]:
        """The accesses from `start` to `end`, both included."""
        found = self._accesses[owner]
        return found[bisect_left(found, start, key=_time) : bisect_right(found, end, key=_time)]

    def _lifetime(self, buffer: Value) -> tuple[Operation, Operation]:
        """The first and last ops of the buffer's own block that touch it, at any depth."""
        accesses = self._accesses[buffer]
        first, last = (accesses[i].op.ancestor_in(buffer.block) for i in (0, -1))
        assert first is not None and last is not None
        return first, last

    def _remove(self, copy: Operation) -> None:
        time = self.spans[copy].start
        for owner in {mem.owner(x) for x in copy.operands}:
            found = self._accesses[owner]
            del found[bisect_left(found, time, key=_time) : bisect_right(found, time, key=_time)]
        copy.erase()

    def _replace(self, buffer: Value, by: Value) -> None:
        """Turn the allocation `buffer` into a view of `by`."""
        for access in self._accesses.pop(buffer, ()):
            insort(self._accesses[mem.owner(by)], access, key=_time)
        op = buffer.op
        assert op is not None
        if buffer.type == by.type:
            op.replace_with([by])
        else:
            view = op.block.insert(mem.View(offset=0).build([by], [buffer.type], loc=op.loc), op)
            self.spans[view] = self.spans[op]
            op.replace_with(view.results)

    def read_in_place(self, copy: Operation) -> None:
        source, target = copy.operands
        if (
            not isinstance(source.op, mem.Opening)
            or source.op.fills
            or not _is_temporary(target, copy)
        ):
            return
        if any(each.writes and each.op is not copy for each in self._accesses[target]):
            return
        last = self._lifetime(target)[1]
        during = self._between(mem.owner(source), self.spans[copy].start, self.spans[last].end)
        if not isinstance(last, Return) and not any(access.writes for access in during):
            self._remove(copy)
            self._replace(target, source)

    def write_in_place(self, copy: Operation) -> None:
        (source, offset), target = mem.base(copy.operands[0]), copy.operands[1]
        owner, now = mem.owner(target), self.spans[copy].start
        if not _is_temporary(source, copy) or owner is source or offset != 0:
            return
        if source.type.size != target.type.size or source.dtype is not target.dtype:
            return
        first, last = self._lifetime(source)
        start, end = self.spans[first].start, self.spans[last].end
        later = self._between(owner, now + 0.25, end) + self._between(source, now, end)
        if any(access.writes for access in later) or start < self._exits.get(copy.block, now) < now:
            return
        opening = mem.base(target)[0].op
        earlier = [x for x in self._between(owner, start, now - 0.25) if x.op is not opening]
        if any(each.op is not first for each in earlier):
            return
        if earlier and not _works_in_place(first, owner, source):
            return
        made, alloc = target.op, source.op
        assert made is not None and isinstance(alloc, mem.Alloc)
        is_ready = self.spans[made].start < self.spans[alloc].start
        if not is_ready and isinstance(made, mem.Alloc):
            if made.keep:
                alloc.keep = True
            self._remove(copy)
            self._replace(target, source)
        elif is_ready or self._move_up(made, alloc, first):
            self._remove(copy)
            self._replace(source, target)

    def _move_up(self, made: Operation, alloc: Operation, first: Operation) -> bool:
        """Move the op that gives a copy's target above its source's `alloc`, if that is safe."""
        start, end, owner = self.spans[alloc].start, self.spans[made].start, mem.owner(made.result)
        touched = [x for x in self._between(owner, start, end) if x.op not in (first, made)]
        late = any(x.op and self.spans[x.op].start > start for x in made.operands)
        if touched or late or _any_between(self._barriers, start, end):
            return False
        found = self._accesses[owner]
        found[:] = sorted(
            (x._replace(time=start - 0.5) if x.op is made else x for x in found), key=_time
        )
        alloc.block.insert(made, alloc)
        self.spans[made] = mem.Span(start - 0.5, start - 0.5)
        return True

    def drop_if_idle(self, copy: Operation) -> None:
        source, target = copy.operands
        owner = mem.owner(source)
        onto_itself = owner == mem.owner(target) and _is_whole(source) and _is_whole(target)
        if target.type.size == 0 or onto_itself:
            self._remove(copy)


def _any_between(times: list[float], start: float, end: float) -> bool:
    return bisect_left(times, start) < bisect_left(times, end)


def _changed_by(op: Operation) -> list[Hashable]:
    """The owners whose memory `op` may move or reuse."""
    return [op.owner] if isinstance(op, state.Change | array.Fill) else []


def _is_temporary(buffer: Value, copy: Operation) -> bool:
    alloc = buffer.made_by(mem.Alloc)
    return alloc is not None and alloc.block is copy.block and not alloc.keep


def _is_whole(buffer: Value) -> bool:
    """Whether `buffer` starts where the memory of its owner does."""
    base, offset = mem.base(buffer)
    return offset == 0 and not base.made_by(array.ArrayOp)


def _works_in_place(op: Operation, owner: Hashable, output: Value) -> bool:
    """Whether `op` reads each element of `owner` only just before it writes that of `output`."""
    inputs = [i for i, x in enumerate(op.operands) if mem.owner(x) == owner]
    outputs = [i for i, x in enumerate(op.operands) if mem.owner(x) is output]
    if len(outputs) != 1 or any(op.operands[i] in op.written for i in inputs):
        return False
    size = output.type.size
    if not all(_is_whole(op.operands[i]) and op.operands[i].type.size == size for i in inputs):
        return False
    if not isinstance(op, loop.Kernel):
        return isinstance(op, mem.Copy)
    store, *others = _touching(op.body.args[outputs[0]])
    if others or op.tied is not None or op.repeats or not isinstance(store, loop.Store):
        return False
    ahead = set()
    for each in store.block:
        if each is store:
            break
        ahead.add(each)
    loads = [load for i in inputs for load in _touching(op.body.args[i])]
    return all(isinstance(x, loop.Load) and x in ahead and x.index == store.index for x in loads)


def _touching(buffer: Value) -> list[Operation]:
    return [op for op in buffer.users if not isinstance(op, loop.Prefetch)]
