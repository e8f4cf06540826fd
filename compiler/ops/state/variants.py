"""ZerosLike and AddN on lists and Optionals, which gradients are made of."""

from __future__ import annotations

from functools import partial, reduce

from ....protos.dtypes import DType
from ....protos.errors import InvalidArgumentError, UnimplementedError
from ...builders.arrays import ArrayHandle, Form
from ...builders.builder import shape_text
from ...builders.lowering import Lowering
from ...builders.tensor import Tensor
from ...dialects import array
from ...ir import Dim, dims
from ..registry import VARIANT_RULES
from . import elements, optionals, tensor_lists
from .elements import Declared
from .tensor_lists import LIMIT, SPARSE

MAX_NESTING = 16  # of lists in lists; a loop that puts a list into itself has no end to it


def _open(b: Lowering, x: Tensor, depth: int) -> ArrayHandle:
    kind = x.type.handle_kind
    if kind is None or kind not in (tensor_lists.KIND, optionals.KIND):
        raise InvalidArgumentError("expected a TensorList or an Optional")
    if depth > MAX_NESTING:
        raise UnimplementedError(f"lists are nested more than {MAX_NESTING} deep")
    return ArrayHandle(b, x, kind)


def zeros_like(b: Lowering, x: Tensor, path: tuple[int, ...] = ()) -> Tensor:
    """Unset items stay unset. `path` has the lane of `x` at each level that holds it."""
    source, name = _open(b, x, len(path)), "/".join([b.loc, *map(str, path)])
    if source.kind == optionals.KIND:
        result = ArrayHandle.new(b, source.kind, DType.variant, source.size(), name)
    else:
        result = tensor_lists.new_list(b, source.size(), source, Declared.load(source), name)
        result[LIMIT], result[SPARSE] = -1, source[SPARSE]

    def nested(lane: int, position: Dim, item: Tensor) -> None:
        result.write(position, zeros_like(b, item, (*path, lane)), lane)

    for form in source.forms():
        if form.dtype is DType.variant:
            source.for_each(form, partial(nested, form.lane))
        elif not form.dtype.is_handle:
            elements.reserve_like(source, result, form)
    return result.handle


def _is_new(b: Lowering, x: Tensor) -> bool:
    """Whether `x` is made afresh each time that the present block runs."""
    value = x.value
    while own := value.made_by(array.Own):
        value = own.operands[0]
    return value.made_by(array.New) is not None and value.block is b.block


def _add_item(total: ArrayHandle, form: Form, depth: int, position: Dim, x: Tensor) -> None:
    b = total.b
    if x.dtype is DType.variant:
        if form not in total.forms():
            return total.write(position, x, form.lane)
        is_set = total.checked_entry(position, form).is_set

        def add() -> None:
            total.write(position, _add(b, total.take(position, form), x, depth + 1), form.lane)

        b.when(is_set, add)
        return b.when(1 - is_set, lambda: total.write(position, x, form.lane))
    total.expect(b.summarise(x).without_contents(), position, form.lane)
    entry = total.checked_entry(position, form)
    assert entry.shape is not None
    message = f"cannot add items of shapes {shape_text(x.shape)} and {shape_text(x.shape)}"
    same = dims.product(map(dims.eq, entry.shape, x.shape))
    elements.require_if(b, entry.is_set, same, message, *entry.shape, *x.shape)
    return total.write(position, total.read(position, form, x.shape) + x, form.lane)


def _add(b: Lowering, x: Tensor, y: Tensor, depth: int = 0) -> Tensor:
    """Each iteration of a loop adds a new list of one item to a long-lived one, which is kept."""
    x, y = sorted((x, y), key=partial(_is_new, b))
    total = _open(b, x, depth).own()
    other = ArrayHandle(b, y, total.kind)
    sizes = total.size(), other.size()
    b.require(dims.eq(*sizes), f"cannot add {total.kind}s of {{}} and {{}} items", *sizes)
    if total.kind == tensor_lists.KIND:
        elements.require_dtype(total, other)
        Declared.load(total).merge(b, Declared.load(other)).store(total)
    for form in other.forms():
        other.for_each(form, partial(_add_item, total, form, depth))
    return total.handle


def add_n(b: Lowering, xs: list[Tensor]) -> Tensor:
    return reduce(partial(_add, b), xs)


VARIANT_RULES.update(ZerosLike=zeros_like, AddN=add_n)
