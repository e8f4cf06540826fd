"""The builder that op rules get: primitives, and the state that they can reach."""

from __future__ import annotations

from typing import Any, TypeVar

from ...protos.dtypes import DType
from ...protos.errors import InvalidArgumentError, UnimplementedError
from ...protos.values import PartialShape
from ..dialects import calls, control, state
from ..ir import Block, Dim, dims
from .assumptions import Assumptions
from .builder import MAX_RANK
from .facts import Facts
from .flow import FlowBuilder
from .tensor import Tensor
from .variables import Stored, VariableTracker

T = TypeVar("T")
STREAM_SHAPE = PartialShape((3,))


class Lowering(FlowBuilder):
    def __init__(
        self, block: Block, assumptions: Assumptions, facts: Facts, stored: Stored
    ) -> None:
        super().__init__(block, assumptions, facts)
        self.variables = VariableTracker(self, stored)
        self.streams: dict[str, tuple[int, int]] = {}  # the seeds of each random stream's variable
        self.declared_rank: int | None = None  # what an EnsureShape says of this node's result
        self.tables: dict[str, Any] = {}  # what their ops declare, by their variables

    def declared(self, handle: Tensor, kind: type[T], what: str) -> T:
        """What `tables` has for a handle."""
        found = self.tables.get(handle.type.site.name if handle.type.site else "")
        if not isinstance(found, kind):
            raise InvalidArgumentError(f"expected {what}")
        return found

    def speculate(self, condition: Dim, what: str) -> bool:
        """An answer to a question on data that decides a rank, with a check that it is right.

        Where the check fails, a session deoptimises to code for the other answer.
        """
        if (holds := self.decide(condition)) is not None:
            return holds
        key = f"{self.loc}: {what}"
        answer = key not in self.assumptions.negated
        check = control.Check(
            condition=condition if answer else 1 - condition,
            error=UnimplementedError.__name__,
            message=f"a rank depends on {what}, and only the other rank is compiled here",
        )
        earlier = (op for block in self._open for op in block.walk())
        if not any(isinstance(op, state.Change) or calls.prints(op) for op in earlier):
            check.speculation = key
        self.op(check)
        return answer

    def speculate_rank(self, rank: Dim, what: str, likeliest: int) -> int:
        for each in sorted(range(MAX_RANK + 1), key=lambda n: n != likeliest):
            if self.speculate(dims.eq(rank, each), f"whether {what} has rank {each}"):
                return each
        raise UnimplementedError(f"{what} has more than {MAX_RANK} axes")

    def stream(self, step: Tensor, seed: int, seed2: int) -> Tensor:
        """This node's Philox key and the two halves of its counter, which then moves by `step`."""
        name = f"{self.loc} (random stream)"
        self.streams[name] = seed, seed2
        self.variables.expected[name] = STREAM_SHAPE
        handle = self.variables.handle(name, DType.uint64)
        state = self.variables.read(handle)
        key, low, high = (state.at(i) for i in range(3))
        moved = low + step.cast(DType.uint64)
        carried = high + (moved < low).cast(DType.uint64)
        self.variables.assign(handle, self.stack([key, moved, carried]))
        return state
