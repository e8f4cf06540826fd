"""Ops that cut, join and hash strings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from ....protos.dtypes import DType
from ....protos.errors import InvalidArgumentError
from ...builders.builder import Builder
from ...builders.calls import Argument, call, each, join, text
from ...builders.tensor import Tensor
from ...ir import dims
from ..operands import distinct_axes, require_axes, scalar
from ..registry import Ints, op
from ..sparse.rows import as_sparse, checked

T = TypeVar("T")
STRING, INT64 = DType.string, DType.int64
MAPS = "input: string -> output: string"
SPLIT = "input: string, {}: string -> indices: int64, values: string, shape: int64"
MAX_NGRAM_PADS = 1024  # at each end of a row; the work grows with their square
UNITS = {"BYTE": False, "UTF8_CHAR": True}


def option(name: str, value: str, options: Mapping[str, T]) -> T:
    if value not in options:
        raise InvalidArgumentError(f"{name} is {value!r}, but must be one of {list(options)}")
    return options[value]


@op("StringLength", "input: string -> output: int32")
def length(b: Builder, x: Tensor, *, unit: str = "BYTE") -> Tensor:
    return each("text.lengths", x, option("unit", unit, UNITS), dtype=DType.int32)


@op("StringStrip", MAPS)
def strip(b: Builder, x: Tensor) -> Tensor:
    return each("text.strip", x)


@op("Substr", "input: string, pos: T, len: T -> output: string", T="integer")
def substring(b: Builder, x: Tensor, start: Tensor, size: Tensor, *, unit: str = "BYTE") -> Tensor:
    start, size = b.same_shape(start, size)
    shape = b.broadcast_shape(x.shape, start.shape)
    bounds = (y.cast(INT64).broadcast_to(shape) for y in (start, size))
    return each("text.substrings", x.broadcast_to(shape), *bounds, option("unit", unit, UNITS))


# Joining


@op("StringJoin", "inputs: N*string -> output: string")
def string_join(b: Builder, xs: list[Tensor], *, separator: str = "") -> Tensor:
    """Scalars go with every element of the others."""
    if not xs:
        return text(b, "").reshape(())
    shaped = iter(b.same_shape(*([x for x in xs if x.rank] or xs[:1])))
    xs = [next(shaped) if x.rank else x for x in xs]
    shape = max((x.shape for x in xs), key=len)
    return join(b.stack([x.broadcast_to(shape) for x in xs], -1), separator)


@op("ReduceJoin", "inputs: string, reduction_indices: int32 -> output: string")
def reduce_join(
    b: Builder, x: Tensor, axes: Tensor, *, keep_dims: bool = False, separator: str = ""
) -> Tensor:
    """The first of the axes is joined first."""
    joined = distinct_axes(b, x, axes)[::-1]
    kept = [axis for axis in range(x.rank) if axis not in joined]
    shape = [*(x.shape[axis] for axis in kept), dims.product(x.shape[axis] for axis in joined)]
    found = join(x.transpose([*kept, *joined]).reshape(shape), separator)
    return found.expand(*joined) if keep_dims else found


@op(
    "UnsortedSegmentJoin",
    "inputs: string, segment_ids: Tindices, num_segments: Tnumsegments -> output: string"
    "; Tnumsegments=int32",
)
def segment_join(
    b: Builder, x: Tensor, segments: Tensor, count: Tensor, *, separator: str = ""
) -> Tensor:
    rows, tail = b.as_size(scalar(b, count, "num_segments")), x.shape[segments.rank :]
    x = b.with_shape(x, [*segments.shape, *tail], "the strings")
    b.require_indices(segments, rows, "segment")
    width = dims.product(tail)
    places = (segments.cast(INT64).flatten().expand(1) * width + b.iota(width)).flatten()
    return call(b, "text.join_segments", x, places, separator, gives=[(STRING, [rows, *tail])])[0]


@op(
    "StringNGrams",
    "data: string, data_splits: Tsplits -> ngrams: string, ngrams_splits: Tsplits; Tsplits=int64",
)
def ngrams(
    b: Builder,
    tokens: Tensor,
    splits: Tensor,
    *,
    separator: str,
    ngram_widths: Ints,
    left_pad: str,
    right_pad: str,
    pad_width: int,
    preserve_short_sequences: bool,
) -> list[Tensor]:
    pads = min(max(ngram_widths, default=1) - 1, pad_width % 2**64)  # negative: as many as fit
    pads = max(pads, pad_width) if preserve_short_sequences else pads
    message = f"it would pad each row with {pads} tokens; the limit is {MAX_NGRAM_PADS}"
    b.require(int(pads <= MAX_NGRAM_PADS), message)
    marks, options = (separator, left_pad, right_pad), (pad_width, preserve_short_sequences)
    return joined_ngrams(b, tokens, splits, ngram_widths, marks, options)


def joined_ngrams(
    b: Builder, x: Tensor, splits: Tensor, widths: Ints, marks: Sequence[str], more: Ints = (0, 0)
) -> list[Tensor]:
    b.require(int(min(widths, default=1) > 0), "the widths must be positive")
    splits, count = checked(b, splits, x.size), b.assumptions.fresh()
    args = x, splits, b.constant(widths, INT64), text(b, *marks), more[0], more[1]
    gives = (STRING, [count]), (INT64, splits.shape)
    return call(b, "text.ngrams", *args, gives=gives, sizes=[count])


# Splitting


def _split(b: Builder, routine: str, x: Tensor, separator: Tensor, more: Argument) -> list[Tensor]:
    b.require_rank(x, 1, "the input")
    b.require_rank(separator, 0, "the separator")
    count = b.assumptions.fresh()
    gives = (STRING, [count]), (INT64, [x.size + 1])
    return as_sparse(b, *call(b, routine, x, separator, more, gives=gives, sizes=[count]))


@op("StringSplit", SPLIT.format("delimiter"))
def split_at_any(b: Builder, x: Tensor, at: Tensor, *, skip_empty: bool = True) -> list[Tensor]:
    return _split(b, "text.split_at_any", x, at, skip_empty)


@op("StringSplitV2", SPLIT.format("sep"))
def split(b: Builder, x: Tensor, separator: Tensor, *, maxsplit: int = -1) -> list[Tensor]:
    return _split(b, "text.split", x, separator, maxsplit)


# Hashing


def _buckets(b: Builder, routine: str, x: Tensor, count: int, *key: Tensor) -> Tensor:
    b.require(int(count > 0), "num_buckets must be positive")
    return each(routine, x, *key, count, dtype=INT64)


@op("StringToHashBucket", "string_tensor: string -> output: int64")
def hash_bucket(b: Builder, x: Tensor, *, num_buckets: int) -> Tensor:
    return _buckets(b, "hashes.murmurs", x, num_buckets)


@op("StringToHashBucketFast", "input: string -> output: int64")
def fast_hash_bucket(b: Builder, x: Tensor, *, num_buckets: int) -> Tensor:
    return _buckets(b, "hashes.fingerprints", x, num_buckets)


@op("StringToHashBucketStrong", "input: string -> output: int64")
def strong_hash_bucket(b: Builder, x: Tensor, *, num_buckets: int, key: Ints) -> Tensor:
    b.require(int(len(key) == 2), "the key must be two integers")
    return _buckets(b, "hashes.sips", x, num_buckets, b.constant(np.array(key, np.int64)))


@op("Fingerprint", "data: T, method: string -> fingerprint: uint8", exact=True)
def fingerprint(b: Builder, x: Tensor, method: Tensor) -> Tensor:
    """Of each row. That of several strings is the fingerprint of theirs."""
    require_axes(b, x, 1, "the data")
    b.require_rank(method, 0, "the method")
    b.require(method.eq(text(b, "farmhash64")), "the only method is farmhash64")
    b.require(int(x.dtype.kind != "O" or x.dtype is STRING), f"it cannot hash {x.dtype}")
    rows, is_single = x.shape[0], x.dtype is STRING and dims.eq(dims.product(x.shape[1:]), 1)
    x = each("hashes.fingerprints", x, 0, dtype=INT64) if x.dtype is STRING else x
    [hashes] = call(b, "hashes.row_fingerprints", x, gives=[(INT64, [rows])])
    if x.dtype is INT64 and is_single != 0:
        firsts = x.flatten().gather(b.iota(rows))
        hashes = b.constant(is_single, DType.bool).select(firsts, hashes)
    return (hashes.expand(1) >> 8 * b.iota(8)).cast(DType.uint8)


# Raw bytes


def _in_order(x: Tensor, little_endian: bool) -> Tensor:
    size = x.dtype.itemsize // (2 if x.dtype.kind == "c" else 1)
    return x if little_endian or size == 1 else each("text.swap_bytes", x, size, dtype=x.dtype)


def _raw(x: Tensor, dtype: DType) -> Tensor:
    """Any byte but 0 is true."""
    return x.ne(0) if dtype is DType.bool else x


@op("DecodeRaw", "bytes: string -> output: out_type", out_type="bool number")
def decode_raw(b: Builder, x: Tensor, *, out_type: DType, little_endian: bool = True) -> Tensor:
    count, stored = b.assumptions.fresh(), DType.uint8 if out_type is DType.bool else out_type
    gives = [(stored, [*x.shape, count])]
    [found] = call(b, "text.raw_bytes", x, stored.itemsize, gives=gives, sizes=[count])
    return _raw(_in_order(found, little_endian), out_type)


@op(
    "DecodePaddedRaw",
    "input_bytes: string, fixed_length: int32 -> output: out_type",
    out_type="number",
)
def decode_padded(
    b: Builder, x: Tensor, length: Tensor, *, out_type: DType, little_endian: bool = True
) -> Tensor:
    size, item = scalar(b, length, "fixed_length"), out_type.itemsize
    fits = dims.lt(0, size) * dims.iszero(size % item)
    b.require(fits, f"fixed_length is {{}}, but must be a positive multiple of {item}", size)
    gives = [(out_type, [*x.shape, b.as_size(size // item)])]
    return _in_order(call(b, "text.padded_bytes", x, size, gives=gives)[0], little_endian)
