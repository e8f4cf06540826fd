"""Lookup tables. Each is a variable of bytes, whose layout `native/ops/tables.py` describes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ....protos import saver
from ....protos.dtypes import DType
from ....protos.errors import InvalidArgumentError, UnimplementedError
from ....protos.values import PartialShape
from ...builders.builder import shape_text
from ...builders.calls import Result, call, effect
from ...builders.lowering import Lowering
from ...builders.tensor import Tensor
from ...ir import dims
from ..gradients import no_gradient
from ..registry import op
from .formats import from_host, one_byte

STRING, INT64 = DType.string, DType.int64
SCALAR = PartialShape(())
_WHOLE_LINE, _LINE_NUMBER = -2, -1


@dataclass(frozen=True)
class Table:
    key_dtype: DType
    value_dtype: DType
    value_shape: tuple[int, ...] = ()
    is_static: bool = False
    # Of a dense table: its empty and deleted keys, its first buckets, and their most load.
    marks: Tensor | None = None
    buckets: int = 0
    load: float = 0

    @property
    def width(self) -> int:
        return dims.static([dims.product(self.value_shape)])[0]

    def keys(self, x: Tensor) -> Tensor:
        if x.dtype is not self.key_dtype:
            raise InvalidArgumentError(f"the table's keys are {self.key_dtype}, not {x.dtype}")
        x = x if x.dtype is STRING else x.cast(INT64)
        if self.marks is not None:
            effect(x.builder, "buckets.refuse_marks", x, self.marks)
        return x

    def values(self, x: Tensor) -> Tensor:
        if x.dtype is not self.value_dtype:
            raise InvalidArgumentError(f"the table's values are {self.value_dtype}, not {x.dtype}")
        return x


def _table_op(name: str, signature: str, **takes: Any) -> Callable[[Callable[..., Any]], Any]:
    """Registers the op whose handle is a string, and its V2, whose handle is a resource."""

    def register(rule: Callable[..., Any]) -> Callable[..., Any]:
        for suffix, handle in ("", "ref string"), ("V2", "resource"):
            op(name + suffix, signature.format(f"table_handle: {handle}"), exact=True, **takes)(
                rule
            )
            no_gradient(name + suffix)
        return rule

    return register


def _create(b: Lowering, table: Table, container: str, shared_name: str) -> Tensor:
    if table.key_dtype.kind not in "iO" or table.value_dtype.kind not in "biufO":
        raise UnimplementedError(f"a table cannot map {table.key_dtype} to {table.value_dtype}")
    handle = b.variables.table(saver.shared_name(b.loc, container, shared_name))
    known = b.tables.setdefault(b.variables.name(handle), table)
    if (known.key_dtype, known.value_dtype) != (table.key_dtype, table.value_dtype):
        raise InvalidArgumentError(f"another table named {shared_name!r} has other dtypes")
    return handle


def table_of(b: Lowering, handle: Tensor) -> Table:
    return b.declared(handle, Table, "a lookup table")


def _full(shape: PartialShape) -> tuple[int, ...]:
    if shape.dims is None or not shape.is_full:
        raise InvalidArgumentError(f"value_shape must be known in full, but is {shape}")
    return shape.dims


@_table_op("HashTable", "-> {}")
def static_table(
    b: Lowering, *, key_dtype: DType, value_dtype: DType, container: str = "", shared_name: str = ""
) -> Tensor:
    return _create(b, Table(key_dtype, value_dtype, is_static=True), container, shared_name)


@_table_op("MutableHashTableOfTensors", "-> {}")
def mutable_table(
    b: Lowering,
    *,
    key_dtype: DType,
    value_dtype: DType,
    value_shape: PartialShape = SCALAR,
    container: str = "",
    shared_name: str = "",
) -> Tensor:
    return _create(b, Table(key_dtype, value_dtype, _full(value_shape)), container, shared_name)


@_table_op("MutableHashTable", "-> {}")
def table_of_scalars(
    b: Lowering, *, key_dtype: DType, value_dtype: DType, container: str = "", shared_name: str = ""
) -> Tensor:
    return _create(b, Table(key_dtype, value_dtype), container, shared_name)


@op(
    "MutableDenseHashTableV2",
    "empty_key: key_dtype, deleted_key: key_dtype -> table_handle: resource",
)
def dense_table(
    b: Lowering,
    empty: Tensor,
    deleted: Tensor,
    *,
    value_dtype: DType,
    value_shape: PartialShape = SCALAR,
    initial_num_buckets: int = 131072,
    max_load_factor: float = 0.8,
    container: str = "",
    shared_name: str = "",
) -> Tensor:
    if empty.rank or deleted.rank:
        raise UnimplementedError("a table's keys must be scalars; join each into a string")
    fits = (
        1e-6 < max_load_factor < 1
        and initial_num_buckets > 0
        and initial_num_buckets.bit_count() == 1
    )
    b.require(int(fits), "max_load_factor must lie in (0, 1), and the buckets be a power of two")
    b.require(empty.ne(deleted), "empty_key and deleted_key must differ")
    marks = b.stack([empty, deleted]).cast(STRING if empty.dtype is STRING else INT64)
    dense = marks, initial_num_buckets, max_load_factor
    table = Table(empty.dtype, value_dtype, _full(value_shape), False, *dense)
    return _create(b, table, container, shared_name)


@_table_op("LookupTableFind", "{}, keys: Tin, default_value: Tout -> values: Tout")
def find(b: Lowering, handle: Tensor, keys: Tensor, default: Tensor) -> Tensor:
    table = table_of(b, handle)
    shape = (*keys.shape, *table.value_shape)
    default = b.with_shape(
        default,
        shape if default.rank > len(table.value_shape) else table.value_shape,
        "the default",
    )
    args = b.variables.read(handle), table.keys(keys), table.values(default), table.width
    gives = [(default.dtype, shape)]
    if table.marks is not None:
        return call(b, "buckets.find", *args, gives=gives)[0]
    return call(b, "tables.find", *args, table.is_static, gives=gives)[0]


@_table_op("LookupTableSize", "{} -> size: int64")
def size(b: Lowering, handle: Tensor) -> Tensor:
    table_of(b, handle)
    call(b, "tables.size", b.variables.read(handle), sizes=[count := b.assumptions.fresh()])
    return b.constant(count, INT64)


def _insert(b: Lowering, handle: Tensor, keys: Tensor, values: Tensor, replaces: bool) -> None:
    table = table_of(b, handle)
    if table.is_static:
        raise UnimplementedError("a static table cannot change; use a mutable one")
    values = b.with_shape(table.values(values), (*keys.shape, *table.value_shape), "the values")
    args = table.keys(keys), values, table.width
    if table.marks is None:
        b.variables.update(handle, "tables.insert", *args, replaces)
    else:
        b.variables.update(
            handle, "buckets.insert", *args, table.buckets, round(table.load * 10**6)
        )


@_table_op("LookupTableInsert", "{}, keys: Tin, values: Tout ->", stateful=True)
def insert(b: Lowering, handle: Tensor, keys: Tensor, values: Tensor) -> None:
    _insert(b, handle, keys, values, replaces=False)


@op("LookupTableRemoveV2", "table_handle: resource, keys: Tin ->", stateful=True)
def remove(b: Lowering, handle: Tensor, keys: Tensor) -> None:
    if (table := table_of(b, handle)).is_static:
        raise UnimplementedError("a static table cannot change; use a mutable one")
    routine = "tables.remove" if table.marks is None else "buckets.remove"
    b.variables.update(handle, routine, table.keys(keys))


@_table_op("InitializeTable", "{}, keys: Tkey, values: Tval ->", stateful=True)
def initialise(b: Lowering, handle: Tensor, keys: Tensor, values: Tensor) -> None:
    b.require_rank(keys, 1, "the keys")
    _fill(b, handle, keys, values, is_lenient=False)


def _fill(b: Lowering, handle: Tensor, keys: Tensor, values: Tensor, is_lenient: bool) -> None:
    if not (table := table_of(b, handle)).is_static:
        raise InvalidArgumentError("a mutable table has no initialiser; insert its entries")
    values = b.with_shape(table.values(values), keys.shape, "the values")
    b.variables.update(handle, "tables.initialise", table.keys(keys), values, is_lenient)


@_table_op("InitializeTableFromTextFile", "{}, filename: string ->", stateful=True)
def initialise_from_file(
    b: Lowering,
    handle: Tensor,
    path: Tensor,
    *,
    key_index: int,
    value_index: int,
    vocab_size: int = -1,
    delimiter: str = "\t",
    offset: int = 0,
) -> None:
    b.require_rank(path, 0, "the file's name")
    table, contents = table_of(b, handle), from_host(path, "vocabulary")

    def column(index: int, dtype: DType) -> Tensor:
        fits = {_WHOLE_LINE: dtype.kind in "iO", _LINE_NUMBER: dtype is INT64}.get(
            index, index >= 0
        )
        b.require(int(fits and dtype.kind != "b"), f"the column {index} cannot give {dtype}")
        count = b.assumptions.fresh()
        args = contents, index, one_byte(b, delimiter), vocab_size, offset
        return call(b, "formats.vocabulary_column", *args, gives=[(dtype, [count])], sizes=[count])[
            0
        ]

    keys, values = column(key_index, table.key_dtype), column(value_index, table.value_dtype)
    _fill(b, handle, keys, values, is_lenient=True)


@_table_op("LookupTableImport", "{}, keys: Tin, values: Tout ->", stateful=True)
def import_table(b: Lowering, handle: Tensor, keys: Tensor, values: Tensor) -> None:
    """A dense table takes its buckets."""
    table = table_of(b, handle)
    if table.is_static:
        return _fill(b, handle, keys, values, is_lenient=False)
    if table.marks is None:
        return _insert(b, handle, keys, values, replaces=True)
    count = keys.size
    message = f"the buckets {shape_text(values.shape)} do not fit {{}} keys"
    b.require(dims.eq(values.size, count * table.width), message, *values.shape, count)
    keys = replace(table, marks=None).keys(keys)
    return b.variables.update(
        handle, "buckets.fill", keys, table.values(values), table.marks, table.width
    )


@_table_op("LookupTableExport", "{} -> keys: Tkeys, values: Tvalues")
def export(b: Lowering, handle: Tensor) -> list[Tensor]:
    """In the order of insertion, but for removals. A dense table gives its buckets."""
    table, contents, count = table_of(b, handle), b.variables.read(handle), b.assumptions.fresh()
    stored = STRING if table.key_dtype is STRING else INT64
    if table.marks is None:
        gives: list[Result] = [(stored, [count]), (table.value_dtype, [count, *table.value_shape])]
        return call(b, "tables.export", contents, table.width, gives=gives, sizes=[count])
    gives = [(stored, [count, 1]), (table.value_dtype, [count, table.width])]
    args = contents, table.marks, table.width, table.buckets
    return call(b, "buckets.export", *args, gives=gives, sizes=[count])


no_gradient("MutableDenseHashTableV2")
