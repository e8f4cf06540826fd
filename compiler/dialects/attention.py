"""Attention as one primitive, whose scores are never in memory all at once."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...protos.dtypes import Array, DType
from ..ir import Trait, Type, tensor
from ..ir.definitions import MANY, expect
from . import prim
from .control import Yield
from .primitive import Access, FusionClass, Primitive


class Attention(
    Primitive, name="prim.attention", operands=MANY[3:], regions=1, traits=Trait.ISOLATED
):
    """`prim.attention(q, k, v, terms...) ({ ^bb0(product, terms...): ... prim.yield(score) })`

    Gives softmax(scores) @ v, for q of [batch..., queries, depth], k of [batch..., keys, depth] and
    v of [batch..., keys, columns]. The region makes one score from one element of q @ kᵀ and one of
    each term, such as a mask. A term is [batch..., keys, queries], and repeats its first element
    along any axis where it has another size.
    """

    fusion_class = FusionClass.DRIVER

    def infer(self, *operands: Type) -> Type:
        q, k, v, *terms = operands
        expect(q.dtype is k.dtype is v.dtype is DType.float32, "it takes float32")
        expect(len({len(x.shape) for x in operands}) == 1 < len(q.shape), "the ranks differ")
        expect(q.shape[:-2] == k.shape[:-2] and k.shape[:-1] == v.shape[:-1], "the sizes differ")
        expect(q.shape[-1] == k.shape[-1], "the depths differ")
        expect(all(isinstance(x.shape[-1], int) for x in (q, v)), "depth and columns must be known")
        scalars = [tensor(x.dtype, ()) for x in (q, *terms)]
        expect([x.type for x in self.body.args] == scalars, "its region takes one element of each")
        *steps, end = self.body
        expect(all(isinstance(op, prim.Elementwise) for op in steps), "its region is elementwise")
        is_score = isinstance(end, Yield) and [x.type for x in end.operands] == scalars[:1]
        expect(is_score, "its region must yield one score")
        return q.with_shape((*q.shape[:-1], v.shape[-1]))

    def evaluate(self, *operands: Array) -> Any:
        q, k, v, *terms = operands
        arrays = np.broadcast_arrays(k @ q.swapaxes(-1, -2), *terms)
        values = dict(zip(self.body.args, arrays, strict=True))
        for op in self.body.find(prim.Elementwise):
            values[op.result] = op.evaluate(*(values[x] for x in op.operands))
        scores = values[self.body.terminator.operands[0]].swapaxes(-1, -2)
        powers = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
        return powers / powers.sum(-1, keepdims=True) @ v

    def access(self, number: int) -> Access:
        return Access.STRIDED if number < 3 else Access.STORED
