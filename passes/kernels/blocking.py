"""Cuts a contraction into blocks, for the caches and for threads.

A task is a block of rows by one panel, taken in runs along K. One run of a panel gets a quarter of
L2, and the rows that pass over it a third.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from ...compiler.analysis import costs
from ...compiler.dialects import loop
from ...compiler.ir import Dim, Shape, Value, dims
from ...compiler.targets import Target, Tuning


@dataclass(frozen=True)
class Product:
    """A packed contraction, by the places of its elements in the buffers `a` and `b`."""

    a: Value
    b: Value
    batches: Dim
    rows: Dim  # M
    columns: Dim  # N
    depths: Shape  # the levels of K
    a_steps: Shape  # for each of them
    b_steps: Shape
    batch_step: int  # in `a`, for typical sizes
    row_step: int
    height: int  # of the register tile
    width: int  # of the register tile, and of a panel
    step: int = 1  # of K, of which every run must be a multiple


@dataclass(frozen=True)
class Blocking:
    rows: int  # in one task
    runs: Shape  # how many steps of each level of K all those rows take before the next
    panels_first: bool  # whether consecutive tasks share a panel, and not rows
    batches_inside: bool  # whether a block of rows goes through all batches at once
    prefetch: bool  # whether to fetch the right operand ahead


def cut_into_blocks(op: Product, target: Target) -> Blocking:
    tuning = target.tuning
    batches, all_rows, columns = (
        max(dims.estimate(n), 1) for n in (op.batches, op.rows, op.columns)
    )
    rows, height = costs.likely_rows(op.rows, tuning), op.height
    panels, tiles = -(-columns // op.width), -(-rows // height)
    a_bytes, b_bytes = (dims.estimate(x.type.nbytes) // batches for x in (op.a, op.b))
    depth_bytes = dims.estimate(dims.product(op.depths)) * op.a.dtype.itemsize
    row_bytes = min(depth_bytes, a_bytes // all_rows) + 1  # windows share their elements

    is_cached, batches_inside = b_bytes <= target.l2 // 2, _is_interleaved(op, tuning)
    row_bytes *= batches if batches_inside else 1
    by_rows = all_rows >= tuning.shared_rows or (is_cached and tiles > 1)
    most = min(target.l2 // 3 // row_bytes, tuning.max_block_rows) // height
    most = min(most, tiles // -(-tuning.min_tasks // (batches * panels)))
    blocks = -(-tiles // max(most, 1))
    if not is_cached:
        blocks = min(
            blocks, max(rows // tuning.streamed_rows, -(-tuning.fewest_tasks // (batches * panels)))
        )
    block = -(-tiles // (blocks + (by_rows and blocks > 1 and blocks % 2)))

    runs = _runs(op, target)
    if runs != op.depths:  # the block's totals wait on the stack, in float64
        block = min(block, max(loop.MAX_STACK_BYTES // (8 * op.width * height), 1))
    panels_first = not by_rows and b_bytes > a_bytes
    return Blocking(block * height, runs, panels_first, batches_inside, b_bytes > target.l2 // 16)


def _is_interleaved(op: Product, tuning: Tuning) -> bool:
    """Whether each row of a large left operand holds all the batches, as after `winograd`."""
    a_bytes, b_bytes = (dims.estimate(x.type.nbytes) for x in (op.a, op.b))
    return (
        0 < op.batch_step < op.row_step
        and 2 * b_bytes < a_bytes
        and b_bytes <= tuning.max_cycled_bytes
    )


def _runs(op: Product, target: Target) -> Shape:
    """Runs also bound the length of a sum in one accumulator."""
    outer, *inner = op.depths
    step, depth = max(math.prod(map(dims.estimate, inner)), 1), dims.product(op.depths)
    is_short = dims.is_nonneg(4 * loop.MAX_CONTRACTION_CHAIN - depth)
    chain = loop.MAX_CONTRACTION_CHAIN if is_short else loop.MAX_CHAIN
    cached = max(target.l2 // 4 // (step * op.width * op.b.dtype.itemsize), 1)
    most = min(cached, max(chain // step, 1))
    if isinstance(outer, int):
        if outer <= cached + cached // 4 and dims.is_nonneg(loop.MAX_CONTRACTION_CHAIN - depth):
            return op.depths
        most = -(-outer // -(-outer // most)) if outer else 1  # equal runs
        most += -most % op.step
    if dims.is_nonneg(loop.MAX_CONTRACTION_CHAIN - most * dims.product(inner)):
        return most, *inner
    insides = (dims.product(op.depths[level + 1 :]) for level in range(len(op.depths)))
    return tuple(dims.maximum(dims.div(loop.MAX_CHAIN, size), 1) for size in insides)
