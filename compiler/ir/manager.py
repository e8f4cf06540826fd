"""Runs passes in order. Dumping, verifying and timing are hooks."""

from __future__ import annotations

import operator
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from ...protos.errors import InternalError, ResourceExhaustedError
from .core import Operation
from .printer import to_text
from .verifier import parts, verify


@dataclass(frozen=True)
class Pass:
    """A step that changes a function in place. It takes valid IR and leaves valid IR."""

    name: str
    run: Callable[[Operation], None]


class Hook:
    """Is told of each stage of a compilation."""

    def before(self, stage: str) -> None:
        """A stage is about to start."""

    def after(self, stage: str, func: Operation) -> None:
        """A stage has left `func`."""


class Verify(Hook):
    """Verifies the IR after each stage that has changed it."""

    def __init__(self) -> None:
        self._verified: list[object] = []

    def after(self, stage: str, func: Operation) -> None:
        now = parts(func)
        if len(now) == len(self._verified) and all(map(operator.is_, now, self._verified)):
            return
        try:
            verify(func)
        except InternalError as error:
            raise InternalError(f"after {stage}: {error}", error.node) from error
        self._verified = now


class Dump(Hook):
    """Collects the text of the IR after each stage."""

    def __init__(self, constants: bool = False) -> None:
        self._constants = constants
        self.stages: list[tuple[str, str]] = []

    def after(self, stage: str, func: Operation) -> None:
        self.stages.append((stage, to_text(func, constants=self._constants)))


class Timer(Hook):
    """Collects the seconds that each stage took. Put it ahead of the other hooks."""

    def __init__(self) -> None:
        self._start = 0.0
        self.stages: list[tuple[str, float]] = []

    def before(self, stage: str) -> None:
        self._start = time.perf_counter()

    def after(self, stage: str, func: Operation) -> None:
        self.stages.append((stage, time.perf_counter() - self._start))


@contextmanager
def reporting_exhaustion() -> Iterator[None]:
    """Turns the end of Python's stack or memory into an OpError. It also works as a decorator."""
    try:
        yield
    except RecursionError:
        raise ResourceExhaustedError(
            "the graph's branches, loops or calls are nested too deeply; flatten them"
        ) from None
    except MemoryError:
        raise ResourceExhaustedError(
            "out of memory while compiling; make large constants variables, or feed them"
        ) from None


@reporting_exhaustion()
def run_passes(func: Operation, passes: Iterable[Pass], hooks: Sequence[Hook] = ()) -> None:
    for each in passes:
        for hook in reversed(hooks):
            hook.before(each.name)
        each.run(func)
        for hook in hooks:
            hook.after(each.name, func)
