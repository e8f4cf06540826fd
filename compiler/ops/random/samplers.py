"""Random ops: stateful ones, those with a seed, and those with a key and a counter."""

from __future__ import annotations

import math
from collections.abc import Callable

from ....protos.dtypes import DType
from ...builders.builder import Builder
from ...builders.calls import call
from ...builders.lowering import Lowering
from ...builders.tensor import Tensor
from ...ir import Dim, Shape, dims
from ..gradients import no_gradient
from ..operands import scalar
from ..registry import op
from ..state.variables import read_as
from .philox import WORDS_PER_VALUE, Stream, join

SCRAMBLING_KEY = 0x02461E29_3EC8F720  # turns a stateless op's seed into its key and counter
PHILOX, AUTOMATIC = 1, 3  # the numbers of algorithms

SEEDED = "shape: T, seed: Tseed"
KEYED = "shape: Tshape, key: uint64, counter: uint64, alg: int32"
BOUNDS = "minval: dtype, maxval: dtype"

Distribution = Callable[[Stream, Shape, DType], Tensor]


def own_stream(b: Builder, step: Dim, seed: int, seed2: int) -> Stream:
    """This node's stream in the session, which then moves on by `step`."""
    assert isinstance(b, Lowering)
    state = b.stream(b.constant(step, DType.int64), seed, seed2)
    return Stream(state.at(0), state.at(1), state.at(2))


def seeded_stream(b: Builder, seed: Tensor) -> Stream:
    seed = b.with_shape(seed, [2], "the seed").cast(DType.int64).bitcast(DType.uint64)
    zero = b.constant(0, DType.uint64)
    words = Stream(b.constant(SCRAMBLING_KEY, DType.uint64), seed.at(0), seed.at(1)).words(zero)
    return Stream(join(*words[:2]), zero, join(*words[2:]))


def _require_philox(b: Builder, algorithm: Tensor) -> None:
    chosen = scalar(b, algorithm, "the algorithm")
    known = dims.either(dims.eq(chosen, PHILOX), dims.eq(chosen, AUTOMATIC))
    b.require(known, "the algorithm {} is not available; use Philox, which is 1", chosen)


def keyed_stream(b: Builder, key: Tensor, counter: Tensor, algorithm: Tensor) -> Stream:
    b.require_rank(counter, 1, "the counter")
    b.require(dims.le(2, counter.size), "the counter needs 2 numbers, not {}", counter.size)
    _require_philox(b, algorithm)
    return Stream(b.with_shape(key, [1], "the key").at(0), counter.at(0), counter.at(1))


def shape_of(b: Builder, sizes: Tensor) -> Shape:
    b.require_rank(sizes, 1, "the shape")
    return tuple(b.sizes(sizes))


def _full_range(stream: Stream, shape: Shape, dtype: DType) -> Tensor:
    return stream.bits(shape, dtype).bitcast(dtype)


def _between(b: Builder, stream: Stream, shape: Shape, low: Tensor, high: Tensor) -> Tensor:
    """Integers in [low, high)."""
    b.require_rank(low, 0, "minval")
    b.require_rank(high, 0, "maxval")
    bits = stream.bits(shape, low.dtype)
    ordered = dims.either(b.integer(low < high), dims.iszero(bits.size))
    b.require(ordered, "minval must be less than maxval, but they are {} and {}", low, high)
    return low + bits.apply("rem", (high - low).bitcast(bits.dtype)).bitcast(low.dtype)


def _stateful(name: str, distribution: Distribution) -> None:
    @op(name, "shape: T -> output: dtype", stateful=True, T="integer", dtype="float")
    def rule(b: Builder, sizes: Tensor, *, dtype: DType, seed: int = 0, seed2: int = 0) -> Tensor:
        shape = shape_of(b, sizes)
        stream = own_stream(b, WORDS_PER_VALUE * dims.product(shape), seed, seed2)
        return distribution(stream, shape, dtype)


