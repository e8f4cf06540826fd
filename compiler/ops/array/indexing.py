"""Gathers and scatters."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ....protos.dtypes import DType
from ....protos.errors import InvalidArgumentError
from ...analysis import layout, positions
from ...builders.builder import Builder
from ...builders.tensor import Tensor
from ...dialects import prim
from ...ir import Dim, dims
from ..gradients import Backward, Gradients, Sym, gradient, no_gradient
from ..operands import (
    one_axis,
    require_axes,
    scalar,
    scatterable,
    shifted,
    true_coordinates,
    vector,
)
from ..registry import op
from .shapes import zeros

GATHER = "params: Tparams, indices: Tindices -> output: Tparams"
SCATTER = "indices: Tindices, updates: T -> output: T"

_FOR_BOOL: dict[prim.Combiner, prim.Combiner] = {"add": "or", "max": "or", "min": "and"}


def gather(
    b: Builder, x: Tensor, indices: Tensor, axis: int = 0, batch_dims: int = 0, checked: bool = True
) -> Tensor:
    """Slices along `axis`. The first `batch_dims` axes of `x` and `indices` go together."""
    require_axes(b, x, 1, "params")
    axis = x.axis(axis)
    batch = batch_dims + indices.rank if batch_dims < 0 else batch_dims
    message = f"batch_dims is {batch_dims}, but may exceed neither the axis nor the indices' rank"
    b.require(int(0 <= batch <= min(axis, indices.rank)), message)
    outer, size, inner = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    picks = indices.shape[batch:]
    indices = b.with_shape(indices, (*x.shape[:batch], *picks), "the indices")
    if checked and 0 not in (*outer, *inner):
        if not batch and (windows := _as_view(b, x, indices, axis)) is not None:
            return windows
        b.require_indices(indices, size)
    if not batch:
        return x.gather(indices, axis)
    starts = b.index([*outer, *[1] * len(picks)], dims.flatten(dims.indices(axis), outer) * size)
    rows = starts + indices.cast(DType.int64).expand(*range(batch, axis))
    return x.reshape([dims.product(outer) * size, *inner]).gather(rows)


def _as_view(b: Builder, x: Tensor, indices: Tensor, axis: int) -> Tensor | None:
    """Indices that rise evenly, as those of a signal's frames do, need no memory and no gather."""
    if not indices.rank or (at := positions.affine(indices.value)) is None:
        return None
    steps, size = layout.steps(at, range(indices.rank)), x.shape[axis]
    least = dims.substitute(at, dims.by_index([0] * indices.rank))
    if not all(isinstance(n, int) and 0 <= n < 2**31 for n in (least, *steps)):
        return None
    most = dims.substitute(at, dims.by_index([n - 1 for n in indices.shape]))
    fits = dims.lt(most, size) * (dims.lt(most, 2**31) if indices.dtype is DType.int32 else 1)
    b.require(
        dims.either(dims.iszero(indices.size), fits), "index {} is not in [0, {})", most, size
    )
    index = dims.indices(x.rank - 1 + indices.rank)
    picks = slice(axis, axis + indices.rank)
    index[picks] = [dims.substitute(at, dims.by_index(index[picks]))]
    return x.view((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), index)


@op("Gather", GATHER, exact=True)
def gather_rows(b: Builder, x: Tensor, indices: Tensor, *, validate_indices: bool = True) -> Tensor:
    return gather(b, x, indices)


@op("GatherV2", "params: Tparams, indices: Tindices, axis: Taxis -> output: Tparams", exact=True)
def gather_v2(
    b: Builder, x: Tensor, indices: Tensor, axis: Tensor, *, batch_dims: int = 0
) -> Tensor:
    b.require_rank(axis, 0, "the axis")
    return gather(b, x, indices, one_axis(b, x, axis), batch_dims)


def ungather(d: Backward, shape: Sym, indices: Sym, axis: Sym, batch_dims: int = 0) -> Sym:
    """The gradient of a gather from a tensor of `shape`."""
    if not batch_dims and axis.known is not None and axis.known == 0:
        return d.UnsortedSegmentSum(d.dy, indices, shape[0])
    axis = axis.cast(DType.int32) % shape.size
    split = batch_dims if batch_dims >= 0 else indices.rank + batch_dims
    parts = shape[:split], shape[split:axis], indices.shape[split:], shape[axis + 1 :]
    batch, outer, picks, inner = (d.Prod(part, 0) for part in parts)
    size = shape[axis]
    rows = indices.cast(DType.int32).reshape([batch, picks]) + d.Range(0, batch, 1)[:, None] * size
    slices = d.Transpose(d.dy.reshape([batch, outer, picks, inner]), [0, 2, 1, 3])
    sums = d.UnsortedSegmentSum(slices, rows, batch * size)
    return d.Transpose(sums.reshape([batch, size, outer, inner]), [0, 2, 1, 3]).reshape(shape)


gradient("Gather")(lambda d, x, indices: ungather(d, x.shape, indices, d.constant(0)))


