"""Ops that sort and search."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ....protos.dtypes import DType
from ...builders.builder import Builder
from ...builders.calls import call, each
from ...builders.lowering import Lowering
from ...builders.tensor import Tensor
from ...ir import Dim, dims
from ..gradients import Backward, Gradients, Sym, gradient, refuse_gradient
from ..narrowing import require_fit
from ..operands import require_axes, scalar, true_positions
from ..registry import op
from .indexing import gather, ungather
from .shapes import zeros

BOUND = "sorted_inputs: T, values: T -> output: out_type; out_type=int32"


def sort_keys(x: Tensor) -> Tensor:
    """int64 keys in the order of `x`. The two zeros are equal, and NaN lies above everything."""
    if x.dtype is DType.string:
        return each("text.ranks", x, dtype=DType.int64)
    if x.dtype is DType.uint64:
        return x.bitcast(DType.int64) ^ -(2**63)
    if x.dtype.kind != "f":
        return x.cast(DType.int64)
    x = x.widened()
    width = 8 * x.dtype.itemsize
    greatest = 2 ** (width - 1) - 1
    size = x.bitcast(DType[f"int{width}"]) & greatest
    return x.eq(x).select((x < 0).select(-size, size), greatest).cast(DType.int64)


def _along_last(b: Builder, x: Tensor, positions: Tensor) -> Tensor:
    return gather(b, x, positions, -1, x.rank - 1, checked=False)


# The greatest elements


def comparable(x: Tensor) -> Tensor:
    """`x` in the same order, as one of the dtypes that `native/numeric/selection.py` takes."""
    if x.dtype.kind == "f":
        return x.widened()
    if x.dtype is DType.int32 or x.dtype.itemsize < 4:
        return x.cast(DType.int32)
    return sort_keys(x)


def _top(b: Lowering, x: Tensor, k: Dim, index_type: DType) -> list[Tensor]:
    """TensorFlow orders a NaN by its position: for a k above 1, leading ones come first."""
    require_axes(b, x, 1)
    size = x.shape[-1]
    b.require(dims.le(b.as_size(k, "k"), size), "k is {}, but the last axis has {}", k, size)
    require_fit(b, size, index_type, "the length of the last axis")
    keys = comparable(x)
    gives = [(dtype, (*x.shape[:-1], k)) for dtype in (keys.dtype, DType.int64)]
    values, positions = call(b, "selection.top", keys, size, k, dims.lt(1, k), gives=gives)
    values = _along_last(b, x, positions) if x.dtype is DType.uint64 else values.cast(x.dtype)
    return [values, positions.cast(index_type)]


@op("TopK", "input: T -> values: T, indices: int32", T="real")
def top_k(b: Lowering, x: Tensor, *, k: int, sorted: bool = True) -> list[Tensor]:
    return _top(b, x, k, DType.int32)


@op(
    "TopKV2",
    "input: T, k: Tk -> values: T, indices: index_type; Tk=int32, index_type=int32",
    T="real",
)
def top_k_v2(
    b: Lowering, x: Tensor, k: Tensor, *, index_type: DType, sorted: bool = True
) -> list[Tensor]:
    return _top(b, x, scalar(b, k, "k"), index_type)


@op("ApproxTopK", "input: T -> values: T, indices: int32", T="float")
def approximate_top_k(
    b: Lowering, x: Tensor, *, k: int, reduction_dimension: int = -1, is_max_k: bool = True
) -> list[Tensor]:
    """It is exact, as on TensorFlow's CPU."""
    x = x.move_axis(x.axis(reduction_dimension), -1)
    values, positions = _top(b, x if is_max_k else -x, k, DType.int32)
    return [
        y.move_axis(-1, reduction_dimension) for y in (values if is_max_k else -values, positions)
    ]


@gradient("ApproxTopK")
def approximate_top_k_gradient(d: Backward, x: Sym, *, reduction_dimension: int) -> Gradients:
    axes, axis = d.Range(0, x.rank, 1), (x.rank + reduction_dimension) % x.rank
    order = axes.eq(axis).select(x.rank - 1, axes.eq(x.rank - 1).select(axis, axes))
    rows, places = (d.Transpose(y, order) for y in (d.dy, d.ys[1]))
    count, size = d.Prod(places.shape[:-1], 0), x.shape[axis]
    flat = places.reshape([count, places.shape[-1]]) + d.Range(0, count, 1)[:, None] * size
    sums = d.UnsortedSegmentSum(rows.reshape(flat.shape), flat, count * size)
    return d.Transpose(sums.reshape(d.GatherV2(x.shape, order, 0)), order)


