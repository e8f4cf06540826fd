"""Sparse tensors as three TensorProtos each. A variant holds the same strings."""

from __future__ import annotations

from ....protos.dtypes import DType
from ...builders.lowering import Lowering
from ...builders.tensor import Tensor
from ...ir import Dim, dims
from ..array.indexing import coordinates, row_major
from ..gradients import no_gradient
from ..operands import settled, shifted
from ..registry import op
from ..strings.formats import parsed, rank_and_shape, serialize
from . import rows
from .tensors import checked_positions

INT64 = DType.int64
PARTS = "sparse_indices: int64, sparse_values: {}, sparse_shape: int64"
SERIALIZE = f"{PARTS.format('T')} -> serialized_sparse: out_type; out_type=string"
DESERIALIZE = f"serialized_sparse: {{}} -> {PARTS.format('dtype')}"
_RANK = "rank of a serialized sparse tensor"


@op("SerializeSparse", SERIALIZE, exact=True, T="bool number string", out_type="any")
def serialize_one(b: Lowering, indices: Tensor, values: Tensor, shape: Tensor) -> Tensor:
    b.memos[0][_RANK] = shape.size
    b.require_rank(indices, 2, "the indices")
    b.require(int(values.rank == shape.rank == 1), "the values and the shape must be vectors")
    return b.stack([serialize(b, x, packs=True) for x in (indices, values, shape)])


@op("SerializeManySparse", SERIALIZE, exact=True, T="bool number string", out_type="any")
def serialize_rows(b: Lowering, indices: Tensor, values: Tensor, shape: Tensor) -> Tensor:
    indices, sizes = checked_positions(b, indices, values, shape), b.sizes(shape)
    b.require(int(len(sizes) > 1), "the sparse tensor must have rank 2 or more")
    b.memos[0][_RANK] = rank = len(sizes) - 1
    places = row_major(b, indices, sizes)
    b.require(places > shifted(places, 1, -1), "the indices must ascend; use tf.sparse.reorder")
    splits = rows.splits_of_rows(indices.at(0, 1), count := settled(b, sizes[0]))

    def write(row: Dim, found: Tensor) -> list[Tensor]:
        start, size = b.bind(splits.at(row)), b.bind(splits.at(row + 1) - splits.at(row))
        parts = indices.slice(1, 1, rank).slice(0, start, size), values.slice(0, start, size)
        return [
            found.update(
                b.stack([serialize(b, x, packs=True) for x in parts]), [row, dims.index(0)]
            )
        ]

    return b.repeat(count, write, serialize(b, shape.slice(0, 1, rank)).broadcast_to([count, 3]))[0]


@op("DeserializeManySparse", DESERIALIZE.format("string"), dtype="bool real string")
def deserialize_rows(b: Lowering, x: Tensor, *, dtype: DType) -> list[Tensor]:
    b.require_rank(x, 2, "the serialized tensors")
    return deserialize(b, x, dtype=dtype)


@op(
    "DeserializeSparse",
    DESERIALIZE.format("Tserialized") + "; Tserialized=string",
    dtype="bool real string",
)
def deserialize(b: Lowering, x: Tensor, *, dtype: DType) -> list[Tensor]:
    """The leading axes of `x` become the result's, and its other sizes are the greatest given."""
    b.require(int(x.dtype is DType.string), "it takes strings, or variants of sparse tensors")
    lead = x.shape[:-1]
    x = b.with_shape(x, [*lead, 3], "the serialized tensors").reshape([dims.product(lead), 3])
    b.require(dims.lt(0, count := x.shape[0]), "it needs at least one serialized tensor")

    def length(row: Dim, part: int, dtype: DType) -> Dim:
        rank, shape = rank_and_shape(b, x.at(row).at(part), dtype, 1)
        b.require(dims.eq(rank, 1), "the values and the dense shape must be vectors")
        return settled(b, b.sizes(shape)[0])

    def read(row: Dim, part: int, dtype: DType, *wanted: Dim) -> Tensor:
        rank, shape = rank_and_shape(b, text := x.at(row).at(part), dtype, len(wanted))
        fits = dims.eq(rank, len(wanted)) * dims.product(map(dims.eq, b.integers(shape), wanted))
        b.require(fits, "the parts of sparse tensor {} differ in length, or it in rank", row)
        return parsed(b, text, dtype, wanted)

    def measure(row: Dim, lengths: Tensor) -> list[Tensor]:
        return [lengths.update(b.constant(length(row, 1, dtype), INT64), [row])]

    rank = b.speculate_rank(length(0, 2, INT64), "the sparse tensor", b.recall(_RANK) or 1)
    [lengths] = b.repeat(count, measure, b.full([count], 0, INT64))
    b.require(lengths < 2**31, "a sparse tensor must have fewer than 2^31 values")
    splits = rows.splits_for(lengths)
    total = settled(b, b.sizes(splits.at(count))[0])

    def fill(row: Dim, indices: Tensor, values: Tensor, shape: Tensor) -> list[Tensor]:
        at, size = b.bind(splits.at(row)) + dims.index(0), b.bind(lengths.at(row))
        return [
            indices.update(read(row, 0, INT64, size, rank), [at, dims.index(1)]),
            values.update(read(row, 1, dtype, size), [at]),
            shape.max(read(row, 2, INT64, rank)),
        ]

    empty = b.full([total, rank], 0, INT64), b.full([total], 0, dtype), b.full([rank], 0, INT64)
    indices, values, shape = b.repeat(count, fill, *empty)
    owners = coordinates(b, rows.places(splits, total)[0], lead, 1)
    return [b.concat([owners, indices], 1), values, b.concat([b.constant(lead, INT64), shape], 0)]


no_gradient("SerializeSparse SerializeManySparse DeserializeSparse")
