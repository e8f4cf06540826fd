"""Sparse tensors, which travel as their positions, their values and their dense shape."""

from __future__ import annotations

import math
from collections.abc import Callable

from ....protos.dtypes import DType
from ...builders.builder import Builder
from ...builders.calls import Result, call
from ...builders.tensor import Tensor
from ...dialects.elementwise import Reducer
from ...ir import dims
from ..array.indexing import coordinates, row_major
from ..array.shapes import reshape
from ..gradients import Backward, Gradients, Sym, gradient, refuse_gradient
from ..math.arithmetic import divide
from ..operands import settled, shifted, spread, true_positions, vector
from ..registry import op

OPERANDS = "a_indices: Tindices, a_values: T, a_shape: {}, b: T"
ENTRIES = "sp_indices: int64, sp_values: T, sp_shape: int64"
INPUT = "input_indices: int64, input_values: T, input_shape: int64"


def checked_positions(b: Builder, indices: Tensor, values: Tensor, shape: Tensor) -> Tensor:
    """`indices`, once it is checked that the three make a sparse tensor."""
    b.require_rank(values, 1, "the values")
    b.require_rank(shape, 1, "the dense shape")
    return b.with_shape(indices, [values.size, shape.size], "the indices")


@op("SparseTensorDenseAdd", f"{OPERANDS.format('Tindices')} -> output: T", T="number")
def dense_add(b: Builder, indices: Tensor, values: Tensor, shape: Tensor, x: Tensor) -> Tensor:
    indices = checked_positions(b, indices, values, shape)
    b.with_shape(x, b.sizes(shape), "the dense operand")
    return x.flatten().scatter(row_major(b, indices, x.shape), values, "add").reshape(x.shape)


@gradient("SparseTensorDenseAdd")
def dense_add_gradient(d: Backward, indices: Sym, *_: Sym) -> Gradients:
    return None, d.GatherNd(d.dy, indices), None, d.dy


