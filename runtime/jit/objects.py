"""Object code, one kernel at a time.

A kernel's code depends on no weight and no node's name, so other fetch sets, sizes and models find
it again: in this process, or else in the compile cache. LLVM compiles the rest on several threads.
"""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Sequence
from contextlib import suppress

from ...compiler import targets
from ..cores import available_cores
from . import cache, native

MAX_REMEMBERED = 2048  # objects in this process, of a few kilobytes each; the oldest makes room
MAX_THREADS = 8  # each takes about 10 MB
SOURCE_PER_THREAD = 20_000  # characters of LLVM IR; fewer compile faster than a thread gets ready

_remembered: dict[str, bytes] = {}  # guarded by the compiler's lock


class Objects:
    """Those of one function."""

    def __init__(self) -> None:
        self._folder = cache.folder()
        self._code: dict[str, bytes] = {}
        self._sources: dict[str, str] = {}

    def reuse(self, key: str) -> bool:
        """Whether there is code for `key` already, which this function then includes."""
        found = _remembered.get(key)
        if found is None and self._folder:
            found = cache.read_object(self._folder, cache.key([key.encode()]))
        self._code[key] = found or b""
        return found is not None

    def add(self, key: str, source: str) -> None:
        self._sources[key] = source

    def finish(self, source: str) -> list[bytes]:
        """All objects, given the LLVM IR that calls the kernels."""
        key = hashlib.sha256(f"{targets.host()} {source}".encode()).hexdigest()
        if not self.reuse(key):
            self.add(key, source)
        with native.compiler_lock:
            made = dict(zip(self._sources, _compile(list(self._sources.values())), strict=True))
            self._code |= made
            _remembered.update(self._code)
            for old in list(_remembered)[:-MAX_REMEMBERED]:
                del _remembered[old]
        if self._folder and cache.is_same_release():
            for key, code in made.items():
                cache.write_object(self._folder, cache.key([key.encode()]), code)
        return list(self._code.values())


def _compile(sources: Sequence[str]) -> list[bytes]:
    """The longest first. An executor would refuse work once the main thread has ended."""
    if not sources:
        return []
    from ...compiler.codegen.objects import machine

    target, done = targets.host(), dict[str, bytes]()
    pending = sorted(sources, key=len)

    def work() -> None:
        with suppress(Exception):  # IndexError once all are taken; the caller meets any other again
            while True:
                source = pending.pop()
                done[source] = machine.object_code(source, target)

    wanted = min(sum(map(len, sources)) // SOURCE_PER_THREAD, len(sources), MAX_THREADS)
    threads = []
    with suppress(RuntimeError):  # no more threads
        for _ in range(min(wanted, available_cores()) - 1 if wanted > 1 else 0):
            (thread := threading.Thread(target=work, name="tfnative-llvm")).start()
            threads.append(thread)
    work()
    for thread in threads:
        thread.join()
    return [done.get(source) or machine.object_code(source, target) for source in sources]
