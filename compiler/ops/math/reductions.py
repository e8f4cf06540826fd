"""Reductions and running reductions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Literal

from ....protos.dtypes import DType
from ...analysis import folding
from ...builders.builder import Builder
from ...builders.lowering import Lowering
from ...builders.tensor import Tensor
from ...dialects import prim
from ...dialects.elementwise import Reducer
from ...ir import Dim, Shape, dims
from ..gradients import Backward, Gradients, Sym, gradient, is_reduced, kept_shape
from ..narrowing import narrowed
from ..operands import distinct_axes, one_axis, shifted
from ..registry import op
from ..rounding import largest

REDUCE = "input: T, reduction_indices: Tidx -> output: T; Tidx=int32"
REDUCE_BOOL = "input: bool, reduction_indices: Tidx -> output: bool; Tidx=int32"
LOCATE = "input: T, dimension: Tidx -> output: output_type; Tidx=int32, output_type=int64"
SCAN = "x: T, axis: Tidx -> out: T; Tidx=int32"


def _reduction(name: str, signature: str, combine: Reducer) -> None:
    @op(name, signature, T="number" if combine == "mul" else "real")
    def rule(b: Builder, x: Tensor, axes: Tensor, *, keep_dims: bool = False) -> Tensor:
        return x.reduce(combine, distinct_axes(b, x, axes), keep_dims)


_reduction("Prod", REDUCE, "mul")
_reduction("Max", REDUCE, "max")
_reduction("Min", REDUCE, "min")
_reduction("All", REDUCE_BOOL, "and")
_reduction("Any", REDUCE_BOOL, "or")


def _broadcast_source(b: Lowering, x: Tensor, axes: Tensor) -> Shape | None:
    """The shape whose sizes of 1 `axes` are, if they come from BroadcastGradientArgs.

    Einsum's gradient adds a constant to them, for the axes before its "...".
    """
    if (added := axes.value.made_by(prim.Elementwise)) and added.function == "add":
        for first, second in (added.operands, added.operands[::-1]):
            source = b.recall(("axes of size 1", first))
            while spread := second.made_by(prim.View):
                second = spread.operands[0]
            start = folding.known(second)
            if source and start is not None and start.dtype.kind == "i" and start.size == 1:
                return (*x.shape[: start.item()], *source) if start.item() >= 0 else None
    found: Shape | None = b.recall(("axes of size 1", axes.value))
    return found


@op("Sum", REDUCE, T="number")
def sum_of(b: Lowering, x: Tensor, axes: Tensor, *, keep_dims: bool = False) -> Tensor:
    """The axes that undo a broadcast may depend on sizes that only the run knows.

    For a batch of matrices, the broadcast was of the leading axes alone.
    """
    source = _broadcast_source(b, x, axes)
    if source is None or axes.constant is not None or not keep_dims or len(source) > x.rank:
        return x.reduce("add", distinct_axes(b, x, axes), keep_dims)
    some = dims.lt(0, axes.size)
    shape = [
        size if b.guess(dims.eq(was, size)) else dims.where(some * dims.eq(was, 1), 1, size)
        for was, size in zip(source + x.shape[len(source) :], x.shape, strict=True)
    ]
    pairs = zip(shape, x.shape, strict=True)
    return sum_to(b, x, [new if new in (1, old) else b.named(new) for new, old in pairs])


@gradient("Sum")
def sum_gradient(d: Backward, x: Sym, axes: Sym, *, keep_dims: bool) -> Gradients:
    return d.BroadcastTo(d.dy if keep_dims else d.dy.reshape(kept_shape(d, x, axes)), x.shape)


@gradient("Max Min")
def extremum_gradient(d: Backward, x: Sym, axes: Sym) -> Gradients:
    """Ties share equally."""
    kept = kept_shape(d, x, axes)
    hits = x.eq(d.y.reshape(kept)).cast(x.dtype)
    return hits / hits.sum(axes, keep=True) * d.dy.reshape(kept)


@gradient("Prod", analytic=True)
def product_gradient(d: Backward, x: Sym, axes: Sym) -> Gradients:
    """Multiplies what lies before and after each element, since a division would fail on zeros."""
    reduced = is_reduced(d, x, axes)
    flags = reduced.cast(DType.int32)
    earlier = d.Cumsum(flags, 0, exclusive=True)
    places = reduced.select(earlier, flags.sum(0) + d.Range(0, x.rank, 1) - earlier)
    moved = d.Transpose(x, d.InvertPermutation(places))
    table = moved.reshape([d.Prod(reduced.select(x.shape, 1), 0), d.dy.size])
    before, after = (d.Cumprod(table, 0, exclusive=True, reverse=back) for back in (False, True))
    return d.Transpose((before * after * d.dy.reshape([-1])).reshape(moved.shape), places)


@op("Mean", REDUCE, T="number")
def mean(b: Builder, x: Tensor, axes: Tensor, *, keep_dims: bool = False) -> Tensor:
    """Integers are added in 64 bits."""
    chosen = distinct_axes(b, x, axes)
    wide = {"i": DType.int64, "u": DType.uint64}.get(x.dtype.kind, x.dtype)
    count = dims.product(x.shape[axis] for axis in chosen)
    return (x.cast(wide).sum(chosen, keep_dims) / count).cast(x.dtype)


@gradient("Mean")
def mean_gradient(d: Backward, x: Sym, axes: Sym) -> Gradients:
    count = d.Prod(is_reduced(d, x, axes).select(x.shape, 1), 0)
    return d.BroadcastTo(d.dy.reshape(kept_shape(d, x, axes)) / count.cast(x.dtype), x.shape)


@op("EuclideanNorm", REDUCE, T="number")
def euclidean_norm(b: Builder, x: Tensor, axes: Tensor, *, keep_dims: bool = False) -> Tensor:
    x = abs(x) if x.dtype.kind == "c" else x
    squares = (x * x).sum(distinct_axes(b, x, axes), keep_dims)
    return squares.cast(x.dtype if x.dtype.kind == "f" else DType.float64).sqrt().cast(x.dtype)


@gradient("EuclideanNorm")
def euclidean_norm_gradient(d: Backward, x: Sym, axes: Sym) -> Gradients:
    kept = kept_shape(d, x, axes)
    return d.DivNoNan(x, d.y.reshape(kept)) * d.dy.reshape(kept)


def sum_to(b: Builder, x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """Undo a broadcast from `shape` by adding, also where only the run can tell which axes grew."""
    x = x.sum(range(x.rank - len(shape)))
    grew = [
        target == 1 != size
        or (size != target and not b.guess(dims.eq(size, target)) and b.decide(dims.eq(target, 1)))
        for size, target in zip(x.shape, shape, strict=True)
    ]
    x = x.sum([axis for axis, known in enumerate(grew) if known], keep=True)
    if None not in grew:
        return x.reshape(shape)
    index = [dims.index(axis) * (1 - dims.eq(size, 1)) for axis, size in enumerate(shape)]
    return b.full(shape, 0, x.dtype).update(x, index, "add")


def _locator(name: str, combine: Literal["max", "min"]) -> None:
    @op(name, LOCATE, T="bool real")
    def rule(b: Lowering, x: Tensor, dimension: Tensor, *, output_type: DType) -> Tensor:
        b.require_rank(dimension, 0, "the axis")
        axis = one_axis(b, x, dimension)
        b.require(dims.lt(0, x.shape[axis]), f"axis {axis} is empty")
        x = x.cast(DType.uint8) if x.dtype is DType.bool else x
        return narrowed(b, x.locate(combine, axis), x.shape[axis] - 1, output_type, "a position")


_locator("ArgMax", "max")
_locator("ArgMin", "min")


def _scan(
    name: str, start: float, inclusive: Callable[[Tensor, int], Tensor], takes: str = "number"
) -> None:
    @op(name, SCAN, T=takes)
    def rule(
        b: Builder, x: Tensor, axis: Tensor, *, exclusive: bool = False, reverse: bool = False
    ) -> Tensor:
        b.require_rank(axis, 0, "the axis")
        along = one_axis(b, x, axis)
        x = x.reverse(along) if reverse else x
        result = inclusive(shifted(x, 1, start, along) if exclusive else x, along)
        return result.reverse(along) if reverse else result


def _running_logsumexp(x: Tensor, axis: int) -> Tensor:
    """Each iteration doubles the span that an element covers. One shift for all would underflow."""
    b = Builder.of(x)

    def iteration(span: Tensor, sums: Tensor) -> list[Tensor]:
        earlier = shifted(sums, b.integer(span), -math.inf, axis)
        high, low = sums.max(earlier), sums.min(earlier)
        joined = high + (low - high).exp().apply("log1p")
        return [span * 2, abs(high).eq(math.inf).select(high, joined)]

    return b.loop([b.constant(1, DType.int64), x], lambda span, _: span < x.shape[axis], iteration)[
        1
    ]


_scan("Cumsum", 0, lambda x, axis: x.scan("add", axis))
_scan("Cumprod", 1, lambda x, axis: x.scan("mul", axis))
_scan("CumulativeLogsumexp", -math.inf, _running_logsumexp, "float")


@gradient("Cumsum")
def cumsum_gradient(d: Backward, x: Sym, axis: Sym, *, exclusive: bool, reverse: bool) -> Gradients:
    return d.Cumsum(d.dy, axis, exclusive=exclusive, reverse=not reverse)


@gradient("Cumprod", analytic=True)
def cumprod_gradient(
    d: Backward, x: Sym, axis: Sym, *, exclusive: bool, reverse: bool
) -> Gradients:
    """A zero cannot be divided out: it gets the other factors of products with no second zero."""

    def gathered(products: Sym) -> Sym:
        return d.Cumsum(products * d.dy, axis, exclusive=exclusive, reverse=not reverse)

    zero = x.eq(0)
    alone = d.Cumsum(zero.cast(DType.int32), axis, exclusive=exclusive, reverse=reverse).eq(1)
    others = alone.select(d.Cumprod(zero.select(1, x), axis, **d.attrs), 0)
    return zero.select(gathered(others), d.DivNoNan(gathered(d.y), x))


@gradient("CumulativeLogsumexp")
def running_logsumexp_gradient(
    d: Backward, x: Sym, axis: Sym, *, exclusive: bool, reverse: bool
) -> Gradients:
    """Adds in the logarithmic domain, so the two signs of the gradient go separately."""

    def positive_part(dy: Sym) -> Sym:
        least = -largest(x.dtype)
        terms = (dy > 0).select(d.Log((dy > 0).select(dy, 1)) - d.y, least)
        return d.Exp(
            d.CumulativeLogsumexp(terms, axis, exclusive=exclusive, reverse=not reverse) + x
        )

    return positive_part(d.dy) - positive_part(-d.dy)
