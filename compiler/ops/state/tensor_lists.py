"""TensorLists. A list is a value, so each op that changes one takes ownership of it first.

Rules ask their questions before that, so that `own_arrays` is free to put the change off.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ....protos.dtypes import DType
from ....protos.errors import InvalidArgumentError, UnimplementedError
from ....protos.values import PartialShape
from ...builders.arrays import ArrayHandle, Form
from ...builders.builder import MAX_ELEMENTS
from ...builders.lowering import Lowering
from ...builders.tensor import Tensor
from ...ir import Dim, HandleKind, Shape, dims
from ..narrowing import require_fit
from ..operands import require_axes, scalar
from ..registry import op
from ..sources import UNKNOWN
from . import elements
from .elements import Declared, Indices, as_axis, require_if

KIND = HandleKind.LIST
LIMIT, SPARSE = range(2)  # fields: the greatest length or -1, and whether items may be unset

list_op = partial(op, exact=True)


def new_list(
    b: Lowering, size: Dim, dtype: DType | ArrayHandle, declared: Declared, name: str = ""
) -> ArrayHandle:
    """The caller sets the fields `LIMIT` and `SPARSE`."""
    items = ArrayHandle.new(b, KIND, DType.variant, size, name)
    elements.declare_dtype(items, dtype)
    declared.store(items)
    return items


def _new(
    b: Lowering, size: Dim, dtype: DType, shape: Tensor, sparse: int = 0, limit: Dim = -1
) -> ArrayHandle:
    items = new_list(b, size, dtype, Declared.from_tensor(b, shape))
    items[LIMIT], items[SPARSE] = limit, sparse
    return items


def _open(b: Lowering, handle: Tensor, dtype: DType) -> ArrayHandle:
    items = ArrayHandle(b, handle, KIND)
    elements.require_dtype(items, dtype)
    return items


def _fitted(items: ArrayHandle, x: Tensor) -> Tensor:
    return x.reshape(Declared.load(items).fit(items.b, x.shape))


def _grow(items: ArrayHandle, end: Dim) -> None:
    if not items.b.decide(dims.le(end, size := items.size())):
        items.resize(dims.maximum(size, end))
        items[SPARSE] = 1


def _checked(items: ArrayHandle, index: Dim) -> Dim:
    size = items.size()
    inside = dims.nonneg(index) * dims.lt(index, size)
    items.b.require(inside, "index {} is not in [0, {})", index, size)
    return index


def _wanted(items: ArrayHandle, shape: Tensor) -> Declared:
    """What the list and an op's operand declare between them."""
    return Declared.load(items).merge(items.b, Declared.from_tensor(items.b, shape))


# New lists


@list_op("EmptyTensorList", "element_shape: shape_type, max_num_elements: int32 -> handle: variant")
def empty(b: Lowering, shape: Tensor, limit: Tensor, *, element_dtype: DType) -> Tensor:
    return _new(b, 0, element_dtype, shape, limit=scalar(b, limit, "max_num_elements")).handle


@list_op("TensorListReserve", "element_shape: shape_type, num_elements: int32 -> handle: variant")
def reserve(b: Lowering, shape: Tensor, count: Tensor, *, element_dtype: DType) -> Tensor:
    size = b.as_size(scalar(b, count, "num_elements"), "num_elements")
    return _new(b, size, element_dtype, shape, sparse=1).handle


@list_op(
    "TensorListFromTensor",
    "tensor: element_dtype, element_shape: shape_type -> output_handle: variant",
)
def from_tensor(b: Lowering, x: Tensor, shape: Tensor) -> Tensor:
    require_axes(b, x, 1, "the tensor")
    items = _new(b, x.shape[0], x.dtype, shape)
    x = x.reshape((x.shape[0], *Declared.load(items).fit(b, x.shape[1:])))
    b.repeat(x.shape[0], lambda k: items.write(k, x.at(k)))
    return items.handle


@list_op(
    "TensorListSplit",
    "tensor: element_dtype, element_shape: shape_type, lengths: int64 -> output_handle: variant",
)
def split(b: Lowering, x: Tensor, shape: Tensor, lengths: Tensor) -> Tensor:
    b.require_rank(lengths, 1, "the lengths")
    items = _new(b, lengths.shape[0], x.dtype, shape)
    declared = Declared.load(items)
    b.require(1 - dims.iszero(declared.rank), "the element shape must have an axis")
    declared.tail().fit(b, x.shape[1:])
    elements.split_rows(b, x, lengths, items.write)
    return items.handle


