"""Loads x86-64 ELF objects into this process.

LLVM's own linker would do, but loading LLVM takes longer, and more memory, than all the rest of a
start from the compile cache. This one knows just the relocations that our position-independent
code has.
"""

from __future__ import annotations

import ctypes
import mmap
import struct
from collections.abc import Mapping, Sequence

from ....protos.errors import InternalError
from . import host
from .elf_format import Section, sections

_SYMTAB, _RELA, _NOBITS = 2, 4, 8  # types of section
_WRITABLE, _LOADED = 1, 2  # their flags
_ABSOLUTE, _RELATIVE, _CALL, _RELATIVE_64 = 1, 2, 4, 24  # types of relocation
_THROUGH_TABLE = (9, 41, 42)
_IMPORT = "__imp_"  # on Windows, begins the name of the place that holds a symbol's address
_LOCAL = 0  # a symbol's binding
_SYMBOL, _RELOCATION = struct.Struct("<IBBHQQ"), struct.Struct("<QIIq")
_JUMP = b"\xff\x25\x02\x00\x00\x00\x90\x90"  # to the address in the 8 bytes that follow
_STUB = len(_JUMP) + 8


class _Object:
    def __init__(self, code: bytes) -> None:
        self.code, self.sections = code, sections(code)
        table = next(each for each in self.sections if each.type == _SYMTAB)
        strings = self.contents(self.sections[table.link])
        self.symbols = [
            (strings[start : strings.index(0, start)].decode(), info >> 4 != _LOCAL, section, value)
            for start, info, _, section, value, _ in _SYMBOL.iter_unpack(self.contents(table))
        ]
        self.offsets: dict[int, int] = {}  # of the loaded sections in the image

    def contents(self, section: Section) -> bytes:
        return self.code[section.offset : section.offset + section.size]


class Image:
    """Objects, linked with each other, the process and `imports`. They are unloaded with this."""

    def __init__(
        self, objects: Sequence[bytes], exports: Sequence[str], imports: Mapping[str, int]
    ) -> None:
        parts = list(map(_Object, objects))
        names = {name: None for x in parts for name, is_global, _, _ in x.symbols if is_global}
        self._place(parts, stubs=len(names))
        self._stubs = {name: self._base + number * _STUB for number, name in enumerate(names)}
        self._defined = {
            name: self._base + x.offsets[section] + value
            for x in parts
            for name, is_global, section, value in x.symbols
            if is_global and section
        }
        self._globals = {
            name: self._defined.get(name)
            or imports.get(x := name.removeprefix(_IMPORT))
            or host.address_of(x)
            for name in names
        }
        stubs = b"".join(_JUMP + struct.pack("<Q", x) for x in self._globals.values())
        self._memory[: len(stubs)] = stubs
        for part in parts:
            self._link(part)
        self.addresses = {name: self._defined[name] for name in exports}
        host.make_executable(self._base, self._fixed)

    def keep_loaded(self) -> None:
        """Never unload the code, not even as the interpreter shuts down."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._memory))

    def _place(self, parts: list[_Object], stubs: int) -> None:
        """A stub for each global, then code and constants, then writable data on its own pages."""
        end = stubs * _STUB
        for writable in (0, _WRITABLE):
            if writable:
                self._fixed = end = end + -end % mmap.PAGESIZE
            for part in parts:
                for number, section in enumerate(part.sections):
                    if section.flags & (_LOADED | _WRITABLE) == _LOADED | writable:
                        part.offsets[number] = end = end + -end % max(section.alignment, 1)
                        end += section.size
        pages = host.new_pages(end)
        self._memory, self._base = memoryview(pages).cast("B"), ctypes.addressof(pages)
        for part in parts:
            for number, offset in part.offsets.items():
                if (section := part.sections[number]).type != _NOBITS:
                    self._memory[offset : offset + section.size] = part.contents(section)

    def _link(self, part: _Object) -> None:
        for table in part.sections:
            if table.type == _RELA and table.info in part.offsets:
                for offset, kind, number, addend in _RELOCATION.iter_unpack(part.contents(table)):
                    name, is_global, section, value = part.symbols[number]
                    if not is_global:
                        target = self._base + part.offsets[section] + value
                    elif kind in _THROUGH_TABLE or name.startswith(_IMPORT):
                        target = self._stubs[name] + len(_JUMP)
                    elif kind == _CALL or (kind == _RELATIVE and name not in self._defined):
                        target = self._defined.get(name) or self._stubs[name]
                    else:
                        target = self._globals[name]
                    self._relocate(part.offsets[table.info] + offset, kind, target + addend)

    def _relocate(self, place: int, kind: int, target: int) -> None:
        if kind not in (_ABSOLUTE, _RELATIVE, _CALL, _RELATIVE_64, *_THROUGH_TABLE):
            raise InternalError(f"the generated code has a relocation of the unknown type {kind}")
        value = target if kind == _ABSOLUTE else target - (self._base + place)
        struct.pack_into(
            "<q" if kind in (_ABSOLUTE, _RELATIVE_64) else "<i", self._memory, place, value
        )