@gradient("GatherV2")
def gather_v2_gradient(
    d: Backward, x: Sym, indices: Sym, axis: Sym, *, batch_dims: int
) -> Gradients:
    return ungather(d, x.shape, indices, axis, batch_dims)


def _depth(b: Builder, indices: Tensor, rank: int) -> int:
    """How many coordinates each index has."""
    require_axes(b, indices, 1, "the indices")
    depth = b.static(indices.shape[-1], "the length of an index")
    b.require(int(depth <= rank), f"an index of length {depth} is too long for rank {rank}")
    return depth


def row_major(b: Builder, indices: Tensor, shape: Sequence[Dim], policy: str = "") -> Tensor:
    """Row-major offsets into `shape`. An index outside it fails, or gives -1 under IGNORE."""
    if policy not in ("", "DEFAULT", "ERROR", "IGNORE"):
        raise InvalidArgumentError(f"bad_indices_policy must be ERROR or IGNORE, not {policy!r}")
    offsets = b.full(indices.shape[:-1], 0, DType.int64)
    inside = b.constant(True)
    for axis, size in enumerate(shape):
        at = indices.at(axis, -1).cast(DType.int64)
        offsets = offsets * size + at if axis else at
        if policy == "IGNORE":
            inside &= (at >= 0) & (at < size)
        else:
            b.require_indices(at, size, f"along axis {axis}, index")
    return inside.select(offsets, -1) if policy == "IGNORE" else offsets


def _as_rows(x: Tensor, depth: int) -> Tensor:
    return x.reshape([dims.product(x.shape[:depth]), *x.shape[depth:]])


@op("GatherNd", GATHER, exact=True)
def gather_nd(b: Builder, x: Tensor, indices: Tensor, *, bad_indices_policy: str = "") -> Tensor:
    require_axes(b, x, 1, "params")
    depth = _depth(b, indices, x.rank)
    offsets = row_major(b, indices, x.shape[:depth], bad_indices_policy)
    result = _as_rows(x, depth).gather(offsets)
    if bad_indices_policy != "IGNORE":
        return result
    return (offsets >= 0).expand(*range(offsets.rank, result.rank)).select(result, 0)


@gradient("GatherNd")
def gather_nd_gradient(d: Backward, x: Sym, indices: Sym) -> Gradients:
    return d.ScatterNd(indices, d.dy, x.shape.cast(indices.dtype), **d.attrs)


def without_nan(updates: Tensor, combine: prim.Combiner) -> Tensor:
    """TensorFlow's scatters by "max" and "min" skip a NaN update, but keep a NaN that is there."""
    if combine not in ("max", "min") or updates.dtype.kind != "f":
        return updates
    return updates.eq(updates).select(updates, -math.inf if combine == "max" else math.inf)


def nd_scatterable(combine: prim.Combiner) -> str:
    """The dtypes that `scatter_nd` takes."""
    return "bool " * (combine in _FOR_BOOL) + scatterable(combine)


def scatter_nd(
    b: Builder,
    base: Tensor,
    indices: Tensor,
    updates: Tensor,
    combine: prim.Combiner,
    policy: str = "",
) -> Tensor:
    """A copy of `base` with `updates` written at `indices`, whose last axis holds coordinates.

    `combine` is "set", or the elementwise function of the old element and the new.
    """
    require_axes(b, base, 1, "the tensor")
    if indices.rank == 1 and updates.rank == base.rank:
        indices = indices.expand(1)
    depth = _depth(b, indices, base.rank)
    updates = b.with_shape(updates, (*indices.shape[:-1], *base.shape[depth:]), "the updates")
    if base.dtype is DType.bool:
        combine = _FOR_BOOL.get(combine, combine)
    offsets = row_major(b, indices, base.shape[:depth], policy)
    updates = without_nan(updates, combine)
    return _as_rows(base, depth).scatter(offsets, updates, combine).reshape(base.shape)


@op("ScatterNd", "indices: Tindices, updates: T, shape: Tindices -> output: T", T="bool number")
def scatter_into_zeros(
    b: Builder, indices: Tensor, updates: Tensor, shape: Tensor, *, bad_indices_policy: str = ""
) -> Tensor:
    base = zeros(b, [b.as_size(size) for size in vector(b, shape, "the shape")], updates.dtype)
    return scatter_nd(b, base, indices, updates, "add", bad_indices_policy)


def _tensor_scatter(name: str, first: str, combine: prim.Combiner) -> None:
    @op(name, f"{first}: T, {SCATTER}", exact=True, T=nd_scatterable(combine))
    def rule(
        b: Builder, x: Tensor, indices: Tensor, updates: Tensor, *, bad_indices_policy: str = ""
    ) -> Tensor:
        return scatter_nd(b, x, indices, updates, combine, bad_indices_policy)


_tensor_scatter("TensorScatterUpdate", "tensor", "set")
_tensor_scatter("TensorScatterAdd", "tensor", "add")
_tensor_scatter("TensorScatterSub", "tensor", "sub")
_tensor_scatter("TensorScatterMax", "tensor", "max")
_tensor_scatter("TensorScatterMin", "tensor", "min")
_tensor_scatter("ScatterNdNonAliasingAdd", "input", "add")