def _scatter(items: ArrayHandle, x: Tensor, positions: Indices) -> Tensor:
    elements.require_rows(items.b, x, positions)
    items.b.repeat(positions.count, lambda k: items.write(positions(k), x.at(k)))
    return items.handle


@list_op(
    "TensorListScatterV2",
    "tensor: element_dtype, indices: int32, element_shape: shape_type, num_elements: int32"
    " -> output_handle: variant",
)
def scatter_v2(b: Lowering, x: Tensor, indices: Tensor, shape: Tensor, count: Tensor) -> Tensor:
    positions, size = Indices(b, indices), scalar(b, count, "num_elements")
    b.require(dims.le(-1, size), "num_elements must be -1 or more, not {}", size)
    end = positions.end()
    require_if(b, dims.nonneg(size), dims.le(end, size), "index {} is not below {}", end - 1, size)
    items = _new(b, end if size == -1 else dims.maximum(end, size), x.dtype, shape, sparse=1)
    return _scatter(items, x, positions)


@list_op(
    "TensorListScatter",
    "tensor: element_dtype, indices: int32, element_shape: shape_type -> output_handle: variant",
)
def scatter(b: Lowering, x: Tensor, indices: Tensor, shape: Tensor) -> Tensor:
    return scatter_v2(b, x, indices, shape, b.constant(-1, DType.int32))


# Changed lists


@list_op(
    "TensorListScatterIntoExistingList",
    "input_handle: variant, tensor: element_dtype, indices: int32 -> output_handle: variant",
)
def scatter_into(b: Lowering, handle: Tensor, x: Tensor, indices: Tensor) -> Tensor:
    items, positions = _open(b, handle, x.dtype).own(), Indices(b, indices)
    _grow(items, positions.end())
    return _scatter(items, x, positions)


@list_op(
    "TensorListPushBack", "input_handle: variant, tensor: element_dtype -> output_handle: variant"
)
def push_back(b: Lowering, handle: Tensor, x: Tensor) -> Tensor:
    items = _open(b, handle, x.dtype)
    x, size, limit = _fitted(items, x), items.size(), items[LIMIT]
    message = "the TensorList is full: its max_num_elements is {}"
    require_if(b, 1 - dims.eq(limit, -1), dims.lt(size, limit), message, limit)
    items = items.own()
    items.resize(size + 1)
    items.write(size, x)
    return items.handle


@list_op(
    "TensorListSetItem",
    "input_handle: variant, index: int32, item: element_dtype -> output_handle: variant",
)
def set_item(
    b: Lowering,
    handle: Tensor,
    index: Tensor,
    x: Tensor,
    *,
    resize_if_index_out_of_bounds: bool = False,
) -> Tensor:
    items, position = _open(b, handle, x.dtype), scalar(b, index, "the index")
    x = _fitted(items, x)
    if resize_if_index_out_of_bounds:
        b.require(dims.nonneg(position), "index {} is negative", position)
        _grow(items := items.own(), position + 1)
    else:
        _checked(items, position)
        items = items.own()
    items.write(position, x)
    return items.handle


@list_op("TensorListResize", "input_handle: variant, size: int32 -> output_handle: variant")
def resize(b: Lowering, handle: Tensor, size: Tensor) -> Tensor:
    items = ArrayHandle(b, handle, KIND).own()
    items.resize(b.as_size(scalar(b, size, "the size"), "the size"))
    items[SPARSE] = 1
    return items.handle


@list_op("TensorListConcatLists", "input_a: variant, input_b: variant -> output: variant")
def concat_lists(b: Lowering, first: Tensor, second: Tensor, *, element_dtype: DType) -> Tensor:
    items, more = _open(b, first, element_dtype).own(), _open(b, second, element_dtype)
    ours, theirs = (Declared.load(each) for each in (items, more))
    pairs = (ours.rank, theirs.rank), *zip(ours.sizes, theirs.sizes, strict=False)
    same = dims.product(dims.eq(*pair) for pair in pairs)
    b.require(same, "the lists must declare the same element shape")
    offset, count = items.size(), more.size()
    items.resize(offset + count)
    items[SPARSE] = dims.maximum(items[SPARSE], more[SPARSE])
    for form in more.forms():
        more.for_each(form, lambda position, x: items.write(offset + position, x))
    return items.handle


# Questions


