"""Code for `loop.tile`: the inner loop of every matrix product and convolution.

The tile stays in registers while K goes by. Each step loads one row of the right operand as
vectors, and broadcasts one element for each row of the left operand, which is read where it lies.
"""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING

from ...dialects import loop
from ...ir import dims
from ..llvm import arithmetic
from ..llvm.writer import Reg, StackVariable

if TYPE_CHECKING:
    from .loops import LoopWriter


class TileWriter:
    def __init__(self, writer: LoopWriter, op: loop.Tile) -> None:
        self._w, self._f, self._op = writer, writer.f, op
        self._element = arithmetic.storage(op.operands[0].dtype)
        self._vectors = op.width // op.lanes

    def write(self, a: Reg, b: Reg) -> None:
        f, op = self._f, self._op
        rows = self._w.scalar(op.rows)
        self._claim_registers()
        zero = f.const(self._element, 0, op.lanes)
        sums = [[StackVariable(zero) for _ in range(self._vectors)] for _ in range(op.height)]
        self._accumulate(sums, self._row_starts(a, rows), b)
        self._finish(sums, rows)

    def _claim_registers(self) -> None:
        """Or LLVM may keep the epilogue's constants in registers, and the tile on the stack."""
        names = ",".join(f"~{{{name}}}" for name in self._w.target.vector_registers)
        self._f.emit(f'call void asm sideeffect "", "{names}"()')

    def _row_starts(self, a: Reg, rows: Reg) -> list[Reg]:
        """Rows past the end repeat the last one, and their sums are dropped.

        LLVM would work irregular addresses out again in each step along K, unless they are opaque.
        """
        w, op, last = self._w, self._op, rows - 1
        starts: list[Reg] = []
        for row in map(self._f.i64, range(op.height)):
            w.symbols[op.row] = row if op.rows == op.height or not starts else row.min(last)
            w.forget(op)
            starts.append(a.at(self._element, w.scalar(op.a_start)))
        is_regular = op.rows == op.height and isinstance(dims.coefficient(op.a_start, op.row), int)
        return starts if is_regular else [each.opaque() for each in starts]

    def _accumulate(self, sums: list[list[StackVariable]], rows: list[Reg], b: Reg) -> None:
        w, f, op = self._w, self._f, self._op
        a_step, b_step = op.a_steps[-1], op.b_steps[-1]
        unrolled, a_offset = self._unrolling(), f.i64(0)
        ahead = StackVariable(b.at(self._element, w.scalar(op.ahead)))
        b = b.at(self._element, w.scalar(op.b_start))
        levels = [[*map(w.scalar, x)] for x in zip(op.depths, op.a_steps, op.b_steps, strict=True)]
        with ExitStack() as loops:
            for level in levels:
                count, a_by, b_by = level
                k = loops.enter_context(f.count(0, count, unrolled if level is levels[-1] else 1))
                a_offset = a_offset.binary("add nsw", k.binary("mul nsw", a_by))
                b = b.at(self._element, k.binary("mul nsw", b_by))
            if op.ahead_step:
                self._prefetch(ahead, op.ahead_step * unrolled)
            for iteration in range(unrolled):
                here = a_offset.binary("add nsw", w.scalar(a_step * iteration))
                panel_row = b.at(self._element, w.scalar(b_step * iteration))
                self._step(sums, [row.at(self._element, here) for row in rows], panel_row)

    def _unrolling(self) -> int:
        wanted = self._w.target.tuning.step_products / (self._op.height * self._vectors)
        return next(
            n for n in (4, 2, 1) if n == 1 or (n < 2 * wanted and self._op.depths[-1] % n == 0)
        )

    def _prefetch(self, ahead: StackVariable, size: int) -> None:
        address = ahead.get()
        for offset in range(0, size, loop.CACHE_LINE):
            (address + offset).prefetch(level=2)
        ahead.set(address + size)

    def _step(self, tile: list[list[StackVariable]], rows: list[Reg], b: Reg) -> None:
        element, lanes = self._element, self._op.lanes
        vectors = [b.at(element, v * lanes).load(element, lanes) for v in range(self._vectors)]
        for sums, row in zip(tile, rows, strict=True):
            x = row.load(element).splat(lanes)
            for total, y in zip(sums, vectors, strict=True):
                total.set(x.fma(y, total.get()) if x.is_float else x * y + total.get())

    def _finish(self, tile: list[list[StackVariable]], rows: Reg) -> None:
        w, f, op, done = self._w, self._f, self._op, self._f.label()
        for row, sums in enumerate(tile):
            if row and op.rows != op.height:
                f.goto_if(rows <= row, done)
            w.bind(op, op.row, f.i64(row))
            for first, total in zip(range(0, op.columns, op.lanes), sums, strict=False):
                body, used = partial(self._epilogue, total.get()), op.columns - first
                w.at_lanes(op.column, f.i64(first), op.lanes, body, min(used, op.lanes))
        f.place(done)

    def _epilogue(self, total: Reg) -> None:
        self._w.values[self._op.body.args[0]] = total
        self._w.block(self._op.body)
