"""Bessel functions of the orders 0 and 1: power series near zero, and other forms beyond."""

from __future__ import annotations

import math
from functools import partial
from itertools import accumulate

import numpy as np

from ...builders.tensor import Tensor
from ..gradients import Backward, Gradients, Sym, gradient
from .arithmetic import UNARY
from .special import in_float64, polynomial

_TERMS = 36
_HARMONIC = list(accumulate([0, *(1 / k for k in range(1, _TERMS + 1))]))
_STEP = 0.3  # of the trapezoid rule, which is then exact to the last digit


def _series(order: int, x: Tensor, sign: int, is_second: bool = False) -> Tensor:
    """That of I, or with a `sign` of -1 that of J. The second kinds add harmonic weights."""
    weights = [(_HARMONIC[k] + _HARMONIC[k + order]) / 2 if is_second else 1 for k in range(_TERMS)]
    terms = [w / (math.factorial(k) * math.factorial(k + order)) for k, w in enumerate(weights)]
    found = polynomial(x * x * (sign / 4), terms)
    return found * x / 2 if order else found


def _logarithmic(order: int, x: Tensor, sign: int) -> Tensor:
    """What Y and K have in common."""
    first = ((x / 2).log() + np.euler_gamma) * _series(order, x, sign)
    return first - _series(order, x, sign, is_second=True)


def _hankel(order: int, count: int) -> list[float]:
    """The coefficients of the asymptotic series in 1 / x."""
    ratios = [((2 * k - 1) ** 2 - 4 * order**2) / (8 * k) for k in range(1, count)]
    return [float(each) for each in np.cumprod([1.0, *ratios])]


def _scaled_i(order: int, x: Tensor) -> Tensor:
    size = abs(x)
    far = polynomial(1 / size, _hankel(order, 18)) / (2 * math.pi * size).sqrt()
    near = _series(order, x, 1) * (-size).exp()
    return (size < 20).select(near, (x < 0).select(-far, far) if order else far)


def _wave(order: int, x: Tensor, is_second: bool) -> Tensor:
    """J or Y of a large x."""
    terms, square = _hankel(order, 26), -1 / (x * x)
    p, q = polynomial(square, terms[::2]), polynomial(square, terms[1::2]) / x
    sine, cosine = x.apply("sin"), x.apply("cos")
    sine, cosine = sine - cosine, sine + cosine  # an eighth of a turn earlier
    for _ in range(order + is_second):
        sine, cosine = -cosine, sine
    return x.eq(math.inf).select(0, (p * cosine + q * sine) / (math.pi * x).sqrt())


def _j(order: int, x: Tensor) -> Tensor:
    far = _wave(order, abs(x), False)
    return (abs(x) < 13).select(_series(order, x, -1), (x < 0).select(-far, far) if order else far)


def _y(order: int, x: Tensor) -> Tensor:
    near = _logarithmic(order, x, -1)
    near = x.eq(0).select(-math.inf, (near - 1 / x if order else near) * (2 / math.pi))
    return (x < 13).select(near, _wave(order, x, True))


def _scaled_k(order: int, x: Tensor) -> Tensor:
    near = _logarithmic(order, x, 1)
    near = x.eq(0).select(math.inf, (near + 1 / x if order else -near) * x.exp())
    far = x.builder.constant(0, x.dtype)
    for u in np.arange(0, 6.5, _STEP).tolist():
        weight = math.exp(-u * u) * _STEP * (2 if u else 1)
        far += (u * u / x * order + 1) * weight / (x * 2 + u * u).sqrt()
    return (x < 2).select(near, far)


for _order in 0, 1:
    in_float64(f"BesselI{_order}e", UNARY)(partial(_scaled_i, _order))
    in_float64(f"BesselI{_order}", UNARY)(
        partial(lambda n, x: _scaled_i(n, x) * abs(x).exp(), _order)
    )
    in_float64(f"BesselJ{_order}", UNARY)(partial(_j, _order))
    in_float64(f"BesselY{_order}", UNARY)(partial(_y, _order))
    in_float64(f"BesselK{_order}e", UNARY)(partial(_scaled_k, _order))
    in_float64(f"BesselK{_order}", UNARY)(
        partial(lambda n, x: _scaled_k(n, x) * (-x).exp(), _order)
    )

gradient("BesselI0")(lambda d, x: d.dy * d.BesselI1(x))
gradient("BesselI0e")(lambda d, x: d.dy * (d.BesselI1e(x) - d.Sign(x) * d.y))
gradient("BesselJ0 BesselY0 BesselK0")(lambda d, x: -d.dy * d.first(d.type.replace("0", "1"), x))
gradient("BesselK0e")(lambda d, x: d.dy * (d.y - d.BesselK1e(x)))
gradient("BesselY1")(lambda d, x: d.dy * (d.BesselY0(x) - d.y / x))
gradient("BesselK1")(lambda d, x: -d.dy * (d.BesselK0(x) + d.y / x))
gradient("BesselK1e")(lambda d, x: d.dy * (d.y - d.y / x - d.BesselK0e(x)))


@gradient("BesselI1 BesselI1e BesselJ1")
def bessel_gradient(d: Backward, x: Sym) -> Gradients:
    slope = d.first(d.type.replace("1", "0"), x) - d.y / x.eq(0).select(1, x)
    slope = slope - d.Sign(x) * d.y if d.type == "BesselI1e" else slope
    return d.dy * x.eq(0).select(0.5, slope)