@op(
    "IsotonicRegression",
    "input: T -> output: output_dtype, segments: int32; output_dtype=float32",
    T="real",
    output_dtype="float",
)
def isotonic_regression(b: Builder, x: Tensor) -> list[Tensor]:
    require_axes(b, x, 1)
    require_fit(b, x.shape[-1], DType.int32, "the length of the last axis")
    gives = [(DType.float64, x.shape), (DType.int32, x.shape)]
    return call(b, "searches.isotonic", x.cast(DType.float64), x.shape[-1], gives=gives)


@gradient("IsotonicRegression")
def isotonic_regression_gradient(d: Backward, x: Sym) -> Gradients:
    """Each element gets the mean of its pool's gradients."""
    pools = d.ys[1].reshape([-1]) + d.FloorDiv(d.Range(0, x.size, 1), x.shape[-1]) * x.shape[-1]
    dy = d.dy.reshape([-1])
    sums, counts = (d.UnsortedSegmentSum(y, pools, x.size) for y in (dy, d.OnesLike(dy)))
    return d.GatherV2(d.DivNoNan(sums, counts), pools, 0).reshape(x.shape).cast(x.dtype)


@gradient("TopK TopKV2")
def top_k_gradient(d: Backward, x: Sym, *_: Sym) -> Gradients:
    return ungather(d, x.shape, d.ys[1], d.constant(-1), -1)


@op("NthElement", "input: T, n: int32 -> values: T", T="real")
def nth_element(b: Builder, x: Tensor, n: Tensor, *, reverse: bool = False) -> Tensor:
    require_axes(b, x, 1)
    b.require_indices(n, x.shape[-1], "n")
    size, rank = x.shape[-1], scalar(b, n, "n")
    numbers, gives = (size, size - 1 - rank if reverse else rank), [(DType.int64, x.shape[:-1])]
    return _along_last(b, x, call(b, "selection.nth", comparable(x), *numbers, gives=gives)[0])


@gradient("NthElement")
def nth_element_gradient(d: Backward, x: Sym, n: Sym) -> Gradients:
    """Ties share equally."""
    hits = x.eq(d.y[..., None]).cast(x.dtype)
    return hits / hits.sum(-1, keep=True) * d.dy[..., None]


def _in_top(b: Builder, predictions: Tensor, targets: Tensor, k: Dim) -> Tensor:
    """False for a target out of range, and for a row that is not all finite."""
    b.require_rank(predictions, 2, "the predictions")
    targets = b.with_shape(targets, predictions.shape[:1], "the targets").cast(DType.int64)
    own = _along_last(b, predictions, targets)
    require_fit(b, predictions.shape[1], DType.int32, "the number of classes")
    better = (predictions > own.expand(1)).cast(DType.int32).sum([1]).cast(DType.int64)
    finite = (predictions * 0).sum([1]).eq(0)
    return (targets >= 0) & (targets < predictions.shape[1]) & finite & (better < k)


@op("InTopK", "predictions: float32, targets: T -> precision: bool; T=int32", T="integer")
def in_top_k(b: Builder, predictions: Tensor, targets: Tensor, *, k: int) -> Tensor:
    return _in_top(b, predictions, targets, k)


@op("InTopKV2", "predictions: float32, targets: T, k: T -> precision: bool; T=int32", T="integer")
def in_top_k_v2(b: Builder, predictions: Tensor, targets: Tensor, k: Tensor) -> Tensor:
    return _in_top(b, predictions, targets, scalar(b, k, "k"))


# Binary search


def _search(b: Builder, table: Tensor, values: Tensor, upper: bool) -> Tensor:
    """Where each of `values` belongs in the sorted last axis of `table`: before its equals, or
    after them if `upper`. The other axes of `table` begin those of `values`."""

    def halve(left: Tensor, first: Tensor, count: Tensor) -> list[Tensor]:
        half = count >> 1
        middle = _along_last(b, table, first + half)
        beyond = (~(values < middle) if upper else middle < values) & (count > 0)
        first = beyond.select(first + half + 1, first)
        return [left >> 1, first, beyond.select(count - half - 1, half)]

    size = table.shape[-1]
    whole = b.constant(size, DType.int64)
    state = [whole, zeros(b, values.shape, DType.int64), whole.broadcast_to(values.shape)]
    if not isinstance(size, int):
        return b.loop(state, lambda left, *_: left > 0, halve)[1]
    for _ in range(size.bit_length()):  # without a loop, a search among constants folds
        state = halve(*state)
    return state[1]


