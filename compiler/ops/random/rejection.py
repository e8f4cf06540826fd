"""Gamma, Poisson, binomial and truncated normal draws, whose parameters are tensors."""

from __future__ import annotations

from ....protos.dtypes import DType
from ...builders.builder import Builder
from ...builders.calls import call
from ...builders.tensor import Tensor
from ...ir import Shape, dims
from ..gradients import Backward, Gradients, Sym, gradient, no_gradient
from ..registry import op
from .philox import WORDS_PER_VALUE, Stream
from .samplers import keyed_stream, own_stream, seeded_stream, shape_of


def _draw(
    b: Builder,
    routine: str,
    stream: Stream,
    shape: Shape,
    *parameters: Tensor,
    width: tuple[int, ...] = (),
) -> Tensor:
    """The parameters broadcast together, and `shape` ends with theirs."""
    own = b.broadcast_shape(*(x.shape for x in parameters))
    b.require(int(len(own) <= len(shape)), "the shape must end with that of the parameters")
    ending = shape[len(shape) - len(own) :]
    xs = [b.with_shape(x.broadcast_to(own), ending, "the parameters") for x in parameters]
    state = b.stack([stream.key, stream.low, stream.high])
    wide = (x.cast(DType.float64) for x in xs)
    return call(b, f"draws.{routine}", state, *wide, *width, gives=[(DType.float64, shape)])[0]


def _stateful(routine: str, name: str, signature: str, **takes: str) -> None:
    @op(name, signature, stateful=True, exact=False, S="integer", **takes)
    def rule(b: Builder, sizes: Tensor, x: Tensor, *, seed: int = 0, seed2: int = 0) -> Tensor:
        shape = (*shape_of(b, sizes), *x.shape)
        stream = own_stream(b, WORDS_PER_VALUE * dims.product(shape), seed, seed2)
        return _draw(b, routine, stream, shape, x)


def _seeded(routine: str, name: str, signature: str, **takes: str) -> None:
    @op(name, signature, stateful=False, exact=False, **takes)
    def rule(b: Builder, sizes: Tensor, seed: Tensor, *xs: Tensor) -> Tensor:
        width = (2 if xs[0].dtype is DType.float64 else 4,) * (routine == "truncated_normal")
        return _draw(b, routine, seeded_stream(b, seed), shape_of(b, sizes), *xs, width=width)


_stateful("gamma", "RandomGamma", "shape: S, alpha: T -> output: T", T="float")
_stateful("poisson", "RandomPoisson", "shape: S, rate: dtype -> output: dtype", dtype="float")
_stateful(
    "poisson",
    "RandomPoissonV2",
    "shape: S, rate: R -> output: dtype; R=float64, dtype=int64",
    R="real",
    dtype="real",
)
_seeded(
    "gamma",
    "StatelessRandomGammaV2",
    "shape: T, seed: Tseed, alpha: dtype -> output: dtype; Tseed=int64",
    T="integer",
    dtype="float",
)
_seeded(
    "poisson",
    "StatelessRandomPoisson",
    "shape: T, seed: Tseed, lam: Rtype -> output: dtype; Tseed=int64",
    T="integer",
    Rtype="real",
    dtype="real",
)
_seeded(
    "binomial",
    "StatelessRandomBinomial",
    "shape: S, seed: Tseed, counts: T, probs: T -> output: dtype;"
    " Tseed=int64, T=float64, dtype=int64",
    S="integer",
    T="real",
    dtype="real",
)
_seeded(
    "truncated_normal",
    "StatelessParameterizedTruncatedNormal",
    "shape: S, seed: Tseed, means: dtype, stddevs: dtype, minvals: dtype, maxvals: dtype"
    " -> output: dtype; Tseed=int64",
    S="integer",
    dtype="float",
)


@op(
    "StatelessRandomGammaV3",
    "shape: shape_dtype, key: uint64, counter: uint64, alg: int32, alpha: dtype -> output: dtype;"
    " shape_dtype=int32",
    shape_dtype="integer",
    dtype="float",
)
def keyed_gamma(
    b: Builder, sizes: Tensor, key: Tensor, counter: Tensor, alg: Tensor, alpha: Tensor
) -> Tensor:
    return _draw(b, "gamma", keyed_stream(b, key, counter, alg), shape_of(b, sizes), alpha)


no_gradient("RandomPoisson RandomPoissonV2 StatelessRandomPoisson StatelessRandomBinomial")


# A draw is the quantile of a number that stays as it is while the parameters move.


@gradient("RandomGamma StatelessRandomGammaV2 StatelessRandomGammaV3")
def gamma_gradient(d: Backward, *inputs: Sym) -> Gradients:
    alpha, y = inputs[-1].cast(DType.float64), d.y.cast(DType.float64)
    density = d.Exp(d.Xlogy(alpha - 1, y) - y - d.Lgamma(alpha))
    slopes = -d.DivNoNan(d.IgammaGradA(alpha, y), density).cast(d.y.dtype)
    return [*[None] * len(inputs[1:]), (d.dy * slopes).sum_to(alpha.shape)]


@gradient("StatelessParameterizedTruncatedNormal", broadcasts=True)
def truncated_normal_gradient(
    d: Backward, sizes: Sym, seed: Sym, mean: Sym, deviation: Sym, *bounds: Sym
) -> Gradients:
    """As in TensorFlow, the bounds count as moving with the mean and the deviation."""
    low, high, z = (((x - mean) / deviation).cast(DType.float64) for x in (*bounds, d.y))
    side = (low > 0).select(d.OnesLike(low), -1) * 0.5**0.5  # the tail keeps its digits
    at_low, at_high, at_z = (d.Erfc(side * x) for x in (low, high, z))
    share = (at_z - at_low) / (at_high - at_low)
    d_low, d_high = (d.Exp((z * z - x * x) / 2) * k for x, k in ((low, 1 - share), (high, share)))
    slopes = d.OnesLike(z), z, d_low, d_high
    return [None, None, *(d.dy * x.cast(d.y.dtype) for x in slopes)]
