"""Regular expressions, which are compiled with the graph to programs for `native/text`."""

from __future__ import annotations

import re
from collections import defaultdict
from functools import lru_cache

import numpy as np

from ....protos.dtypes import Array, DType
from ....protos.errors import InvalidArgumentError
from ...analysis.search import reachable
from ...builders.builder import Builder
from ...builders.calls import each, text
from ...builders.tensor import Tensor
from ...dialects import patterns
from ...dialects.patterns import BYTE, CLASS, CONTINUATION, EDGE, FORK, MALFORMED, MATCH, SAVE, TEST
from ..registry import op
from . import lookups, syntax
from .characters import END
from .syntax import Node
from .text import MAPS

MAX_INSTRUCTIONS = 400_000
# Where the size of a code changes, and from there on.
_SIZES = {0: 1, 0x80: 2, 0x800: 3, 0x10000: 4, MALFORMED: 3, MALFORMED + 1: 4, CONTINUATION: 1}
_SIDES = {ord("\n"): patterns.NEWLINE, EDGE: patterns.NOTHING}
_SIDES |= {code: patterns.WORD for code in range(128) if re.match(r"\w", chr(code))}


def _may_be_empty(node: Node) -> bool:
    match node:
        case syntax.Series(items):
            return all(map(_may_be_empty, items))
        case syntax.Choice(options):
            return any(map(_may_be_empty, options))
        case syntax.Group(_, inner):
            return _may_be_empty(inner)
        case syntax.Repeat(inner, least):
            return not least or _may_be_empty(inner)
    return isinstance(node, syntax.Test)


class _Program:
    """Is built from the end, so that each instruction knows its next. It saves so many `groups`.

    Instruction 0 is the start, and 1 the match. Equal ends of alternatives are shared.
    """

    def __init__(self, root: Node, groups: int) -> None:
        self.rows: list[list[int]] = [[], [MATCH, 0, 0, 0]]
        self.edges: list[int] = []
        self._groups, self._spans = groups, dict[tuple[int, ...], tuple[int, int]]()
        self._classes, self._made = dict[int, tuple[int, int]](), dict[tuple[int, ...], int]()
        start = self._before(root, 1)
        self.rows[0] = [FORK, start, start, 0]

    def _add(self, kind: int, onward: int, first: int = 0, second: int = 0) -> int:
        if len(self.rows) > MAX_INSTRUCTIONS:
            raise InvalidArgumentError("the pattern is too large; repeat less, or split it up")
        self.rows.append([kind, onward, first, second])
        return len(self.rows) - 1

    def _before(self, node: Node, onward: int) -> int:
        match node:
            case syntax.Class():
                return self._class(node, onward)
            case syntax.Test(kind):
                return self._add(TEST, onward, kind)
            case syntax.Series(items):
                for item in reversed(items):
                    onward = self._before(item, onward)
                return onward
            case syntax.Choice(options):
                *earlier, start = [self._before(option, onward) for option in options]
                for first in reversed(earlier):
                    start = self._add(FORK, first, start)
                return start
            case syntax.Group(number, inner) if number <= self._groups:
                end = self._add(SAVE, onward, 2 * number + 1)
                return self._add(SAVE, self._before(inner, end), 2 * number)
            case syntax.Group(_, inner):
                return self._before(inner, onward)
            case syntax.Repeat():
                return self._repeat(node, onward)

    def _span(self, *edges: int) -> tuple[int, int]:
        if edges not in self._spans:
            self._spans[edges] = len(self.edges), len(edges)
            self.edges += edges
        return self._spans[edges]

    def _class(self, node: syntax.Class, onward: int) -> int:
        """One that has more than ASCII is followed by instructions that skip 1, 2 and 3 bytes."""
        if node.ranges is None:
            return self._add(BYTE, onward, *self._span(0, EDGE))
        if id(node) not in self._classes:
            edges = [edge for each in syntax.merged(node.ranges) for edge in each]
            if edges and edges[-1] == END and edges[-2] <= 0x80:
                edges[-1] = CONTINUATION
            self._classes[id(node)] = self._span(*edges)
        first, count = self._classes[id(node)]
        if (key := (onward, first, count)) not in self._made:
            is_wide = count and self.edges[first + count - 1] > 0x80
            self._made[key] = self._add(CLASS if is_wide else BYTE, *key)
            for _ in range(3 if is_wide else 0):
                onward = self._add(BYTE, onward, *self._span(CONTINUATION, CONTINUATION + 1))
        return self._made[key]

    def _repeat(self, node: syntax.Repeat, end: int) -> int:
        def fork(again: int) -> list[int]:
            return [FORK, again, end, 0] if node.is_greedy else [FORK, end, again, 0]

        start, copies = end, node.least
        if node.most is None:
            loop = self._add(FORK, end)
            start = self._before(node.inner, loop)
            self.rows[loop] = fork(start)
            if not copies:  # as in RE2, x* is (x+)? if x may be empty
                start = self._add(*fork(start)) if _may_be_empty(node.inner) else loop
            copies -= 1
        for _ in range((node.most or node.least) - node.least):
            start = self._add(*fork(self._before(node.inner, start)))
        for _ in range(copies):
            start = self._before(node.inner, start)
        return start

    def _first_bytes(self) -> Array:
        def without_reading(place: int) -> tuple[int, ...]:
            kind, onward, other, _ = self.rows[place]
            return (
                ()
                if kind in (CLASS, BYTE, MATCH)
                else (onward, other)
                if kind == FORK
                else (onward,)
            )

        found = np.zeros(256, np.bool_)
        for place in reachable([0], without_reading):
            kind, _, first, count = self.rows[place]
            if kind in (CLASS, BYTE):
                edges = self.edges[first : first + count]
                for start, stop in zip(edges[::2], edges[1::2], strict=True):
                    found[min(start, 0x80) : stop if stop <= 0x80 else 256] = True
            elif kind == MATCH:
                found[:] = True
        return found

    def _sources(self) -> list[int]:
        found: list[list[int]] = [[] for _ in self.rows]
        for place, (kind, onward, other, _) in enumerate(self.rows):
            skips = range(place + 1, place + 4) if kind == CLASS else ()
            for target in () if kind == MATCH else {onward, other if kind == FORK else onward}:
                found[target].append(place)
            for target in skips:
                found[target].append(place)
        starts = np.cumsum([len(found) + 1, *map(len, found)]).tolist()
        return [*starts, *(place for each in found for place in each)]

    def _symbols(self) -> tuple[list[tuple[int, int, int]], Array]:
        """Codes are one symbol if their classes, size and side are the same. Also each code's."""
        sides = _SIDES if any(row[0] == TEST for row in self.rows) else {}
        toggles: dict[int, int] = defaultdict(int)  # a bit for each class that starts or stops
        for number, edges in enumerate(self._spans):
            for edge in edges:
                toggles[edge] ^= 1 << number
        starts = sorted(
            {*toggles, *_SIZES, *sides, *(code + 1 for code in sides), EDGE} - {EDGE + 1}
        )
        known, rows, numbers = dict[tuple[int, ...], int](), list[tuple[int, int, int]](), []
        classes = size = 0
        for code in starts:
            classes, size = classes ^ toggles[code], _SIZES.get(code, size)
            row = code, size if classes else 1, sides.get(code, patterns.OTHER)
            if (key := (classes, *row[1:])) not in known:
                known[key] = len(rows)
                rows.append(row)
            numbers.append(known[key])
        return rows, np.repeat(np.array(numbers, np.int32), np.diff([*starts, EDGE + 1]))

    def bundle(self) -> Array:
        symbols, by_code = self._symbols()
        by_byte = np.full(256, by_code[patterns.STRAY])
        by_byte[:0x80], by_byte[0x80:0xC0] = by_code[:0x80], by_code[CONTINUATION]
        if (by_code[0x80:CONTINUATION] != by_code[patterns.STRAY]).any():
            by_byte[0xC2:0xF5] = -1
        tables = symbols, by_byte, lookups.code_table(by_code), self._first_bytes()
        return lookups.bundle(self.rows, self.edges, self._sources(), *tables)


