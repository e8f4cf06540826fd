"""Rows of different lengths: a flat tensor, and int64 `splits` where each row starts and ends."""

from __future__ import annotations

from ....protos.dtypes import DType
from ...builders.builder import Builder
from ...builders.calls import call, effect
from ...builders.tensor import Tensor
from ...ir import Dim

INT64 = DType.int64


def checked(b: Builder, splits: Tensor, count: Dim) -> Tensor:
    """Splits of any integer dtype, for so many values."""
    b.require_rank(splits, 1, "the row splits")
    effect(b, "ragged.check_splits", splits := splits.cast(INT64), count)
    return splits


def lengths_of(splits: Tensor) -> Tensor:
    return splits.slice(0, 1, splits.size - 1) - splits.slice(0, 0, splits.size - 1)


def splits_for(lengths: Tensor) -> Tensor:
    return lengths.scan("add", 0).pad([(1, 0)])


def splits_of_rows(rows: Tensor, count: Dim) -> Tensor:
    """From each value's row, with a check that those ascend and are below `count`."""
    return call(rows.builder, "ragged.splits_of", rows.cast(INT64), gives=[(INT64, [count + 1])])[0]


def coordinates(splits: Tensor, count: Dim) -> tuple[Tensor, Dim]:
    """A row and a column for each of `count` values, and the length of the longest row."""
    b = Builder.of(splits)
    longest = b.assumptions.fresh()
    gives = [(INT64, [count, 2])]
    [found] = call(b, "ragged.coordinates", splits.cast(INT64), gives=gives, sizes=[longest])
    return found, longest


def places(splits: Tensor, count: Dim) -> tuple[Tensor, Tensor]:
    """The row of each of `count` values, and its column."""
    found = coordinates(splits, count)[0]
    return found.at(0, 1), found.at(1, 1)


def runs(starts: Tensor, steps: Tensor, splits: Tensor, count: Dim) -> Tensor:
    """The `count` values of rows that each count on from their start, by their step."""
    gives = [(starts.widened().dtype, [count])]
    operands = starts.widened(), steps.widened(), splits
    return call(starts.builder, "ragged.runs", *operands, gives=gives)[0].cast(starts.dtype)


def as_sparse(b: Builder, values: Tensor, splits: Tensor) -> list[Tensor]:
    indices, longest = coordinates(splits, values.size)
    return [indices, values, b.constant([splits.size - 1, longest], INT64)]


def padded(values: Tensor, splits: Tensor, fill: Tensor, rows: Dim, width: Dim) -> Tensor:
    """[rows, width, ...], where `fill` has the shape of one of the values."""
    shape = (rows, width, *fill.shape)
    b = Builder.of(values)
    b.full(shape, False, DType.bool)  # checks that a tensor can have this shape
    return call(b, "ragged.padded", values, splits, fill, width, gives=[(values.dtype, shape)])[0]