def _bound(name: str, upper: bool) -> None:
    @op(name, BOUND, T="real")
    def rule(b: Builder, table: Tensor, values: Tensor, *, out_type: DType) -> Tensor:
        b.require_rank(table, 2, "sorted_inputs")
        b.require_rank(values, 2, "values")
        values = b.with_shape(values, (table.shape[0], values.shape[1]), "values")
        require_fit(b, table.shape[1], out_type, "the length of a sorted row")
        return _search(b, table, values, upper).cast(out_type)


_bound("LowerBound", upper=False)
_bound("UpperBound", upper=True)


@op("Bucketize", "input: T -> output: int32", T="real")
def bucketize(b: Builder, x: Tensor, *, boundaries: tuple[float, ...]) -> Tensor:
    b.require(int(list(boundaries) == sorted(boundaries)), "the boundaries must be sorted")
    x = x if x.dtype.kind == "f" else x.cast(DType.float32)
    return _search(b, b.constant(boundaries, x.dtype), x, upper=True).cast(DType.int32)


# Distinct elements


def _identities(b: Builder, x: Tensor) -> Tensor:
    """Integers that are equal where the elements are. No NaN equals another."""
    if x.dtype.kind != "f":
        return comparable(x)
    x = x.widened()
    infinity = int(np.array(np.inf, x.dtype.numpy).view(f"i{x.dtype.itemsize}"))
    keys = x.eq(0).select(0, sort_keys(x))
    return x.eq(x).select(keys, b.iota(x.size).reshape(x.shape) + (infinity + 1))


def _numbered(b: Builder, rows: Tensor, dtype: DType) -> list[Tensor]:
    """A number for each row of a matrix, the same for equal rows, and where each first occurs."""
    count = b.assumptions.fresh()
    numbers, firsts = (dtype, rows.shape[:1]), (DType.int64, [count])
    if rows.dtype is not DType.string:
        rows = _identities(b, rows)
        if rows.shape[1] == 1:
            return call(b, "distinct.integers", rows, gives=[numbers, firsts], sizes=[count])
        rows = rows.cast(DType.int64)
    gives = [numbers, (DType.int64, rows.shape[:1]), firsts]
    return call(b, "distinct.rows", rows, gives=gives, sizes=[count])[::2]


@op("ListDiff", "x: T, y: T -> out: T, idx: out_idx; out_idx=int32", T="real string")
def list_diff(b: Builder, x: Tensor, y: Tensor, *, out_idx: DType) -> list[Tensor]:
    b.require_rank(x, 1, "x")
    b.require_rank(y, 1, "y")
    require_fit(b, x.size, out_idx, "the length of x")
    numbers, firsts = _numbered(b, b.concat([y, x], 0).expand(1), DType.int64)
    kept = true_positions(b, firsts.gather(numbers.slice(0, y.size, x.size)) >= y.size)
    return [x.gather(kept), kept.cast(out_idx)]


def _unique(b: Builder, x: Tensor, axes: Sequence[int], out_idx: DType) -> list[Tensor]:
    """The distinct slices in order of appearance, each slice's place there, and their counts."""
    b.require(int(len(axes) < 2), f"expected one axis or none, not {list(axes)}")
    if not axes:
        b.require_rank(x, 1, "x")
    axis = x.axis(axes[0]) if axes else 0
    rows = x.move_axis(axis, 0)
    size = rows.shape[0]
    require_fit(b, size, out_idx, "the length of x")
    rows = rows.reshape([size, dims.product(rows.shape[1:])])
    places, kept = _numbered(b, rows, DType.int32 if out_idx is DType.int32 else DType.int64)
    counts = zeros(b, kept.shape, out_idx).scatter(places, b.full([size], 1, out_idx), "add")
    return [x.gather(kept, axis), places.cast(out_idx), counts]


def _distinct(name: str, results: str) -> None:
    count = results.count(":")

    @op(name, f"x: T -> {results}; out_idx=int32", T="bool real string")
    def rule(b: Builder, x: Tensor, *, out_idx: DType) -> list[Tensor]:
        return _unique(b, x, [], out_idx)[:count]

    @op(
        f"{name}V2",
        f"x: T, axis: Taxis -> {results}; Taxis=int64, out_idx=int32",
        T="bool real string",
    )
    def along(b: Builder, x: Tensor, axis: Tensor, *, out_idx: DType) -> list[Tensor]:
        b.require_rank(axis, 1, "the axis")
        return _unique(b, x, b.ints(axis, "the axis"), out_idx)[:count]


_distinct("Unique", "y: T, idx: out_idx")
_distinct("UniqueWithCounts", "y: T, idx: out_idx, count: out_idx")


refuse_gradient("ListDiff Unique UniqueV2 UniqueWithCounts UniqueWithCountsV2")