@lru_cache(64)  # a graph may be lowered several times
def compiled(pattern: bytes, groups: int = 0) -> Array | None:
    """The form that saves so many groups, or None if the pattern has fewer."""
    root = (parser := syntax.Parser(pattern)).parse()
    return _Program(root, groups).bundle() if groups <= parser.groups else None


def known_text(b: Builder, x: Tensor, what: str) -> bytes:
    b.require_rank(x, 0, what)
    return bytes(b.contents(x, what).item())


@op("RegexFullMatch", "input: string, pattern: string -> output: bool")
def full_match(b: Builder, x: Tensor, pattern: Tensor) -> Tensor:
    program = b.constant(compiled(known_text(b, pattern, "the pattern")))
    return each("regex.full_match", x, program, dtype=DType.bool)


@op("StaticRegexFullMatch", "input: string -> output: bool")
def static_full_match(b: Builder, x: Tensor, *, pattern: str) -> Tensor:
    return full_match(b, x, text(b, pattern).reshape(()))


@op("RegexReplace", "input: string, pattern: string, rewrite: string -> output: string")
def replace(
    b: Builder, x: Tensor, pattern: Tensor, rewrite: Tensor, *, replace_global: bool = True
) -> Tensor:
    """As in RE2, a rewrite with a group that the pattern lacks changes nothing.

    One with a bad escape ends there if it is global, and else changes nothing either.
    """
    literals, groups, most, is_valid = [b""], list[int](), 0, True
    for piece in re.findall(rb"\\.|.", known_text(b, rewrite, "the rewrite"), re.DOTALL):
        if piece[1:].isdigit():
            most = max(most, int(piece[1:]))
            groups += [int(piece[1:])] * is_valid
            literals += [b""] * is_valid
        else:
            is_valid &= piece == b"\\\\" or piece[:1] != b"\\"
            literals[-1] += piece[:1] * is_valid
    program = compiled(known_text(b, pattern, "the pattern"), most)
    if program is None or not (is_valid or replace_global):
        return x
    args = b.constant(program), text(b, *literals), b.constant(groups, DType.int32)
    return each("regex.replace", x, *args, replace_global)


@op("StaticRegexReplace", MAPS)
def static_replace(
    b: Builder, x: Tensor, *, pattern: str, rewrite: str, replace_global: bool = True
) -> Tensor:
    constants = (text(b, each).reshape(()) for each in (pattern, rewrite))
    return replace(b, x, *constants, replace_global=replace_global)
