"""What a function is compiled for. A start from the compile cache imports no other pass module."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..compiler.builders.variables import Stored
from ..compiler.ir import Shape
from ..compiler.ir.dims import Reliance
from ..compiler.targets import Target
from ..protos.dtypes import Array
from ..protos.errors import OpError


def _nothing_stored(name: str) -> None:
    return None


@dataclass(frozen=True)
class Specialisation:
    """What a function is compiled for.

    `shapes` has one entry for each argument, whose sizes are ints or lone symbols, and `hints`
    gives the present values of those symbols, where they are known. `values` holds the contents
    of the arguments that `NeedsFeeds` asked for. `reliance` says how far to go by the hints.
    """

    shapes: Sequence[Shape] = ()
    hints: Mapping[str, int] = field(default_factory=dict)
    values: Mapping[int, Array] = field(default_factory=dict)
    stored: Stored = _nothing_stored
    reliance: Reliance = Reliance.NONE
    sizes_vary: bool = False  # whether other code for the same model has other sizes
    denied: frozenset[str] = frozenset()  # the suppositions that runs have refuted
    leader: Target | None = None  # whose layout of weights to use, so as to share them
    has_session: bool = False  # which can hold one copy of what derives from its variables


class NeedsFeeds(Exception):
    """The code depends on the contents of these arguments, or the exact shapes of these variables.

    Lower again with them, or else raise `error`.
    """

    def __init__(self, numbers: set[int], variables: set[str], error: OpError) -> None:
        super().__init__(numbers, variables)
        self.numbers, self.variables, self.error = numbers, variables, error