def _stateless(name: str, distribution: Distribution, default: DType = DType.float32) -> None:
    kind = "float" if default.kind == "f" else "integer"

    @op(
        name,
        f"{SEEDED} -> output: dtype; dtype={default}, T=int32, Tseed=int64",
        T="integer",
        dtype=kind,
    )
    def seeded(b: Builder, sizes: Tensor, seed: Tensor, *, dtype: DType) -> Tensor:
        return distribution(seeded_stream(b, seed), shape_of(b, sizes), dtype)

    @op(f"{name}V2", f"{KEYED} -> output: dtype; dtype={default}, Tshape=int32", dtype=kind)
    def keyed(
        b: Builder, sizes: Tensor, key: Tensor, counter: Tensor, alg: Tensor, *, dtype: DType
    ) -> Tensor:
        return distribution(keyed_stream(b, key, counter, alg), shape_of(b, sizes), dtype)


_stateful("RandomUniform", Stream.uniform)
_stateful("RandomStandardNormal", Stream.normal)
_stateful("TruncatedNormal", Stream.truncated_normal)
_stateless("StatelessRandomUniform", Stream.uniform)
_stateless("StatelessRandomNormal", Stream.normal)
_stateless("StatelessTruncatedNormal", Stream.truncated_normal)
_stateless("StatelessRandomUniformFullInt", _full_range, DType.uint64)


@op(
    "RandomUniformInt",
    "shape: T, minval: Tout, maxval: Tout -> output: Tout",
    stateful=True,
    T="integer",
    Tout="integer",
)
def uniform_int(
    b: Builder, sizes: Tensor, low: Tensor, high: Tensor, *, seed: int = 0, seed2: int = 0
) -> Tensor:
    shape = shape_of(b, sizes)
    stream = own_stream(b, WORDS_PER_VALUE * dims.product(shape), seed, seed2)
    return _between(b, stream, shape, low, high)