@op(
    "SparseTensorDenseMatMul",
    f"{OPERANDS.format('int64')} -> product: T; Tindices=int64",
    T="number",
)
def dense_matmul(
    b: Builder,
    indices: Tensor,
    values: Tensor,
    shape: Tensor,
    x: Tensor,
    *,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Tensor:
    b.require_rank(x, 2, "the dense operand")
    sizes = vector(b, shape, "the dense shape", 2)
    indices, outer = checked_positions(b, indices, values, shape), int(adjoint_a)
    rows, picks = indices.at(outer, 1), indices.at(1 - outer, 1)
    count, depth = b.as_size(sizes[outer]), sizes[1 - outer]
    x = x.conj().transpose([1, 0]) if adjoint_b else x
    b.unify(depth, x.shape[0], "the inner sizes {} and {} differ", depth, x.shape[0])
    b.require_indices(rows, count)
    b.require_indices(picks, x.shape[0])
    terms = (values.conj() if adjoint_a else values).expand(1) * x.gather(picks)
    return b.full([count, x.shape[1]], 0, x.dtype).scatter(rows, terms, "add")


@gradient("SparseTensorDenseMatMul")
def dense_matmul_gradient(
    d: Backward, indices: Sym, values: Sym, shape: Sym, x: Sym, *, adjoint_a: bool, adjoint_b: bool
) -> Gradients:
    def oriented(matrix: Sym) -> Sym:
        return d.ConjugateTranspose(matrix, [1, 0]) if adjoint_b else matrix

    rows, picks = indices[:, int(adjoint_a)], indices[:, int(not adjoint_a)]
    shares = (d.GatherV2(d.dy, rows, 0) * d.GatherV2(oriented(x), picks, 0).conj()).sum(1)
    dx = d.SparseTensorDenseMatMul(indices, values, shape, d.dy, adjoint_a=not adjoint_a)
    return None, shares.conj() if adjoint_a else shares, None, oriented(dx)


def _with_dense(name: str, combine: Callable[[Builder, Tensor, Tensor], Tensor]) -> None:
    @op(f"SparseDenseCwise{name}", f"{ENTRIES}, dense: T -> output: T", T="number")
    def rule(b: Builder, indices: Tensor, values: Tensor, shape: Tensor, x: Tensor) -> Tensor:
        """Combines each entry with the element at its place in `x`, which broadcasts."""
        indices, sizes = checked_positions(b, indices, values, shape), b.sizes(shape)
        row_major(b, indices, sizes)
        spread(b, x, sizes, "the dense operand")
        own = indices.slice(1, len(sizes) - x.rank, x.rank).min(
            b.constant(x.shape, DType.int64) - 1
        )
        return combine(b, values, x.flatten().gather(row_major(b, own, x.shape)))


_with_dense("Add", lambda b, x, y: x + y)
_with_dense("Mul", lambda b, x, y: x * y)
_with_dense("Div", divide)


@gradient("SparseDenseCwiseAdd SparseDenseCwiseMul SparseDenseCwiseDiv", analytic=True)
def with_dense_gradient(d: Backward, indices: Sym, values: Sym, shape: Sym, x: Sym) -> Gradients:
    sizes = x.shape.cast(DType.int64)
    own = d.Minimum(indices[:, shape.size - x.rank :], sizes - 1)
    d_values = shares = d.dy
    if d.type != "SparseDenseCwiseAdd":
        d_values = d.first(d.type, indices, d.dy, shape, x)
        shares = d.dy * values if d.type == "SparseDenseCwiseMul" else -d_values * d.y
    dx = d.ScatterNd(
        d.Pad(own, [[0, 0], [1, 0]]), shares, d.ConcatV2([d.constant([1], sizes.dtype), sizes], 0)
    )
    return None, d_values, None, dx[0]


@op("SparseReduceSum", f"{INPUT}, reduction_axes: int32 -> output: T", T="number")
def reduce_sum(
    b: Builder,
    indices: Tensor,
    values: Tensor,
    shape: Tensor,
    axes: Tensor,
    *,
    keep_dims: bool = False,
) -> Tensor:
    """The result is dense."""
    indices, sizes = checked_positions(b, indices, values, shape), b.sizes(shape)
    whole = b.constant(False).view([1] * len(sizes), [])
    summed = {whole.axis(axis) for axis in b.ints(axes, "the axes")}
    kept = [1 if axis in summed else size for axis, size in enumerate(sizes)]
    stays = b.constant([axis not in summed for axis in range(len(sizes))], DType.int64)
    sums = b.full([dims.product(kept)], 0, values.dtype)
    sums = sums.scatter(row_major(b, indices * stays, kept), values, "add")
    return sums.reshape(n for axis, n in enumerate(kept) if keep_dims or axis not in summed)


@gradient("SparseReduceSum")
def reduce_sum_gradient(d: Backward, indices: Sym, values: Sym, shape: Sym, axes: Sym) -> Gradients:
    summed = d.Any((axes.reshape([-1, 1]) % shape.size).eq(d.Range(0, shape.size, 1)), 0)
    return None, d.GatherNd(d.dy.reshape(summed.select(1, shape)), summed.select(0, indices))


@op("SparseSoftmax", f"{ENTRIES} -> output: T", T="float")
def softmax(b: Builder, indices: Tensor, values: Tensor, shape: Tensor) -> Tensor:
    """Over the entries of each row. The result is in row-major order."""
    indices, values = sparse_reorder(b, indices, values, shape)
    sizes = b.sizes(shape)
    b.require(int(len(sizes) >= 2), "the sparse tensor must have rank 2 or more")
    rows = row_major(b, indices, sizes[:-1])
    rows = rows.ne(shifted(rows, 1, -1)).cast(DType.int64).scan("add", 0) - 1

    def per_row(x: Tensor, combine: Reducer, start: float) -> Tensor:
        return b.full(x.shape, start, x.dtype).scatter(rows, x, combine).gather(rows)

    powers = (values - per_row(values, "max", -math.inf)).exp()
    return powers / per_row(powers, "add", 0)


@gradient("SparseSoftmax")
def softmax_gradient(d: Backward, indices: Sym, values: Sym, shape: Sym) -> Gradients:
    ordered, order = d.all.SparseReorder(indices, d.Range(0, values.size, 1), shape)
    _, rows = d.all.UniqueV2(ordered[:, :-1], [0])
    totals = d.GatherV2(d.SegmentSum(d.dy * d.y, rows), rows, 0)
    return None, d.GatherV2((d.dy - totals) * d.y, d.InvertPermutation(order), 0)


@op(
    "SparseReshape",
    "input_indices: int64, input_shape: int64, new_shape: int64"
    " -> output_indices: int64, output_shape: int64",
)
def sparse_reshape(b: Builder, indices: Tensor, shape: Tensor, new: Tensor) -> list[Tensor]:
    b.require_rank(indices, 2, "the indices")
    old = [b.as_size(size) for size in vector(b, shape, "the dense shape")]
    offsets = row_major(b, b.with_shape(indices, [indices.shape[0], len(old)], "the indices"), old)
    sizes = reshape(b, b.full(old, 0, DType.bool), new).shape
    return [coordinates(b, offsets, sizes, 1), b.constant(sizes, DType.int64)]


@op(
    "SparseReorder",
    f"{INPUT} -> output_indices: int64, output_values: T",
    exact=True,
)
def sparse_reorder(b: Builder, indices: Tensor, values: Tensor, shape: Tensor) -> list[Tensor]:
    indices = checked_positions(b, indices, values, shape)
    order = row_major(b, indices, b.sizes(shape)).argsort()
    return [indices.gather(order), values.gather(order)]


@gradient("SparseReorder")
def sparse_reorder_gradient(d: Backward, indices: Sym, values: Sym, shape: Sym) -> Gradients:
    _, order = d.all.SparseReorder(indices, d.Range(0, values.size, 1), shape)
    return None, d.GatherV2(d.dys[1], d.InvertPermutation(order), 0)


@op(
    "SparseFillEmptyRows",
    "indices: int64, values: T, dense_shape: int64, default_value: T -> output_indices: int64,"
    " output_values: T, empty_row_indicator: bool, reverse_index_map: int64",
    exact=True,
)
def fill_empty_rows(
    b: Builder, indices: Tensor, values: Tensor, shape: Tensor, default: Tensor
) -> list[Tensor]:
    """The entries come row by row, and keep their order within a row."""
    indices = checked_positions(b, indices, values, shape)
    b.require_rank(default, 0, "default_value")
    b.require(dims.lt(0, shape.size), "the dense shape must not be empty")
    total, rank = b.assumptions.fresh(), shape.size
    gives: list[Result] = [(DType.bool, b.sizes(shape)[:1]), (DType.int64, values.shape)]
    gives += [(DType.int64, [total, rank]), (values.dtype, [total])]
    found = call(b, "masks.fill_rows", indices, values, default, rank, gives=gives, sizes=[total])
    return found[2:] + found[:2]


@gradient("SparseFillEmptyRows")
def fill_empty_rows_gradient(d: Backward, *_: Sym) -> Gradients:
    picked = d.GatherV2(d.dys[1], d.ys[3], 0)
    return None, picked, None, d.dys[1].sum(0) - picked.sum(0)


@op(
    "SparseFillEmptyRowsGrad",
    "reverse_index_map: int64, grad_values: T -> d_values: T, d_default_value: T",
    T="number",
)
def fill_empty_rows_grad(b: Builder, places: Tensor, dy: Tensor) -> list[Tensor]:
    b.require_rank(places, 1, "reverse_index_map")
    b.require_rank(dy, 1, "grad_values")
    b.require_indices(places, dy.size)
    return [dy.gather(places), dy.scatter(places, b.full(places.shape, 0, dy.dtype)).sum()]


refuse_gradient("SparseFillEmptyRowsGrad")


def left_aligned(b: Builder, table: Tensor, kept: Tensor) -> list[Tensor]:
    """The sparse tensor of the `kept` entries, each moved to the front of its row."""
    counts = kept.cast(DType.int64)
    chosen = true_positions(b, kept.flatten())
    rows = coordinates(b, chosen, table.shape, 1).slice(1, 0, table.rank - 1)
    columns = counts.scan("add", -1).flatten().gather(chosen) - 1
    longest = settled(b, b.integer(counts.sum([-1]).reduce("max").max(0)))
    shape = b.constant([*table.shape[:-1], longest], DType.int64)
    return [b.concat([rows, columns.expand(1)], 1), table.flatten().gather(chosen), shape]
