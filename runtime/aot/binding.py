"""Loads a compiled model's shared library into this process, with the standard library alone."""

from __future__ import annotations

import ctypes
import mmap
import os
import platform
import shutil
import struct
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_void_p
from typing import Any, BinaryIO

from ...compiler.codegen.objects import elf_format
from ...compiler.native.c.types import NAME_SECTION, VERSION, ModelInfo
from ...protos import errors
from ...protos.disk import os_errors

_SHARED_OBJECT = 3  # an ELF type
_CALL = (c_int, c_void_p, c_int64, c_void_p, c_int64, c_void_p, c_int64)
_SIGNATURES = {
    "context_new": (c_int, c_void_p, c_void_p),
    "context_free": (None, c_void_p),
    "error": (c_char_p, c_void_p),
    "set_threads": (c_int, c_void_p, c_int64),
    "output_shapes": _CALL,
    "run": _CALL,
    "get_variable": (c_int, c_void_p, c_int64, c_void_p),
    "set_variable": (c_int, c_void_p, c_int64, c_void_p),
}


class Binding:
    """A private copy of a library, with contexts that share one set of variables.

    Being a copy, it is not mistaken for an earlier library of the same path, and the file may be
    replaced while it runs. It is unloaded with this object.
    """

    def __init__(self, source: BinaryIO, label: str, threads: int) -> None:
        self._threads = threads
        self._all: list[int] = []
        self._idle: list[int] = []
        with os_errors(f"load {label}"), _private_file() as copy:
            shutil.copyfileobj(source, copy)
            copy.flush()
            prefix = _prefix(copy, label)
            self._descriptor = os.dup(copy.fileno())
        self._functions: dict[str, Any] = {}
        try:
            library = ctypes.CDLL(_path(self._descriptor))
        except OSError as error:
            os.close(self._descriptor)
            raise errors.FailedPreconditionError(f"cannot load {label}: {error}") from None
        parts = library._handle, self._descriptor, self._functions, self._all
        weakref.finalize(self, _unload, *parts).atexit = False
        self.info = self._bind(library, prefix, label)
        self._idle.append(self._new_context())

    def _bind(self, library: ctypes.CDLL, prefix: str, label: str) -> ModelInfo:
        def function(name: str, *signature: Any) -> Any:
            try:
                return ctypes.CFUNCTYPE(*signature)((f"{prefix}_{name}", library))
            except AttributeError:
                raise _not_a_model(label) from None

        info: ModelInfo = function("describe", POINTER(ModelInfo))().contents
        if info.version > VERSION:
            raise errors.UnimplementedError(
                f"{label} has version {info.version} of the interface, but this tfnative knows "
                f"{VERSION}; upgrade tfnative"
            )
        self._functions |= {name: function(name, *each) for name, each in _SIGNATURES.items()}
        return info

    def contents(self) -> bytes:
        with mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ) as data:
            return data[:]

    def _new_context(self) -> int:
        made, sibling = c_void_p(), self._all[0] if self._all else None
        self._check(self._functions["context_new"](byref(made), sibling), None)
        assert made.value is not None
        self._all.append(made.value)
        self.call("set_threads", made.value, self._threads)
        return made.value

    @contextmanager
    def context(self) -> Iterator[int]:
        """One that no other thread is using."""
        try:
            context = self._idle.pop()
        except IndexError:
            context = self._new_context()
        try:
            yield context
        finally:
            self._idle.append(context)

    def call(self, name: str, context: int, *args: Any) -> None:
        """Call a function of the header without the GIL, and raise its status if it fails."""
        self._check(self._functions[name](context, *args), context)

    def _check(self, status: int, context: int | None) -> None:
        if status:
            message = self._functions["error"](context).decode(errors="replace")
            node = message.split("'")[1] if message.startswith("node '") else None
            raise errors.BY_CODE.get(status, errors.UnknownError)(message, node)


def _private_file() -> BinaryIO:
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("tfnative"), "w+b")
    return tempfile.TemporaryFile()


def _path(descriptor: int) -> str:
    return f"/proc/self/fd/{descriptor}"


def _not_a_model(label: str) -> errors.OpError:
    return errors.InvalidArgumentError(
        f"{label} is not a shared library that tfnative compiled; make one with `tfnative compile`"
    )


def _prefix(file: BinaryIO, label: str) -> str:
    """Read without running any of the file's code, since it may be some other library."""
    if not file.tell():
        raise _not_a_model(label)
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        file_type, machine = elf_format.kind(data) or (None, "")
        try:
            section = (
                elf_format.section(data, NAME_SECTION) if file_type == _SHARED_OBJECT else None
            )
        except struct.error:
            raise errors.DataLossError(f"{label} is cut off; copy or compile it again") from None
        if section is None:
            raise _not_a_model(label)
        if machine != platform.machine():
            raise errors.FailedPreconditionError(
                f"{label} is compiled for {machine}, but this machine is {platform.machine()}; "
                "compile it for this target"
            )
        name = data[section.offset : section.offset + section.size]
    return name.partition(b"\0")[0].decode(errors="replace")


def _unload(handle: int, descriptor: int, functions: dict[str, Any], contexts: list[int]) -> None:
    """A system that keeps the library knows it by its descriptor, which must then stay taken."""
    for context in contexts:
        functions["context_free"](context)
    ctypes.CDLL(None).dlclose(c_void_p(handle))
    try:
        ctypes.CDLL(_path(descriptor), os.RTLD_NOLOAD)
    except OSError:
        os.close(descriptor)
