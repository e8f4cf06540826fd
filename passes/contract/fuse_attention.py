"""Finds softmax(f(q @ k)) @ v, where f is elementwise, and makes it one primitive.

The search follows one element of the probabilities back to the first product. It carries that
element's position through every reshape and view, so the graph may order and group the axes in any
way. All that it passes must have no other use, as the backward pass of training has.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ...compiler.analysis import folding, layout
from ...compiler.builders.builder import Builder
from ...compiler.builders.tensor import Tensor
from ...compiler.dialects import control, prim
from ...compiler.dialects.attention import Attention
from ...compiler.dialects.elementwise import Name
from ...compiler.ir import Block, Dim, Func, Operation, Shape, Value, dims, tensor
from ...compiler.ir.core import Op
from ...compiler.ir.rewriter import Replacement, Rules
from ...compiler.targets import Precision
from ...protos.dtypes import DType
from ..context import PassContext
from ..kernels.attention import query_vectors

RULES = Rules[PassContext]()


def fuse_attention(func: Func, context: PassContext) -> None:
    if context.precision is not Precision.STRICT:  # the division moves past the second product
        RULES.apply(func, context)


class _Mismatch(Exception):
    pass


@dataclass(frozen=True)
class _Element:
    """One of `value`, which is no reshape or view. Its position is in terms of the scores' axes."""

    value: Value
    position: Shape


class _Match:
    """The scores have `shape`: batch axes, queries and keys."""

    def __init__(self, shape: Shape, block: Block) -> None:
        self.shape, self._block, self._extents = shape, block, dims.by_index(shape)
        self.passed: set[Operation] = set()
        self.here = dims.identity_index(shape)

    def source(self, value: Value, position: Sequence[Dim]) -> _Element:
        while op := value.made_by(prim.Layout):
            position, value = layout.source_position(op, position, self._extents), op.operands[0]
        return _Element(value, tuple(position))

    def take(self, x: _Element, *kinds: type[Op]) -> Op:
        op = x.value.made_by(*kinds)
        if op is None or op.parent is not self._block:
            raise _Mismatch
        self.passed.add(op)
        return op

    def operands(self, x: _Element, name: Name) -> list[_Element]:
        op = self.take(x, prim.ELEMENTWISE[name])
        return [self.source(each, x.position) for each in op.operands]

    def reduced(self, x: _Element, combine: str) -> _Element:
        """What `x` is a reduction of, along the keys."""
        op = self.take(x, prim.Reduce)
        axis, *others = op.axes
        if op.combine != combine or others or op.operands[0].shape[axis] != self.shape[-1]:
            raise _Mismatch
        if self.here[-1] == 0 or str(self.here[-1]) in dims.symbols(*x.position):
            raise _Mismatch
        return self.source(op.operands[0], [*x.position[:axis], self.here[-1], *x.position[axis:]])

    def softmax(self, x: _Element) -> _Element:
        """What `x` is the softmax of."""
        if x.value.made_by(prim.ELEMENTWISE["div"]):
            powers, total = self.operands(x, "div")
        else:
            powers, inverse = sorted(self.operands(x, "mul"), key=_is_quotient)
            one, total = self.operands(inverse, "div")
            if folding.splat(one.value) != 1:
                raise _Mismatch
        [shifted] = self.operands(powers, "exp")
        scores, largest = self.operands(shifted, "sub")
        if self.reduced(total, "add") != powers or self.reduced(largest, "max") != scores:
            raise _Mismatch
        return scores

    def chain(self, x: _Element, most: int) -> list[_Element]:
        """The elements from a product to `x`, in order, or none if it is made from no product."""
        op = x.value.op
        if op is None or op.parent is not self._block or most < 0:
            return []
        if not dims.symbols(*self.here) <= dims.symbols(*x.position):
            return []
        if isinstance(op, prim.Contract):
            return [x]
        if not isinstance(op, prim.Elementwise) or isinstance(op, prim.Conversion):
            return []
        found: list[_Element] = []
        for each in op.operands:
            if (source := self.source(each, x.position)) not in found:
                more = self.chain(source, most - 1 - len(found))
                found += (
                    [y for y in more if y not in found]
                    if not found or more[:1] == found[:1]
                    else []
                )
        return [*found, x] if found else []

    def is_private(self, last: Operation) -> bool:
        """Whether only `last` needs all that has been passed."""
        pending = [user for op in self.passed for user in op.result.users]
        while pending:
            if (user := pending.pop()) not in self.passed and user is not last:
                if not isinstance(user, prim.Layout):
                    return False
                pending += user.result.users
        return True


def _is_quotient(x: _Element) -> bool:
    return x.value.made_by(prim.ELEMENTWISE["div"]) is not None


@RULES.on(prim.Contract)
def _attention(op: prim.Contract, context: PassContext) -> Replacement:
    if op.depth != 1 or op.result.dtype is not DType.float32:
        return None
    for on_the_left in (True, False):
        try:
            return [_fused(op, on_the_left, context).value]
        except _Mismatch:
            pass
    return None


