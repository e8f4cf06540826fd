"""What is known of a compiled function besides its code."""

from __future__ import annotations

from ctypes import Structure, c_int64
from dataclasses import astuple, dataclass, fields
from typing import Any

import numpy as np

from ...protos.dtypes import Array, DType
from ..dialects.weights import Weight


@dataclass(frozen=True)
class Fault:
    """An error that the code can end with. Each `{}` in `message` is one of the fault values.

    If a routine has raised an error, that is the class, and its message follows this one.
    """

    error: str
    message: str
    node: str = ""
    speculation: str = ""  # as in `prim.check`

    @property
    def prefix(self) -> str:
        """Names the node, unless the message does."""
        return f"node {self.node!r}: " * bool(
            self.node and f"node {self.node!r}" not in self.message
        )


MAX_CLOCKED_SIZES = 6
SKIPPED = "skip padding"  # starts the kind of a step that only counts rows


class Clock(Structure):
    """What timed code counts for one step."""

    _fields_ = (
        ("start", c_int64),  # of its first call, in nanoseconds
        ("total", c_int64),  # nanoseconds
        ("calls", c_int64),
        ("volume", c_int64),  # the sum, over the calls, of a measure of their work
        ("bytes", c_int64),  # of its operands and results, over all calls
        ("sizes", c_int64 * MAX_CLOCKED_SIZES),  # the symbolic ones, as its last call had them
    )


@dataclass(frozen=True)
class TimedStep:
    """A kernel, a copy or a call of a routine."""

    kind: str  # {0}, {1} and so on stand for its clock's sizes
    nodes: tuple[str, ...]  # the one that it is named after comes first
    intensity: float  # flops for each unit of its clock's volume

    def timing(self, number: int, clock: Clock, first: int) -> Timing:
        """`first` is the start of the run's first step."""
        counts = clock.calls, round(self.intensity * clock.volume), clock.bytes
        kind = self.kind.format(*clock.sizes)
        return Timing(self, number, kind, clock.start - first, clock.total, *counts)


@dataclass(frozen=True)
class Timing:
    """One step in one run. `start` counts from the run's first step; both are nanoseconds."""

    step: TimedStep
    number: int  # of the step, in program order
    kind: str  # with the sizes of its last call
    start: int
    total: int
    calls: int
    flops: int  # of all calls, and so are the bytes
    bytes: int

    @property
    def gflops(self) -> float:
        return self.flops / max(self.total, 1)

    @property
    def gigabytes(self) -> float:
        """Per second, counting each operand and result once."""
        return self.bytes / max(self.total, 1)


@dataclass(frozen=True)
class ResultInfo:
    """`follows` says that the shape follows from the arguments', so the caller gives the memory."""

    dtype: DType
    rank: int
    follows: bool


@dataclass(frozen=True)
class Interface:
    """What it takes to call a compiled function."""

    results: tuple[ResultInfo, ...]
    faults: tuple[Fault, ...]
    variables: tuple[tuple[str, DType], ...]
    streams: tuple[tuple[str, int, int], ...]  # a variable, and the two seeds that start it
    arena: int
    slots: int
    weight_bytes: int
    steps: tuple[TimedStep, ...] = ()  # if they are timed; their Clocks end the weights
    shared: tuple[tuple[int, Weight], ...] = ()  # each after the offset of its pointer
    opened: tuple[str, ...] = ()  # the variables whose own memory the code uses
    guards: int = 0  # how many conditions on its arguments' sizes the code counts on
    written: tuple[str, ...] = ()  # the variables that it may change
    sources: tuple[str, ...] = ()  # those whose own memory it reads only for cached values

    def to_json(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)} | {
            "results": [(each.dtype.name, each.rank, each.follows) for each in self.results],
            "faults": list(map(astuple, self.faults)),
            "variables": [(name, dtype.name) for name, dtype in self.variables],
            "shared": [(at, each.to_json()) for at, each in self.shared],
            "steps": list(map(astuple, self.steps)),
        }

    @staticmethod
    def from_json(found: dict[str, Any]) -> Interface:
        parts: dict[str, Any] = {
            "results": tuple(ResultInfo(DType[dtype], *rest) for dtype, *rest in found["results"]),
            "faults": tuple(Fault(*each) for each in found["faults"]),
            "variables": tuple((name, DType[dtype]) for name, dtype in found["variables"]),
            "streams": tuple(map(tuple, found["streams"])),
            "shared": tuple((at, Weight.from_json(each)) for at, each in found["shared"]),
            "opened": tuple(found["opened"]),
            "written": tuple(found["written"]),
            "sources": tuple(found["sources"]),
            "steps": tuple(
                TimedStep(kind, tuple(nodes), *rest) for kind, nodes, *rest in found["steps"]
            ),
        }
        return Interface(**found | parts)


def stream_start(seed: int, seed2: int) -> Array:
    """The first value of a random stream's variable: its key, and the halves of its counter."""
    return np.array([seed % 2**64, 0, seed2 % 2**64], np.uint64)