def _picked(d: Backward, x: Sym, indices: Sym) -> Sym:
    return d.GatherNd(x, indices, bad_indices_policy=d.attrs["bad_indices_policy"])


gradient("ScatterNd")(lambda d, indices, updates, shape: (None, _picked(d, d.dy, indices)))
gradient("TensorScatterSub")(lambda d, x, indices, _: (d.dy, None, -_picked(d, d.dy, indices)))


@gradient("TensorScatterAdd ScatterNdNonAliasingAdd")
def scatter_add_gradient(d: Backward, x: Sym, indices: Sym, updates: Sym) -> Gradients:
    return d.dy, None, _picked(d, d.dy, indices)


@gradient("TensorScatterUpdate")
def scatter_update_gradient(d: Backward, x: Sym, indices: Sym, updates: Sym) -> Gradients:
    kept = d.TensorScatterUpdate(d.dy, indices, d.ZerosLike(updates), **d.attrs)
    return kept, None, _picked(d, d.dy, indices)


@gradient("TensorScatterMax TensorScatterMin")
def scatter_extremum_gradient(d: Backward, x: Sym, indices: Sym, updates: Sym) -> Gradients:
    """Ties share equally."""
    stayed = x.eq(d.y).cast(x.dtype)
    won = updates.eq(_picked(d, d.y, indices)).cast(x.dtype)
    shares = d.dy / d.TensorScatterAdd(stayed, indices, won, **d.attrs)
    return shares * stayed, None, _picked(d, shares, indices) * won


@op(
    "SparseToDense",
    "sparse_indices: Tindices, output_shape: Tindices, sparse_values: T, default_value: T"
    " -> dense: T",
    exact=True,
)
def sparse_to_dense(
    b: Builder,
    indices: Tensor,
    shape: Tensor,
    values: Tensor,
    default: Tensor,
    *,
    validate_indices: bool = True,
) -> Tensor:
    b.require_rank(default, 0, "default_value")
    sizes = [b.as_size(size) for size in vector(b, shape, "output_shape")]
    indices = indices.expand(*range(indices.rank, 2))
    count = indices.shape[0]
    offsets = row_major(b, b.with_shape(indices, [count, len(sizes)], "sparse_indices"), sizes)
    if validate_indices:
        rising = shifted(offsets, 1, -1) < offsets
        b.require(rising, "sparse_indices must be in row-major order, without repeats")
    values = b.with_shape(values, [count], "sparse_values") if values.rank else values
    dense = default.broadcast_to([dims.product(sizes)])
    return dense.scatter(offsets, values.broadcast_to([count])).reshape(sizes)


@gradient("SparseToDense")
def sparse_to_dense_gradient(
    d: Backward, indices: Sym, shape: Sym, values: Sym, default: Sym
) -> Gradients:
    picked = d.GatherNd(d.dy, indices.reshape([-1, shape.size]))
    return None, None, picked.sum_to(values.shape), d.dy.reshape([-1]).sum(0) - picked.sum(0)


@op(
    "OneHot",
    "indices: TI, depth: int32, on_value: T, off_value: T -> output: T; TI=int64",
    exact=True,
)
def one_hot(
    b: Builder, indices: Tensor, depth: Tensor, on: Tensor, off: Tensor, *, axis: int = -1
) -> Tensor:
    b.require(int(axis >= -1), f"the axis must be -1 or more, not {axis}")
    b.require_rank(on, 0, "on_value")
    b.require_rank(off, 0, "off_value")
    axis = indices.axis(axis, extra=1)
    count = b.as_size(scalar(b, depth, "the depth"), "the depth")
    wide = DType.int64 if indices.dtype is DType.int64 else DType.int32
    classes = b.iota(count, wide).expand(*range(1, indices.rank + 1 - axis))
    return indices.cast(wide).expand(axis).eq(classes).select(on, off)


def coordinates(b: Builder, offsets: Tensor, shape: Sequence[Dim], axis: int) -> Tensor:
    """The positions of row-major `offsets`, with the coordinates along a new `axis`."""
    if not shape:
        return offsets.expand(axis).slice(axis, 0, 0)
    found = []
    for size in reversed(shape[1:]):
        found.append(offsets.apply("rem", size))
        offsets = offsets / size
    return b.stack([offsets, *reversed(found)], axis)


@op("Where", "input: T -> index: int64; T=bool", T="bool number")
def where(b: Builder, x: Tensor) -> Tensor:
    require_axes(b, x, 1)
    return true_coordinates(b, x.cast(DType.bool))


@op("UnravelIndex", "indices: Tidx, dims: Tidx -> output: Tidx; Tidx=int32")
def unravel_index(b: Builder, indices: Tensor, shape: Tensor) -> Tensor:
    b.require(int(indices.rank < 2), "the indices must be a scalar or a vector")
    b.require(dims.lt(0, indices.size), "the indices must not be empty")
    b.require(shape > 0, "every size must be positive")
    sizes = vector(b, shape, "dims")
    b.require_indices(indices, dims.product(sizes))
    return coordinates(b, indices, sizes, 0)


no_gradient("OneHot")
