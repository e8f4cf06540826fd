"""Has `fork` wait until no other thread is half-way through anything that the child may need."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, suppress
from importlib import import_module
from typing import Generic, TypeAlias, TypeVar

from . import signals

T = TypeVar("T")
Guard: TypeAlias = Callable[[], AbstractContextManager[object]]


class WeakRegistry(Generic[T]):
    """A weak set that one thread may iterate while others add to it."""

    def __init__(self) -> None:
        self._references: set[weakref.ref[T]] = set()

    def add(self, item: T) -> None:
        self._references.add(weakref.ref(item, self._references.discard))

    def __iter__(self) -> Iterator[T]:
        return (item for each in self._references.copy() if (item := each()) is not None)


_locks: WeakRegistry[threading.RLock] = WeakRegistry()
_new_locks = threading.RLock()
_guards: list[Guard] = []
_fork = threading.local()


def new_lock() -> threading.RLock:
    """A lock that `fork` waits for. Whoever holds it must not wait for the user's code."""
    with signals.deferred(), _new_locks:
        _locks.add(lock := threading.RLock())
    return lock


# Made here, as `fork` waits for modules that are being imported, which so must not make locks.
compiler_lock = new_lock()


def around(guard: Guard) -> Guard:
    """A decorator. The guard is entered once the locks are held, and left in both processes."""
    _guards.append(guard)
    return guard


def _all_locks() -> Iterator[threading.RLock]:
    """The others are listed once the first is held, so that none is added meanwhile."""
    yield _new_locks
    yield from _locks


def _hold_all_locks() -> ExitStack:
    """Other threads take them in any order, so this never waits for one while it holds another."""
    busy = _new_locks
    while True:
        with ExitStack() as held:
            held.enter_context(busy)
            for busy in _all_locks():
                if not busy.acquire(blocking=False):
                    break
                held.callback(busy.release)
            else:
                return held.pop_all()


def _finish_imports() -> None:
    """Importing a module waits for any thread that is importing it."""
    prefix = __package__.partition(".")[0] + "."
    for name in sys.modules.copy():
        if name.startswith(prefix):
            with suppress(ImportError):
                import_module(name)


def _before() -> None:
    _fork.stack = stack = ExitStack()
    stack.enter_context(signals.deferred(firm=True))
    stack.enter_context(_hold_all_locks())
    _finish_imports()
    for guard in _guards:
        stack.enter_context(guard())


def _after() -> None:
    if stack := vars(_fork).pop("stack", None):  # this module may be imported during a fork
        stack.close()


def _after_in_child() -> None:
    signals.pending().clear()  # they were sent to the parent
    _after()


def register(**handlers: Callable[[], object]) -> None:
    """Windows has no `fork`."""
    if sys.platform != "win32":
        os.register_at_fork(**handlers)


register(before=_before, after_in_parent=_after, after_in_child=_after_in_child)
