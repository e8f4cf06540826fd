"""Casts to and from the floats of 8 bits, which are only ever stored."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from ...protos.dtypes import DType

Tensor: TypeAlias = Any  # the class of .tensor, whose `cast` calls this module

# The bits of the fraction, and the least code that is not finite. E4M3 has NaN but no infinity.
FORMATS = {DType.float8_e4m3fn: (3, 0x7F), DType.float8_e5m2: (2, 0x7C)}
_NAN = 0x7F


def _bias(fraction: int) -> int:
    return (1 << 6 - fraction) - 1


def decoded(x: Tensor) -> Tensor:
    """As float32."""
    fraction, limit = FORMATS[x.dtype]
    exponents, rests = np.divmod(np.arange(128), 2**fraction)
    sizes = np.ldexp((exponents > 0) + rests / 2**fraction, exponents.clip(1) - _bias(fraction))
    sizes[limit:] = np.inf
    sizes[min(limit + 1, _NAN) :] = np.nan
    return x.builder.constant([*sizes, *-sizes], DType.float32).gather(x.bitcast(DType.uint8))


def encoded(x: Tensor, dtype: DType) -> Tensor:
    """From float32, to the nearest even."""
    fraction, limit = FORMATS[dtype]
    lost, bias, size = 23 - fraction, _bias(fraction), abs(x)
    bits = size.bitcast(DType.int32)
    normal = (bits + (2 ** (lost - 1) - 1) + (bits >> lost & 1) >> lost) - (127 - bias << fraction)
    small = (size * 2.0 ** (bias - 1 + fraction)).apply("round").cast(DType.int32)
    code = x.eq(x).select((size < 2.0 ** (1 - bias)).select(small, normal.min(limit)), _NAN)
    return (code | x.bitcast(DType.int32) >> 24 & 0x80).cast(DType.uint8).bitcast(dtype)
