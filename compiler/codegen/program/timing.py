"""Clocks around each step of a function, for profiles."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import sizeof

from ...analysis import costs
from ...dialects import calls, control, loop, mem
from ...ir import Dim, Operation, Shape, dims
from ...llvm.writer import Record, Reg
from ...native import library, system
from ...native.interface import MAX_CLOCKED_SIZES, SKIPPED, Clock, TimedStep
from ...targets import Target
from ...targets.microkernels import instruction
from .frame import StackFrame


def is_step(op: Operation) -> bool:
    if isinstance(op, control.Bind):
        return op.out_of is not None
    return bool(op.written) and not isinstance(op, mem.Collect)


@contextmanager
def timed(
    op: Operation, frame: StackFrame, clocks: Reg, steps: list[TimedStep], target: Target
) -> Iterator[None]:
    clock = Record(Clock, clocks + len(steps) * sizeof(Clock))
    start = library.call(clocks.f, system.now)
    yield
    clock["total"] += library.call(clocks.f, system.now) - start
    clock["start"] = clock["calls"].eq(0).select(start, clock["start"])
    clock["calls"] += 1

    kind, sizes = _kind_and_sizes(op, target)
    for number, size in enumerate(_clocked(sizes)):
        clock.address("sizes").at("i64", number).store(frame.integer(size))
    volume, intensity = _work(op)
    clock["volume"] += frame.integer(volume)
    clock["bytes"] += frame.integer(sum(x.type.nbytes for x in op.operands))
    fields = {size: f"{{{number}}}" for number, size in enumerate(_clocked(sizes))}
    steps.append(TimedStep(kind.format(*(fields.get(n, n) for n in sizes)), _nodes(op), intensity))


def _work(op: Operation) -> tuple[Dim, float]:
    """A measure of it, and the flops for each unit. A scatter's does not follow from its result."""
    if isinstance(op, loop.Kernel) and op.schedule:
        volume = dims.product(op.schedule.sizes)
        return volume, op.schedule.flops / max(dims.estimate(volume), 1)
    return costs.counted_flops(op, dims.symbols(*(n for x in op.operands for n in x.shape))), 1


def _clocked(sizes: Shape) -> Shape:
    return tuple(n for n in sizes if not isinstance(n, int))[:MAX_CLOCKED_SIZES]


def _kind_and_sizes(op: Operation, target: Target) -> tuple[str, Shape]:
    """The kind has a {} for each of the sizes."""
    if isinstance(op, control.Bind) and op.out_of is not None:
        return SKIPPED + ": {} of {} rows", (dims.symbol(op.defines[0]), op.out_of)
    if isinstance(op, mem.Copy):
        return "copy", ()
    if isinstance(op, calls.Call):
        return f"call {op.routine}", ()
    if isinstance(op, loop.Kernel) and op.schedule:
        words = [op.schedule.algorithm, _blanks(op.schedule.sizes)]
        words += [
            instruction(x.microkernel, x.operands[0].dtype, target) for x in op.find(loop.Tile)
        ][:1]
        return " ".join(filter(None, words)), op.schedule.sizes
    reduces = any(isinstance(each, loop.For) and each.results for each in op.walk())
    shape = op.operands[-1].shape
    return f"{'reduce' if reduces else 'map'} {_blanks(shape)}".strip(), shape


def _blanks(sizes: Shape) -> str:
    return "x".join(["{}"] * len(sizes))


def _nodes(op: Operation) -> tuple[str, ...]:
    ops = list(op.walk())
    main = next((each for each in ops if isinstance(each, loop.Tile)), op)
    computing = [x for x in ops if not isinstance(x, loop.Constant | loop.Scratch)]
    return tuple(dict.fromkeys(x.loc for x in [main, *computing] if x.loc))