@op(
    "StatelessRandomUniformInt",
    f"{SEEDED}, {BOUNDS} -> output: dtype; Tseed=int64",
    T="integer",
    dtype="integer",
)
def seeded_int(b: Builder, sizes: Tensor, seed: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return _between(b, seeded_stream(b, seed), shape_of(b, sizes), low, high)


@op(
    "StatelessRandomUniformIntV2",
    f"{KEYED}, {BOUNDS} -> output: dtype; Tshape=int32",
    dtype="integer",
)
def keyed_int(
    b: Builder, sizes: Tensor, key: Tensor, counter: Tensor, alg: Tensor, low: Tensor, high: Tensor
) -> Tensor:
    return _between(b, keyed_stream(b, key, counter, alg), shape_of(b, sizes), low, high)


@op("StatelessRandomGetKeyCounter", "seed: Tseed -> key: uint64, counter: uint64; Tseed=int64")
def key_and_counter(b: Builder, seed: Tensor) -> tuple[Tensor, Tensor]:
    stream = seeded_stream(b, seed)
    return stream.key.expand(0), b.stack([stream.low, stream.high])


@op("StatelessRandomGetAlg", "-> alg: int32")
def algorithm(b: Builder) -> Tensor:
    return b.constant(PHILOX, DType.int32)


@op(
    "StatelessRandomGetKeyCounterAlg",
    "seed: Tseed -> key: uint64, counter: uint64, alg: int32; Tseed=int64",
)
def key_counter_and_algorithm(b: Builder, seed: Tensor) -> tuple[Tensor, ...]:
    return *key_and_counter(b, seed), algorithm(b)


@op(
    "RngReadAndSkip", "resource: resource, alg: int32, delta: uint64 -> value: int64", stateful=True
)
def read_and_skip(b: Lowering, handle: Tensor, algorithm: Tensor, delta: Tensor) -> Tensor:
    """A `tf.random.Generator`'s counter and key. The counter then moves past `delta` values."""
    _require_philox(b, algorithm)
    b.require_rank(delta, 0, "delta")
    state = read_as(b, handle, DType.int64)
    b.require_rank(state, 1, "the state")
    b.require(dims.le(3, state.size), "the state needs 3 numbers, not {}", state.size)
    low, high = (state.at(k).bitcast(DType.uint64) for k in (0, 1))
    moved = low + delta * WORDS_PER_VALUE
    counter = b.stack([moved, high + (moved < low).cast(DType.uint64)]).bitcast(DType.int64)
    b.variables.assign(handle, state.update(counter, dims.indices(1)))
    return state.slice(0, 0, 3)


def _sample_shape(b: Builder, logits: Tensor, samples: Tensor) -> Shape:
    b.require_rank(logits, 2, "the logits")
    b.require_rank(samples, 0, "num_samples")
    b.require(dims.lt(0, logits.shape[1]), "the logits must have at least one class")
    return logits.shape[0], *b.sizes(samples, "num_samples")


def _choose_classes(stream: Stream, logits: Tensor, shape: Shape) -> Tensor:
    """Look uniform numbers up in each row's running total of weights."""
    logits = (abs(logits) < math.inf).select(logits, -math.inf).cast(DType.float64)
    weights = (logits - logits.reduce("max", [1], keep=True)).exp()
    totals = (logits > -math.inf).select(weights, 0).scan("add", 1)
    targets = stream.uniform(shape, DType.float64) * totals.slice(1, logits.shape[1] - 1, 1)
    return (totals.expand(1) <= targets.expand(2)).cast(DType.int32).sum([2])


@op(
    "Multinomial",
    "logits: T, num_samples: int32 -> output: output_dtype; output_dtype=int64",
    stateful=True,
    T="real",
)
def multinomial(
    b: Builder,
    logits: Tensor,
    samples: Tensor,
    *,
    output_dtype: DType,
    seed: int = 0,
    seed2: int = 0,
) -> Tensor:
    rows, count = shape = _sample_shape(b, logits, samples)
    reserved = rows * dims.ceil_div(count, 4) * 8  # two words for each sample
    stream = own_stream(b, WORDS_PER_VALUE * reserved, seed, seed2)
    return _choose_classes(stream, logits, shape).cast(output_dtype)


@op(
    "StatelessMultinomial",
    "logits: T, num_samples: int32, seed: Tseed -> output: output_dtype;"
    " Tseed=int64, output_dtype=int64",
    T="real",
)
def seeded_multinomial(
    b: Builder, logits: Tensor, samples: Tensor, seed: Tensor, *, output_dtype: DType
) -> Tensor:
    shape = _sample_shape(b, logits, samples)
    return _choose_classes(seeded_stream(b, seed), logits, shape).cast(output_dtype)


def shuffled(b: Builder, stream: Stream, x: Tensor) -> Tensor:
    """Each row in turn changes places with itself or a later one."""
    rows, swaps = x.shape[0], dims.maximum(x.shape[0] - 1, 0)
    bits = stream.bits((swaps,), DType.uint32)
    return x.gather(call(b, "masks.shuffle", bits, gives=[(DType.int64, [rows])])[0])


@op("RandomShuffle", "value: T -> output: T", stateful=True, exact=True)
def shuffle(b: Builder, x: Tensor, *, seed: int = 0, seed2: int = 0) -> Tensor:
    if not x.rank:
        return x
    blocks = dims.ceil_div(dims.maximum(x.shape[0] - 1, 0), 4)
    return shuffled(b, own_stream(b, blocks, seed, seed2), x)


@op(
    "StatelessShuffle",
    "value: T, key: uint64, counter: uint64, alg: int32 -> output: T",
    exact=True,
)
def keyed_shuffle(b: Builder, x: Tensor, key: Tensor, counter: Tensor, alg: Tensor) -> Tensor:
    return shuffled(b, keyed_stream(b, key, counter, alg), x) if x.rank else x


no_gradient("RandomShuffle StatelessShuffle")
for _kind in "Uniform", "UniformInt", "UniformFullInt", "Normal":
    no_gradient(f"StatelessRandom{_kind} StatelessRandom{_kind}V2")
