"""Puts off Python's signal handlers while the main thread is in a step that must not be cut.

A signal mask cannot do that: any other thread may take the signal, and Python then runs its handler
in the main thread. So each handler is wrapped in one that records the signal.
"""

from __future__ import annotations

import ctypes
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from itertools import compress
from types import FrameType
from typing import Any, TypeAlias

Handler: TypeAlias = Callable[[int, FrameType | None], Any]
Arrival: TypeAlias = tuple[Handler, int, FrameType | None]

_NUMBERS = sorted(map(int, signal.valid_signals()))
_SIGACTION_BYTES = 256  # more than any platform's `struct sigaction` takes
_signal = import_module("_signal")  # `signal` wraps its results in enums, which is slow
_sigaction: Any = (lambda *_: 0) if sys.platform == "win32" else ctypes.CDLL(None).sigaction


class _Deferrals(threading.local):
    def __init__(self) -> None:
        self.open: list[bool] = []  # whether each is firm
        self.pending: list[Arrival] = []


_deferrals = _Deferrals()


@dataclass(frozen=True)
class _Recorder:
    """Outside a deferral it calls the handler, so one that is left installed does no harm."""

    handler: Handler

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if not _deferrals.open:
            self.handler(number, frame)
        elif all(number != other for _, other, _ in _deferrals.pending):
            _deferrals.pending.append((self.handler, number, frame))
        elif self.handler is signal.default_int_handler and not any(_deferrals.open):
            raise KeyboardInterrupt


def _replace_handlers(replacement: Callable[[Handler], Handler]) -> None:
    """`signal.signal` also resets the system's flags and any handler that C code has set."""
    if threading.get_ident() != threading.main_thread().ident:
        return
    action = ctypes.create_string_buffer(_SIGACTION_BYTES)
    handlers = [*map(_signal.getsignal, _NUMBERS)]
    for number, old in compress(zip(_NUMBERS, handlers, strict=True), map(callable, handlers)):
        if (new := replacement(old)) is not old:
            _sigaction(number, None, action)
            _signal.signal(number, new)
            _sigaction(number, action, None)


def defer(firm: bool = False) -> None:
    """Until `resume`. A second Ctrl-C raises at once, unless a deferral is `firm`."""
    if not _deferrals.open:
        _replace_handlers(lambda x: x if isinstance(x, _Recorder) else _Recorder(x))
    _deferrals.open.append(firm)


def resume() -> None:
    """End the innermost deferral. After the last, the pending handlers run."""
    _deferrals.open.pop()
    if not _deferrals.open:
        try:
            _replace_handlers(lambda x: x.handler if isinstance(x, _Recorder) else x)
        finally:
            _run_pending()


@contextmanager
def deferred(firm: bool = False) -> Iterator[None]:
    defer(firm)
    try:
        yield
    finally:
        resume()


def pending() -> list[Arrival]:
    """Always the same list in one thread."""
    return _deferrals.pending


def deliver() -> None:
    """Run the pending handlers now. The caller holds nothing that they may need."""
    outer = _deferrals.open
    try:
        _deferrals.open = []
        _run_pending()
    finally:
        _deferrals.open = outer


def _run_pending() -> None:
    if _deferrals.pending:
        handler, number, frame = _deferrals.pending.pop(0)
        try:
            handler(number, frame)
        finally:
            _run_pending()
