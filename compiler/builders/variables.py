"""Builds the ops of the state dialect, and follows each variable through the program."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TypeAlias

from ...protos.dtypes import Array, DType
from ...protos.errors import FailedPreconditionError, InvalidArgumentError
from ...protos.values import PartialShape
from ..dialects import state
from ..dialects.calls import Update
from ..ir import Dim, HandleKind, Shape, Site, tensor
from . import calls
from .facts import Summary
from .flow import FlowBuilder
from .tensor import Tensor


@dataclass(frozen=True, eq=False)
class Frozen:
    """A variable that nothing changes, so that reading it gives a constant."""

    value: Array


@dataclass(frozen=True)
class MaybeSet:
    """A variable that has either this shape or no value; only the run can tell which."""

    shape: PartialShape


# The shape that a variable has as the run starts, or None if it has no value. -1 is any size.
Stored: TypeAlias = Callable[[str], PartialShape | MaybeSet | Frozen | None]


@dataclass(frozen=True)
class Status:
    """What is known of a variable at one point of the program."""

    summary: Summary | None  # None if it cannot have a value here
    surely_set: bool
    value: Tensor | None = None


_TABLE = Status(Summary(DType.uint8, (None,)), True)


class VariableTracker:
    """Follows each variable through the program as it is built.

    The code is specialised on the state that it finds the variables in; `expected` records that.
    """

    def __init__(self, builder: FlowBuilder, stored: Stored) -> None:
        self._b, self._stored = builder, stored
        self.dtypes: dict[str, DType] = {}
        self.declared: dict[str, PartialShape] = {}  # reference variables have it while unset
        self.expected: dict[str, PartialShape | None] = {}
        self._unchecked: dict[str, MaybeSet | Frozen] = {}  # what `stored` vouches for
        self.statuses: dict[str, Status] = {}  # of those that the program has touched so far

    def handle(self, name: str, dtype: DType, *, ref: bool = False) -> Tensor:
        """A `ref` is read wherever an op takes it as a plain tensor."""
        if self.dtypes.setdefault(name, dtype) is not dtype:
            raise InvalidArgumentError(f"the variable {name!r} is {self.dtypes[name]}, not {dtype}")
        site = Site(HandleKind.REFERENCE if ref else HandleKind.VARIABLE, name)
        return self._b.op(state.Handle(), [], [tensor(DType.resource, (), site)])[0]

    def table(self, name: str) -> Tensor:
        """A variable of bytes that only routines look into. It starts with none."""
        return self.handle(name + state.TABLE_SUFFIX, DType.uint8)

    def update(self, handle: Tensor, routine: str, *args: calls.Argument) -> None:
        """Call a routine that changes a table."""
        name = self.name(handle)
        calls.call(self._b, routine, *args, op=Update(routine=routine, variable=name))
        self.statuses[name] = _TABLE

    def name(self, handle: Tensor) -> str:
        site = handle.type.site
        if site is None or not site.kind.is_variable:
            raise InvalidArgumentError("expected a variable; a fed one cannot be changed")
        return site.name

    def status(self, name: str) -> Status:
        return self.statuses.get(name) or self._at_entry(name)

    def _at_entry(self, name: str) -> Status:
        if name not in self.expected and name not in self._unchecked:
            if isinstance(found := self._stored(name), MaybeSet | Frozen):
                self._unchecked[name] = found
            else:
                self.expected[name] = PartialShape() if state.is_table(name) else found
        unchecked = self._unchecked.get(name)
        if isinstance(unchecked, Frozen):
            return Status(Summary(self.dtypes[name], unchecked.value.shape), True)
        if unchecked:
            self.expected[name] = PartialShape()
        if state.is_table(name):
            return _TABLE
        shape = unchecked.shape if unchecked else self.expected[name]
        if shape is None or shape.dims is None:
            return Status(None, False)
        sizes = tuple(None if size < 0 else size for size in shape.dims)
        return Status(Summary(self.dtypes[name], sizes), not unchecked)

    def is_set(self, handle: Tensor) -> Dim:
        """A condition."""
        status = self.status(name := self.name(handle))
        if status.summary is None or status.surely_set:
            return int(status.surely_set)
        flag = self._b.assumptions.fresh()
        self._b.op(state.IsSet(variable=name, defines=(flag.text,)))
        return flag

    def read(self, handle: Tensor) -> Tensor:
        """Raises FailedPreconditionError, now or in the run, if the variable has no value."""
        status = self.status(name := self.name(handle))
        if status.value is not None:
            return status.value
        if isinstance(frozen := self._unchecked.get(name), Frozen):
            return self._b.constant(frozen.value, self.dtypes[name])
        message = f"the variable {name!r} has no value; call run_init() or restore() first"
        self._b.require(self.is_set(handle), message, error=FailedPreconditionError)
        assert status.summary is not None
        type, defines = status.summary.instance(self._b.assumptions.fresh)
        op = state.Read(variable=name, defines=defines, surely_set=status.surely_set)
        [value] = self._b.op(op, [], [type])
        self.statuses[name] = Status(status.summary, True, value)
        return value

    def fitted(self, handle: Tensor, value: Tensor) -> Tensor:
        """`value`, with a check that assigning it would not change the variable's shape."""
        status, is_set = self.status(name := self.name(handle)), self.is_set(handle)
        what = f"a value for the variable {name!r}"
        if status.surely_set:
            return self._b.with_shape(value, self.read(handle).shape, what)

        def check(shape: Shape) -> None:
            self._b.with_shape(value, shape, what)

        if status.summary is not None:
            self._b.when(is_set, lambda: check(self.read(handle).shape))
            self.statuses[name] = status  # the value that was read stays in its branch
        if (declared := self.declared.get(name, PartialShape())).is_full:
            self._b.when(1 - is_set, lambda: check(declared.dims or ()))
        return value

    def assign(self, handle: Tensor, value: Tensor) -> None:
        name = self.name(handle)
        if state.is_table(name):
            raise InvalidArgumentError("expected a variable, not a lookup table")
        if value.dtype is not self.dtypes[name]:
            message = f"the variable {name!r} is {self.dtypes[name]}, not {value.dtype}"
            raise InvalidArgumentError(message)
        self._b.op(state.Assign(variable=name), [value])
        self.statuses[name] = Status(self._b.summarise(value).without_contents(), True, value)

    def unset(self, handle: Tensor) -> None:
        self._b.op(state.Unset(variable=(name := self.name(handle))))
        self.statuses[name] = _TABLE if state.is_table(name) else Status(None, False)

    def join(self, before: dict[str, Status], paths: Iterable[dict[str, Status]]) -> None:
        """Go on from where `paths` meet, all of which started from `before`."""
        paths = list(paths)
        self.statuses = dict(before)
        for name in {name: None for path in paths for name in path}:
            if any(path.get(name) is not before.get(name) for path in paths):
                ends = [path.get(name) or self._at_entry(name) for path in paths]
                merged = replace(ends[0], value=None)
                for end in ends[1:]:
                    merged = self.either(merged, end)
                self.statuses[name] = merged

    def either(self, a: Status, b: Status) -> Status:
        both = a.summary and b.summary and self._b.facts.join(a.summary, b.summary)
        return Status(both or a.summary or b.summary, a.surely_set and b.surely_set)
