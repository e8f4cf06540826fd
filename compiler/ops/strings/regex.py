"""Regular expressions, which are compiled with the graph to programs for `native/ops/regex.py`."""

from __future__ import annotations

import re

import numpy as np

from ....protos.dtypes import DType
from ....protos.errors import InvalidArgumentError
from ...builders.builder import Builder
from ...builders.calls import each, text
from ...builders.tensor import Tensor
from ...dialects.patterns import ANY_BYTE, CLASS, FORK, MALFORMED, MATCH, SAVE, TEST
from ..gradients import no_gradient
from ..registry import op
from . import syntax
from .characters import END
from .syntax import Node
from .text import MAPS

MAX_INSTRUCTIONS = 400_000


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
    """Is built from the end, so that each instruction knows its next. It saves `groups` and 0."""

    def __init__(self, root: Node, groups: int) -> None:
        self.rows: list[list[int]] = [[SAVE, 0, 0, 0]]
        self.edges: list[int] = []
        self._groups, self._classes = groups, dict[int, tuple[int, int]]()
        self.rows[0][1] = self._before(root, self._add(SAVE, self._add(MATCH, 0), 1))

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

    def _class(self, node: syntax.Class, onward: int) -> int:
        """One that has more than ASCII is followed by instructions that skip 1, 2 and 3 bytes."""
        if node.ranges is None:
            return self._add(ANY_BYTE, onward)
        if id(node) not in self._classes:
            edges = [edge for each in syntax.merged(node.ranges) for edge in each]
            if edges and edges[-1] == END and edges[-2] <= 0x80:
                edges[-1] = MALFORMED + 1
            self._classes[id(node)] = len(self.edges), len(edges)
            self.edges += edges
        first, count = self._classes[id(node)]
        start = self._add(CLASS, onward, first, count)
        for _ in range(3 if count and self.edges[first + count - 1] > 0x80 else 0):
            onward = self._add(ANY_BYTE, onward)
        return start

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

    def first_bytes(self) -> np.ndarray[tuple[int], np.dtype[np.bool_]]:
        found, pending, seen = np.zeros(256, np.bool_), [0], set[int]()
        while pending:
            if (place := pending.pop()) in seen:
                continue
            seen.add(place)
            kind, onward, first, count = self.rows[place]
            if kind == CLASS:
                edges = self.edges[first : first + count]
                for start, stop in zip(edges[::2], edges[1::2], strict=True):
                    found[min(start, 0x80) : stop if stop <= 0x80 else 256] = True
            elif kind in (ANY_BYTE, MATCH):
                found[:] = True
            else:
                pending += [onward, first] if kind == FORK else [onward]
        return found

    def operands(self, b: Builder) -> list[Tensor]:
        words = (np.array(each, np.int32).reshape(-1) for each in (self.rows, self.edges))
        return [*map(b.constant, words), b.constant(self.first_bytes())]


def _known(b: Builder, x: Tensor, what: str) -> bytes:
    b.require_rank(x, 0, what)
    return bytes(b.contents(x, what).item())


@op("RegexFullMatch", "input: string, pattern: string -> output: bool")
def full_match(b: Builder, x: Tensor, pattern: Tensor) -> Tensor:
    program = _Program(syntax.Parser(_known(b, pattern, "the pattern")).parse(), 0)
    return each("regex.full_match", x, *program.operands(b), dtype=DType.bool)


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
    parser, items = syntax.Parser(_known(b, pattern, "the pattern")), list[int]()
    root, groups, is_valid = parser.parse(), 0, True
    for piece in re.findall(rb"\\.|.", _known(b, rewrite, "the rewrite"), re.DOTALL):
        is_group = piece[1:].isdigit()
        groups = max(groups, int(piece[1:]) if is_group else 0)
        is_valid &= is_group or piece == b"\\\\" or piece[:1] != b"\\"
        items += [-1 - int(piece[1:]) if is_group else piece[0]] * is_valid
    if groups > parser.groups or not (is_valid or replace_global):
        return x
    args = *_Program(root, groups).operands(b), b.constant(items, DType.int32)
    return each("regex.replace", x, *args, 2 * groups + 2, replace_global)


@op("StaticRegexReplace", MAPS)
def static_replace(
    b: Builder, x: Tensor, *, pattern: str, rewrite: str, replace_global: bool = True
) -> Tensor:
    constants = (text(b, each).reshape(()) for each in (pattern, rewrite))
    return replace(b, x, *constants, replace_global=replace_global)


no_gradient("RegexFullMatch StaticRegexFullMatch RegexReplace StaticRegexReplace")