def _fused(op: prim.Contract, on_the_left: bool, context: PassContext) -> Tensor:
    """The probabilities are the left operand, or else the right one, transposed."""
    (left, right), batch = op.operands, op.batch
    if len(left.shape) < batch + 2 or not (on_the_left or len(left.shape) == batch + 2):
        raise _Mismatch
    shape = left.shape if on_the_left else (*right.shape[:-2], right.shape[-1], right.shape[-2])
    match, tuning = _Match(shape, op.block), context.tuning
    *lead, query, key = match.here
    place = (left, match.here) if on_the_left else (right, (*lead, key, query))
    probabilities = match.source(*place)
    steps = match.chain(match.softmax(probabilities), tuning.max_score_ops)
    if not steps or (
        not dims.is_nonneg(shape[-2] - tuning.min_attention_queries) and isinstance(shape[-2], int)
    ):
        raise _Mismatch
    product = match.take(steps[0], prim.Contract)
    match.passed.update(x.value.op for x in steps if x.value.op)
    values = right if on_the_left else left
    depth, columns = product.operands[0].shape[-1], op.result.shape[-1 if on_the_left else -2]
    if product.depth != 1 or product.result.dtype is not DType.float32 or not match.is_private(op):
        raise _Mismatch
    if match.source(values, dims.identity_index(values.shape)).value.op in match.passed:
        raise _Mismatch
    if not (isinstance(depth, int) and isinstance(columns, int) and depth and columns):
        raise _Mismatch
    if not query_vectors(depth, columns, context.target):
        raise _Mismatch

    b = Builder.before(op)
    q, k = _queries_and_keys(b, product, steps[0].position, shape)
    *_, row, column = dims.indices(len(shape))
    index = [*lead[:batch], *([row, column] if on_the_left else [column, row])]
    v = Tensor(b, values).view((*shape[:-2], shape[-1], columns), index)
    terms, region = _region(b, match, steps, (probabilities.value.op or op).loc)
    made = Attention().build(regions=[region])
    operands = [q, k, v, *(_term(b, x, shape) for x in terms)]
    [result] = b.op(made, operands, [made.infer(*(x.type for x in operands))], [region])
    return result if on_the_left else result.move_axis(-1, -2)


def _queries_and_keys(b: Builder, op: prim.Contract, at: Shape, shape: Shape) -> list[Tensor]:
    """The operands of the first product, whose element `at` is wanted, with the depth last."""
    query, key = (dims.index(len(shape) - 2 + k).text for k in (0, 1))
    depth = dims.symbol(f"i{len(shape)}")
    sides = [
        (op.operands[0], [*at[:-1], depth]),
        (op.operands[1], [*at[: op.batch], depth, at[-1]]),
    ]
    if key in dims.symbols(*sides[0][1]):
        sides.reverse()
    if key in dims.symbols(*sides[0][1]) or query in dims.symbols(*sides[1][1]):
        raise _Mismatch
    names, found = {key: dims.symbol(query), depth.text: dims.symbol(key)}, []
    outer, b.loc = b.loc, op.loc
    for (x, index), length in zip(sides, shape[-2:], strict=True):
        sizes = (*shape[:-2], length, op.operands[0].shape[-1])
        found.append(Tensor(b, x).view(sizes, [dims.substitute(at, names) for at in index]))
    b.loc = outer
    return found


def _region(
    b: Builder, match: _Match, steps: list[_Element], softmax: str
) -> tuple[list[_Element], Block]:
    """The terms, and the region that takes them. A constant divisor becomes a factor."""
    region, terms = Block([tensor(DType.float32, ())]), []
    values = {steps[0]: region.args[0]}
    for step in steps[1:]:
        op = step.value.op
        assert op is not None
        made, sources = op.twin(), [match.source(x, step.position) for x in op.operands]
        divisor = folding.splat(op.operands[1]) if _is_quotient(step) else None
        if divisor is not None and 1e-30 < abs(divisor) < 1e30:
            made = prim.ELEMENTWISE["mul"]()
            sources[1] = _Element(b.constant(1 / divisor, op.result.dtype).value, ())
        for source in sources:
            if source not in values:
                terms.append(source)
                values[source] = region.add_arg(tensor(source.value.dtype, ()))
        made.build([values[x] for x in sources], [tensor(op.result.dtype, ())], loc=op.loc)
        values[step] = region.append(made).result
    region.append(control.Yield().build([values[steps[-1]]], loc=softmax))
    return terms, region


def _term(b: Builder, x: _Element, shape: Shape) -> Tensor:
    """With keys ahead of queries, and no axis repeated. It is empty if the scores are."""
    varying, rank = dims.axes_in(*x.position), len(shape)
    is_scalar = x.value.type.size == 1
    sizes = [
        n if axis in varying else 1 if is_scalar else dims.minimum(n, 1)
        for axis, n in enumerate(shape)
    ]
    swap = dims.by_index([*dims.indices(rank - 2), dims.index(rank - 1), dims.index(rank - 2)])
    index = [dims.substitute(at, swap) for at in x.position]
    return Tensor(b, x.value).view((*sizes[:-2], sizes[-1], sizes[-2]), index)
