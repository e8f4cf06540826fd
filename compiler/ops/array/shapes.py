"""Ops that read or restate shapes, and those that make a tensor from one."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from ....protos.dtypes import DType
from ...analysis import folding
from ...builders.builder import Builder, shape_text
from ...builders.lowering import Lowering
from ...builders.tensor import Tensor
from ...ir import Dim, dims
from ..gradients import gradient, no_gradient
from ..narrowing import measured
from ..operands import choose, one_axis, scalar, settled, spread, true_positions, vector
from ..registry import op

MEASURE = "input: T -> output: out_type; out_type=int32"


@op("Shape", MEASURE, exact=True)
def shape_of(b: Lowering, x: Tensor, *, out_type: DType) -> Tensor:
    return measured(b, x.shape, out_type)


@op("ShapeN", "input: N*T -> output: N*out_type; out_type=int32", exact=True)
def shape_n(b: Lowering, xs: list[Tensor], *, out_type: DType) -> list[Tensor]:
    return [measured(b, x.shape, out_type) for x in xs]


@op("Size", MEASURE, exact=True)
def size_of(b: Lowering, x: Tensor, *, out_type: DType) -> Tensor:
    return measured(b, [x.size], out_type, "the number of elements").reshape(())


@op("Rank", "input: T -> output: int32", exact=True)
def rank_of(b: Builder, x: Tensor) -> Tensor:
    return b.constant(x.rank, DType.int32)


def _shape_operand(b: Builder, shape: Tensor) -> list[Dim]:
    """A vector of integers, or a scalar that stands for a vector of one."""
    return vector(b, shape if shape.rank else shape.expand(0), "the shape")


def _missing_size(b: Builder, old: Sequence[Dim], others: Sequence[Dim]) -> Dim:
    """What -1 stands for beside `others`. If one of those is 0, zeros count as ones throughout."""
    top, bottom = list(old), []
    for size in others:
        if size in top:
            top.remove(size)
        else:
            bottom.append(size)
    plain = dims.div(dims.product(top), dims.product(bottom))
    if dims.is_static((*top, *bottom)) and 0 not in top + bottom:
        return plain
    empty = dims.eq(dims.product(others), 0)
    differs = dims.eq(dims.product((*top, *bottom)), 0) * empty
    if b.decide(empty) is False or b.guess(1 - differs):
        return plain
    above = dims.product(dims.maximum(n, 1) for n in top)
    size = choose(b, empty, reduce(dims.div, bottom, above), plain)  # their product may wrap to 0
    return size if isinstance(size, int) else b.named(size)


@op("Reshape", "tensor: T, shape: Tshape -> output: T; Tshape=int32", exact=True)
def reshape(b: Builder, x: Tensor, shape: Tensor) -> Tensor:
    given = _shape_operand(b, shape)
    message = f"cannot reshape {shape_text(x.shape)} to {shape_text(given)}"
    values = (*x.shape, *given)
    free = [choose(b, dims.eq(size, -1), 1, 0) for size in given]
    b.require(dims.le(dims.total(free), 1), message + ": only one size may be -1", *values)
    if 1 in free:
        free = [int(flag == 1) for flag in free]
    sizes = [b.as_size(size + 2 * flag) for size, flag in zip(given, free, strict=True)]
    sizes = [n if isinstance(f, int) else settled(b, n) for n, f in zip(sizes, free, strict=True)]
    if any(flag != 0 for flag in free):
        missing = _missing_size(b, x.shape, [size for size in sizes if size != 1])
        sizes = [
            dims.where(flag, missing, size)
            if isinstance(flag, int)
            else b.named(dims.where(flag, missing, size))
            for size, flag in zip(sizes, free, strict=True)
        ]
    b.require(dims.eq(dims.product(sizes), x.size), message, *values)
    return x.reshape(sizes)


@op("Squeeze", "input: T -> output: T", exact=True)
def squeeze(b: Builder, x: Tensor, *, squeeze_dims: tuple[int, ...] = ()) -> Tensor:
    axes = sorted({x.axis(axis) for axis in squeeze_dims})
    for axis in axes:
        size = x.shape[axis]
        b.require(dims.eq(size, 1), f"cannot squeeze axis {axis}, whose size is {{}}", size)
    if not axes:
        what = "without squeeze_dims, whether a size is 1"
        axes = [axis for axis, size in enumerate(x.shape) if b.static(dims.eq(size, 1), what)]
    return x.reshape(size for axis, size in enumerate(x.shape) if axis not in axes)


@op("ExpandDims", "input: T, dim: Tdim -> output: T; Tdim=int32", exact=True)
def expand_dims(b: Builder, x: Tensor, axis: Tensor) -> Tensor:
    return x.expand(one_axis(b, x, axis, extra=1))


gradient("Reshape Squeeze ExpandDims")(lambda d, x, *_: d.dy.reshape(x.shape))


# Broadcasting


@op("BroadcastTo", "input: T, shape: Tidx -> output: T; Tidx=int32", exact=True)
def broadcast_to(b: Builder, x: Tensor, shape: Tensor) -> Tensor:
    return spread(b, x, [b.as_size(size) for size in vector(b, shape, "the shape")], "the input")


gradient("BroadcastTo")(lambda d, x, shape: d.dy.sum_to(x.shape))


@op("BroadcastArgs", "s0: T, s1: T -> r0: T; T=int32", T="integer")
def broadcast_args(b: Builder, first: Tensor, second: Tensor) -> Tensor:
    shapes = (tuple(vector(b, each, "a shape")) for each in (first, second))
    return b.constant(b.broadcast_shape(*shapes), first.dtype)


@op("BroadcastGradientArgs", "s0: T, s1: T -> r0: T, r1: T; T=int32", T="integer")
def broadcast_gradient_args(b: Lowering, first: Tensor, second: Tensor) -> list[Tensor]:
    """For each shape its axes of size 1, missing ones included; none if the shapes are equal."""
    shapes = [tuple(vector(b, each, "a shape")) for each in (first, second)]
    rank = len(b.broadcast_shape(*shapes))
    same = dims.product(map(dims.eq, *shapes)) if len(shapes[0]) == len(shapes[1]) else 0
    results = []
    for shape in shapes:
        padded = (1,) * (rank - len(shape)) + shape
        ones = [choose(b, dims.eq(size, 1), 1, 0) for size in padded]
        mask = b.constant([choose(b, one * (1 - same), 1, 0) for one in ones], DType.bool)
        results.append(true_positions(b, mask).cast(first.dtype))
        b.memos[-1]["axes of size 1", results[-1].value] = padded
    return results


# New tensors


@op("Fill", "dims: index_type, value: T -> output: T; index_type=int32", exact=True)
def fill(b: Builder, shape: Tensor, value: Tensor) -> Tensor:
    value = b.with_shape(value, [1] if value.rank == 1 else [], "the value").reshape(())
    return value.broadcast_to([b.as_size(size) for size in _shape_operand(b, shape)])


gradient("Fill")(lambda d, shape, value: (None, d.dy.reshape([-1]).sum(0).reshape(value.shape)))


def zeros(b: Builder, shape: Sequence[Dim], dtype: DType) -> Tensor:
    """Of any dtype: strings are empty."""
    return b.full(shape, 0, dtype)


@op("Empty", "shape: int32 -> output: dtype", stateful=True, exact=True)
def empty(b: Builder, shape: Tensor, *, dtype: DType, init: bool = False) -> Tensor:
    return zeros(b, [b.as_size(size) for size in vector(b, shape, "the shape")], dtype)


@op("ZerosLike", "x: T -> y: T", exact=True)
def zeros_like(b: Builder, x: Tensor) -> Tensor:
    return zeros(b, x.shape, x.dtype)


@op("OnesLike", "x: T -> y: T", exact=True)
def ones_like(b: Builder, x: Tensor) -> Tensor:
    return b.full(x.shape, 1, x.dtype)


@op("Range", "start: Tidx, limit: Tidx, delta: Tidx -> output: Tidx; Tidx=int32", Tidx="real")
def arange(b: Builder, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    start, limit, delta = (
        b.with_shape(x, [1] if x.rank == 1 else [], "each operand").reshape(())
        for x in (start, limit, delta)
    )
    b.require(delta.ne(0), "delta must not be 0")
    toward = ((delta < 0) | (start <= limit)) & ((delta > 0) | (start >= limit))
    b.require(toward, "delta must lead from start toward limit")
    if start.dtype.kind == "f":
        count = b.integer(abs((limit - start) / delta).apply("ceil").cast(DType.int64))
        return start + b.iota(settled(b, b.as_size(count, "the length")), start.dtype) * delta
    first, last, step = map(b.integer, (start, limit, delta))
    sign = choose(b, dims.lt(0, step), 1, -1)
    count = b.as_size(dims.ceil_div(sign * (last - first), sign * step), "the length")
    if isinstance(count, int) and count <= folding.MAX_SYMBOLIC:
        return b.constant([first + k * step for k in range(count)], start.dtype)
    count = count if count == last else settled(b, count)
    return b.index([count], first + step * dims.index(0), start.dtype)


@op("LinSpace", "start: T, stop: T, num: Tidx -> output: T; Tidx=int32", T="float")
def lin_space(b: Builder, start: Tensor, stop: Tensor, num: Tensor) -> Tensor:
    b.require_rank(start, 0, "start")
    b.require_rank(stop, 0, "stop")
    count = b.as_size(scalar(b, num, "num"), "num")
    b.require(dims.lt(0, count), "num must be positive")
    position = b.iota(count)
    between = start + (stop - start) / (count - 1) * position.cast(start.dtype)
    return position.eq(0).select(start, position.eq(count - 1).select(stop, between))


no_gradient("ZerosLike OnesLike Range LinSpace")
