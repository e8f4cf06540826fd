"""The signatures of loops, branches and calls, which the frontend takes apart."""

from __future__ import annotations

from ...protos.dtypes import DType
from ...protos.values import PartialShape
from ..builders.builder import Builder
from ..builders.tensor import Tensor
from ..dialects import state
from ..ir import HandleKind, Site, tensor
from .registry import declare, op

declare("Switch", "data: T, pred: bool -> output_false: T, output_true: T")
declare("RefSwitch", "data: ref T, pred: bool -> output_false: ref T, output_true: ref T")
declare("_SwitchN", "data: T, output_index: int32 -> outputs: num_outs*T")
declare("Merge", "inputs: N*T -> output: T, value_index: int32")
declare("RefMerge", "inputs: ref N*T -> output: ref T, value_index: int32")
declare("Enter Exit NextIteration", "data: T -> output: T")
declare("RefEnter RefExit RefNextIteration", "data: ref T -> output: ref T")
declare("LoopCond", "input: bool -> output: bool")

declare("While StatelessWhile XlaWhile", "input: *T -> output: *T")
declare("If StatelessIf", "cond: Tcond, input: *Tin -> output: *Tout")
declare("XlaIf", "cond: Tcond, inputs: *Tin -> output: *Tout")
declare("Case StatelessCase", "branch_index: int32, input: *Tin -> output: *Tout")
declare("PartitionedCall StatefulPartitionedCall", "args: *Tin -> output: *Tout")
declare("BatchFunction", "in_tensors: *Tin, captured_tensors: *Tcaptured -> out_tensors: *Tout")
declare("SymbolicGradient", "input: *Tin -> output: *Tout")


class StandIn(Tensor):
    """A value that nothing looks at. As a branch's result, it takes the other side's shape."""

    __slots__ = ()

    @staticmethod
    def of(b: Builder, dtype: DType) -> StandIn:
        if not dtype.is_handle:
            return StandIn(b, b.constant(0, dtype).value)
        return StandIn(
            b,
            b.op(state.Handle(), [], [tensor(dtype, (), Site(HandleKind.TENSOR_ARRAY, ""))])[
                0
            ].value,
        )


@op("FakeParam", "-> output: dtype", exact=True)
def fake_param(b: Builder, *, dtype: DType, shape: PartialShape) -> Tensor:
    return StandIn.of(b, dtype)
