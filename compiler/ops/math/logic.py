"""Comparisons, selection, logic and bits."""

from __future__ import annotations

import math

from ....protos.dtypes import DType
from ...builders.builder import Builder
from ...builders.tensor import Tensor
from ...ir import dims
from ..gradients import Backward, Gradients, Sym, gradient
from ..registry import op
from .arithmetic import BINARY, UNARY, plain

COMPARISON = "x: T, y: T -> z: bool"
PREDICATE = "x: T -> y: bool"
SELECT = "condition: bool, t: T, e: T -> output: T"

plain("Less", COMPARISON, "lt", T="real")
plain("LessEqual", COMPARISON, "le", T="real")
plain("LogicalAnd", "x: bool, y: bool -> z: bool", "and")
plain("LogicalOr", "x: bool, y: bool -> z: bool", "or")
plain("LogicalNot", "x: bool -> y: bool", "not")
plain("BitwiseAnd", BINARY, "and", T="integer")
plain("BitwiseOr", BINARY, "or", T="integer")
plain("BitwiseXor", BINARY, "xor", T="integer")
plain("Invert", UNARY, "not", T="integer")
plain("LeftShift", BINARY, "shl", T="integer")
plain("RightShift", BINARY, "shr", T="integer")


@op("Greater", COMPARISON, T="real")
def greater(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    return x > y


@op("GreaterEqual", COMPARISON, T="real")
def greater_equal(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    return x >= y


def _broadcastable(b: Builder, x: Tensor, y: Tensor) -> bool:
    fits = dims.product(
        dims.either(dims.eq(m, n), dims.either(dims.eq(m, 1), dims.eq(n, 1)))
        for m, n in zip(reversed(x.shape), reversed(y.shape), strict=False)
    )
    return bool(b.static(fits, "without incompatible_shape_error, whether the shapes broadcast"))


@op("Equal", COMPARISON, T="bool number string")
def equal(b: Builder, x: Tensor, y: Tensor, *, incompatible_shape_error: bool = True) -> Tensor:
    return x.eq(y) if incompatible_shape_error or _broadcastable(b, x, y) else b.constant(False)


@op("NotEqual", COMPARISON, T="bool number string")
def not_equal(b: Builder, x: Tensor, y: Tensor, *, incompatible_shape_error: bool = True) -> Tensor:
    return x.ne(y) if incompatible_shape_error or _broadcastable(b, x, y) else b.constant(True)


@op("ApproximateEqual", COMPARISON, T="number")
def approximate_equal(b: Builder, x: Tensor, y: Tensor, *, tolerance: float = 1e-5) -> Tensor:
    x, y = b.same_shape(x, y)
    return abs(x - y) <= tolerance


@op("IsNan", PREDICATE, T="float")
def is_nan(b: Builder, x: Tensor) -> Tensor:
    return x.ne(x)


@op("IsInf", PREDICATE, T="float")
def is_inf(b: Builder, x: Tensor) -> Tensor:
    return abs(x).eq(math.inf)


@op("IsFinite", PREDICATE, T="float")
def is_finite(b: Builder, x: Tensor) -> Tensor:
    return abs(x) < math.inf


@op("Select", SELECT, exact=True)
def select(b: Builder, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """The condition is a scalar, has one element for each row, or has the values' shape."""
    x, y = b.same_shape(x, y)
    if condition.rank:
        shape = x.shape[:1] if condition.rank == 1 else x.shape
        condition = b.with_shape(condition, shape, "the condition")
        condition = condition.expand(*range(condition.rank, x.rank))
    return condition.select(x, y)


@gradient("Select")
def select_gradient(d: Backward, condition: Sym, x: Sym, y: Sym) -> Gradients:
    zeros = d.ZerosLike(d.dy)
    return None, d.Select(condition, d.dy, zeros), d.Select(condition, zeros, d.dy)


@op("SelectV2", SELECT, exact=True)
def select_v2(b: Builder, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return condition.select(x, y)


@gradient("SelectV2", broadcasts=True)
def select_v2_gradient(d: Backward, condition: Sym, x: Sym, y: Sym) -> Gradients:
    return None, condition.select(d.dy, 0), condition.select(0, d.dy)


@op("PopulationCount", "x: T -> y: uint8", T="integer")
def population_count(b: Builder, x: Tensor) -> Tensor:
    """Add neighbouring fields of 1 bit, then of 2, and so on up to the whole word."""
    width = 8 * x.dtype.itemsize
    counts = x.bitcast(DType[f"uint{width}"])
    for field in (2**k for k in range(width.bit_length() - 1)):
        every_other = (2**width - 1) // (2**field + 1)
        counts = (counts & every_other) + ((counts >> field) & every_other)
    return counts.cast(DType.uint8)
