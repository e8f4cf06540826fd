"""Estimates the time that kernels take."""

from __future__ import annotations

from collections.abc import Iterable, Set
from itertools import chain

from ..dialects import elementwise, loop
from ..ir import Dim, Operation, dims
from ..targets import Tuning
from ..targets.microkernels import MICROKERNELS

LIBRARY_COST = 100  # a function that costs this much is called for each lane in turn


def of_function(name: elementwise.Name) -> int:
    known = elementwise.FUNCTIONS.get(name)
    return known.cost if known else int(name == "cast")


def instructions(op: Operation) -> int:
    """Roughly those that `op` takes as it is scheduled, for typical sizes."""
    if isinstance(op, loop.Arithmetic):
        return of_function(op.function)
    if isinstance(op, loop.Kernel) and op.schedule and (tile := op.find(loop.Tile)):
        speed = MICROKERNELS[tile[0].microkernel].speed if tile[0].microkernel else 1
        return int(op.schedule.flops / speed) // (2 * tile[0].lanes) + 1
    inside = sum(map(instructions, chain(*op.regions))) if op.regions else 0
    match op:
        case loop.For():
            return -(-dims.estimate(op.extent) // (op.lanes or 1)) * inside
        case loop.Transpose():
            return 6 * op.side
    return inside + isinstance(op, loop.MemoryAccess | loop.Index)


def flops(op: Operation) -> int:
    """For typical sizes."""
    if isinstance(op, loop.Kernel) and op.schedule:
        return op.schedule.flops
    return dims.estimate(counted_flops(op, set()))


def counted_flops(op: Operation, known: Set[str]) -> Dim:
    """Exact in the extents that follow from the `known` symbols. A function such as exp is one."""
    inside = sum(counted_flops(each, known) for region in op.regions for each in region)
    if isinstance(op, loop.For):
        adds = op.kind in elementwise.FUNCTIONS and op.result.dtype.kind == "f"
        extent = op.extent if dims.symbols(op.extent) <= known else dims.estimate(op.extent)
        return extent * (inside + adds)
    is_arithmetic = isinstance(op, loop.Arithmetic) and op.function in elementwise.FUNCTIONS
    return inside + (is_arithmetic and op.operands[-1].dtype.kind == "f")


def is_worth_sharing(cost: int, tuning: Tuning) -> bool:
    """Whether so much work makes at least two tasks."""
    return cost >= 2 * tuning.task_cost


def share(op: loop.For, cost: Dim, tuning: Tuning) -> None:
    """Let threads share a loop. The run works out their tasks, as if the sizes were known."""
    op.cost = dims.maximum(cost, 1)
    op.grain = dims.div(tuning.task_cost - 1, op.cost) + 1


def work(ops: Iterable[Operation], known: Set[str]) -> Dim:
    """Like `instructions`, but with the extents that follow from the `known` symbols kept exact."""
    total: Dim = 0
    for op in ops:
        if isinstance(op, loop.For) and dims.symbols(op.extent) <= known:
            total += dims.ceil_div(op.extent, op.lanes or 1) * work(op.body, known)
        else:
            total += instructions(op)
    return total


def likely_extent(extent: Dim, tuning: Tuning) -> int:
    """A loop of unknown length may be long, however short it has been so far."""
    return extent if isinstance(extent, int) else max(dims.estimate(extent), tuning.short_loop)


def likely_rows(rows: Dim, tuning: Tuning) -> int:
    """What suits one image of an unknown batch suits many nearly as well, but not the reverse."""
    if isinstance(rows, int):
        return max(rows, 1)
    least = dims.estimate(rows, 1)
    return least if least >= tuning.streamed_rows else max(dims.estimate(rows), tuning.unknown_rows)
