"""TensorArrays and their gradient accumulators, in all three spellings.

The order of a block is the order of execution, so a `flow` is only passed on.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from typing import Any, TypeVar

from ....protos.dtypes import DType
from ....protos.errors import InvalidArgumentError, UnimplementedError
from ....protos.values import PartialShape
from ...builders.arrays import ArrayHandle, EntryState, Form
from ...builders.builder import shape_text
from ...builders.lowering import Lowering
from ...builders.tensor import Tensor
from ...ir import Dim, HandleKind, Shape, Site, dims
from ..narrowing import require_fit
from ..operands import require_axes, scalar
from ..registry import op
from ..sources import UNKNOWN
from . import elements
from .elements import Declared, Indices, as_axis, require_if

R = TypeVar("R", bound=Callable[..., Any])

KIND = HandleKind.TENSOR_ARRAY
HANDLE_TYPES = {"": "ref string", "V2": "string", "V3": "resource"}


class TensorArrayField(IntEnum):
    CLOSED = 0
    GROWS = 1
    CLEARS = 2
    IDENTICAL = 3
    ACCUMULATES = 4
    SAMPLE = 5  # one more than a written position, if all elements must have its shape; else 0
    PIECES = 6  # how many elements a split or an unpack made, or -1
    SOURCES = 7  # links to an array of the accumulators, each at the number of its source


class TensorArray:
    """The rules of reading and writing. One entry past the end is always there, and never set."""

    def __init__(
        self, b: Lowering, handle: Tensor, dtype: DType | None = None, may_be_closed: bool = False
    ) -> None:
        self.b, self.array = b, ArrayHandle(b, handle, KIND)
        if not may_be_closed:
            b.require(
                dims.iszero(self.array[TensorArrayField.CLOSED]), "the TensorArray was closed"
            )
        if dtype is not None:
            elements.require_dtype(self.array, dtype)
        self.declared = Declared.load(self.array)

    def size(self) -> Dim:
        return self.array.size() - 1

    def _flag(self, field: TensorArrayField) -> Dim:
        return 1 - dims.iszero(self.array[field])

    def make_room(self, end: Dim) -> None:
        """Grow to `end` elements if there are fewer, or fail."""
        size, grows = self.size(), self._flag(TensorArrayField.GROWS)
        message = "index {} is past the end of a TensorArray of size {} that cannot grow"
        require_if(self.b, 1 - grows, dims.le(end, size), message, end - 1, size)
        if grows != 0:
            self.array.resize(dims.maximum(size, end) + 1)

    def _sample(self, form: Form | None) -> tuple[Dim, EntryState]:
        """Whether a write has fixed the shape of all elements, and the entry that shows it."""
        sample = self.array[TensorArrayField.SAMPLE]
        return 1 - dims.iszero(sample), self.array.entry(dims.maximum(sample - 1, 0), form)

    def _require_like(
        self, premise: Dim, entry: EntryState, form: Form, x: Tensor, what: str
    ) -> None:
        assert entry.shape is not None
        if len(self.array.forms()) > 1:
            message = f"an element of shape {shape_text(x.shape)} differs in rank from {what}"
            require_if(self.b, premise, entry.holds(form), message, *x.shape)
        message = f"the shape {shape_text(x.shape)} is not {shape_text(x.shape)}, that of {what}"
        same = dims.product(map(dims.eq, x.shape, entry.shape))
        require_if(self.b, premise, same, message, *x.shape, *entry.shape)

    def write(self, position: Dim, x: Tensor) -> None:
        """`position` must be in range."""
        b, array = self.b, self.array
        x = x.reshape(self.declared.fit(b, x.shape))
        form = array.expect(b.summarise(x).without_contents(), position)
        if (identical := self._flag(TensorArrayField.IDENTICAL)) != 0:
            self._require_like(*self._sample(form), form, x, "the other elements")
            array[TensorArrayField.SAMPLE] = identical * (position + 1)
        entry, accumulates = array.entry(position, form), self._flag(TensorArrayField.ACCUMULATES)
        b.require(1 - entry.was_read, "element {} cannot be written: it was read", position)
        require_if(b, entry.is_set, accumulates, "element {} was already written", position)
        if accumulates != 0 and x.dtype.kind in "iufc":
            self._require_like(entry.is_set, entry, form, x, "the element that it is added to")
            x = array.read(position, form, x.shape) + x
        array.write(position, x)

    def locate(self, index: Dim, needed: Dim = 1) -> Dim:
        """The entry to read for `index`, which is the one past the end unless it is `needed`."""
        size, accumulates = self.size(), self._flag(TensorArrayField.ACCUMULATES)
        inside = dims.nonneg(index) * dims.either(accumulates, dims.lt(index, size))
        require_if(self.b, needed, inside, "index {} is not in [0, {})", index, size)
        if accumulates != 0 and not self.b.decide(dims.le(index, size)):
            index = dims.minimum(index, size)
        return index if self.b.decide(needed) else dims.where(needed, index, size)

    def known_shape(self, entry: EntryState, form: Form | None) -> tuple[Dim, Shape | None]:
        """Whether an element gives the entry its shape, and that shape."""
        if form is None or self.array[TensorArrayField.IDENTICAL] == 0:
            return entry.is_set, entry.shape
        fixed, sample = self._sample(form)
        return fixed, sample.shape

    def shape_at(self, position: Dim, form: Form | None) -> Shape:
        entry = self.array.checked_entry(position, form)
        return self.declared.unless(self.b, *self.known_shape(entry, form))

    def read(self, position: Dim, form: Form | None, shape: Shape, dtype: DType) -> Tensor:
        entry = self.array.entry(position, None)
        message = "element {} was cleared by an earlier read; set clear_after_read=False"
        require_if(
            self.b, self._flag(TensorArrayField.CLEARS), 1 - entry.was_read, message, position
        )
        if dtype.is_handle:
            self.b.require(entry.is_set, "element {} was never written", position)
        inside = (
            1 if self.array[TensorArrayField.ACCUMULATES] == 0 else dims.lt(position, self.size())
        )
        self.array.mark_read(position, entry, inside)
        return elements.read_or_zeros(self.array, position, form, shape, dtype)

    def require_shape(
        self, position: Dim, form: Form | None, shape: Shape, first: int = 0
    ) -> Shape:
        """The shape of an element, which must be `shape` from the axis `first` on."""
        found = self.shape_at(position, form)
        message = f"element {{}} has the shape {shape_text(found)}, unlike the first"
        same = dims.product(map(dims.eq, found[first:], shape))
        self.b.require(same * int(len(found) == first + len(shape)), message, position, *found)
        return found

    def joined_size(self) -> Dim:
        """An accumulator joins as many elements as its array was cut into."""
        pieces, accumulates = (
            self.array[TensorArrayField.PIECES],
            self._flag(TensorArrayField.ACCUMULATES),
        )
        return as_axis(self.b, dims.where(accumulates * dims.nonneg(pieces), pieces, self.size()))

    def cut_into(self, pieces: Dim) -> None:
        """Check that so many elements fill the array."""
        self.make_room(pieces)
        size = self.size()
        self.b.require(dims.eq(pieces, size), "{} pieces do not fill {} elements", pieces, size)
        if (accumulates := self._flag(TensorArrayField.ACCUMULATES)) != 1:
            self.array[TensorArrayField.PIECES] = dims.where(
                accumulates, self.array[TensorArrayField.PIECES], pieces
            )


def _spelled(verb: str, signature: str) -> Callable[[R], R]:
    """Register the three spellings of an op whose first input is the handle."""

    def register(rule: R) -> R:
        for suffix, handle in HANDLE_TYPES.items():
            name = f"TensorArray{verb}{suffix}"
            op(name, f"handle: {handle}, {signature}", stateful=True, exact=True)(rule)
        return rule

    return register


def _flow(b: Lowering) -> Tensor:
    return b.constant(0, DType.float32)


def _new(
    b: Lowering, size: Dim, fields: dict[TensorArrayField, Dim], name: str = ""
) -> ArrayHandle:
    array = ArrayHandle.new(b, KIND, DType.resource, size + 1, name)
    defaults: dict[TensorArrayField, Dim] = {TensorArrayField.PIECES: -1}
    for field in TensorArrayField:
        if field is not TensorArrayField.SOURCES:
            array[field] = (defaults | fields).get(field, 0)
    return array


@op("TensorArrayV3", "size: int32 -> handle: resource, flow: float32", stateful=True)
def tensor_array(
    b: Lowering,
    size: Tensor,
    *,
    dtype: DType,
    element_shape: PartialShape = UNKNOWN,
    dynamic_size: bool = False,
    clear_after_read: bool = True,
    identical_element_shapes: bool = False,
) -> tuple[Tensor, Tensor]:
    fields: dict[TensorArrayField, Dim] = {
        TensorArrayField.GROWS: int(dynamic_size),
        TensorArrayField.CLEARS: int(clear_after_read),
        TensorArrayField.IDENTICAL: int(identical_element_shapes and not element_shape.is_full),
    }
    array = _new(b, b.as_size(scalar(b, size, "the size"), "the size"), fields)
    elements.declare_dtype(array, dtype)
    Declared.of(element_shape).store(array)
    return array.handle, _flow(b)


@op("TensorArray", "size: int32 -> handle: ref string", stateful=True)
@op("TensorArrayV2", "size: int32 -> handle: string", stateful=True)
def tensor_array_without_flow(
    b: Lowering,
    size: Tensor,
    *,
    dtype: DType,
    element_shape: PartialShape = UNKNOWN,
    dynamic_size: bool = False,
    clear_after_read: bool = True,
) -> Tensor:
    return tensor_array(
        b,
        size,
        dtype=dtype,
        element_shape=element_shape,
        dynamic_size=dynamic_size,
        clear_after_read=clear_after_read,
    )[0]


@_spelled("Size", "flow_in: float32 -> size: int32")
def size_of(b: Lowering, handle: Tensor, flow: Tensor) -> Tensor:
    count = TensorArray(b, handle).size()
    require_fit(b, count, DType.int32, "the size of the array")
    return b.constant(count, DType.int32)


@_spelled("Close", "->")
def close(b: Lowering, handle: Tensor) -> None:
    ArrayHandle(b, handle, KIND)[TensorArrayField.CLOSED] = 1


# Writing


@_spelled("Write", "index: int32, value: T, flow_in: float32 -> flow_out: float32")
def write(b: Lowering, handle: Tensor, index: Tensor, x: Tensor, flow: Tensor) -> Tensor:
    array, position = TensorArray(b, handle, x.dtype), scalar(b, index, "the index")
    b.require(dims.nonneg(position), "index {} is negative", position)
    array.make_room(position + 1)
    array.write(position, x)
    return flow


@_spelled("Scatter", "indices: int32, value: T, flow_in: float32 -> flow_out: float32")
def scatter(b: Lowering, handle: Tensor, indices: Tensor, x: Tensor, flow: Tensor) -> Tensor:
    array, positions = TensorArray(b, handle, x.dtype), Indices(b, indices)
    elements.require_rows(b, x, positions)
    array.make_room(positions.end())
    b.repeat(positions.count, lambda k: array.write(positions(k), x.at(k)))
    return flow


@op(
    "TensorArrayUnpack",
    "handle: ref string, value: T, flow_in: float32 -> flow_out: float32",
    stateful=True,
    exact=True,
)
def unpack(b: Lowering, handle: Tensor, x: Tensor, flow: Tensor) -> Tensor:
    array = TensorArray(b, handle, x.dtype)
    require_axes(b, x, 1, "the value")
    array.cut_into(x.shape[0])
    b.repeat(x.shape[0], lambda k: array.write(k, x.at(k)))
    return flow


@_spelled("Split", "value: T, lengths: int64, flow_in: float32 -> flow_out: float32")
def split(b: Lowering, handle: Tensor, x: Tensor, lengths: Tensor, flow: Tensor) -> Tensor:
    array = TensorArray(b, handle, x.dtype)
    b.require_rank(lengths, 1, "the lengths")
    array.cut_into(lengths.shape[0])
    elements.split_rows(b, x, lengths, array.write)
    return flow


# Reading


@_spelled("Read", "index: int32, flow_in: float32 -> value: dtype")
def read(b: Lowering, handle: Tensor, index: Tensor, flow: Tensor, *, dtype: DType) -> Tensor:
    array = TensorArray(b, handle, dtype)
    position = array.locate(scalar(b, index, "the index"))
    form = array.array.form_at(position, dtype)
    return array.read(position, form, array.shape_at(position, form), dtype)


def _require_any(b: Lowering, count: Dim, given: Declared, attribute: str) -> None:
    message = f"to join no elements, it needs a full {attribute}"
    require_if(b, dims.iszero(count), given.is_full, message, error=UnimplementedError)


@_spelled("Gather", "indices: int32, flow_in: float32 -> value: dtype")
def gather(
    b: Lowering,
    handle: Tensor,
    indices: Tensor,
    flow: Tensor,
    *,
    dtype: DType,
    element_shape: PartialShape = UNKNOWN,
) -> Tensor:
    array, positions = TensorArray(b, handle, dtype), Indices(b, indices)
    given, count, first = Declared.of(element_shape), positions.count, positions.first()
    array.declared = array.declared.merge(b, given)
    _require_any(b, count, given, "element_shape")
    form = array.array.form_at(first, dtype)
    shape = given.sizes
    if not element_shape.is_full:
        shape = given.fit(b, array.shape_at(array.locate(first), form))

    def row(number: Dim) -> Tensor:
        position = array.locate(positions(number))
        array.require_shape(position, form, shape)
        return array.read(position, form, shape, dtype)

    return elements.stack_rows(b, count, shape, dtype, row)


@op(
    "TensorArrayPack",
    "handle: ref string, flow_in: float32 -> value: dtype",
    stateful=True,
    exact=True,
)
def pack(
    b: Lowering,
    handle: Tensor,
    flow: Tensor,
    *,
    dtype: DType,
    element_shape: PartialShape = UNKNOWN,
) -> Tensor:
    indices = b.iota(TensorArray(b, handle).joined_size(), DType.int32)
    return gather(b, handle, indices, flow, dtype=dtype, element_shape=element_shape)


@_spelled("Concat", "flow_in: float32 -> value: dtype, lengths: int64")
def concat(
    b: Lowering,
    handle: Tensor,
    flow: Tensor,
    *,
    dtype: DType,
    element_shape_except0: PartialShape = UNKNOWN,
) -> tuple[Tensor, Tensor]:
    array, given = TensorArray(b, handle, dtype), Declared.of(element_shape_except0)
    count, form = array.joined_size(), array.array.form_at(0, dtype)
    _require_any(b, count, given, "element_shape_except0")
    tail = given.sizes
    if not element_shape_except0.is_full:
        if not (first := array.shape_at(0, form)):
            raise InvalidArgumentError("scalars cannot be concatenated; gather them instead")
        tail = given.fit(b, first[1:])
    return elements.concat_rows(
        b,
        count,
        tail,
        dtype,
        lambda position: array.require_shape(position, form, tail, first=1)[0],
        lambda position, shape: array.read(position, form, shape, dtype),
    )


# Accumulators


def _new_accumulator(forward: TensorArray, lead: Shape, name: str) -> ArrayHandle:
    source = forward.array
    fields = {
        field: source[field]
        for field in (TensorArrayField.IDENTICAL, TensorArrayField.SAMPLE, TensorArrayField.PIECES)
    }
    fields |= {TensorArrayField.CLEARS: 1, TensorArrayField.ACCUMULATES: 1}
    accumulator = _new(forward.b, forward.size(), fields, name)
    elements.declare_dtype(accumulator, source)
    forward.declared.after(lead).store(accumulator)
    for form in source.forms():
        elements.reserve_like(source, accumulator, form, lead)
    return accumulator


def _accumulator(b: Lowering, handle: Tensor, source: str, lead: Shape = ()) -> Tensor:
    """Find or make the accumulator of an array for `source`, and stop the array from growing.

    The array may be closed, since no edge puts a forward pass's Close after its gradient.
    """
    forward, key = TensorArray(b, handle, may_be_closed=True), ("accumulator", handle.value, source)
    if (found := b.recall(key)) is not None:
        return Tensor(b, found)
    array, number, name = forward.array, b.facts.number(source), str(forward.array.site)
    array[TensorArrayField.GROWS] = 0
    b.when(
        dims.iszero(array.raw_field(TensorArrayField.SOURCES)),
        lambda: array.link(
            TensorArrayField.SOURCES,
            ArrayHandle.new(b, HandleKind.ACCUMULATORS, DType.resource, 0, name),
        ),
    )
    table = array.linked(TensorArrayField.SOURCES, Site(HandleKind.ACCUMULATORS, name))
    table.resize(dims.maximum(table.size(), number + 1))

    def make() -> None:
        table.write(number, _new_accumulator(forward, lead, f"{name}/{source}").handle, number)

    b.when(1 - table.entry(number, None).is_set, make)
    if (form := table.form_at(number, DType.resource, number)) is None:
        raise UnimplementedError("the elements of its accumulator have too many axes")
    accumulator = table.read(number, form, ())
    b.memos[-1][key] = accumulator.value
    return accumulator


@op("TensorArrayGrad", "handle: string, flow_in: float32 -> grad_handle: ref string", stateful=True)
@op("TensorArrayGradV2", "handle: string, flow_in: float32 -> grad_handle: string", stateful=True)
def accumulator_without_flow(b: Lowering, handle: Tensor, flow: Tensor, *, source: str) -> Tensor:
    return _accumulator(b, handle, source)


@op(
    "TensorArrayGradV3",
    "handle: resource, flow_in: float32 -> grad_handle: resource, flow_out: float32",
    stateful=True,
)
def accumulator(b: Lowering, handle: Tensor, flow: Tensor, *, source: str) -> tuple[Tensor, Tensor]:
    return _accumulator(b, handle, source), flow


@op(
    "TensorArrayGradWithShape",
    "handle: resource, flow_in: float32, shape_to_prepend: int32"
    " -> grad_handle: resource, flow_out: float32",
    stateful=True,
)
def accumulator_with_shape(
    b: Lowering, handle: Tensor, flow: Tensor, lead: Tensor, *, source: str
) -> tuple[Tensor, Tensor]:
    b.require_rank(lead, 1, "shape_to_prepend")
    sizes = tuple(as_axis(b, size) for size in b.sizes(lead))
    return _accumulator(b, handle, source, sizes), flow
