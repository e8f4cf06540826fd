"""Cuts words into the longest pieces of a vocabulary, from the left."""

from __future__ import annotations

from typing import cast

from ....protos.errors import FailedPreconditionError
from ...dialects.tokens import ID_SHIFT, IN_WORD, IS_SUFFIX, PUNCTUATION, WHITE_SPACE
from .. import heap
from ..batches import by_rows
from ..heap import Vector
from ..language.subset import I32, U8, Bytes, Ptr, Span, copy, stack, start_of, text_at
from ..ops import tables
from ..ops.text import is_continuation
from ..ops.unicode import next_utf8
from .lookups import section, value_of
from .splitters import add
from .tries import child, value_at

_UNKNOWN = 1 << ID_SHIFT  # where the vocabulary is a table; every other piece then has the id 0
_OPTIONS = 3  # the fast form's bundle: its trie, kinds of characters, the indicator's own pieces
_SUFFIX_ROOT, _UNKNOWN_ID, _MAX_BYTES = range(3)


def _kind_at(model: Span[I32], text: bytes, at: int) -> tuple[int, int]:
    """That of a character, and its end."""
    if at == len(text):
        return WHITE_SPACE, at
    code, end = (text[at], at + 1) if text[at] < 0x80 else next_utf8(text, at)
    return value_of(section(model, 1), code), end


def _add_word(found: Vector[int], model: Span[I32], text: bytes, start: int) -> int:
    """Gives where the next word starts. This one must end where the trie leads no further."""
    options, first, trie = section(model, _OPTIONS), found.count, section(model, 0)
    node, at, reach, kind, piece, end = 0, start, start, IN_WORD, 0, start
    while piece >= 0 and kind != PUNCTUATION:
        piece = -1
        for k in range(at, min(start + options[_MAX_BYTES], len(text))):
            node = child(trie, node, text[k])
            if not node:
                break
            if value_at(trie, node) >= 0 or node == options[_SUFFIX_ROOT]:
                piece, end = -1 if node == options[_SUFFIX_ROOT] else value_at(trie, node), k + 1
            if k >= reach and (k + 1 == len(text) or not is_continuation(text[k + 1])):
                reach = k + 1
        if piece >= 0:
            add(found, piece | IS_SUFFIX if at > start else piece & ~IS_SUFFIX, at, end)
            kind, at, node = _kind_at(model, text, at)[0], end, options[_SUFFIX_ROOT]
    reach = max(reach, at)
    following, after = _kind_at(model, text, reach)
    while kind != PUNCTUATION and following in (IN_WORD, IN_WORD if reach > start else PUNCTUATION):
        kind, reach = following, after
        following, after = _kind_at(model, text, reach)
    if at == start and end == reach > start:  # the word is the suffix indicator
        for piece in section(model, 2):
            add(found, piece, at, min(at + (piece & 255) + 1, reach))
            at = found.items[found.count - 1]
        found.items[found.count - 1] = reach
    elif at < reach:
        found.count = first
        add(found, options[_UNKNOWN_ID] << ID_SHIFT, start, reach)
    return after if following == WHITE_SPACE else reach


@by_rows("strings splits", 20, 30)
def by_trie(strings: Span[bytes], model: Span[I32], splits: Span[int], found: Vector[int]) -> int:
    """White space separates words, and each punctuation mark is a word."""
    trie, kinds, splits[0] = section(model, 0), section(model, 1), 0
    options = section(model, _OPTIONS)
    for number, text in enumerate(strings):
        at = 0
        while at < len(text):
            node, end, stop = 0, at, min(at + options[_MAX_BYTES], len(text))
            while end < stop and child(trie, node, text[end]):
                node, end = child(trie, node, text[end]), end + 1
            kind = WHITE_SPACE
            if end < len(text):
                may_go_on = text[end] >= 0x80 or child(trie, options[_SUFFIX_ROOT], text[end]) > 0
                kind = IN_WORD if may_go_on else value_of(kinds, text[end])
            is_piece = value_at(trie, node) >= 0 and node != options[_SUFFIX_ROOT]
            if is_piece and kind != IN_WORD:  # most words are one piece
                add(found, value_at(trie, node) & ~IS_SUFFIX, at, end)
                at = end + (kind == WHITE_SPACE)
            elif end == at and kind == WHITE_SPACE:
                at += 1
            else:
                at = _add_word(found, model, text, at)
        splits[number + 1] = found.count // 3
    return found.count // 3


def _longest_known(
    table: tables.Table, word: bytes, start: int, indicator: bytes, room: Bytes, most: int
) -> int:
    """Where the longest piece from `start` on ends, of at `most` so many characters."""
    key: Ptr[bytes] = stack()
    stops, count, at = cast(Ptr[int], room), 0, start
    while at < len(word) and count != most:
        at = at + 1 if word[at] < 0x80 else next_utf8(word, at)[1]
        stops[count], count = at, count + 1
    letters, skipped = start_of(word), 0
    if start:
        letters, skipped = room + 8 * len(word), start - len(indicator)
        copy(letters, start_of(indicator), len(indicator))
        copy(letters + len(indicator), start_of(word) + start, at - start)
    for number in range(count - 1, -1, -1):
        key[0] = text_at(letters, stops[number] - skipped)
        row = tables.row_of(table, key)
        if row and cast(Ptr[int], row)[0] != -1:
            return stops[number]
    return start


@by_rows("strings splits", 50, 40)
def by_table(
    strings: Span[bytes],
    contents: Span[U8],
    indicator: bytes,
    splits: Span[int],
    found: Vector[int],
    max_bytes: int,
    max_characters: int,
    splits_unknown: int,
    long_end: int,
) -> int:
    """Each string is a word. One that is too long ends at `long_end`, unless that is negative."""
    if strings and not contents:
        raise FailedPreconditionError(tables.NOT_FILLED)
    table, size, splits[0] = cast(tables.Table, contents.data), 0, 0
    for word in strings:
        size = max(size, min(len(word), max_bytes))
    room = heap.scratch(9 * size + len(indicator))
    for number, word in enumerate(strings):
        at = 0
        if len(word) > max_bytes:
            add(found, _UNKNOWN, 0, len(word) if long_end < 0 else long_end)
            at = len(word)
        while at < len(word):
            end, piece = _longest_known(table, word, at, indicator, room, max_characters), 0
            if end == at and not splits_unknown:
                found.count = 3 * splits[number]
                add(found, _UNKNOWN, 0, len(word))
                break
            if end == at:
                end, piece = next_utf8(word, at)[1], _UNKNOWN
            add(found, piece | IS_SUFFIX if at else piece, at, end)
            at = end
        splits[number + 1] = found.count // 3
    return found.count // 3


@by_rows("strings splits", 10, 8)
def spell(
    strings: Span[bytes],
    splits: Span[int],
    tokens: Span[int],
    marks: Span[bytes],
    found: Span[bytes],
    unknown_id: int,
) -> None:
    """The text of each token. `marks` are the suffix indicator and the unknown token."""
    for number, text in enumerate(strings):
        for at in range(splits[number], splits[number + 1]):
            token = tokens.data + 3 * at
            is_known = (token[0] & ~IS_SUFFIX) >> ID_SHIFT != unknown_id
            found[at] = text[token[1] : token[2]] if is_known else marks[1]
            if token[0] & IS_SUFFIX:
                heap.write(marks[0])
                found[at] = heap.copied(found[at])
