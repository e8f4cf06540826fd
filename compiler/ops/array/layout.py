"""Ops that reorder, join, split and repeat tensors."""

from __future__ import annotations

from collections.abc import Sequence

from ....protos.dtypes import DType
from ...builders.builder import Builder
from ...builders.tensor import Tensor
from ...ir import Dim, dims
from ..gradients import Backward, Gradients, Sym, gradient
from ..narrowing import require_fit
from ..operands import choose, distinct_axes, one_axis, require_axes, settled, vector
from ..registry import op
from .indexing import gather

MIN_ROLLED_ROW = 16  # such rows are worth a remainder each, so a roll is a view and no copy


@op("Transpose", "x: T, perm: Tperm -> y: T; Tperm=int32", exact=True)
def transpose(b: Builder, x: Tensor, perm: Tensor) -> Tensor:
    return x.transpose(distinct_axes(b, x, b.with_shape(perm, [x.rank], "the permutation")))


gradient("Transpose")(
    lambda d, x, perm: d.Transpose(d.dy, d.InvertPermutation(perm % perm.size.cast(perm.dtype)))
)


@op("InvertPermutation", "x: T -> y: T; T=int32", T="integer")
def invert_permutation(b: Builder, x: Tensor) -> Tensor:
    b.require_rank(x, 1, "the permutation")
    require_fit(b, x.size, x.dtype, "the length of the permutation")
    b.require_indices(x, x.size)
    inverse = b.full(x.shape, -1, x.dtype).scatter(x, b.iota(x.size, x.dtype))
    b.require(inverse >= 0, "an index occurs twice in the permutation")
    return inverse


# Joining and splitting


@op("ConcatV2", "values: N*T, axis: Tidx -> output: T; Tidx=int32", exact=True)
def concat_v2(b: Builder, xs: list[Tensor], axis: Tensor) -> Tensor:
    return b.concat(xs, one_axis(b, xs[0], axis))


@op("Concat", "concat_dim: int32, values: N*T -> output: T", exact=True)
def concat(b: Builder, axis: Tensor, xs: list[Tensor]) -> Tensor:
    return concat_v2(b, xs, axis)


def _split_like(d: Backward, xs: list[Sym], axis: Sym) -> list[Sym]:
    axis = axis.cast(DType.int32).reshape([])
    sizes = [d.GatherV2(x.shape, axis % x.rank, 0) for x in xs]
    return d.all.SplitV(d.dy, sizes, axis, num_split=len(xs))


gradient("ConcatV2")(lambda d, xs, axis: [_split_like(d, xs, axis)])
gradient("Concat")(lambda d, axis, xs: [None, _split_like(d, xs, axis)])


@op(
    "ConcatOffset",
    "concat_dim: int32, shape: N*shape_type -> offset: N*shape_type; shape_type=int32",
)
def concat_offset(b: Builder, axis: Tensor, shapes: list[Tensor]) -> list[Tensor]:
    first = vector(b, shapes[0], "each shape")
    along = one_axis(b, b.full([1] * len(first), 0, DType.int32), axis)
    offset: list[Dim] = [0] * len(first)
    results = []
    for shape in shapes:
        require_fit(b, offset[along], shape.dtype, "an offset")
        results.append(b.constant(offset, shape.dtype))
        for k, size in enumerate(vector(b, shape, "each shape", len(first))):
            if k == along:
                offset[k] += size
            else:
                b.unify(first[k], size, f"axis {k} has the sizes {{}} and {{}}", first[k], size)
    return results


@op("Pack", "values: N*T -> output: T", exact=True)
def pack(b: Builder, xs: list[Tensor], *, axis: int = 0) -> Tensor:
    return b.stack(xs, axis)


@op("Unpack", "value: T -> output: num*T", exact=True)
def unpack(b: Builder, x: Tensor, *, num: int, axis: int = 0) -> list[Tensor]:
    axis = x.axis(axis)
    size = x.shape[axis]
    b.require(dims.eq(size, num), f"axis {axis} must have the size {num}, not {{}}", size)
    return [x.at(k, axis) for k in range(num)]


gradient("Pack")(lambda d, xs, *, axis: [d.all.Unpack(d.dy, num=len(xs), axis=axis)])
gradient("Unpack")(lambda d, x, *, axis: d.Pack(d.dys, axis=axis))


def _pieces(x: Tensor, axis: int, sizes: Sequence[Dim]) -> list[Tensor]:
    start: Dim = 0
    pieces = []
    for size in sizes:
        pieces.append(x.slice(axis, start, size))
        start += size
    return pieces


