"""The pure primitives, each with its type rule and its NumPy meaning.

Every TensorFlow op is built from these. They never fail and never broadcast: checks are separate
ops (see `control`), and broadcasting is a view. An index expression speaks of the position along
axis k as `ik`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ...protos.dtypes import Array, DType
from ..ir import Dim, Operation, Shape, Type, dims, tensor
from ..ir.definitions import define, expect
from ..ir.types import Elided
from . import elementwise
from .elementwise import FUNCTIONS


@dataclass(frozen=True)
class Primitive:
    """Both functions take the operands (types or arrays), then the attributes by keyword.

    A primitive that `moves` data without looking at it also works on symbolic integers.
    """

    infer: Callable[..., Type]
    evaluate: Callable[..., Any]
    moves: bool = False


PRIMITIVES: dict[str, Primitive] = {}
ELEMENTWISE = tuple(f"prim.{name}" for name in elementwise.NAMES)


def _check(op: Operation) -> None:
    inferred = PRIMITIVES[op.name].infer(*(value.type for value in op.operands), **op.attrs)
    expect(op.result.type == inferred, f"its type should be {inferred}")


def _primitive(
    name: str, evaluate: Callable[..., Any], moves: bool = False
) -> Callable[[Callable[..., Type]], Callable[..., Type]]:
    def register(infer: Callable[..., Type]) -> Callable[..., Type]:
        PRIMITIVES[f"prim.{name}"] = Primitive(infer, evaluate, moves)
        define(f"prim.{name}", check=_check)
        return infer

    return register


def _positions(expressions: Sequence[Dim], shape: Sequence[Dim]) -> tuple[Array, ...]:
    """Evaluate index expressions at every position of `shape`."""
    sizes = dims.static(shape)
    axes = {f"i{k}": grid for k, grid in enumerate(np.indices(sizes, np.int64, sparse=True))}
    return tuple(np.broadcast_to(dims.evaluate(each, axes), sizes) for each in expressions)


def _without(shape: Shape, axes: Sequence[int]) -> Shape:
    expect(all(0 <= axis < len(shape) for axis in axes), f"bad axes {axes}")
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


# Sources


@_primitive("constant", lambda value: value)
def _constant(*, value: Array | Elided) -> Type:
    return value.type if isinstance(value, Elided) else tensor(DType.of(value.dtype), value.shape)


@_primitive("dims", lambda values, shape, dtype: np.array(values, object).reshape(shape))
def _dims(*, values: tuple[Dim, ...], shape: Shape, dtype: DType) -> Type:
    """A small tensor of symbolic integers or conditions, in row-major order."""
    expect(len(values) == dims.product(shape), "the values do not fill the shape")
    return tensor(dtype, shape)


@_primitive("index", lambda value, shape, dtype: _positions([value], shape)[0])
def _index(*, value: Dim, shape: Shape, dtype: DType) -> Type:
    """Each element is `value` at its position."""
    return tensor(dtype, shape)


# Layout


@_primitive("reshape", lambda x, shape: x.reshape(shape), moves=True)
def _reshape(x: Type, *, shape: Shape) -> Type:
    """The same elements under a shape that holds as many at run time."""
    static = dims.is_static((*x.shape, *shape))
    expect(not static or x.size == dims.product(shape), "the number of elements changes")
    return x.with_shape(shape)


def _view_array(x: Array, shape: tuple[int, ...], index: tuple[Dim, ...]) -> Any:
    if 0 in shape or not x.size:
        return np.zeros(shape, x.dtype)
    steps = [[dims.coefficient(at, f"i{k}") for at in index] for k in range(len(shape))]
    ranges = [dims.bounds(at, {f"i{k}": n for k, n in enumerate(shape)}) for at in index]
    inside = all(low >= 0 and high < n for (low, high), n in zip(ranges, x.shape, strict=True))
    strided = inside and all(isinstance(step, int) for row in steps for step in row)
    if x.dtype.kind == "O" or not strided:  # strides would read whatever lies outside `x`
        at = [np.clip(k, 0, n - 1) for k, n in zip(_positions(index, shape), x.shape, strict=True)]
        return x[tuple(at)] if index else np.broadcast_to(x, shape)
    origin = dict.fromkeys(dims.symbols(*index), 0)
    starts: Any = (*(slice(dims.evaluate(at, origin), None) for at in index), ...)
    corner = x[starts]
    strides = [int(np.dot(np.array(row), x.strides)) for row in steps]
    return np.lib.stride_tricks.as_strided(corner, shape, strides, writeable=False)


@_primitive("view", _view_array, moves=True)
def _view(x: Type, *, shape: Shape, index: tuple[Dim, ...]) -> Type:
    """Each element is `x[index]`: a transpose, slice, broadcast, reversal or sliding window."""
    expect(len(index) == len(x.shape), "it needs one index for each axis of its operand")
    return x.with_shape(shape)


def _pad_array(x: Array, fill: Array, low: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    result = np.full(shape, fill[()], x.dtype)
    source, target = [], []
    for before, old, new in zip(low, x.shape, shape, strict=True):
        start = max(before, 0)
        stop = max(min(before + old, new), start)
        source.append(slice(start - before, stop - before))
        target.append(slice(start, stop))
    result[tuple(target)] = x[tuple(source)]
    return result


@_primitive("pad", _pad_array)
def _pad(x: Type, fill: Type, *, low: Shape, shape: Shape) -> Type:
    """Each element is `x[i - low]` where there is one, else the scalar `fill`."""
    expect(len(low) == len(shape) == len(x.shape), "the ranks differ")
    expect(fill.dtype is x.dtype and not fill.shape, "the fill must be a scalar of the same dtype")
    return x.with_shape(shape)


@_primitive("concat", lambda *xs, axis: np.concatenate(xs, axis), moves=True)
def _concat(*xs: Type, axis: int) -> Type:
    first = xs[0].shape
    expect(len({(x.dtype, _without(x.shape, [axis])) for x in xs}) == 1, "the operands differ")
    length = dims.total(x.shape[axis] for x in xs)
    return xs[0].with_shape((*first[:axis], length, *first[axis + 1 :]))


def _gather_array(x: Array, indices: Array, axis: int) -> Any:
    if x.shape[axis] == 0:
        return np.zeros((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), x.dtype)
    return np.take(x, indices.astype(np.int64), axis, mode="clip")


@_primitive("gather", _gather_array, moves=True)
def _gather(x: Type, indices: Type, *, axis: int) -> Type:
    """Slices along `axis`. Indices are clamped; an empty axis gives zeros."""
    expect(indices.dtype.kind in "iu", "the indices must be integers")
    return x.with_shape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


# Writes into a copy of the first operand, in row-major order of the values.
# `combine` is "set", or the elementwise function of the old element and the new.


def _write_array(base: Array, at: tuple[Array, ...], values: Array, combine: str) -> Array:
    result = base.copy()
    if combine == "set":
        result[at] = values
    elif isinstance(function := FUNCTIONS[combine].numpy, np.ufunc) and at:
        function.at(result, at, values)
    else:
        for position in np.ndindex(at[0].shape if at else values.shape):
            where = tuple(axis[position] for axis in at)
            result[where] = function(np.asarray(result[where]), np.asarray(values[position]))
    return result


def _update_array(base: Array, values: Array, index: tuple[Dim, ...], combine: str) -> Array:
    return _write_array(base, _positions(index, values.shape), values, combine)


@_primitive("update", _update_array)
def _update(base: Type, values: Type, *, index: tuple[Dim, ...], combine: str) -> Type:
    """Writes each of `values` to `base[index]`: the reverse of a view."""
    expect(len(index) == len(base.shape) and base.dtype is values.dtype, "the operands differ")
    return base


def _scatter_array(base: Array, indices: Array, rows: Array, combine: str) -> Array:
    inside = (indices >= 0) & (indices < len(base))
    return _write_array(base, (indices[inside],), rows[inside], combine)


@_primitive("scatter", _scatter_array)
def _scatter(base: Type, indices: Type, rows: Type, *, combine: str) -> Type:
    """Writes `rows[k]` to `base[indices[k]]`, skipping indices that are out of range."""
    expect(len(indices.shape) == 1 and indices.dtype.kind in "iu", "it needs a vector of indices")
    expect(rows == base.with_shape(indices.shape + base.shape[1:]), "the rows do not fit")
    return base


# Reductions. `combine` is add, mul, max, min, and or or.


def _ufunc(combine: str) -> Any:
    return FUNCTIONS[combine].numpy


def _reduce_array(x: Array, axes: tuple[int, ...], combine: str) -> Any:
    start = elementwise.identity(combine, DType.of(x.dtype))
    wide = np.float64 if x.dtype.kind == "f" else x.dtype
    return _ufunc(combine).reduce(x, axes, wide, initial=start[()])


@_primitive("reduce", _reduce_array)
def _reduce(x: Type, *, axes: tuple[int, ...], combine: str) -> Type:
    return tensor(elementwise.result_dtype(combine, [x.dtype] * 2), _without(x.shape, axes))


def _locate_array(x: Array, axis: int, combine: str) -> Any:
    worst = elementwise.identity(combine, DType.of(x.dtype))
    if x.shape[axis] == 0:
        return np.zeros(np.delete(x.shape, axis), np.int64)
    return (np.argmax if combine == "max" else np.argmin)(np.where(x == x, x, worst), axis)


@_primitive("locate", _locate_array)
def _locate(x: Type, *, axis: int, combine: str) -> Type:
    """The first position of the max or min along `axis`. NaN never wins."""
    elementwise.result_dtype(combine, [x.dtype] * 2)
    return tensor(DType.int64, _without(x.shape, [axis]))


@_primitive("scan", lambda x, axis, combine: _ufunc(combine).accumulate(x, axis, x.dtype))
def _scan(x: Type, *, axis: int, combine: str) -> Type:
    """The running reduction along `axis`, each element included."""
    elementwise.result_dtype(combine, [x.dtype] * 2)
    return x


@_primitive("argsort", lambda keys: np.argsort(keys, axis=-1, kind="stable"))
def _argsort(keys: Type) -> Type:
    """The positions that sort int64 keys along the last axis; equal keys keep their order."""
    expect(keys.dtype is DType.int64 and bool(keys.shape), "the keys must be int64, with an axis")
    return keys


def _contract_array(
    a: Array, b: Array, batch: int, depth: int, columns: int | None = None, **_: Any
) -> Any:
    if columns is not None:
        b = np.moveaxis(b, batch, -2)
        b = b.reshape(*b.shape[:-2], b.shape[-2] * b.shape[-1])[..., :columns]
    lead, rows = a.shape[:batch], a.shape[batch : a.ndim - depth]
    m, k = dims.product(rows), dims.product(a.shape[a.ndim - depth :])
    flat = a.reshape(dims.static((*lead, m, k))) @ b.reshape(dims.static((*lead, k, b.shape[-1])))
    return flat.reshape(*lead, *rows, b.shape[-1])


@_primitive("contract", _contract_array)
def _contract(
    a: Type, b: Type, *, batch: int, depth: int, columns: Dim | None = None, **_: Any
) -> Type:
    """A matrix product: [batch..., rows..., depth...] by [batch..., depth..., columns].

    `batch` and `depth` count axes. With `columns`, the right operand is packed into panels of
    equal width, as [batch..., panels, depth..., width]; `height` is then that of the register
    tile, and `in_place` says that the panels are a view to be read through its strides. The left
    operand is read through its strides too, unless `copy_left` asks for it in row-major order.
    """
    elementwise.result_dtype("mul", [a.dtype, b.dtype])
    kept = len(a.shape) - depth
    expect(depth > 0 and kept >= batch, "the left operand has too few axes")
    expect(a.shape[:batch] == b.shape[:batch], "the batch sizes differ")
    expect(a.shape[kept:] == b.shape[batch + (columns is not None) : -1], "the depths differ")
    return a.with_shape((*a.shape[:kept], b.shape[-1] if columns is None else columns))


def _transform_array(x: Array, matrix: Array, image: tuple[int, int] | None = None) -> Any:
    tiles = np.einsum("ai,bj,nyxijc->nyxabc", matrix, matrix, x, optimize=True)
    if image is None:
        return tiles
    n, rows, columns, size, _, channels = tiles.shape
    laid = tiles.swapaxes(2, 3).reshape(n, rows * size, columns * size, channels)
    return laid[:, : image[0], : image[1]]


@_primitive("transform", _transform_array)
def _transform(x: Type, *, matrix: Array | Elided, image: Shape | None = None) -> Type:
    """Applies a small matrix along both axes of each tile of [n, rows, columns, k, k, channels].

    With `image`, the new tiles are laid side by side and cut to that height and width.
    """
    size, span = _constant(value=matrix).shape
    expect(len(x.shape) == 6 and x.shape[3:5] == (span, span), "the tiles do not fit the matrix")
    return x.with_shape((x.shape[0], *(image or (*x.shape[1:3], size, size)), x.shape[5]))


# Elementwise functions


def _elementwise(name: str, *xs: Type, dtype: DType | None = None) -> Type:
    expect(all(x.shape == xs[0].shape for x in xs), "the shapes differ")
    result = elementwise.result_dtype(name, [x.dtype for x in xs], dtype)
    return tensor(result, xs[0].shape, xs[-1].site if name == "select" else "")


_MEANINGS: Mapping[str, Callable[..., Any]] = {
    **{name: function.numpy for name, function in FUNCTIONS.items()},
    "cast": elementwise.cast,
    "bitcast": lambda x, dtype: x.view(dtype.numpy),
}
for _name, _meaning in _MEANINGS.items():
    _primitive(_name, _meaning)(partial(_elementwise, _name))
