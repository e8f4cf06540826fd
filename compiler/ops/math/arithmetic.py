"""Elementwise arithmetic and the elementary functions."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import numpy as np

from ....protos.errors import FailedPreconditionError
from ....protos.values import PartialShape
from ...analysis import folding
from ...builders.builder import Builder
from ...builders.tensor import Tensor
from ...dialects.elementwise import Name
from ...ir import Dim, dims
from ..gradients import Backward, Gradients, Sym, gradient, no_gradient
from ..operands import require_axes
from ..registry import op

UNARY = "x: T -> y: T"
BINARY = "x: T, y: T -> z: T"
BACKWARD = "y: T, dy: T -> z: T"


def plain(names: str, signature: str, function: Name, **takes: str) -> None:
    """Register ops that are one elementwise primitive."""
    op(names, signature, stateful=False, exact=False, **takes)(
        lambda b, *xs: b.apply(function, *xs)
    )


plain("Add AddV2", BINARY, "add", T="number string")
plain("Sub", BINARY, "sub", T="number")
plain("Mul", BINARY, "mul", T="number")
plain("Maximum", BINARY, "max", T="real")
plain("Minimum", BINARY, "min", T="real")
plain("Atan2", "y: T, x: T -> z: T", "atan2", T="float")
plain("Neg", UNARY, "neg", T="number")
plain("Abs", UNARY, "abs", T="real")
plain("Floor", UNARY, "floor", T="float")
plain("Ceil", UNARY, "ceil", T="float")
_ANALYTIC: list[Name] = ["sqrt", "exp", "expm1", "log", "log1p", "sigmoid", "sin", "cos", "tan"]
_ANALYTIC += ["asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"]
for _function in _ANALYTIC:
    plain(_function.capitalize(), UNARY, _function, T="float complex")


@gradient("Mul", broadcasts=True, analytic=True)
def mul_gradient(d: Backward, x: Sym, y: Sym) -> Gradients:
    return d.dy * y, d.dy * x


@gradient("Add AddV2", broadcasts=True)
def add_gradient(d: Backward, x: Sym, y: Sym) -> Gradients:
    return d.dy, d.dy


@gradient("Sub", broadcasts=True)
def sub_gradient(d: Backward, x: Sym, y: Sym) -> Gradients:
    return d.dy, -d.dy


@gradient("Maximum Minimum", broadcasts=True)
def extremum_gradient(d: Backward, x: Sym, y: Sym) -> Gradients:
    """A tie goes to the first operand."""
    first = x >= y if d.type == "Maximum" else x <= y
    return first.select(d.dy, 0), first.select(0, d.dy)


@gradient("Atan2", broadcasts=True)
def atan2_gradient(d: Backward, y: Sym, x: Sym) -> Gradients:
    scaled = d.dy / (x * x + y * y)
    return x * scaled, -y * scaled


gradient("Neg")(lambda d, x: -d.dy)
gradient("Abs")(lambda d, x: d.dy * d.Sign(x))
gradient("Sqrt")(lambda d, x: d.SqrtGrad(d.y, d.dy))
gradient("Exp", analytic=True)(lambda d, x: d.dy * d.y)
gradient("Expm1", analytic=True)(lambda d, x: d.dy * d.Exp(x))
gradient("Log", analytic=True)(lambda d, x: d.dy / x)
gradient("Log1p", analytic=True)(lambda d, x: d.dy / (1 + x))
gradient("Sigmoid", analytic=True)(lambda d, x: d.SigmoidGrad(d.y, d.dy))
gradient("Sin", analytic=True)(lambda d, x: d.dy * d.Cos(x))
gradient("Cos", analytic=True)(lambda d, x: -d.dy * d.Sin(x))
gradient("Tan", analytic=True)(lambda d, x: d.dy / d.Square(d.Cos(x)))
gradient("Asin", analytic=True)(lambda d, x: d.dy / d.Sqrt(1 - x * x))
gradient("Acos", analytic=True)(lambda d, x: -d.dy / d.Sqrt(1 - x * x))
gradient("Atan", analytic=True)(lambda d, x: d.dy / (1 + x * x))
gradient("Sinh", analytic=True)(lambda d, x: d.dy * d.Cosh(x))
gradient("Cosh", analytic=True)(lambda d, x: d.dy * d.Sinh(x))
gradient("Tanh", analytic=True)(lambda d, x: d.TanhGrad(d.y, d.dy))
gradient("Asinh", analytic=True)(lambda d, x: d.dy / d.Cosh(d.y))
gradient("Acosh", analytic=True)(lambda d, x: d.dy / d.Sinh(d.y))
gradient("Atanh", analytic=True)(lambda d, x: d.dy / (1 - x * x))
no_gradient("Floor Ceil")


@op("AddN", "inputs: N*T -> sum: T", T="number")
def add_n(b: Builder, xs: list[Tensor]) -> Tensor:
    return reduce(Tensor.__add__, b.same_shape(*xs))


@op("AccumulateNV2", "inputs: N*T -> sum: T", T="number")
def accumulate_n(b: Builder, xs: list[Tensor], *, shape: PartialShape) -> Tensor:
    return add_n(b, xs)


gradient("AddN AccumulateNV2")(lambda d, xs: [[d.dy] * len(xs)])


@op("Square", UNARY, T="number")
def square(b: Builder, x: Tensor) -> Tensor:
    return x * x


gradient("Square", analytic=True)(lambda d, x: d.dy * (x * 2))


@op("SquaredDifference", BINARY, T="number")
def squared_difference(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    difference = x - y
    return difference * difference.conj()


@gradient("SquaredDifference", broadcasts=True)
def squared_difference_gradient(d: Backward, x: Sym, y: Sym) -> Gradients:
    dx = 2 * d.dy * (x - y)
    return dx, -dx


@op("Reciprocal Inv", UNARY, T="number")
def reciprocal(b: Builder, x: Tensor) -> Tensor:
    return 1 / x


gradient("Reciprocal Inv")(lambda d, x: d.ReciprocalGrad(d.y, d.dy))


@op("Rsqrt", UNARY, T="float complex")
def rsqrt(b: Builder, x: Tensor) -> Tensor:
    return 1 / x.sqrt()


gradient("Rsqrt")(lambda d, x: d.RsqrtGrad(d.y, d.dy))


@op("Round Rint", UNARY, T="number")
def round_to_even(b: Builder, x: Tensor) -> Tensor:
    return x.apply("round") if x.dtype.kind == "f" else x


@op("Sign", UNARY, T="number")
def sign(b: Builder, x: Tensor) -> Tensor:
    if x.dtype.kind == "c":
        return div_no_nan(b, x, abs(x).cast(x.dtype))
    found = (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)
    return x.eq(x).select(found, x) if x.dtype.kind == "f" else found


no_gradient("Round Rint")
gradient("Sign")(lambda d, x: d.ZerosLike(x))


@op("ClipByValue", "t: T, clip_value_min: T, clip_value_max: T -> output: T", T="real")
def clip_by_value(b: Builder, x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    low, high = (b.with_shape(y, x.shape, "a bound") if y.rank else y for y in (low, high))
    return x.min(high).max(low)


@gradient("ClipByValue", broadcasts=True)
def clip_by_value_gradient(d: Backward, x: Sym, low: Sym, high: Sym) -> Gradients:
    below, above = x < low, x > high
    return (below | above).select(0, d.dy), below.select(d.dy, 0), above.select(d.dy, 0)


@op("Cross", "a: T, b: T -> product: T", T="real")
def cross(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    x, y = b.same_shape(x, y)
    require_axes(b, x, 1)
    message = "the last axis must have the size 3, not {}"
    b.require(dims.eq(x.shape[-1], 3), message, x.shape[-1], error=FailedPreconditionError)
    pairs = (1, 2), (2, 0), (0, 1)
    return b.stack([x.at(j, -1) * y.at(k, -1) - x.at(k, -1) * y.at(j, -1) for j, k in pairs], -1)


gradient("Cross")(lambda d, x, y: (d.Cross(y, d.dy), d.Cross(d.dy, x)))


# Division and powers


def _require_for_integers(b: Builder, x: Tensor, fine: Tensor, message: str) -> None:
    """Check an integer operation's second operand, unless no element is computed."""
    if x.dtype.kind != "f":
        size = dims.product(b.broadcast_shape(x.shape, fine.shape))
        holds = b.integer(fine.reduce("and"))
        b.require(1 if holds == 1 else dims.either(holds, dims.eq(size, 0)), message)


