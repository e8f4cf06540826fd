"""Searches the tries that `dialects/tokens.py` describes, and rewrites text by them.

Rules of rewriting are a bundle: a trie, the strings that its values number, the byte that each
plain one becomes, a trie of the symbols that stay as they are, their flags, and the value of a NUL.
"""

from __future__ import annotations

from ...dialects import tokens
from ...dialects.tokens import ESCAPES, LABEL_BITS, MAY_JOIN, REPAIRS, SPACE, TRIMS
from .. import heap
from ..batches import by_rows
from ..heap import Vector
from ..language.subset import I32, Span
from ..ops.unicode import next_utf8
from .lookups import section, text_number, text_section

_KEYS, _BOUNDS, _LETTERS, _PLAIN, _SYMBOLS, _FLAGS, _FOR_NUL = range(7)


def child(trie: Span[I32], node: int, byte: int) -> int:
    """Or 0, if there is none."""
    slot = trie[2 * node] >> LABEL_BITS ^ byte
    return slot if trie[2 * slot] & (1 << LABEL_BITS) - 1 == byte else 0


def descendant(trie: Span[I32], node: int, text: bytes) -> int:
    for byte in text:
        node = child(trie, node, byte)
        if not node:
            break
    return node


def value_at(trie: Span[I32], node: int) -> int:
    return trie[2 * node + 1]


def longest(trie: Span[I32], node: int, text: bytes, start: int) -> tuple[int, int]:
    """The value and the end of the longest key from `start` on, or -1 and `start`."""
    found, end = -1, start
    for at in range(start, len(text)):
        node = child(trie, node, text[at])
        if not node:
            break
        if value_at(trie, node) >= 0:
            found, end = value_at(trie, node), at + 1
    return found, end


def find(strings: Span[bytes], trie: Span[I32], found: Span[I32], default: int) -> None:
    for number, text in enumerate(strings):
        value = value_at(trie, descendant(trie, 0, text))
        found[number] = value if value >= 0 else default


def _write_plain(table: Span[I32], text: bytes, start: int) -> int:
    """A plain byte becomes one byte. Gives where those end."""
    target, at = heap.extend(len(text) - start) + -start, start
    while at < len(text):
        byte = table[text[at]]
        if byte & MAY_JOIN and (byte < 0 or text[min(at + 1, len(text) - 1)] >= 0x80):
            break
        target[at], at = byte, at + 1
    heap.shorten(len(text) - at)
    return at


def _replacement(rules: Span[I32], text: bytes, at: int) -> tuple[bytes, int]:
    """What the text from `at` on starts with once it is rewritten, and where that ends in it."""
    value, end = longest(section(rules, _SYMBOLS), 0, text, at)
    if value >= 0:
        return text[at:end], end
    keys, for_nul = section(rules, _KEYS), section(rules, _FOR_NUL)[0]
    value, end = longest(keys, 0, text, at) if text[at] else (for_nul, at + 1)
    if value >= 0:
        return text_number(section(rules, _BOUNDS), text_section(rules, _LETTERS), value), end
    code, end = next_utf8(text, at) if section(rules, _FLAGS)[0] & REPAIRS else (0, at + 1)
    return (text[at:end], end) if code >= 0 else ("\ufffd".encode(), at + 1)


def _write(text: bytes, offsets: Vector[int], source: int, gives_offsets: int) -> None:
    for byte in text:
        heap.write_byte(byte)
        if gives_offsets:
            offsets.append(source)


@by_rows("strings found splits", 30, 25)
def rewrite(
    strings: Span[bytes],
    rules: Span[I32],
    found: Span[bytes],
    splits: Span[int],
    offsets: Vector[int],
    gives_offsets: int,
) -> int:
    """Replaces each longest key. The offsets are the source of each new byte, and of the end."""
    flags, plain, splits[0] = section(rules, _FLAGS)[0], section(rules, _PLAIN), 0
    space, trims = SPACE if flags & ESCAPES else b" ", bool(flags & TRIMS)
    for number, text in enumerate(strings):
        at, has_begun, skips_space = 0, False, trims
        while at < len(text):
            piece, end = _replacement(rules, text, at)
            if not has_begun and not (trims and piece == b" "):
                _write(space if flags & tokens.ADDS_PREFIX else b"", offsets, at, gives_offsets)
                has_begun = True
            while skips_space and piece and piece[0] == ord(" "):
                piece = piece[1:]
            for k, byte in enumerate(piece):
                _write(space if byte == ord(" ") else piece[k : k + 1], offsets, at, gives_offsets)
                skips_space = trims and byte == ord(" ")
            is_plain = has_begun and end < len(text) and plain[text[end]] >= 0
            at = _write_plain(plain, text, end) if is_plain else end
            for source in range(end, at * gives_offsets):
                offsets.append(source)
            skips_space &= at == end
        while trims and heap.pending()[-len(space) :] == space:
            heap.shorten(len(space))
            if gives_offsets:
                offsets.count -= len(space)
                at = offsets.items.data[offsets.count]
        if has_begun and flags & tokens.ADDS_SUFFIX:
            _write(space, offsets, at, gives_offsets)
        if gives_offsets:
            offsets.append(at)
        found[number], splits[number + 1] = heap.finish(), offsets.count
    return offsets.count
