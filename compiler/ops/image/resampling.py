"""Resizing with a kernel, which widens when it shrinks an image, so that nothing aliases."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from ....protos.dtypes import DType
from ...builders.builder import Builder
from ...builders.tensor import Tensor
from ...ir import Dim, dims
from ..gradients import Backward, Gradients, Sym, gradient, refuse_gradient
from ..registry import op
from .resize import Taps, add_into, blend, targets

F32 = DType.float32
_LEAST_TOTAL = 1000 * 2.0**-126


def _lanczos(radius: int, x: Tensor) -> Tensor:
    angle = x * math.pi
    wave = angle.apply("sin") * (angle / radius).apply("sin") * radius / (angle * angle)
    return (x <= 1e-3).select(1, (x > radius).select(0, wave))


def _cubic(b: float, c: float, x: Tensor) -> Tensor:
    """Mitchell and Netravali's family."""
    near = ((2 - 1.5 * b - c) * x + (2 * b + c - 3)) * x * x + (1 - b / 3)
    far = (((-b / 6 - c) * x + (b + 5 * c)) * x - (2 * b + 8 * c)) * x + (4 * b / 3 + 4 * c)
    return (x < 1).select(near, (x < 2).select(far, 0))


# Each with its radius.
_KERNELS: dict[str, tuple[float, Callable[[Tensor], Tensor]]] = {
    **{f"lanczos{radius}": (radius, partial(_lanczos, radius)) for radius in (1, 3, 5)},
    "gaussian": (1.5, lambda x: (x < 1.5).select((x * x * -2).exp(), 0)),
    "box": (1, lambda x: ((x < 0.5).cast(F32) + (x <= 0.5).cast(F32)) * 0.5),
    "triangle": (1, lambda x: (1 - x).max(0)),
    "keyscubic": (2, partial(_cubic, 0, 0.5)),
    "mitchellcubic": (2, partial(_cubic, 1 / 3, 1 / 3)),
}


def _taps(
    b: Builder,
    axis: int,
    old: Dim,
    new: Dim,
    motion: tuple[Tensor, ...],
    kind: str,
    antialias: bool,
) -> Taps:
    b.require(int(kind.lower() in _KERNELS), f"kernel_type must be one of {', '.join(_KERNELS)}")
    b.require(dims.lt(0, old) * dims.lt(0, new), "cannot resize {} positions to {}", old, new)
    radius, kernel = _KERNELS[kind.lower()]
    scale, shift = (
        b.with_shape(x, [2], "the scale and the translation").at(axis - 1) for x in motion
    )
    b.require(scale > 0, "the scale must be positive")
    step = 1 / scale
    width = step.max(1) if antialias else b.constant(1, F32)
    [count] = b.sizes(((width * radius).apply("ceil") * 2 + 1).min(old).cast(DType.int64))
    # In float64, so that the product is rounded before the sum, as in TensorFlow.
    centers = ((b.iota(new, DType.float64) + 0.5) * step.cast(DType.float64)).cast(F32)
    centers = (centers - step * shift).expand(1)
    first = (centers - width * radius - 0.5).apply("ceil").max(0).min(old - 1)
    last = (centers + width * radius - 0.5).apply("floor").max(0).min(old - 1)
    at = first + b.iota(count, F32)
    is_used = (at <= last) & (centers >= 0) & (centers <= old)
    weights = is_used.select(kernel(abs((at + 0.5 - centers) * (1 / width))), 0)
    total = weights.sum([1], keep=True)
    return at.min(last).cast(DType.int32), (abs(total) >= _LEAST_TOTAL).select(weights / total, 0)


@op(
    "ScaleAndTranslate",
    "images: T, size: int32, scale: float32, translation: float32 -> resized_images: float32",
    T="real",
)
def scale_and_translate(
    b: Builder,
    x: Tensor,
    size: Tensor,
    *motion: Tensor,
    kernel_type: str = "lanczos3",
    antialias: bool = True,
) -> Tensor:
    x = x.cast(F32)
    for axis, new in reversed(targets(b, x, size)):
        x = blend(x, axis, _taps(b, axis, x.shape[axis], new, motion, kernel_type, antialias))
    return x


@op(
    "ScaleAndTranslateGrad",
    "grads: T, original_image: T, scale: float32, translation: float32 -> output: T",
    T="float",
)
def scale_and_translate_grad(
    b: Builder,
    grad: Tensor,
    x: Tensor,
    *motion: Tensor,
    kernel_type: str = "lanczos3",
    antialias: bool = True,
) -> Tensor:
    b.require_rank(x, 4, "the images")
    b.require_rank(grad, 4, "the gradient")
    grad = b.with_shape(grad, (x.shape[0], *grad.shape[1:3], x.shape[3]), "the gradient")
    for axis in 1, 2:
        at, weights = _taps(
            b, axis, x.shape[axis], grad.shape[axis], motion, kernel_type, antialias
        )
        rows = grad.move_axis(axis, 0).expand(1) * weights.cast(grad.dtype).expand(2, 3, 4)
        grad = add_into(b, rows, at, x.shape[axis]).move_axis(0, axis)
    return grad


@gradient("ScaleAndTranslate")
def scale_and_translate_gradient(d: Backward, x: Sym, size: Sym, *motion: Sym) -> Gradients:
    return d.ScaleAndTranslateGrad(d.dy, x.cast(F32), *motion, **d.attrs | {"T": F32}).cast(x.dtype)


refuse_gradient("ScaleAndTranslateGrad")
