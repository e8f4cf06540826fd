"""Parses regular expressions in RE2's syntax."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NoReturn, TypeAlias

from ....protos.errors import InvalidArgumentError
from ...dialects import patterns
from . import characters
from .characters import END, Ranges

MAX_REPEAT, MAX_NESTING = 1000, 200

_POSIX = {
    "alnum": "09AZaz",
    "alpha": "AZaz",
    "ascii": "\0\x7f",
    "blank": "\t\t  ",
    "cntrl": "\0\x1f\x7f\x7f",
    "digit": "09",
    "graph": "!~",
    "lower": "az",
    "print": " ~",
    "punct": "!/:@[`{~",
    "space": "\t\r  ",
    "upper": "AZ",
    "word": "09AZaz__",
    "xdigit": "09AFaf",
}
_PERL = {"d": "09", "s": "\t\n\f\r  ", "w": _POSIX["word"]}
_CONTROLS = dict(zip("afnrtv", "\a\f\n\r\t\v", strict=True))
_TESTS = {
    "A": patterns.BEGIN_TEXT,
    "z": patterns.END_TEXT,
    "b": patterns.WORD_BOUNDARY,
    "B": patterns.NO_WORD_BOUNDARY,
}
_COUNT = "(0|[1-9][0-9]{0,8})"
_REPEAT = rf"[*+?]|\{{{_COUNT}(,{_COUNT}?)?\}}"


@dataclass
class Class:
    ranges: Ranges | None  # None takes any one byte


@dataclass
class Test:
    kind: int


@dataclass
class Series:
    items: list[Node]


@dataclass
class Choice:
    options: list[Node]


@dataclass
class Group:
    number: int
    inner: Node


@dataclass
class Repeat:
    inner: Node
    least: int
    most: int | None
    is_greedy: bool


Node: TypeAlias = Class | Test | Series | Choice | Group | Repeat


def merged(ranges: Ranges) -> Ranges:
    found: Ranges = []
    for start, stop in sorted(ranges):
        if found and start <= found[-1][1]:
            found[-1] = found[-1][0], max(stop, found[-1][1])
        else:
            found.append((start, stop))
    return found


def _negated(ranges: Ranges) -> Ranges:
    edges = [0, *(edge for each in merged(ranges) for edge in each), END]
    return [(a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if a < b]


def _pairs(text: str) -> Ranges:
    return [(ord(a), ord(b) + 1) for a, b in zip(text[::2], text[1::2], strict=True)]


def _copies(node: Node) -> int:
    """The greatest product of nested counts."""
    match node:
        case Series(items) | Choice(items):
            return max(map(_copies, items), default=1)
        case Group(_, inner):
            return _copies(inner)
        case Repeat(inner, least, most):
            return max(least if most is None else most, 1) * _copies(inner)
    return 1


class Parser:
    def __init__(self, pattern: bytes) -> None:
        self._shown, self._at, self._flags, self.groups = pattern, 0, "", 0
        try:
            self._text = pattern.decode("utf-8", "surrogatepass")
        except UnicodeDecodeError:
            self._fail("it is not UTF-8")

    def parse(self) -> Node:
        found = self._choice(0)
        if self._at < len(self._text):
            self._fail("a ) has no (")
        return found

    def _fail(self, cause: str) -> NoReturn:
        shown = self._shown[:200].decode(errors="backslashreplace")
        raise InvalidArgumentError(f"the pattern {shown!r} is not valid for RE2: {cause}")

    def _take(self, pattern: str) -> re.Match[str] | None:
        if found := re.compile(pattern, re.DOTALL).match(self._text, self._at):
            self._at = found.end()
        return found

    def _choice(self, depth: int) -> Node:
        if depth > MAX_NESTING:
            self._fail(f"its groups are nested more than {MAX_NESTING} deep")
        options: list[list[Node]] = [[]]
        while self._text[self._at : self._at + 1] not in ("", ")"):
            if self._take(r"\|"):
                options.append([])
            elif found := self._take(_REPEAT):
                options[-1].append(self._repeat(found, options[-1]))
            else:
                options[-1] += self._atoms(depth)
        return Choice([Series(items) for items in options])

    def _repeat(self, found: re.Match[str], items: list[Node]) -> Node:
        is_greedy = bool(self._take(r"\?")) == ("U" in self._flags)
        if not items or self._take(_REPEAT):
            self._fail(f"{found[0]} repeats nothing, or is repeated itself")
        if found[1] is None:
            return Repeat(
                items.pop(), int(found[0] == "+"), 1 if found[0] == "?" else None, is_greedy
            )
        least = int(found[1])
        most = least if found[2] is None else int(found[3]) if found[3] else None
        made = Repeat(items.pop(), least, most, is_greedy)
        if (most is not None and most < least) or _copies(made) > MAX_REPEAT:
            self._fail(f"{found[0]} is out of order, or makes over {MAX_REPEAT} copies")
        return made

    def _atoms(self, depth: int) -> list[Node]:
        if self._take(r"\("):
            return self._group(depth)
        if self._take(r"\["):
            return [Class(self._bracketed())]
        if self._take(r"\."):
            return [Class(_negated([] if "s" in self._flags else _pairs("\n\n")))]
        if self._take(r"\^"):
            return [Test(patterns.BEGIN_LINE if "m" in self._flags else patterns.BEGIN_TEXT)]
        if self._take(r"\$"):
            return [Test(patterns.END_LINE if "m" in self._flags else patterns.END_TEXT)]
        if found := self._take(r"\\([AzbBC])"):
            return [Class(None) if found[1] == "C" else Test(_TESTS[found[1]])]
        if found := self._take(r"\\Q(.*?)(\\E|\Z)"):
            return [Class(self._folded(_pairs(2 * each))) for each in found[1]]
        if (named := self._named_class()) is not None:
            return [Class(named)]
        return [Class(self._folded([(code := self._character(), code + 1)]))]

    def _group(self, depth: int) -> list[Node]:
        outer, number = self._flags, 0
        if self._take(r"\?P?<\w+>") or not self._take(r"\?"):
            number = self.groups = self.groups + 1
        elif found := self._take("([imsU]*)(?:-([imsU]+))?([:)])"):
            self._flags = "".join(sorted({*outer, *found[1]} - {*(found[2] or "")}))
            if found[3] == ")":
                return []
        else:
            self._fail("it has no lookarounds, nor this kind of group")
        inner, self._flags = self._choice(depth + 1), outer
        if not self._take(r"\)"):
            self._fail("a ( has no )")
        return [Group(number, inner) if number else inner]

    def _bracketed(self) -> Ranges:
        is_negated, ranges = self._take(r"\^"), Ranges()
        first = self._at
        while self._at == first or not self._take(r"\]"):
            if self._at == len(self._text):
                self._fail("a [ has no ]")
            if found := self._take(r"\[:(\^?)(.*?):\]"):
                if found[2] not in _POSIX:
                    self._fail(f"there is no class {found[0]}")
                ranges += self._signed(_pairs(_POSIX[found[2]]), bool(found[1]))
            elif (named := self._named_class()) is not None:
                ranges += named
            else:
                low = self._character()
                high = self._character() if self._take(r"-(?=[^\]])") else low
                if high < low:
                    self._fail("a range runs backwards")
                ranges += self._folded([(low, high + 1)])
        return _negated(ranges) if is_negated else ranges

    def _named_class(self) -> Ranges | None:
        if found := self._take(r"\\([dswDSW])"):
            return self._signed(_pairs(_PERL[found[1].lower()]), found[1].isupper())
        if not (found := self._take(r"\\([pP])(?:\{(\^?)([^}]*)\}|([^{]))")):
            return None
        name = found[4] or found[3]
        if name == "Any":
            ranges = [(0, END)]
        elif name in characters.scripts():
            ranges = characters.scripts()[name][1]
        elif name in characters.categories():
            ranges = characters.categories()[name]
        else:
            self._fail(f"there is no category or script {name!r}")
        return self._signed(ranges, (found[1] == "P") != bool(found[2]))

    def _signed(self, ranges: Ranges, is_negated: bool) -> Ranges:
        return _negated(self._folded(ranges)) if is_negated else self._folded(ranges)

    def _folded(self, ranges: Ranges) -> Ranges:
        if "i" not in self._flags:
            return ranges
        orbits = characters.case_orbits()
        met = (x for x in orbits if any(a <= code < b for code in x for a, b in ranges))
        return [*ranges, *((code, code + 1) for orbit in met for code in orbit)]

    def _character(self) -> int:
        if found := self._take(r"[^\\]|\\[\0-/:-@\[-`{-\x7f]"):
            return ord(found[0][-1])
        if found := self._take(r"\\(0[0-7]{0,2}|[1-7][0-7]{1,2})"):
            return int(found[1], 8)
        if found := self._take(r"\\x(?:\{([0-9a-fA-F]+)\}|([0-9a-fA-F]{2}))"):
            code = int(found[1] or found[2], 16)
            return code if code < END else self._fail(f"{found[0]} is no character")
        if found := self._take(r"\\([afnrtv])"):
            return ord(_CONTROLS[found[1]])
        return self._fail(f"it has no escape {self._text[self._at : self._at + 2]}")