def _require_divisor(b: Builder, x: Tensor, y: Tensor) -> None:
    if x.dtype.kind in "iu":
        _require_for_integers(b, x, y.ne(0), "integer division by zero")


def _on_sizes(b: Builder, x: Tensor, y: Tensor, divide: Callable[[Dim, Dim], Dim]) -> Tensor | None:
    """`divide` of symbolic integers by positive ones, which keeps a computed shape known."""
    top, bottom = folding.known(x.value), folding.known(y.value)
    if top is None or bottom is None or "O" not in (top.dtype.kind, bottom.dtype.kind):
        return None
    if max(top.size, bottom.size) > folding.MAX_SYMBOLIC:
        return None
    top, bottom = top.astype(object), bottom.astype(object)
    if not all(b.decide(dims.lt(0, each)) for each in bottom.flat):
        return None
    return b.constant(np.frompyfunc(divide, 2, 1)(top, bottom), x.dtype)


def _rounded_up(remainder: Tensor, y: Tensor) -> Tensor:
    """Where the quotient that left `remainder` lies above the true one."""
    return remainder.ne(0) & (remainder < 0).ne(y < 0)


@op("Div RealDiv", BINARY, T="number")
def divide(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    _require_divisor(b, x, y)
    return x / y


@gradient("Div RealDiv", broadcasts=True, analytic=True)
def divide_gradient(d: Backward, x: Sym, y: Sym) -> Gradients:
    return d.dy / y, d.dy * (-x / y / y)


@op("TruncateDiv", BINARY, T="number")
def truncate_div(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    quotient = divide(b, x, y)
    if x.dtype.kind != "f":
        return quotient
    return (quotient < 0).select(quotient.apply("ceil"), quotient.apply("floor"))


@op("Mod TruncateMod", BINARY, T="real")
def truncate_mod(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    _require_divisor(b, x, y)
    return x.apply("rem", y)


@op("FloorDiv", BINARY, T="real")
def floor_div(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.kind == "f":
        return (x / y).apply("floor")
    _require_divisor(b, x, y)
    if (sizes := _on_sizes(b, x, y, dims.div)) is not None:
        return sizes
    return x / y - _rounded_up(x.apply("rem", y), y).cast(x.dtype)


@op("FloorMod", BINARY, T="real")
def floor_mod(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    _require_divisor(b, x, y)
    if (sizes := _on_sizes(b, x, y, lambda top, bottom: top % bottom)) is not None:
        return sizes
    remainder = x.apply("rem", y)
    return _rounded_up(remainder, y).select(remainder + y, remainder)


@gradient("FloorMod Mod TruncateMod", broadcasts=True)
def remainder_gradient(d: Backward, x: Sym, y: Sym) -> Gradients:
    quotient = x // y if d.type == "FloorMod" else d.TruncateDiv(x, y)
    return d.dy, d.dy * -quotient


no_gradient("FloorDiv TruncateDiv")


@op("Pow", BINARY, T="number")
def power(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.kind == "i":
        _require_for_integers(b, x, y >= 0, "an integer cannot be raised to a negative power")
    return x.apply("pow", y)


@gradient("Pow", broadcasts=True, analytic=True)
def power_gradient(d: Backward, x: Sym, y: Sym) -> Gradients:
    """The exponent gets nothing where the base has no logarithm."""
    has_log = x.ne(0) if x.dtype.kind == "c" else x > 0
    return d.dy * y * x ** (y - 1), d.dy * d.y * d.Log(has_log.select(x, 1))


# Products that are zero even against infinity and NaN


@op("DivNoNan", BINARY, T="float complex")
def div_no_nan(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    return y.eq(0).select(0, x / y)


@gradient("DivNoNan", broadcasts=True, analytic=True)
def div_no_nan_gradient(d: Backward, x: Sym, y: Sym) -> Gradients:
    return d.DivNoNan(d.dy, y), d.dy * d.DivNoNan(d.DivNoNan(-x, y), y)


@op("MulNoNan", BINARY, T="float complex")
def mul_no_nan(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    return y.eq(0).select(0, x * y)


@gradient("MulNoNan", broadcasts=True, analytic=True)
def mul_no_nan_gradient(d: Backward, x: Sym, y: Sym) -> Gradients:
    return d.MulNoNan(d.dy, y), d.MulNoNan(x, d.dy)


@op("Xdivy", BINARY, T="float complex")
def xdivy(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    return x.eq(0).select(0, x / y)


@gradient("Xdivy", broadcasts=True, analytic=True)
def xdivy_gradient(d: Backward, x: Sym, y: Sym) -> Gradients:
    return d.dy * d.Xdivy(x.ne(0).cast(x.dtype), y), d.dy * d.Xdivy(-x, y * y)


@op("Xlogy", BINARY, T="float complex")
def xlogy(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    return x.eq(0).select(0, x * y.log())


@op("Xlog1py", BINARY, T="float complex")
def xlog1py(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    return x.eq(0).select(0, x * y.apply("log1p"))


@gradient("Xlogy Xlog1py", broadcasts=True, analytic=True)
def xlogy_gradient(d: Backward, x: Sym, y: Sym) -> Gradients:
    logarithm, argument = (d.Log(y), y) if d.type == "Xlogy" else (d.Log1p(y), y + 1)
    return d.dy * logarithm, d.dy * d.Xdivy(x, argument)


# Derivatives in terms of the function's result


@op("TanhGrad", BACKWARD, T="float complex")
def tanh_grad(b: Builder, y: Tensor, dy: Tensor) -> Tensor:
    y, dy = b.same_shape(y, dy)
    return dy * (1 - y * y)


@gradient("TanhGrad", analytic=True)
def tanh_grad_gradient(d: Backward, y: Sym, dy: Sym) -> Gradients:
    return d.dy * -2 * dy * y, d.TanhGrad(y, d.dy)


@op("SigmoidGrad", BACKWARD, T="float complex")
def sigmoid_grad(b: Builder, y: Tensor, dy: Tensor) -> Tensor:
    y, dy = b.same_shape(y, dy)
    return dy * y * (1 - y)


@gradient("SigmoidGrad", analytic=True)
def sigmoid_grad_gradient(d: Backward, y: Sym, dy: Sym) -> Gradients:
    return d.dy * dy * (1 - 2 * y), d.SigmoidGrad(y, d.dy)


@op("SqrtGrad", BACKWARD, T="float complex")
def sqrt_grad(b: Builder, y: Tensor, dy: Tensor) -> Tensor:
    y, dy = b.same_shape(y.conj(), dy)
    return 0.5 * dy / y


@gradient("SqrtGrad")
def sqrt_grad_gradient(d: Backward, y: Sym, dy: Sym) -> Gradients:
    return -d.y * (d.dy / y).conj(), d.SqrtGrad(y.conj(), d.dy)


@op("RsqrtGrad", BACKWARD, T="float complex")
def rsqrt_grad(b: Builder, y: Tensor, dy: Tensor) -> Tensor:
    y, dy = b.same_shape(y.conj(), dy)
    return -0.5 * (dy * y) * (y * y)


@gradient("RsqrtGrad", analytic=True)
def rsqrt_grad_gradient(d: Backward, y: Sym, dy: Sym) -> Gradients:
    return -1.5 * d.dy * dy * (y * y), d.RsqrtGrad(y, d.dy)


@op("ReciprocalGrad InvGrad", BACKWARD, T="float complex")
def reciprocal_grad(b: Builder, y: Tensor, dy: Tensor) -> Tensor:
    y, dy = b.same_shape(y.conj(), dy)
    return -dy * y * y


@gradient("ReciprocalGrad InvGrad", analytic=True)
def reciprocal_grad_gradient(d: Backward, y: Sym, dy: Sym) -> Gradients:
    return d.dy * -2 * dy * y, d.ReciprocalGrad(y, d.dy)
