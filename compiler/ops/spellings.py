"""Retired ops, and others that only spell what another op does in a different way."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...protos.dtypes import DType
from ...protos.values import PartialShape
from ..builders.builder import Builder
from ..builders.tensor import Tensor
from ..dialects import prim
from ..ir import dims
from .array import diagonals
from .array.padding import mirror_pad
from .checks import ensure_shape
from .gradients import Backward, Gradients, Sym, gradient, refuse_gradient
from .image.resize import resize_bilinear
from .linalg import solvers as linalg
from .nn import convolution
from .operands import require_axes, scatterable
from .quant.quantization import quantize_and_dequantize
from .registry import OPS, Ints, op

SYSTEM = "matrix: T, rhs: T -> output: T"
PLAIN = "input: T -> output: T"

# Before TensorFlow 0.11, the ops on batches of matrices had names of their own.
_BATCHED: dict[str, tuple[str, Callable[..., Any]]] = {
    "MatrixDiag": ("diagonal: T -> output: T", diagonals.matrix_diag),
    "MatrixDiagPart": ("input: T -> diagonal: T", diagonals.matrix_diag_part),
    "MatrixSetDiag": ("input: T, diagonal: T -> output: T", diagonals.matrix_set_diag),
    "MatrixBandPart": (
        "input: T, num_lower: int64, num_upper: int64 -> band: T",
        diagonals.matrix_band_part,
    ),
    "MatrixDeterminant": (PLAIN, linalg.determinant),
    "MatrixInverse": (PLAIN, linalg.inverse),
    "MatrixSolve": (SYSTEM, linalg.solve),
    "MatrixTriangularSolve": (SYSTEM, linalg.triangular_solve),
    "Cholesky": (PLAIN, linalg.cholesky),
}
for _name, (_signature, _rule) in _BATCHED.items():
    op(f"Batch{_name}", _signature, T=OPS[_name].dtype_words["T"])(_rule)
    refuse_gradient(f"Batch{_name}")


@op("Conv3DBackpropInput", "input: T, filter: T, out_backprop: T -> output: T", T="float")
def conv3d_backprop_input(
    b: Builder, x: Tensor, kernel: Tensor, grad: Tensor, *, strides: Ints, padding: str
) -> Tensor:
    sizes = b.constant(x.shape, DType.int64)
    return convolution.conv3d_backprop_input(
        b, sizes, kernel, grad, strides=strides, padding=padding
    )


@op("Conv3DBackpropFilter", "input: T, filter: T, out_backprop: T -> output: T", T="float")
def conv3d_backprop_filter(
    b: Builder, x: Tensor, kernel: Tensor, grad: Tensor, *, strides: Ints, padding: str
) -> Tensor:
    sizes = b.constant(kernel.shape, DType.int64)
    return convolution.conv3d_backprop_filter(b, x, sizes, grad, strides=strides, padding=padding)


@op("QuantizeAndDequantize", PLAIN, T="float")
def quantize_and_dequantize_v1(
    b: Builder,
    x: Tensor,
    *,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    input_min: float = 0.0,
    input_max: float = 0.0,
) -> Tensor:
    low, high = b.constant(input_min, x.dtype), b.constant(input_max, x.dtype)
    return quantize_and_dequantize(
        b, x, low, high, signed_input=signed_input, num_bits=num_bits, range_given=range_given
    )


@op(
    "QuantizeAndDequantizeV3",
    "input: T, input_min: T, input_max: T, num_bits: int32 -> output: T",
    T="float",
)
def quantize_and_dequantize_v3(
    b: Builder,
    x: Tensor,
    low: Tensor,
    high: Tensor,
    bits: Tensor,
    *,
    signed_input: bool = True,
    range_given: bool = True,
    narrow_range: bool = False,
    axis: int = -1,
) -> Tensor:
    b.require_rank(bits, 0, "num_bits")
    return quantize_and_dequantize(
        b,
        x,
        low,
        high,
        signed_input=signed_input,
        num_bits=b.ints(bits, "num_bits")[0],
        range_given=range_given,
        narrow_range=narrow_range,
        axis=axis,
    )


gradient("QuantizeAndDequantize QuantizeAndDequantizeV3")(lambda d, *_: d.dy)
refuse_gradient("Conv3DBackpropInput Conv3DBackpropFilter")


# What optimize_for_inference leaves in a graph


@op("FusedPadConv2D", "input: T, paddings: int32, filter: T -> output: T", T="float")
def pad_conv2d(
    b: Builder,
    x: Tensor,
    amounts: Tensor,
    kernel: Tensor,
    *,
    mode: str,
    strides: Ints,
    padding: str,
) -> Tensor:
    padded = mirror_pad(b, x, amounts, mode=mode)
    return convolution.conv2d(b, padded, kernel, strides=strides, padding=padding)


@op(
    "FusedResizeAndPadConv2D",
    "input: T, size: int32, paddings: int32, filter: T -> output: T",
    T="float",
)
def resize_pad_conv2d(
    b: Builder,
    x: Tensor,
    size: Tensor,
    amounts: Tensor,
    kernel: Tensor,
    *,
    mode: str,
    strides: Ints,
    padding: str,
    resize_align_corners: bool = False,
) -> Tensor:
    x = resize_bilinear(b, x, size, align_corners=resize_align_corners).cast(x.dtype)
    return pad_conv2d(b, x, amounts, kernel, mode=mode, strides=strides, padding=padding)


refuse_gradient("FusedPadConv2D FusedResizeAndPadConv2D")


# Copies


op("GuaranteeConst", PLAIN, exact=True)(lambda b, x: x)
op("DeepCopy", "x: T -> y: T", exact=True)(lambda b, x: x)
gradient("GuaranteeConst DeepCopy")(lambda d, *_: d.dy)


@op("ParallelConcat", "values: N*T -> output: T", exact=True)
def parallel_concat(b: Builder, xs: list[Tensor], *, shape: PartialShape) -> Tensor:
    return ensure_shape(b, b.concat(b.same_shape(*xs), 0), shape=shape)


@gradient("ParallelConcat")
def parallel_concat_gradient(d: Backward, xs: list[Sym]) -> Gradients:
    return [d.all.Split(0, d.dy, num_split=len(xs))]


def _in_place(name: str, combine: prim.Combiner) -> None:
    @op(name, "x: T, i: int32, v: T -> y: T", T=scatterable(combine))
    def rule(b: Builder, x: Tensor, rows: Tensor, values: Tensor) -> Tensor:
        """`x` itself stays as it was. Row numbers wrap around."""
        require_axes(b, x, 1)
        b.require_rank(rows, 1, "the row numbers")
        values = b.with_shape(values, (rows.size, *x.shape[1:]), "the values")
        rows, count = rows.cast(DType.int64), b.constant(x.shape[0], DType.int64)
        return x.scatter((rows.apply("rem", count) + count).apply("rem", count), values, combine)

    refuse_gradient(name)


_in_place("InplaceUpdate", "set")
_in_place("InplaceAdd", "add")
_in_place("InplaceSub", "sub")


# Questions about values, layouts and devices


@op("ToBool", "input: T -> output: bool", T="bool number")
def to_bool(b: Builder, x: Tensor) -> Tensor:
    return b.constant(dims.lt(0, x.size), DType.bool) if x.rank else x.ne(0)


@op("DeviceIndex", "-> index: int32")
def device_index(b: Builder, *, device_names: tuple[str, ...]) -> Tensor:
    return b.constant([*device_names, "CPU"].index("CPU"), DType.int32)


def _require_layouts(b: Builder, source: str, target: str) -> None:
    fits = len(set(source)) == len(source) in (4, 5) and sorted(source) == sorted(target)
    b.require(int(fits), "src_format and dst_format must be orders of the same 4 or 5 letters")


@op("DataFormatDimMap", "x: T -> y: T; T=int32", T="integer")
def map_axes(
    b: Builder, axes: Tensor, *, src_format: str = "NHWC", dst_format: str = "NCHW"
) -> Tensor:
    _require_layouts(b, src_format, dst_format)
    places, rank = b.constant(list(map(dst_format.index, src_format)), axes.dtype), len(src_format)
    return places.gather((axes + rank).apply("rem", rank))


@op("DataFormatVecPermute", "x: T -> y: T; T=int32", T="integer")
def permute_sizes(
    b: Builder, x: Tensor, *, src_format: str = "NHWC", dst_format: str = "NCHW"
) -> Tensor:
    """`x` has an element or a pair for each axis, or for the spatial ones alone."""
    _require_layouts(b, src_format, dst_format)
    b.require(int(x.rank in (1, 2)), f"the input must have rank 1 or 2, not {x.rank}")
    spatial = b.static(x.shape[0], "the number of axes") == len(src_format) - 2
    source, target = (
        [axis for axis in layout if not (spatial and axis in "NC")]
        for layout in (src_format, dst_format)
    )
    x = b.with_shape(x, (len(source), 2)[: x.rank], "the input")
    return x.gather(b.constant(list(map(source.index, target)), DType.int32))