@op("Split", "split_dim: int32, value: T -> output: num_split*T", exact=True)
def split(b: Builder, axis: Tensor, x: Tensor, *, num_split: int) -> list[Tensor]:
    along = one_axis(b, x, axis)
    size = x.shape[along]
    even = dims.eq(size % num_split, 0) if num_split else 0
    b.require(even, f"cannot split a size of {{}} into {num_split} equal parts", size)
    return _pieces(x, along, [size // num_split] * num_split)


@op(
    "SplitV",
    "value: T, size_splits: Tlen, split_dim: int32 -> output: num_split*T; Tlen=int64",
    exact=True,
)
def split_v(b: Builder, x: Tensor, splits: Tensor, axis: Tensor, *, num_split: int) -> list[Tensor]:
    along = one_axis(b, x, axis)
    given, whole = vector(b, splits, "size_splits", num_split), x.shape[along]
    free = [choose(b, dims.eq(size, -1), 1, 0) for size in given]
    b.require(dims.le(dims.total(free), 1), "only one of size_splits may be -1")
    rest = whole - dims.total(given)
    sizes = [b.as_size(size + flag * rest) for size, flag in zip(given, free, strict=True)]
    total = dims.total(sizes)
    b.require(dims.eq(total, whole), "size_splits add up to {}, not to {}", total, whole)
    return _pieces(x, along, [settled(b, size) for size in sizes])


def _joined(d: Backward, axis: Sym) -> Sym:
    return d.ConcatV2(d.dys, axis.reshape([])) if len(d.ys) > 1 else d.dy


gradient("Split")(lambda d, axis, x: (None, _joined(d, axis)))
gradient("SplitV")(lambda d, x, splits, axis: _joined(d, axis))


@op("Tile", "input: T, multiples: Tmultiples -> output: T; Tmultiples=int32", exact=True)
def tile(b: Builder, x: Tensor, multiples: Tensor) -> Tensor:
    counts = [b.as_size(n, "a multiple") for n in vector(b, multiples, "multiples", x.rank)]
    shape: list[Dim] = []
    index: list[Dim] = []
    for count, size in zip(counts, x.shape, strict=True):
        shape += [count * size] if 1 in (count, size) else [count, size]
        index.append(0 if size == 1 else dims.index(len(shape) - 1))
    return x.view(shape, index).reshape(n * size for n, size in zip(counts, x.shape, strict=True))


@gradient("Tile")
def tile_gradient(d: Backward, x: Sym, multiples: Sym) -> Gradients:
    woven = d.Pack([multiples.cast(DType.int32), x.shape], axis=1).reshape([-1])
    return d.dy.reshape(woven).sum(d.Range(0, woven.size, 2))


# Reversal and rotation


def _reversed(x: Tensor, axes: Sequence[int]) -> Tensor:
    index = dims.indices(x.rank)
    for axis in axes:
        index[axis] = x.shape[axis] - 1 - index[axis]
    return x.view(x.shape, index)


@op("Reverse", "tensor: T, dims: bool -> output: T", exact=True)
def reverse(b: Builder, x: Tensor, flags: Tensor) -> Tensor:
    if not x.rank:
        return x
    chosen = b.ints(b.with_shape(flags, [x.rank], "dims"), "the axes")
    return _reversed(x, [axis for axis, flag in enumerate(chosen) if flag])


@op("ReverseV2", "tensor: T, axis: Tidx -> output: T; Tidx=int32", exact=True)
def reverse_v2(b: Builder, x: Tensor, axes: Tensor) -> Tensor:
    if not x.rank or x.size == 0:
        return x
    b.require_rank(axes, 1, "the axes")
    return _reversed(x, distinct_axes(b, x, axes))


@op("ReverseSequence", "input: T, seq_lengths: Tlen -> output: T; Tlen=int64", exact=True)
def reverse_sequence(
    b: Builder, x: Tensor, lengths: Tensor, *, seq_dim: int, batch_dim: int = 0
) -> Tensor:
    order = [x.axis(batch_dim), x.axis(seq_dim)]
    valid = seq_dim != batch_dim and min(seq_dim, batch_dim) >= 0
    b.require(int(valid), "seq_dim and batch_dim must differ, and neither may be negative")
    order += [axis for axis in range(x.rank) if axis not in order]
    x = x.transpose(order)
    lengths = b.with_shape(lengths, x.shape[:1], "seq_lengths")
    b.require_indices(lengths, x.shape[1] + 1, "the length")
    steps, ends = b.iota(x.shape[1]), lengths.cast(DType.int64).expand(1)
    result = gather(b, x, (steps < ends).select(ends - 1 - steps, steps), 1, 1, checked=False)
    return result.transpose([order.index(axis) for axis in range(x.rank)])


@gradient("Reverse ReverseV2 ReverseSequence")
def reverse_gradient(d: Backward, x: Sym, which: Sym) -> Gradients:
    return d.first(d.type, d.dy, which, **d.attrs)


@op("Roll", "input: T, shift: Tshift, axis: Taxis -> output: T", exact=True)
def roll(b: Builder, x: Tensor, shifts: Tensor, axes: Tensor) -> Tensor:
    require_axes(b, x, 1)
    b.require(int(shifts.rank < 2), "shift must be a scalar or a vector")
    shifts = b.with_shape(shifts, axes.shape, "shift")
    totals: dict[int, Dim] = {}
    for axis, shift in zip(map(x.axis, b.ints(axes, "the axes")), b.integers(shifts), strict=True):
        totals[axis] = totals.get(axis, 0) + shift
    for axis, shift in totals.items():
        size = x.shape[axis]
        moved = settled(b, shift % dims.maximum(size, 1))
        has_rows = dims.is_nonneg(dims.product(x.shape[axis + 1 :]) - MIN_ROLLED_ROW)
        if has_rows and dims.is_static([size, moved]) and size != 0:
            index = dims.indices(x.rank)
            index[axis] = (index[axis] + size - moved) % size
            x = x.view(x.shape, index)
        else:
            x = b.concat([x.slice(axis, size - moved, moved), x.slice(axis, 0, size - moved)], axis)
    return x


gradient("Roll")(lambda d, x, shifts, axes: d.Roll(d.dy, -shifts, axes))
