"""The ops of TensorFlow Decision Forests. A forest's files come with its resource node."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ....protos.dtypes import Array, DType
from ....protos.errors import FailedPreconditionError, UnimplementedError
from ....protos.forests import BOOSTED, LOADER_OP, RESOURCE_OP, Forest
from ...builders.calls import call, text
from ...builders.lowering import Lowering
from ...builders.tensor import Tensor
from ...ir import Dim, dims
from ..gradients import no_gradient
from ..registry import op
from .tables import CLASSIFICATION, Input, Tables

FLOAT, INT32 = DType.float32, DType.int32
_SIGMOID_LOSSES, _SOFTMAX_LOSS, _POISSON_LOSS, _LAST_LOSS = (1, 6), 3, 7, 10
_MAX_POISSON_EXPONENT = 19.0
_BLOCK = 64  # the rows that the routine reads at once
_SKEW = 16  # spreads the columns over the sets of the cache
_FEATURES = """numerical_features: float32, boolean_features: float32,
    categorical_int_features: int32, categorical_set_int_features_values: int32,
    categorical_set_int_features_row_splits_dim_1: int64,
    categorical_set_int_features_row_splits_dim_2: int64, model_handle: resource"""


@op(RESOURCE_OP, "-> model_handle: resource")
def resource(b: Lowering, *, _files: Array | None = None) -> Tensor:
    handle = b.variables.table(b.loc)
    b.tables[b.variables.name(handle)] = b"" if _files is None else _files.tobytes()
    return handle


@op(LOADER_OP, "model_handle: resource, path: string ->", stateful=True)
def load(b: Lowering, handle: Tensor, path: Tensor) -> None:
    """The forest is in the graph already."""


@lru_cache(maxsize=2)  # lowering takes several rounds, and a forest serves several ops
def _read(files: bytes) -> Tables:
    return Tables(Forest(files))


def _tables(b: Lowering, handle: Tensor) -> Tables:
    if not (files := b.declared(handle, bytes, "the handle of a decision forest")):
        raise FailedPreconditionError("the forest's files are absent; load its SavedModel's folder")
    return _read(files)


def _rows(b: Lowering, tables: Tables, xs: Sequence[Tensor]) -> Dim:
    """An input that the forest does not use may have no rows."""
    for x, rank in zip(xs, (2, 2, 2, 1, 1, 1), strict=True):
        b.require_rank(x, rank, "each input")
    counts = [*(x.shape[0] for x in xs[:3]), xs[5].size - 1]
    used = [count for count, kind in zip(counts, Input, strict=True) if tables.inputs[kind]]
    rows = b.as_size(used[0] if used else 0, "the number of rows")
    for count in used:
        rows = b.unify(rows, count, "the features have {} rows and {} rows", rows, count)
    return rows


def _features(b: Lowering, tables: Tables, xs: Sequence[Tensor], rows: Dim) -> Tensor:
    """The columns that `Tables` lists. A category is the position of its bit, as an int32."""
    given = {
        kind: b.with_shape(xs[kind], [rows, len(columns)], f"the {kind.name.lower()} features")
        for kind, columns in tables.inputs.items()
        if columns and kind is not Input.SET
    }
    parts = [given[kind] for kind in (Input.NUMBER, Input.BOOLEAN) if kind in given]
    parts += [x.ne(x).select(np.inf, x) for x in parts] + [x.ne(x).cast(FLOAT) for x in parts]
    if (x := given.get(Input.CATEGORY)) is not None:
        counts = b.constant(list(map(tables.categories, tables.inputs[Input.CATEGORY])), INT32)
        parts.append(((x >= -1) & (x < counts)).select(x + 1, 1).bitcast(FLOAT))
    columns = b.concat([x.move_axis(0, 1) for x in parts] or [b.full([1, rows], 0, FLOAT)], 0)
    return columns.pad([(0, 0), (0, dims.ceil_div(rows, _BLOCK) * _BLOCK + _SKEW - rows)])


def _sum_leaves(
    b: Lowering, tables: Tables, xs: Sequence[Tensor], leaves: Array, values: Array, start: Array
) -> Tensor:
    """Each row starts as `start`. The trees take turns to add their leaves' `values` along it."""
    rows, sets = _rows(b, tables, xs), len(tables.inputs[Input.SET])
    features, items, splits = _features(b, tables, xs, rows), xs[3], xs[4]
    if sets:
        splits = b.with_shape(splits, [rows * sets + 1], "the splits of the sets")
        b.require_indices(splits, items.size + 1, "the split")
        b.require(xs[5].eq(b.iota(xs[5].size) * sets), f"each row must have {sets} sets")
    forest = b.constant(tables.bundle(leaves, values, start))
    args = features, items, splits, forest, features.shape[1], sets
    return call(b, "forests.predict", *args, gives=[(FLOAT, [rows, len(start)])])[0]


