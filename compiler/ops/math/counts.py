"""Ops that count values in bins."""

from __future__ import annotations

from collections.abc import Sequence

from ....protos.dtypes import DType
from ...builders.builder import Builder
from ...builders.lowering import Lowering
from ...builders.tensor import Tensor
from ...ir import Dim, dims
from ..array.shapes import zeros
from ..gradients import refuse_gradient
from ..narrowing import narrowed
from ..operands import scalar
from ..registry import op
from .segments import tally


def bin_weights(b: Builder, values: Tensor, weights: Tensor) -> Tensor:
    """One weight for each of `values`, flat. No weights at all stand for ones."""
    absent = dims.eq(weights.size, 0)
    decided = b.decide(absent)
    if decided:
        return b.full([values.size], 1, weights.dtype)
    fits = dims.eq(weights.size, values.size)
    b.require(dims.either(absent, fits), "there must be one weight for each value, or none")
    if decided is None:
        return weights.flatten().pad([(0, values.size - weights.size)], 1)
    return weights.reshape([values.size])


def count_bins(
    b: Builder,
    rows: Tensor,
    lead: Sequence[Dim],
    values: Tensor,
    size: Tensor,
    weights: Tensor,
    binary: bool,
) -> Tensor:
    """Bins of the shape [*lead, size], given each value's row. Values past the last are dropped."""
    count = b.as_size(scalar(b, size, "size"), "size")
    b.require(values >= 0, "the values must not be negative")
    slots = values
    if lead:
        slots = values.cast(DType.int64)
        slots = (slots < count).select(slots + rows * count, -1)
    bins = zeros(b, [*lead, count], weights.dtype).flatten()
    if binary:
        bins = bins.scatter(slots, b.full([values.size], 1, weights.dtype))
    else:
        bins = bins.scatter(slots, bin_weights(b, values, weights), "add")
    return bins.reshape([*lead, count])


@op("Bincount", "arr: int32, size: int32, weights: T -> bins: T", T="real")
def bincount(b: Builder, x: Tensor, size: Tensor, weights: Tensor) -> Tensor:
    return dense_bincount(b, x.flatten(), size, weights)


@op("DenseBincount", "input: Tidx, size: Tidx, weights: T -> output: T", T="real")
def dense_bincount(
    b: Builder, x: Tensor, size: Tensor, weights: Tensor, *, binary_output: bool = False
) -> Tensor:
    b.require(int(x.rank <= 2), f"the input must have rank 2 or less, not {x.rank}")
    rows = b.index(x.shape, dims.index(0) if x.rank == 2 else 0)
    return count_bins(b, rows, x.shape[:-1], x, size, weights, binary_output)


@op(
    "HistogramFixedWidth",
    "values: T, value_range: T, nbins: int32 -> out: dtype; dtype=int32",
    T="real",
    dtype="integer",
)
def histogram_fixed_width(
    b: Lowering, x: Tensor, limits: Tensor, nbins: Tensor, *, dtype: DType
) -> Tensor:
    limits = b.with_shape(limits, [2], "value_range")
    low, high = limits.at(0), limits.at(1)
    count = b.as_size(scalar(b, nbins, "nbins"), "nbins")
    b.require(dims.lt(0, count), "nbins must be positive")
    b.require(low < high, "value_range must rise")
    b.require(x.eq(x), "the values must not hold NaN")
    x, low, high = (each.cast(DType.float64) for each in (x.max(low), low, high))
    bins = ((x - low) / (high / count - low / count)).min(count - 1).cast(DType.int32)
    return narrowed(b, tally(b, bins, count, limits), x.size, dtype, "a count")


refuse_gradient("Bincount DenseBincount")
