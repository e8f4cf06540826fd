"""Constants, placeholders, and ops that pass their input on."""

from __future__ import annotations

from ...protos.dtypes import Array, DType
from ...protos.errors import InvalidArgumentError
from ...protos.values import PartialShape
from ..builders.builder import Builder
from ..builders.tensor import Tensor
from .gradients import gradient, no_gradient, refuse_gradient
from .registry import op

UNKNOWN = PartialShape()


@op("Const HostConst", "-> output: dtype", exact=True)
def const(b: Builder, *, value: Array, dtype: DType) -> Tensor:
    return b.constant(value, dtype)


@op("Placeholder PlaceholderV2", "-> output: dtype")
def placeholder(b: Builder, *, dtype: DType, shape: PartialShape = UNKNOWN) -> Tensor:
    """A fed placeholder is an argument, so this one was not fed."""
    raise InvalidArgumentError(f"this run needs a value for it; feed a {dtype} tensor of {shape}")


@op("PlaceholderWithDefault", "input: dtype -> output: dtype", exact=True)
def placeholder_with_default(b: Builder, x: Tensor, *, shape: PartialShape) -> Tensor:
    return x


@op("Identity StopGradient PreventGradient Snapshot", "input: T -> output: T", exact=True)
def identity(b: Builder, x: Tensor) -> Tensor:
    return x


@op("IdentityN", "input: *T -> output: *T", exact=True)
def identity_n(b: Builder, xs: list[Tensor]) -> list[Tensor]:
    return xs


@op("NoOp ControlTrigger", "->")
def no_op(b: Builder) -> None:
    return None


gradient("Identity Snapshot PlaceholderWithDefault")(lambda d, x: d.dy)
gradient("IdentityN")(lambda d, xs: [d.given])
no_gradient("StopGradient")
refuse_gradient("PreventGradient")
