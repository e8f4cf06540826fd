"""Finds where tokens start and end, cuts them out, and joins rows of them.

Tokens are a table with three columns: a value, such as an id, and then the start and the end.
"""

from __future__ import annotations

from ....protos.errors import InvalidArgumentError
from .. import heap
from ..abi import SlotRecord
from ..batches import by_rows
from ..heap import Vector
from ..language.subset import I32, U8, Ptr, Span, as_text, stack
from ..ops.unicode import REPLACEMENT, before_nul, next_utf8, write_utf8
from .automata import automaton, searcher
from .lookups import value_of


def add(found: Vector[int], value: int, start: int, end: int) -> None:
    token = found.grow(3)
    token[0], token[1], token[2] = value, start, end


def slices(
    strings: Span[bytes], splits: Span[int], starts: Span[int], ends: Span[int], found: Span[bytes]
) -> None:
    for number, text in enumerate(strings):
        for at in range(splits[number], splits[number + 1]):
            start, end = starts[at], ends[at]
            if not 0 <= start <= end <= len(text):
                raise InvalidArgumentError(f"the bytes {start} to {end} do not lie in {text!r}")
            found[at] = text[start:end]


@by_rows("strings splits", 50, 20)
def by_pattern(
    strings: Span[bytes],
    pattern: Span[I32],
    kept: Span[I32],
    splits: Span[int],
    found: Vector[int],
    memory: SlotRecord,
    kept_memory: SlotRecord,
) -> int:
    """Group 1 of `pattern` is a delimiter, and a token itself if it matches `kept`, if given.

    As in tensorflow-text, a text ends at its first NUL, and after each match the rest is a text of
    its own. An empty match at the start of that is passed over.
    """
    machine = searcher(memory, pattern, strings)
    keeper = automaton(kept_memory, kept, True) if kept else machine
    saved: Ptr[int] = stack(4)
    splits[0] = 0
    for number, text in enumerate(strings):
        text = before_nul(text)
        at, rest = machine.prepare(text), 0
        while at >= 0:
            saved[2], saved[3] = -1, -1
            end = machine.trace(text, at, machine.mark_of_rest(text, at, at == rest), saved)
            if end <= rest:
                at = machine.next_start(text, at + 1)
                continue
            first, last = (saved[2], saved[3]) if saved[2] >= 0 else (at, at)
            if first > rest:
                add(found, 0, rest, first)
            if kept and keeper.matches(text[first:last]):
                add(found, 0, first, last)
            at = rest = end
        if rest < len(text):
            add(found, 0, rest, len(text))
        splits[number + 1] = found.count // 3
    return found.count // 3


@by_rows("strings splits", 20, 10)
def by_spaces(
    strings: Span[bytes], spaces: Span[I32], splits: Span[int], found: Vector[int]
) -> int:
    """As in tensorflow-text, a token keeps all but the last byte of the space that ends it."""
    splits[0] = 0
    for number, text in enumerate(strings):
        start, at = 0, 0
        while at < len(text):
            code, end = (text[at], at + 1) if text[at] < 0x80 else next_utf8(text, at)
            if value_of(spaces, code):
                if at > start:
                    add(found, 0, start, end - 1)
                start = end
            at = end
        if at > start:
            add(found, 0, start, at)
        splits[number + 1] = found.count // 3
    return found.count // 3


@by_rows("splits found", 20, 30)
def detokenize(
    opening: Span[bytes],
    following: Span[bytes],
    is_byte: Span[bool],
    splits: Span[int],
    found: Span[bytes],
    opens_once: int,
) -> None:
    """Each token has two forms. It is `opening` while its row's text is empty, or only once.

    A token that `is_byte` gives U+FFFD, unless it forms a character with its neighbours.
    """
    window: Span[U8] = stack(4)
    for row in range(len(found)):
        at, stop = splits[row], splits[row + 1]
        while at < stop:
            size = 0
            while size < 4 and at + size < stop and is_byte[at + size]:
                window[size], size = following[at + size][0], size + 1
            if size:
                code, size = next_utf8(as_text(window)[:size], 0)
                write_utf8(code if code >= 0 else REPLACEMENT)
                at += size if code >= 0 else 1
            else:
                opens = at == splits[row] if opens_once else not heap.pending()
                heap.write(opening[at] if opens else following[at])
                at += 1
        found[row] = heap.finish()
