"""What all primitives have in common: a type rule, a NumPy meaning and a fusion class.

Every TensorFlow op is built from primitives. They never broadcast, which takes a view, and never
fail: checks are separate ops (see `control`), which the primitives after them may rely on. An index
expression speaks of the position along axis k as `ik`.
"""

from __future__ import annotations

import itertools
from enum import Enum, auto
from typing import Any, ClassVar

from ...protos.dtypes import Array
from ..ir import Dim, Operation, Stage, Trait, Type, Value, dims
from ..ir.definitions import MANY, expect
from .control import Yielding, expect_flow

UNFUSED = Stage.TENSOR | Stage.PACKED

# An allocation is taken not to fail if it has at most MAX_SAFE_SIZE elements, or at most
# MAX_SAFE_GROWTH times those of a tensor that exists.
MAX_SAFE_SIZE = 1 << 24
MAX_SAFE_GROWTH = 64


class FusionClass(Enum):
    """How a primitive may share a kernel with those that read it."""

    FREE = auto()  # it only computes an index or a constant, so each reader gets a copy
    ELEMENTWISE = auto()
    GATHER = auto()  # one element at a time, from another position
    REDUCTION = auto()  # one element at a time, by a loop of its own
    DRIVER = auto()  # it has the kernel's loops, and elementwise readers become its epilogue
    ROOT = auto()  # it ends its kernel


class Access(Enum):
    """How a kernel can read an operand of a primitive."""

    SAME_POSITION = auto()
    ONCE = auto()  # at other positions, each element once
    SPREAD = auto()  # at other positions, each element as often as the sizes imply
    REPEATED = auto()  # each element many times
    STRIDED = auto()  # from memory, through the strides of a view
    STORED = auto()  # from memory, in row-major order


class Primitive(Operation, operands=1, results=1, stages=UNFUSED | Stage.FUSED):
    fusion_class: ClassVar[FusionClass] = FusionClass.ROOT
    moves: ClassVar[bool] = False  # whether it only moves elements, and so takes any dtype
    in_place: ClassVar[bool] = False  # whether its result starts as a copy of its first operand

    def infer(self, *operands: Type) -> Type:
        """The type of the result. Raises ValueError."""
        raise NotImplementedError

    def evaluate(self, *operands: Array) -> Any:
        """The result, for an op whose attributes hold no sizes that are symbols."""
        raise NotImplementedError

    def access(self, number: int) -> Access:
        return Access.ONCE

    def is_alias(self) -> bool:
        """Whether the result can be had in memory without a kernel."""
        return False

    def stays_in_bounds(self) -> bool:
        """Whether the op is valid for all operands of its types, without any check."""
        return True

    def verify(self) -> None:
        expect(all(x.type.kind == "tensor" for x in self.operands), "it takes tensors")
        inferred = self.infer(*(x.type for x in self.operands))
        expect(self.result.type == inferred, f"its type should be {inferred}")
        expect(dims.axes_in(*inferred.shape) == [], "a size cannot depend on an index")
        expect(all(n >= 0 for n in inferred.shape if isinstance(n, int)), "a size is negative")

    def legal_stages(self) -> Stage:
        if isinstance(self.block.parent, Primitive):
            return self.stages
        if isinstance(self.block.parent, Fusion):
            return self.stages & Stage.FUSED
        return Stage.TENSOR.to(Stage.SCHEDULED) if self.is_alias() else self.stages & UNFUSED

    def is_speculatable(self) -> bool:
        known = {size for x in self.operands for size in x.shape}
        return (
            all(size in known or dims.is_nonneg(size) for size in self.result.shape)
            and self.stays_in_bounds()
            and fits_beside(self.result.type.size, [x.type.size for x in self.operands])
        )


def fits_beside(size: Dim, others: list[Dim]) -> bool:
    """Whether `size` elements can be allocated wherever tensors of the `others` sizes exist."""
    if size in others:
        return True
    names = sorted(dims.symbols(size, *others))
    if len(names) > 4 or not dims.symbols(size) <= dims.symbols(*others):
        return False
    for corner in itertools.product((2, MAX_SAFE_SIZE), repeat=len(names)):
        values = dict(zip(names, corner, strict=True))
        wanted, *found = dims.static(dims.substitute(x, values) for x in (size, *others))
        if wanted > max(MAX_SAFE_SIZE, MAX_SAFE_GROWTH * max(found, default=0)):
            return False
    return True


class Fusion(
    Yielding,
    name="prim.fusion",
    operands=MANY,
    results=1,
    traits=Trait.ISOLATED,
    stages=Stage.FUSED,
):
    """`prim.fusion(operands) ({ ^bb0(operands): ... prim.yield(x) })` becomes one kernel."""

    stored: str = ""  # tells people why it ends where it does

    @property
    def root(self) -> Value:
        return self.body.terminator.operands[0]

    def verify(self) -> None:
        super().verify()
        expect_flow(self.operands, self.body.args)
        inner = [op for op in self.body if op is not self.body.last]
        expect(all(isinstance(op, Primitive) for op in inner), "it holds primitives alone")
        expect(self.root.op is not None, "it computes nothing")
