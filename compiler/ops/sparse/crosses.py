"""Feature crosses: for each row, every way to take one value from each column."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ....protos.dtypes import DType
from ....protos.errors import InvalidArgumentError
from ...builders.builder import Builder
from ...builders.calls import Argument, call, each, join
from ...builders.tensor import Tensor
from ...ir import dims
from ..gradients import no_gradient
from ..registry import op
from ..strings.numbers import as_string
from . import rows

STRING, INT64, UINT64 = DType.string, DType.int64, DType.uint64
_FACTOR = 0xC6A4A7935BD1E995
INPUTS = "indices: N*int64, values: *sparse_types, shapes: N*int64, dense_inputs: *dense_types"
OUTPUTS = "output_indices: int64, output_values: {}, output_shape: int64"


class _Column(NamedTuple):
    values: Tensor
    splits: Tensor


def _sparse(
    b: Builder,
    indices: list[Tensor],
    values: list[Tensor],
    shapes: list[Tensor],
    like: Tensor | None,
) -> Iterator[_Column]:
    """`like` is a vector with a place for each row, if anything else tells their number."""
    b.require(int(len(indices) == len(values)), "each sparse column needs indices and values")
    count = None if like is None else like.size
    for at, x, shape in zip(indices, values, shapes, strict=True):
        b.require_rank(x, 1, "the values")
        own = b.sizes(b.with_shape(shape, [2], "a dense shape"))[0]
        count = own if count is None else count
        b.require(dims.eq(own, count), "the columns have {} and {} rows", own, count)
        yield _Column(
            x, rows.splits_of_rows(b.with_shape(at, [x.size, 2], "the indices").at(0, 1), count)
        )


def _dense(b: Builder, x: Tensor) -> _Column:
    b.require_rank(x, 2, "a dense column")
    return _Column(x.flatten(), b.iota(x.shape[0] + 1) * x.shape[1])


def _columns(
    b: Builder,
    indices: list[Tensor],
    values: list[Tensor],
    shapes: list[Tensor],
    dense: list[Tensor],
) -> list[_Column]:
    last = [_dense(b, x) for x in dense]
    return [
        *_sparse(b, indices, values, shapes, b.iota(dense[0].shape[0]) if dense else None),
        *last,
    ]


def _picked(
    b: Builder, columns: list[_Column], convert: Callable[[Tensor], Tensor]
) -> tuple[list[Tensor], Tensor]:
    """Each cross's value from each column, once converted; and the splits of the crosses."""
    if not columns or any(x.values.dtype not in (STRING, INT64) for x in columns):
        raise InvalidArgumentError("it needs columns, of strings or int64")
    splits, count = b.stack([x.splits for x in columns]), b.assumptions.fresh()
    gives = (INT64, splits.shape[1:]), (INT64, (count, len(columns)))
    found, picks = call(b, "ragged.crosses", splits, gives=gives, sizes=[count])
    return [convert(x.values).gather(picks.at(k, 1)) for k, x in enumerate(columns)], found


def _joined(b: Builder, columns: list[_Column], separator: Argument) -> list[Tensor]:
    parts, splits = _picked(b, columns, _as_text)
    return [join(b.stack(parts, 1), separator), splits]


def _as_text(x: Tensor) -> Tensor:
    return x if x.dtype is STRING else as_string(Builder.of(x), x)


def _fingerprints(x: Tensor) -> Tensor:
    return each("hashes.fingerprints", x, 0, dtype=INT64) if x.dtype is STRING else x


def _combined(b: Builder, hashes: list[Tensor], buckets: Tensor) -> Tensor:
    """FingerprintCat64, from left to right."""

    def mixed(x: Tensor) -> Tensor:
        return x ^ (x >> 47)

    total, *others = (x.bitcast(UINT64) for x in hashes)
    for x in others:
        total = mixed(mixed((total ^ _FACTOR ^ mixed(x * _FACTOR) * _FACTOR) * _FACTOR) * _FACTOR)
    modulus = (buckets > 0).select(buckets, 2**63 - 1).bitcast(UINT64)
    return total.apply("rem", modulus).bitcast(INT64)


