"""The gradients of TensorLists and Optionals.

A list's gradient is a list of the same length, in which an unset item stands for zeros. So whoever
reads from it gives the shape that the forward item had.
"""

from __future__ import annotations

from ....protos.dtypes import DType
from ....protos.values import PartialShape
from ...dialects import tf
from ..gradients import Backward, Gradients, Sym, gradient

ANY_SHAPE = -1


def _item(items: Sym, index: Sym, like: Sym) -> Sym:
    return items.emitter.TensorListGetItem(items, index, like.shape, element_dtype=like.dtype)


def _rows(items: Sym, indices: Sym, like: Sym) -> Sym:
    return items.emitter.TensorListGather(items, indices, like.shape[1:], element_dtype=like.dtype)


def _unset(d: Backward, like: Sym) -> Sym:
    return d.TensorListReserve(ANY_SHAPE, d.TensorListLength(like), element_dtype=d.dy.dtype)


def _shortened(d: Backward, items: Sym, like: Sym) -> Sym:
    return d.TensorListResize(items, d.TensorListLength(like))


def _last_occurrences(d: Backward, indices: Sym, rows: Sym) -> Sym:
    """`rows`, with zeros for those that a later row of the same index overwrote."""
    places = d.Range(0, indices.size, 1)
    lasts = d.UnsortedSegmentMax(places, indices, d.Maximum(d.Max(indices, 0), 0) + 1)
    return d.Select(d.GatherV2(lasts, indices, 0).eq(places), rows, d.ZerosLike(rows))


def add_to_list(total: Sym, term: Sym) -> Sym:
    """`total + term`. The gradient of reading one item touches only that item."""
    e, op = total.emitter, term.value.made_by(tf.node("TensorListSetItem"))
    if op is None or not op.operands[0].made_by(tf.node("TensorListReserve")):
        return e.AddN([total, term])
    index, item = map(e.wrap, op.operands[1:])
    return e.TensorListSetItem(total, index, e.AddN([_item(total, index, item), item]))


# Making and changing lists


@gradient("TensorListFromTensor")
def from_tensor_gradient(d: Backward, x: Sym, shape: Sym) -> Gradients:
    return d.TensorListStack(d.dy, x.shape[1:], element_dtype=x.dtype)


@gradient("TensorListSplit")
def split_gradient(d: Backward, x: Sym, shape: Sym, lengths: Sym) -> Gradients:
    piece = d.ConcatV2([[-1], x.shape[1:]], 0)
    return d.TensorListConcatV2(d.dy, piece, lengths, element_dtype=x.dtype)


@gradient("TensorListScatter TensorListScatterV2")
def scatter_gradient(d: Backward, x: Sym, indices: Sym, *rest: Sym) -> Gradients:
    return _last_occurrences(d, indices, _rows(d.dy, indices, x))


@gradient("TensorListScatterIntoExistingList")
def scatter_into_gradient(d: Backward, items: Sym, x: Sym, indices: Sym) -> Gradients:
    rows = _last_occurrences(d, indices, _rows(d.dy, indices, x))
    cleared = d.TensorListScatterIntoExistingList(d.dy, d.ZerosLike(x), indices)
    return _shortened(d, cleared, items), rows


@gradient("TensorListPushBack")
def push_back_gradient(d: Backward, items: Sym, x: Sym) -> Gradients:
    return d.all.TensorListPopBack(d.dy, x.shape, element_dtype=x.dtype)


@gradient("TensorListSetItem")
def set_item_gradient(
    d: Backward, items: Sym, index: Sym, x: Sym, *, resize_if_index_out_of_bounds: bool
) -> Gradients:
    dx = _item(d.dy, index, x)
    cleared = d.TensorListSetItem(d.dy, index, d.ZerosLike(dx))
    return _shortened(d, cleared, items) if resize_if_index_out_of_bounds else cleared, None, dx


@gradient("TensorListResize")
def resize_gradient(d: Backward, items: Sym, size: Sym) -> Gradients:
    return _shortened(d, d.dy, items)


@gradient("TensorListConcatLists")
def concat_lists_gradient(
    d: Backward, first: Sym, second: Sym, *, element_dtype: DType
) -> Gradients:
    offset, count = d.TensorListLength(first), d.TensorListLength(second)
    rows = d.TensorListStack(second, ANY_SHAPE, element_dtype=element_dtype)
    tail = _rows(d.dy, d.Range(offset, offset + count, 1), rows)
    return d.TensorListResize(d.dy, offset), d.TensorListFromTensor(tail, ANY_SHAPE)


# Reading


@gradient("TensorListGetItem")
def get_item_gradient(d: Backward, items: Sym, index: Sym, shape: Sym) -> Gradients:
    return d.TensorListSetItem(_unset(d, items), index, d.dy)


@gradient("TensorListPopBack")
def pop_back_gradient(d: Backward, items: Sym, shape: Sym) -> Gradients:
    return d.TensorListPushBack(*d.dys)


@gradient("TensorListGather")
def gather_gradient(d: Backward, items: Sym, indices: Sym, shape: Sym) -> Gradients:
    """Each occurrence of an index sets its item to the sum over all of them."""
    sums = d.UnsortedSegmentSum(d.dy, indices, d.TensorListLength(items))
    rows = d.GatherV2(sums, indices, 0)
    return d.TensorListScatterIntoExistingList(_unset(d, items), rows, indices)


@gradient("TensorListStack")
def stack_gradient(d: Backward, items: Sym, shape: Sym) -> Gradients:
    return d.TensorListFromTensor(d.dy, ANY_SHAPE)


@gradient("TensorListConcat TensorListConcatV2")
def concat_gradient(d: Backward, items: Sym, *rest: Sym) -> Gradients:
    return d.TensorListSplit(d.dy, ANY_SHAPE, d.ys[1])


# Optionals


@gradient("OptionalFromValue")
def from_value_gradient(d: Backward, xs: list[Sym]) -> Gradients:
    types, shapes = [x.dtype for x in xs], [PartialShape()] * len(xs)
    return [d.all.OptionalGetValue(d.dy, output_types=types, output_shapes=shapes)]


@gradient("OptionalGetValue")
def get_value_gradient(d: Backward, optional: Sym) -> Gradients:
    return d.OptionalFromValue(d.dys)
