"""Ops whose purpose is to fail."""

from __future__ import annotations

from ...protos.dtypes import DType
from ...protos.values import PartialShape
from ..analysis import folding
from ..builders.builder import Builder, shape_text
from ..builders.calls import effect
from ..builders.lowering import Lowering
from ..builders.tensor import Tensor
from ..ir import dims
from .gradients import Backward, Gradients, Sym, gradient
from .math.logic import is_finite
from .registry import op
from .strings.numbers import concatenated, summary

FAILED = "assertion failed: "


def _literal(text: object) -> str:
    """Text that `Builder.require` shows as it stands."""
    plain = text.decode(errors="replace") if isinstance(text, bytes) else str(text)
    return plain.replace("{}", "{ }")


@op("Assert", "condition: bool, data: *T ->", stateful=True, exact=True)
def assert_true(b: Lowering, condition: Tensor, data: list[Tensor], *, summarize: int = 3) -> None:
    b.require_rank(condition, 0, "the condition")
    parts, values = [], []
    for x in data:
        if x.rank == 0 and x.dtype.kind in "biu" and summarize:
            parts.append("{}")
            values.append(x)
        elif (
            x.rank == 0 and x.dtype is DType.string and (text := folding.known(x.value)) is not None
        ):
            parts.append(_literal(text.item()))
    if len(parts) == len(data):
        b.require(condition, FAILED + " ".join(f"[{part}]" for part in parts), *values)
        return

    def fail() -> None:
        pieces = [y for x in data for y in (" [", summary(b, x, summarize), "]")]
        effect(b, "printing.fail", concatenated(b, FAILED.rstrip(), *pieces))

    holds = b.integer(condition)
    b.when(1 - holds, fail)
    b.require(holds, FAILED)  # for later rules, which may then leave the rest out


@op("CheckNumerics CheckNumericsV2", "tensor: T -> output: T", stateful=True, exact=True, T="float")
def check_numerics(b: Builder, x: Tensor, *, message: str) -> Tensor:
    b.require(is_finite(b, x), f"{_literal(message)}: the tensor holds NaN or infinity")
    return x


@gradient("CheckNumerics CheckNumericsV2")
def check_numerics_gradient(d: Backward, x: Sym, *, message: str) -> Gradients:
    return d.first(d.type, d.dy, message=f"{message} (in the gradient)")


@op("EnsureShape", "input: T -> output: T", exact=True)
def ensure_shape(b: Builder, x: Tensor, *, shape: PartialShape) -> Tensor:
    if shape.dims is None:
        return x
    message = f"the shape {shape_text(x.shape)} does not fit the declared {shape}"
    b.require(int(x.rank == len(shape.dims)), message, *x.shape)
    sizes = [size if want < 0 else want for size, want in zip(x.shape, shape.dims, strict=True)]
    b.require(dims.product(map(dims.eq, sizes, x.shape)), message, *x.shape)
    return x.reshape(sizes)


gradient("EnsureShape")(lambda d, x: d.dy)
