"""What is known of values at compile time: constants, and small tensors of symbolic integers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ...protos.dtypes import Array, DType
from ..dialects import prim
from ..dialects.elementwise import FUNCTIONS, Name
from ..dialects.primitive import Primitive
from ..ir import Dim, Expr, Type, Value, dims

SYMBOLIC_DTYPES = (DType.int32, DType.int64, DType.bool)
MAX_SYMBOLIC = 64  # elements; enough for shapes, paddings and the like
MAX_EXPRESSION = 400  # characters; along a chain of ops, one may double with each step

_LOGIC: Mapping[Name, Callable[..., Dim]] = {
    "and": lambda a, b: a * b,
    "or": dims.either,
    "not": lambda a: 1 - a,
}


def known(value: Value) -> Array | None:
    """The contents of `value`, if known. Symbolic integers come as an array of Dim objects.

    A view of a constant is known too, and costs no memory however far it is broadcast.
    """
    match op := value.op:
        case prim.Constant():
            return op.value if isinstance(op.value, np.ndarray) else None
        case prim.Dims():
            return np.asarray(op.evaluate())
        case prim.Conversion(function="bitcast") if value.dtype.kind == "q":
            return known(op.operands[0]) if op.operands[0].made_by(prim.Constant) else None
        case prim.View() if op.operands[0].made_by(prim.Constant):
            return fold(op, op.operands, value.type)
    return None


def constant(value: Value) -> Array | None:
    """Like `known`, for plain numbers only."""
    found = known(value)
    return None if found is None or found.dtype.kind == "O" else found


def splat(value: Value) -> Any:
    """The one number that fills `value`, whatever its shape, or None."""
    while op := value.made_by(prim.Layout):
        value = op.operands[0]
    found = constant(value)
    return found.flat[0] if found is not None and found.size == 1 else None


def is_whole(array: Array) -> bool:
    """Whether all its elements are whole numbers. Most weights show at once that they are not."""
    return all(bool(np.all(part == np.floor(part))) for part in (array.flat[:64], array))


def stored_size(array: Array) -> int:
    """How many elements `array` has, not counting broadcast copies."""
    return int(np.prod([n for n, step in zip(array.shape, array.strides, strict=True) if step]))


def _mentions_sizes(attribute: Any) -> bool:
    if isinstance(attribute, tuple):
        return any(map(_mentions_sizes, attribute))
    return isinstance(attribute, Expr) and not dims.is_positional(attribute)


def fold(op: Primitive, operands: Sequence[Value], type: Type) -> Array | None:
    """The result of a primitive, if its operands are known."""
    if not dims.is_static(type.shape) or any(map(_mentions_sizes, op.attrs.values())):
        return None
    if type.dtype is DType.bfloat16 or (type.dtype.kind == "O" and not op.moves):
        return None
    if type.dtype.kind == "q":  # no constant has such a dtype
        return None
    arrays = []
    for operand in operands:
        if (found := known(operand)) is None:
            return None
        arrays.append(found)
    if any(
        y.dtype.kind == "O" and x.dtype.kind != "O" for x, y in zip(operands, arrays, strict=True)
    ):
        found = _fold_symbolic(op, arrays, type, operands[0].dtype)
        return found if found is None or all(_is_tame(x, type.dtype) for x in found.flat) else None
    with np.errstate(all="ignore"), suppress(MemoryError):  # NumPy may spell a broadcast out
        result = np.asarray(op.evaluate(*arrays))
        return result.astype(type.dtype.numpy, copy=False)
    return None


def _is_tame(dim: Dim, dtype: DType) -> bool:
    """Symbolic integers never wrap, so those that may, such as a hash, are left to the run."""
    largest = abs(dim) if isinstance(dim, int) else max(dims.estimate(dim), dims.estimate(-dim))
    return largest < 2 ** (8 * dtype.itemsize - 1) and len(str(dim)) <= MAX_EXPRESSION


def _fold_symbolic(op: Primitive, arrays: list[Array], type: Type, source: DType) -> Array | None:
    if type.dtype not in SYMBOLIC_DTYPES or dims.estimate(type.size) > MAX_SYMBOLIC:
        return None
    if source not in SYMBOLIC_DTYPES or (
        isinstance(op, prim.Gather) and arrays[1].dtype.kind == "O"
    ):
        return None
    arrays = [a if a.dtype.kind == "O" else a.astype(np.int64).astype(object) for a in arrays]
    if op.moves:
        return np.asarray(op.evaluate(*arrays), object)
    if not isinstance(op, prim.Elementwise | prim.Reduce):
        return None
    name = op.combine if isinstance(op, prim.Reduce) else op.function
    if name == "cast":
        return _each(lambda a: 1 - dims.iszero(a) if type.dtype is DType.bool else a, arrays)
    if name in ("div", "rem"):
        a, b = arrays
        if not all(dims.is_nonneg(each) for each in [*a.flat, *(y - 1 for y in b.flat)]):
            return None
        return _each(dims.div if name == "div" else lambda x, y: x % y, arrays)
    function = _LOGIC.get(name) if source is DType.bool else None
    function = function or (FUNCTIONS[name].symbolic if name in FUNCTIONS else None)
    if function is None:
        return None
    if isinstance(op, prim.Reduce):
        result = arrays[0]
        for axis in reversed(op.axes):
            result = np.asarray(np.frompyfunc(function, 2, 1).reduce(result, axis), object)
        return result
    return _each(function, arrays)


def _each(function: Callable[..., Dim], arrays: Sequence[Array]) -> Array:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)