@list_op("TensorListLength", "input_handle: variant -> length: int32")
def length(b: Lowering, handle: Tensor) -> Tensor:
    size = ArrayHandle(b, handle, KIND).size()
    require_fit(b, size, DType.int32, "the length of the list")
    return b.constant(size, DType.int32)


@list_op("TensorListElementShape", "input_handle: variant -> element_shape: shape_type")
def element_shape_of(b: Lowering, handle: Tensor, *, shape_type: DType) -> Tensor:
    declared = Declared.load(ArrayHandle(b, handle, KIND))
    if not isinstance(declared.rank, int):
        raise UnimplementedError("the rank of the list's element shape depends on data")
    return b.constant(-1 if declared.rank < 0 else declared.sizes, shape_type)


# Reading


class _Survey(NamedTuple):
    """Whether any of some items is set, their shape, and for each axis whether they agree on it."""

    found: Dim
    shape: Shape | None
    agree: Shape


def _survey(
    items: ArrayHandle, form: Form | None, count: Dim, position: Callable[[Dim], Dim]
) -> _Survey:
    b = items.b
    known = items.element(form).dims if form else ()
    axes = [axis for axis, size in enumerate(known) if size is None]

    def visit(number: Dim, *greatest: Tensor) -> list[Tensor]:
        """The greatest size gives the shape, and the greatest negated size checks it."""
        entry = items.checked_entry(position(number), form)
        sizes = [(entry.shape or ())[axis] * sign for axis in axes for sign in (1, -1)]
        values = [entry.is_set, *(dims.where(entry.is_set, n, -MAX_ELEMENTS) for n in sizes)]
        return [old.max(new) for old, new in zip(greatest, values, strict=True)]

    found, bounds = dims.lt(0, count), list[Dim]()
    if axes or items[SPARSE] != 0 or any(other != form for other in items.forms()):
        starts = [b.constant(n, DType.int64) for n in [0, *[0, -MAX_ELEMENTS] * len(axes)]]
        flag, *bounds = map(b.integer, b.repeat(count, visit, *starts))
        found = dims.lt(0, flag)
    most, negated = (dict(zip(axes, bounds[k::2], strict=True)) for k in range(2))
    shape = tuple(as_axis(b, most[k]) if n is None else n for k, n in enumerate(known))
    agree = tuple(dims.le(most[k], -negated[k]) if k in most else 1 for k in range(len(known)))
    return _Survey(found, shape, agree) if form else _Survey(0, None, ())


def _common_shape(b: Lowering, survey: _Survey, wanted: Declared) -> Shape:
    """The shape of all items that are set, merged with the `wanted` one."""
    b.require(dims.product(survey.agree), "the items of the list differ in shape")
    if survey.shape is not None:
        wanted.fit(b, survey.shape, survey.found)
    return wanted.unless(b, survey.found, survey.shape)


def _item(items: ArrayHandle, position: Dim, shape: Tensor, dtype: DType, infer: bool) -> Tensor:
    """An unset item is zeros. With `infer`, the other items may give their shape."""
    b, form = items.b, items.form_at(position, dtype)
    if form is not None and items[SPARSE] == 0:
        return items.take(position, form)
    entry, wanted = items.checked_entry(position, form), _wanted(items, shape)
    found, sizes = entry.is_set, entry.shape
    if dtype.is_handle:
        b.require(found, "item {} was never set", position)
    elif infer and sizes is not None and not b.decide(wanted.is_full):
        needed = (1 - found) * (1 - wanted.is_full)
        others = _survey(items, form, as_axis(b, needed * items.size()), lambda k: k)
        b.require(dims.product(others.agree), "item {} is unset, and the others differ", position)
        assert others.shape is not None
        pairs = zip(sizes, others.shape, strict=True)
        sizes = tuple(as_axis(b, dims.where(found, mine, theirs)) for mine, theirs in pairs)
        found = dims.either(found, others.found)
    return elements.read_or_zeros(items, position, form, wanted.unless(b, found, sizes), dtype)


@list_op(
    "TensorListGetItem",
    "input_handle: variant, index: int32, element_shape: Tshape -> item: element_dtype"
    "; Tshape=int32",
)
def get_item(
    b: Lowering, handle: Tensor, index: Tensor, shape: Tensor, *, element_dtype: DType
) -> Tensor:
    items = _open(b, handle, element_dtype)
    position = _checked(items, scalar(b, index, "the index"))
    return _item(items, position, shape, element_dtype, infer=True)


