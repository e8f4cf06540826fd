"""Ops that sort, merge and count the entries of sparse tensors."""

from __future__ import annotations

from itertools import pairwise

from ....protos.dtypes import DType
from ....protos.errors import InvalidArgumentError
from ...builders.builder import Builder
from ...builders.calls import call
from ...builders.tensor import Tensor
from ...dialects import elementwise
from ...dialects.elementwise import Name
from ...ir import Dim, dims
from ..array.indexing import coordinates, row_major
from ..array.searching import sort_keys
from ..gradients import Backward, Gradients, Sym, gradient, no_gradient, refuse_gradient
from ..math.counts import bin_weights, count_bins
from ..operands import require_axes, settled, shifted, true_positions
from ..registry import op
from . import rows
from .tensors import INPUT, checked_positions

INT64 = DType.int64
OUTPUT = "output_indices: int64, output_values: T"
PAIR = ", ".join(f"{x}_indices: int64, {x}_values: T, {x}_shape: int64" for x in "ab")


def _distinct_places(b: Builder, places: Tensor) -> tuple[Tensor, Tensor]:
    """Numbers the distinct rows of an int64 matrix in ascending order.

    Gives the first position of each, and each position's number.
    """
    count, columns = b.assumptions.fresh(), places.transpose([1, 0])
    gives = [(INT64, places.shape[:1]), (INT64, [count])]
    numbers, firsts = call(b, "sorting.groups", columns, gives=gives, sizes=[count])
    return firsts, numbers


def _groups(b: Builder, *keys: Tensor) -> tuple[Tensor, Tensor]:
    """The same for tuples of keys."""
    return _distinct_places(b, b.stack(keys).transpose([1, 0]))


def _shape(b: Builder, indices: Tensor, values: Tensor, shape: Tensor) -> tuple[Tensor, list[Dim]]:
    return checked_positions(b, indices, values, shape), b.sizes(shape)


@op(
    "SparseConcat",
    f"indices: N*int64, values: N*T, shapes: N*int64 -> {OUTPUT}, output_shape: int64",
    exact=True,
)
def concat(
    b: Builder,
    indices: list[Tensor],
    values: list[Tensor],
    shapes: list[Tensor],
    *,
    concat_dim: int,
) -> list[Tensor]:
    parts = [_shape(b, *each) for each in zip(indices, values, shapes, strict=True)]
    total, moved = list(parts[0][1]), []
    axis = b.constant(False).view([1] * len(total), []).axis(concat_dim)
    total[axis] = 0
    for at, sizes in parts:
        same = [
            dims.eq(x, y) for k, (x, y) in enumerate(zip(sizes, total, strict=False)) if k != axis
        ]
        b.require(dims.product(same) * (len(sizes) == len(total)), "the other sizes must be equal")
        moved.append(at + b.constant([total[axis] * (k == axis) for k in range(len(total))], INT64))
        total[axis] += sizes[axis]
    joined = b.concat(moved, 0)
    order = row_major(b, joined, total).argsort()
    return [joined.gather(order), b.concat(values, 0).gather(order), b.constant(total, INT64)]


def _cut(
    b: Builder, at: Tensor, values: Tensor, shape: Tensor, start: Tensor, size: Tensor
) -> list[Tensor]:
    kept = true_positions(b, ((at >= start) & (at - start < size)).reduce("and", [1]))
    return [at.gather(kept) - start, values.gather(kept), size.min(shape - start).max(0)]


@op(
    "SparseSlice",
    f"indices: int64, values: T, shape: int64, start: int64, size: int64 -> {OUTPUT},"
    " output_shape: int64",
    exact=True,
)
def sparse_slice(
    b: Builder, indices: Tensor, values: Tensor, shape: Tensor, start: Tensor, size: Tensor
) -> list[Tensor]:
    at = checked_positions(b, indices, values, shape)
    return _cut(b, at, values, *b.same_shape(shape, start, size))


@gradient("SparseSlice")
def slice_gradient(d: Backward, indices: Sym, values: Sym, *rest: Sym) -> Gradients:
    kept = d.all.SparseSlice(indices, d.Range(0, values.size, 1), *rest)[1]
    return None, d.UnsortedSegmentSum(d.dys[1], kept, values.size)