def _boosted(b: Lowering, tables: Tables, xs: Sequence[Tensor]) -> Tensor:
    header = tables.forest.trees
    start = np.array(header.initial_predictions, np.float32)
    fits = 0 < len(start) == header.num_trees_per_iter
    tables.forest.expect(fits, "it has not one initial prediction for each tree of a round")
    if not 0 < header.loss <= _LAST_LOSS:
        raise UnimplementedError(f"the forest's loss, number {header.loss}, is not supported")
    x = _sum_leaves(b, tables, xs, tables.leaf_rows, tables.values, start)
    if header.output_logits:
        return x
    if header.loss in _SIGMOID_LOSSES:
        x = 1 / (1 + (-x).exp())
        return b.concat([1 - x, x], 1)
    if header.loss == _SOFTMAX_LOSS:
        x = (x - x.reduce("max", [1], keep=True)).exp()
        return x / x.sum([1], keep=True)
    if header.loss == _POISSON_LOSS:
        return x.max(-_MAX_POISSON_EXPONENT).min(_MAX_POISSON_EXPONENT).exp()
    return x


def _averaged(b: Lowering, tables: Tables, xs: Sequence[Tensor]) -> Tensor:
    start = np.zeros(tables.values.shape[1], np.float32)
    x = _sum_leaves(b, tables, xs, tables.leaf_rows, tables.values, start) / len(tables.depths)
    return x.min(1) if tables.forest.header.task == CLASSIFICATION else x


def _labels(tables: Tables, count: int) -> list[bytes]:
    if tables.forest.header.task != CLASSIFICATION:
        return [b""] * count
    if count == 1 and tables.classes == 2:
        return [b"logit"]
    items = tables.column(tables.forest.header.label_col_idx).categorical.items
    names = {item.value.index: item.key for item in items}
    return [names.get(number, b"%d" % number) for number in range(1, count + 1)]


@op(
    "SimpleMLInferenceOpWithHandle",
    f"{_FEATURES} -> dense_predictions: float32, dense_col_representation: string",
)
def predict(b: Lowering, *inputs: Tensor, dense_output_dim: int) -> tuple[Tensor, Tensor]:
    tables = _tables(b, inputs[-1])
    x = (_boosted if tables.forest.kind == BOOSTED else _averaged)(b, tables, inputs[:-1])
    x = b.with_shape(x, [x.shape[0], dense_output_dim], "the forest's predictions")
    return x, text(b, *_labels(tables, dims.static(x.shape[1:])[0]))


@op("SimpleMLInferenceLeafIndexOpWithHandle", f"{_FEATURES} -> leaves: int32")
def leaf_indices(b: Lowering, *inputs: Tensor) -> Tensor:
    tables = _tables(b, inputs[-1])
    numbers = np.arange(tables.leaf_numbers.max() + 1, dtype=np.float32)[:, None]
    start = np.zeros(len(tables.depths), np.float32)
    return _sum_leaves(b, tables, inputs[:-1], tables.leaf_numbers, numbers, start).cast(INT32)


no_gradient("SimpleMLInferenceOpWithHandle")