@list_op(
    "TensorListPopBack",
    "input_handle: variant, element_shape: int32 -> output_handle: variant, tensor: element_dtype",
)
def pop_back(
    b: Lowering, handle: Tensor, shape: Tensor, *, element_dtype: DType
) -> tuple[Tensor, Tensor]:
    items = _open(b, handle, element_dtype)
    last = items.size() - 1
    b.require(dims.nonneg(last), "the TensorList is empty")
    x = _item(items, last, shape, element_dtype, infer=False)
    rest = items.own()
    rest.resize(last)
    return rest.handle, x


@list_op(
    "TensorListGather",
    "input_handle: variant, indices: int32, element_shape: int32 -> values: element_dtype",
)
def gather(
    b: Lowering, handle: Tensor, indices: Tensor, shape: Tensor, *, element_dtype: DType
) -> Tensor:
    items, positions = _open(b, handle, element_dtype), Indices(b, indices)
    end, size = positions.end(), items.size()
    b.require(dims.le(end, size), "index {} is not in [0, {})", end - 1, size)
    form = items.form_at(positions.first(), element_dtype)
    if element_dtype is DType.variant and (form is None or form.dtype is DType.string):
        element_dtype = DType.string  # ragged tensors
    survey = _survey(items, form, positions.count, positions)
    sizes = _common_shape(b, survey, _wanted(items, shape))

    def row(number: Dim) -> Tensor:
        return elements.read_or_zeros(items, positions(number), form, sizes, element_dtype)

    return elements.stack_rows(b, positions.count, sizes, element_dtype, row)


@list_op("TensorListStack", "input_handle: variant, element_shape: int32 -> tensor: element_dtype")
def stack(
    b: Lowering, handle: Tensor, shape: Tensor, *, element_dtype: DType, num_elements: int = -1
) -> Tensor:
    size = ArrayHandle(b, handle, KIND).size()
    if num_elements != -1:
        size = b.unify(size, num_elements, "the list has {} items, not {}", size, num_elements)
    return gather(b, handle, b.iota(size, DType.int32), shape, element_dtype=element_dtype)


def _concat(
    items: ArrayHandle, wanted: Declared, leading: Tensor, dtype: DType
) -> tuple[Tensor, Tensor]:
    """An unset item takes its length from `leading`, else from `wanted` or from the others."""
    b, count, form = items.b, items.size(), items.form_at(0, dtype)
    if wanted.rank == 0 or (form is not None and form.rank == 0):
        raise InvalidArgumentError("scalars cannot be concatenated; stack them instead")
    found, shape, agree = _survey(items, form, count, lambda k: k)
    tail = _common_shape(b, _Survey(found, shape and shape[1:], agree[1:]), wanted.tail())
    declared = wanted.size(0)
    shared = dims.where(found * agree[0], shape[0], -1) if shape else -1
    usual = dims.where(dims.nonneg(declared), declared, shared)

    def length_at(position: Dim) -> Dim:
        entry = items.entry(position, form)
        own = entry.shape[0] if entry.shape else 0
        if items[SPARSE] == 0:
            return own
        listed = b.integer(leading.gather(b.constant(position, DType.int64)))
        rows = dims.where(dims.lt(position, leading.size), listed, usual)
        known = dims.nonneg(rows) * dims.le(rows, MAX_ELEMENTS)
        require_if(b, 1 - entry.is_set, known, "item {} is unset, and of no known length", position)
        return dims.where(entry.is_set, own, rows)

    def piece(position: Dim, sizes: Shape) -> Tensor:
        return elements.read_or_zeros(items, position, form, sizes, dtype)

    return elements.concat_rows(b, count, tail, dtype, length_at, piece)


@list_op("TensorListConcat", "input_handle: variant -> tensor: element_dtype, lengths: int64")
def concat(
    b: Lowering, handle: Tensor, *, element_dtype: DType, element_shape: PartialShape = UNKNOWN
) -> tuple[Tensor, Tensor]:
    items = _open(b, handle, element_dtype)
    return _concat(items, Declared.of(element_shape), b.constant([], DType.int64), element_dtype)


@list_op(
    "TensorListConcatV2",
    "input_handle: variant, element_shape: shape_type, leading_dims: int64"
    " -> tensor: element_dtype, lengths: int64",
)
def concat_v2(
    b: Lowering, handle: Tensor, shape: Tensor, leading: Tensor, *, element_dtype: DType
) -> tuple[Tensor, Tensor]:
    items = _open(b, handle, element_dtype)
    return _concat(items, _wanted(items, shape), leading.flatten(), element_dtype)
