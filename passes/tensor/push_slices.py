"""Computes only the elements that a slice keeps, by moving the slice ahead of the work.

Before a strided 1x1 convolution, as between the stages of a ResNet, three results in four are never
read. The same goes for all but the first token of a classifier's last layer.
"""

from __future__ import annotations

from ...compiler.analysis import layout
from ...compiler.builders.builder import Builder
from ...compiler.dialects import prim
from ...compiler.ir import Func, Operation, dims
from ...compiler.ir.rewriter import Replacement, Rules
from ...compiler.targets import Tuning
from ..context import PassContext
from .simplify import RULES as SIMPLIFY

RULES = Rules(SIMPLIFY)  # which compose each moved slice with the view that it meets


def push_slices(func: Func, context: PassContext) -> None:
    RULES.apply(func, context)


def _sliced(view: prim.View, tuning: Tuning) -> Operation | None:
    """What computes the operand of `view`, if at least half of that is for nothing."""
    [x], index = view.operands, view.index
    kept, size = dims.estimate(view.result.type.size), dims.estimate(x.type.size)
    if len(x.users) != 1 or 2 * kept > size or size - kept < tuning.min_sliced_off:
        return None
    is_plain = layout.is_affine(index) and not any(map(dims.is_unbounded, index))
    return x.op if is_plain and x.block is view.block else None


@RULES.on(prim.View)
def _slice_of_function(op: prim.View, context: PassContext) -> Replacement:
    """slice(f(x, y)) is f(slice(x), slice(y))."""
    inner = _sliced(op, context.tuning)
    if not isinstance(inner, prim.Elementwise):
        return None
    b = Builder.before(op)
    b.loc = inner.loc
    views = {x: b.wrap([x])[0].view(op.result.shape, op.index) for x in inner.operands}
    return [b.prim(inner.twin(), *(views[x] for x in inner.operands)).value]


@RULES.on(prim.View)
def _slice_of_rows(op: prim.View, context: PassContext) -> Replacement:
    """Some rows of a product are the product of those rows."""
    inner, shape = _sliced(op, context.tuning), op.result.shape
    if not isinstance(inner, prim.Contract) or inner.batch or not shape:
        return None
    *rows, column = op.index
    last = dims.index(len(shape) - 1)
    is_whole = column == last and shape[-1] == inner.result.shape[-1]
    if not is_whole or last.text in dims.symbols(*rows):
        return None
    b, depth = Builder.before(op), inner.depth
    b.loc = inner.loc
    a, weights = b.wrap(inner.operands)
    summed = dims.indices(len(shape) - 1 + depth)[-depth:]
    kept = a.view((*shape[:-1], *a.shape[-depth:]), (*rows, *summed))
    return [kept.contract(weights, 0, depth).value]