@op(
    "SparseSplit",
    "split_dim: int64, indices: int64, values: T, shape: int64 -> output_indices: num_split*int64,"
    " output_values: num_split*T, output_shape: num_split*int64",
    exact=True,
)
def split(
    b: Builder, along: Tensor, indices: Tensor, values: Tensor, shape: Tensor, *, num_split: int
) -> list[list[Tensor]]:
    """The first parts are one longer, if they cannot all be equal."""
    at, sizes = _shape(b, indices, values, shape)
    axis = b.constant(False).view([1] * len(sizes), []).axis(b.ints(along, "the axis")[0])
    length, is_axis = sizes[axis], b.iota(len(sizes)).eq(axis)
    fits = dims.le(num_split, length) * (num_split > 0)
    b.require(fits, f"cannot cut {{}} into {num_split} parts", length)
    edges = [
        k * (length // num_split) + dims.minimum(length % num_split, k)
        for k in range(num_split + 1)
    ]
    parts = [
        _cut(b, at, values, shape, is_axis.cast(INT64) * start, is_axis.select(stop - start, shape))
        for start, stop in pairwise(edges)
    ]
    return [[part[k] for part in parts] for k in range(3)]


def _marked(b: Builder, count: Dim, places: Tensor) -> Tensor:
    return b.full([count], 0, DType.bool).scatter(places, b.full(places.shape, 1, DType.bool))


def _union(b: Builder, *pair: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The places that either has, the values of both there or zeros, and where both have one."""
    first, second = checked_positions(b, *pair[:3]), checked_positions(b, *pair[3:])
    b.require(b.same_shape(pair[2], pair[5])[0].eq(pair[5]), "the dense shapes differ")
    places = b.concat([first, second], 0)
    chosen, numbers = _distinct_places(b, places)
    zeros, x, y = b.full(chosen.shape, 0, pair[1].dtype), pair[1], pair[4]
    halves = numbers.slice(0, 0, x.size), numbers.slice(0, x.size, y.size)
    in_x, in_y = (_marked(b, chosen.size, half) for half in halves)
    spread = zeros.scatter(halves[0], x), zeros.scatter(halves[1], y)
    return places.gather(chosen), *spread, in_x & in_y


@op(
    "SparseAdd",
    f"{PAIR}, thresh: Treal -> sum_indices: int64, sum_values: T, sum_shape: int64",
    T="number",
    Treal="real",
)
def add(b: Builder, *operands: Tensor) -> list[Tensor]:
    """Where both have an entry, a sum below the threshold is dropped."""
    *pair, least = operands
    places, left, right, in_both = _union(b, *pair)
    total = left + right
    size, least = abs(total), b.with_shape(least, [], "thresh")
    size = size.apply("real") if size.dtype.kind == "c" else size
    kept = true_positions(b, ~in_both | (size >= least.cast(size.dtype)))
    return [places.gather(kept), total.gather(kept), pair[2]]


@op(
    "SparseAddGrad",
    "backprop_val_grad: T, a_indices: int64, b_indices: int64, sum_indices: int64"
    " -> a_val_grad: T, b_val_grad: T",
    T="number",
)
def add_grad(b: Builder, dy: Tensor, *indices: Tensor) -> list[Tensor]:
    b.require_rank(places := b.concat(indices, 0), 2, "the indices")
    chosen, numbers = _distinct_places(b, places)
    first, second, total = (x.shape[0] for x in indices)
    dy = b.with_shape(dy, [total], "the gradient")
    spread = b.full(chosen.shape, 0, dy.dtype).scatter(numbers.slice(0, first + second, total), dy)
    return [spread.gather(numbers.slice(0, *part)) for part in ((0, first), (first, second))]


@gradient("SparseAdd")
def add_gradient(d: Backward, x_at: Sym, x: Sym, shape: Sym, y_at: Sym, *_: Sym) -> Gradients:
    dx, dy = d.all.SparseAddGrad(d.dys[1], x_at, y_at, d.ys[0])
    return None, dx, None, None, dy


def _elementwise(name: str, function: Name) -> None:
    @op(name, f"{PAIR} -> {OUTPUT}", T="real")
    def rule(b: Builder, *pair: Tensor) -> list[Tensor]:
        places, x, y, _ = _union(b, *pair)
        return [places, x.apply(function, y)]


_elementwise("SparseSparseMaximum", "max")
_elementwise("SparseSparseMinimum", "min")


def _reduction(name: str, combine: elementwise.Reducer, is_dense: bool) -> None:
    results = "output: T" if is_dense else f"{OUTPUT}, output_shape: int64"

    @op(
        name,
        f"{INPUT}, reduction_axes: int32 -> {results}",
        T="number" if combine == "add" else "real",
    )
    def rule(
        b: Builder,
        indices: Tensor,
        values: Tensor,
        shape: Tensor,
        axes: Tensor,
        *,
        keep_dims: bool = False,
    ) -> list[Tensor]:
        """Only the entries count. Where there is none, a dense result has 0."""
        at, sizes = _shape(b, indices, values, shape)
        whole = b.constant(False).view([1] * len(sizes), [])
        gone = {whole.axis(axis) for axis in b.ints(axes, "the axes")}
        spread = [1 if axis in gone else size for axis, size in enumerate(sizes)]
        offsets = row_major(
            b, at * b.constant([k not in gone for k in range(len(sizes))], INT64), spread
        )
        chosen, numbers = _groups(b, offsets)
        start = b.constant(elementwise.identity(combine, values.dtype)).broadcast_to(chosen.shape)
        totals, offsets = start.scatter(numbers, values, combine), offsets.gather(chosen)
        kept = [n for axis, n in enumerate(spread) if keep_dims or axis not in gone]
        if is_dense:
            return [
                b.full([dims.product(kept)], 0, values.dtype).scatter(offsets, totals).reshape(kept)
            ]
        return [coordinates(b, offsets, kept, 1), totals, b.constant(kept, INT64)]


_reduction("SparseReduceMax", "max", is_dense=True)
_reduction("SparseReduceMaxSparse", "max", is_dense=False)
_reduction("SparseReduceSumSparse", "add", is_dense=False)

# Sets, which lie along the last axis

Set = tuple[Tensor, Tensor, list[Dim]]  # each member's set, the members, and the shape of the sets
SET = "set{0}_indices: int64, set{0}_values: T, set{0}_shape: int64"
SET_RESULT = "result_indices: int64, result_values: T, result_shape: int64"


def _dense_sets(b: Builder, x: Tensor) -> Set:
    require_axes(b, x, 2, "a dense set")
    sets = b.index(x.shape, dims.flatten(dims.indices(x.rank - 1), x.shape[:-1]))
    return sets.flatten(), x.flatten(), list(x.shape[:-1])


def _sparse_sets(b: Builder, indices: Tensor, values: Tensor, shape: Tensor, in_order: bool) -> Set:
    at, sizes = _shape(b, indices, values, shape)
    b.require(int(len(sizes) > 1), "a sparse set must have rank 2 or more")
    if in_order:
        offsets = row_major(b, at, sizes)
        b.require(offsets > shifted(offsets, 1, -1), "the indices are repeated or out of order")
    return row_major(b, at, sizes[:-1]), values, sizes[:-1]


def _set_operation(b: Builder, x: Set, y: Set, operation: str) -> list[Tensor]:
    """The members of each set come sorted."""
    same = dims.product(map(dims.eq, x[2], y[2])) * (len(x[2]) == len(y[2]))
    b.require(same, "the two must have equal sizes, but for the last")
    sets, members = b.concat([x[0], y[0]], 0), b.concat([x[1], y[1]], 0)
    chosen, numbers = _groups(b, sets, sort_keys(members))
    in_x, in_y = (
        _marked(b, chosen.size, part)
        for part in (numbers.slice(0, 0, x[1].size), numbers.slice(0, x[1].size, y[1].size))
    )
    wanted = {"a-b": ~in_y, "b-a": ~in_x, "intersection": in_x & in_y, "union": in_x | in_y}
    if operation.lower() not in wanted:
        raise InvalidArgumentError(f"{operation!r} is not one of {', '.join(wanted)}")
    chosen = chosen.gather(true_positions(b, wanted[operation.lower()]))
    sets, places = sets.gather(chosen), b.iota(chosen.size)
    columns = places - sets.ne(shifted(sets, 1, -1)).select(places, 0).scan("max", 0)
    widest = settled(b, b.integer(columns.reduce("max").max(-1) + 1))
    indices = b.concat([coordinates(b, sets, x[2], 1), columns.expand(1)], 1)
    return [indices, members.gather(chosen), b.constant([*x[2], widest], INT64)]


def _sets(name: str, signature: str, split: int) -> None:
    @op(name, f"{signature} -> {SET_RESULT}", T="integer string")
    def rule(
        b: Builder, *xs: Tensor, set_operation: str, validate_indices: bool = True
    ) -> list[Tensor]:
        x, y = (
            _sparse_sets(b, part[0], part[1], part[2], validate_indices)
            if part[1:]
            else _dense_sets(b, part[0])
            for part in (xs[:split], xs[split:])
        )
        return _set_operation(b, x, y, set_operation)

    no_gradient(name)


_sets("DenseToDenseSetOperation", "set1: T, set2: T", 1)
_sets("DenseToSparseSetOperation", f"set1: T, {SET.format(2)}", 1)
_sets("SparseToSparseSetOperation", f"{SET.format(1)}, {SET.format(2)}", 3)


@op("SetSize", f"{SET.format('')} -> size: int32", T="integer string")
def set_size(
    b: Builder, indices: Tensor, values: Tensor, shape: Tensor, *, validate_indices: bool = True
) -> Tensor:
    sets, members, sizes = _sparse_sets(b, indices, values, shape, validate_indices)
    distinct = sets.gather(_groups(b, sets, sort_keys(members))[0])
    counts = b.full([dims.product(sizes)], 0, DType.int32)
    return counts.scatter(distinct, b.full(distinct.shape, 1, DType.int32), "add").reshape(sizes)


# Counting

BINS = "size: Tidx, weights: T -> output: T"
COUNTS = "weights: output_type -> output_indices: int64, output_values: output_type,"
COUNTS += " output_dense_shape: int64"


def _ragged_rows(b: Builder, splits: Tensor, values: Tensor) -> tuple[Tensor, list[Dim]]:
    b.require_rank(splits, 1, "the splits")
    return rows.places(splits, values.size)[0], [splits.size - 1]


def _sparse_rows(
    b: Builder, indices: Tensor, values: Tensor, shape: Tensor
) -> tuple[Tensor, list[Dim]]:
    """A vector is one row, and gives results without an axis of rows."""
    at, sizes = _shape(b, indices, values, shape)
    b.require(int(bool(sizes)), "the sparse tensor must have an axis")
    lead = sizes[:1] if sizes[1:] else []
    return row_major(b, at, lead), lead


@op("RaggedBincount", f"splits: int64, values: Tidx, {BINS}", T="real")
def ragged_bincount(
    b: Builder,
    splits: Tensor,
    x: Tensor,
    size: Tensor,
    weights: Tensor,
    *,
    binary_output: bool = False,
) -> Tensor:
    return count_bins(b, *_ragged_rows(b, splits, x), x.flatten(), size, weights, binary_output)


@op("SparseBincount", f"indices: int64, values: Tidx, dense_shape: int64, {BINS}", T="real")
def sparse_bincount(
    b: Builder,
    at: Tensor,
    x: Tensor,
    shape: Tensor,
    size: Tensor,
    weights: Tensor,
    *,
    binary_output: bool = False,
) -> Tensor:
    return count_bins(b, *_sparse_rows(b, at, x, shape), x, size, weights, binary_output)


def _dense_rows(b: Builder, x: Tensor) -> tuple[Tensor, list[Dim]]:
    b.require(int(x.rank in (1, 2)), "the values must be a vector or a matrix")
    return b.index(x.shape, dims.index(0) * (x.rank - 1)).flatten(), list(x.shape[:-1])


def _sparse_counts(name: str, signature: str) -> None:
    @op(name, f"{signature}, {COUNTS}", T="integer", output_type="real")
    def rule(
        b: Builder, *xs: Tensor, binary_output: bool, minlength: int = -1, maxlength: int = -1
    ) -> list[Tensor]:
        *operands, weights = xs
        values = operands[min(len(operands) - 1, 1)]
        if len(operands) == 1:
            row, lead = _dense_rows(b, values)
        else:
            row, lead = _sparse_rows(b, *operands) if operands[2:] else _ragged_rows(b, *operands)
        b.require(values >= 0, "the values must not be negative")
        weights, values = bin_weights(b, values, weights), values.flatten().cast(INT64)
        kept = true_positions(b, (values < maxlength) | b.constant(maxlength < 0))
        row, values, weights = row.gather(kept), values.gather(kept), weights.gather(kept)
        chosen, numbers = _groups(b, row, values)
        counts = b.full(chosen.shape, binary_output, weights.dtype)
        counts = counts if binary_output else counts.scatter(numbers, weights, "add")
        most = b.integer(values.reduce("max").max(0) + 1)
        width = maxlength if maxlength >= 0 else dims.maximum(most, minlength)
        indices = b.stack([row, values][not lead :], 1).gather(chosen)
        return [indices, counts, b.constant([*lead, width], INT64)]

    no_gradient(name)


_sparse_counts("DenseCountSparseOutput", "values: T")
_sparse_counts("RaggedCountSparseOutput", "splits: int64, values: T")
_sparse_counts("SparseCountSparseOutput", "indices: int64, values: T, dense_shape: int64")

no_gradient("RaggedBincount SparseBincount")
refuse_gradient(
    """SparseConcat SparseSplit SparseAddGrad SparseSparseMaximum SparseSparseMinimum
    SparseReduceMax SparseReduceMaxSparse SparseReduceSumSparse"""
)