def _crossed(
    b: Builder, columns: list[_Column], is_hashed: bool, buckets: int, key: int
) -> list[Tensor]:
    if not is_hashed:
        return _joined(b, columns, "_X_")
    hashes, splits = _picked(b, columns, _fingerprints)
    return [_combined(b, [b.constant(key, INT64), *hashes], b.constant(buckets, INT64)), splits]


@op("SparseCross", f"{INPUTS} -> {OUTPUTS.format('out_type')}", out_type="integer string")
def cross(
    b: Builder,
    *inputs: list[Tensor],
    hashed_output: bool,
    num_buckets: int,
    hash_key: int,
    out_type: DType,
) -> list[Tensor]:
    b.require(int(out_type is (INT64 if hashed_output else STRING)), f"it cannot give {out_type}")
    return rows.as_sparse(
        b, *_crossed(b, _columns(b, *inputs), hashed_output, num_buckets, hash_key)
    )


@op("SparseCrossV2", f"{INPUTS}, sep: string -> {OUTPUTS.format('string')}")
def cross_with(
    b: Builder,
    indices: list[Tensor],
    values: list[Tensor],
    shapes: list[Tensor],
    dense: list[Tensor],
    separator: Tensor,
) -> list[Tensor]:
    b.require_rank(separator, 0, "the separator")
    return rows.as_sparse(b, *_joined(b, _columns(b, indices, values, shapes, dense), separator))


@op(
    "SparseCrossHashed",
    f"{INPUTS}, num_buckets: int64, strong_hash: bool, salt: int64 -> {OUTPUTS.format('int64')}",
)
def cross_hashed(
    b: Builder,
    indices: list[Tensor],
    values: list[Tensor],
    shapes: list[Tensor],
    dense: list[Tensor],
    buckets: Tensor,
    is_strong: Tensor,
    salt: Tensor,
) -> list[Tensor]:
    """A sparse integer is hashed by its low four bytes. A dense one is its own fast hash."""
    key, is_strong = b.with_shape(salt, [2], "the salt"), b.with_shape(is_strong, [], "strong_hash")

    def hashed(x: Tensor, is_dense: bool) -> Tensor:
        text = each("text.low_bytes", x) if x.dtype is INT64 else x
        strong = each("hashes.sips", text, key, 0, dtype=INT64)
        return is_strong.select(strong, _fingerprints(x if is_dense else text))

    columns = [
        x._replace(values=hashed(x.values, number >= len(indices)))
        for number, x in enumerate(_columns(b, indices, values, shapes, dense))
    ]
    hashes, splits = _picked(b, columns, _fingerprints)
    return rows.as_sparse(b, _combined(b, hashes, b.with_shape(buckets, [], "num_buckets")), splits)


@op(
    "RaggedCross",
    "ragged_values: *ragged_values_types, ragged_row_splits: *ragged_splits_types,"
    " sparse_indices: Nsparse*int64, sparse_values: *sparse_values_types,"
    " sparse_shape: Nsparse*int64, dense_inputs: *dense_types"
    " -> output_values: out_values_type, output_row_splits: out_row_splits_type",
)
def ragged_cross(
    b: Builder,
    values: list[Tensor],
    splits: list[Tensor],
    indices: list[Tensor],
    sparse_values: list[Tensor],
    shapes: list[Tensor],
    dense: list[Tensor],
    *,
    input_order: str,
    hashed_output: bool,
    num_buckets: int,
    hash_key: int,
    out_values_type: DType,
) -> list[Tensor]:
    order = "D" * len(dense) + "R" * len(values) + "S" * len(indices)
    fits = sorted(input_order) == [*order] and len(values) == len(splits)
    b.require(int(fits), "input_order must have an R, S or D for each column")
    b.require(
        int(out_values_type is (INT64 if hashed_output else STRING)), "its dtype does not fit"
    )
    pairs = zip(values, splits, strict=True)
    kinds = {
        "R": (_Column(x.flatten(), rows.checked(b, each, x.size)) for x, each in pairs),
        "S": _sparse(b, indices, sparse_values, shapes, None),
        "D": (_dense(b, x) for x in dense),
    }
    columns = [next(kinds[letter]) for letter in input_order]
    return _crossed(b, columns, hashed_output, num_buckets, hash_key)


no_gradient("RaggedCross")
