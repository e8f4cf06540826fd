"""Conversions between dtypes."""

from __future__ import annotations

from ....protos.dtypes import DType
from ....protos.errors import UnimplementedError
from ...builders.builder import Builder
from ...builders.complexes import Pair
from ...builders.float8 import FORMATS
from ...builders.tensor import Tensor
from ...dialects.elementwise import PART_OF
from ..gradients import Backward, Gradients, Sym, gradient, no_gradient
from ..registry import op

_CASTABLE = "bool number quantized"
_FRACTION_BITS = {DType.bfloat16: 7, DType.float16: 10, DType.float32: 23, DType.float64: 52}


def bits_of(x: Tensor) -> Tensor:
    """`x` as unsigned integers of its own width."""
    return x.bitcast(DType[f"uint{8 * x.dtype.itemsize}"])


@op("Cast", "x: SrcT -> y: DstT", exact=True, SrcT=_CASTABLE, DstT=_CASTABLE)
def cast(b: Builder, x: Tensor, *, DstT: DType, Truncate: bool = False) -> Tensor:
    if x.dtype is not DstT and any(y.kind == "q" and y not in FORMATS for y in (x.dtype, DstT)):
        raise UnimplementedError(f"there is no cast from {x.dtype} to {DstT}")
    if Truncate and "c" in (x.dtype.kind, DstT.kind):
        part = PART_OF.get(DstT, DstT)
        z = Pair.of(x).each(lambda each: cast(b, each, DstT=part, Truncate=True))
        return z.joined() if DstT.kind == "c" else z.re
    if Truncate and x.dtype.kind == DstT.kind == "f" and x.dtype.itemsize > DstT.itemsize:
        lost = _FRACTION_BITS[x.dtype] - _FRACTION_BITS[DstT]
        x = x.eq(x).select((bits_of(x) >> lost << lost).bitcast(x.dtype), x)
    return x.cast(DstT)


@gradient("Cast")
def cast_gradient(d: Backward, x: Sym) -> Gradients:
    return d.dy.cast(x.dtype) if x.dtype.kind in "fc" and d.y.dtype.kind in "fc" else None


@op(
    "Bitcast",
    "input: T -> output: type",
    exact=True,
    T="bool number quantized",
    type="bool number quantized",
)
def bitcast(b: Builder, x: Tensor, *, type: DType) -> Tensor:
    """A wider element is a last axis of narrower ones, the least significant first."""
    old, new = x.dtype.itemsize, type.itemsize
    if old == new:
        return x.bitcast(type)
    if x.dtype is DType.complex128:
        z = Pair.of(x)
        parts = bitcast(b, b.stack([z.re, z.im], -1), type=type)
        return parts.reshape((*x.shape, old // new))
    if type is DType.complex128:
        x = b.with_shape(x, (*x.shape[:-1], new // old), f"a {x.dtype} input that makes {type}")
        parts = x.reshape((*x.shape[:-1], 2, 8 // old)) if old < 8 else x
        parts = bitcast(b, parts, type=DType.float64)
        return Pair(parts.at(0, -1), parts.at(1, -1)).joined()
    count = max(old, new) // min(old, new)
    shifts = b.iota(count, DType[f"uint{8 * max(old, new)}"]) * (8 * min(old, new))
    word = DType[f"uint{8 * new}"]
    if old > new:
        return (bits_of(x).expand(-1) >> shifts).cast(word).bitcast(type)
    x = b.with_shape(x, (*x.shape[:-1], count), f"a {x.dtype} input that makes {type}")
    return (bits_of(x).cast(word) << shifts).reduce("or", [-1]).bitcast(type)


no_gradient("Bitcast")
