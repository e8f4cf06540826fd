"""Object code, one kernel at a time.

A kernel's code depends on no weight and no node's name, so other fetch sets, sizes and models find
it again: in this process, or else in the compile cache. LLVM compiles the rest on several threads.
"""

from __future__ import annotations

import hashlib
import threading
from contextlib import suppress
from functools import cached_property
from typing import Self

from ...compiler import targets
from ..cores import available_cores
from . import cache

MAX_REMEMBERED = 2048  # objects in this process, of a few kilobytes each; the oldest makes room
MAX_THREADS = 8  # each takes about 10 MB
SOURCE_PER_THREAD = 20_000  # characters of LLVM IR; fewer compile faster than a thread gets ready

_remembered: dict[str, bytes] = {}  # guarded by the compiler's lock


class Objects:
    """Those of one function. Other threads start on the kernels while more are being written.

    An executor would refuse work once the main thread has ended.
    """

    def __init__(self) -> None:
        self._folder = cache.folder()
        self._code: dict[str, bytes] = {}
        self._sources: dict[str, str] = {}
        self._cold: set[str] = set()  # the keys of code that need not be fast
        self._pending: list[str] = []  # keys
        self._threads: list[threading.Thread] = []

    @cached_property
    def _cores(self) -> int:
        return available_cores()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._pending.clear()
        for thread in self._threads:
            thread.join()

    def reuse(self, key: str) -> bool:
        """Whether there is code for `key` already, which this function then includes."""
        found = _remembered.get(key)
        if found is None and self._folder:
            found = cache.read_object(self._folder, cache.key([key.encode()]))
        self._code[key] = found or b""
        return found is not None

    def add(self, key: str, source: str, is_cold: bool = False) -> None:
        self._sources[key] = source
        if is_cold:
            self._cold.add(key)
        self._pending.append(key)
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        waiting = sum(len(self._sources[each]) for each in self._pending.copy())
        most = min(waiting // SOURCE_PER_THREAD, MAX_THREADS)
        if len(self._threads) < most and len(self._threads) < self._cores - 1:
            with suppress(RuntimeError):  # no more threads
                (thread := threading.Thread(target=self._work, name="tfnative-llvm")).start()
                self._threads.append(thread)

    def _compile(self, key: str) -> None:
        from ...compiler.codegen.objects import machine

        self._code[key] = machine.object_code(self._sources[key], targets.host(), key in self._cold)

    def _work(self) -> None:
        with suppress(Exception):  # IndexError once all are taken; `finish` meets any other again
            while True:
                self._compile(self._pending.pop())

    def add_caller(self, source: str, is_cold: bool = False) -> None:
        """The LLVM IR that calls the kernels."""
        key = hashlib.sha256(f"{targets.host()} {is_cold} {source}".encode()).hexdigest()
        if not self.reuse(key):
            self.add(key, source, is_cold)

    def finish(self) -> list[bytes]:
        """The caller holds the compiler's lock."""
        self._work()
        self.__exit__()
        for key in self._sources:
            if not self._code[key]:
                self._compile(key)
        _remembered.update(self._code)
        for old in list(_remembered)[:-MAX_REMEMBERED]:
            del _remembered[old]
        if self._folder and cache.is_same_release():
            for key in self._sources:
                cache.write_object(self._folder, cache.key([key.encode()]), self._code[key])
        return list(self._code.values())
