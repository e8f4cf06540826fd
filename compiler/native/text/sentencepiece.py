"""SentencePiece's ways to cut a normalised text into pieces.

A model is a bundle: a trie of the pieces, one of the user's symbols, whether each piece is unused,
the piece for each byte, and its algorithm with its piece for what is unknown.
"""

from __future__ import annotations

import math
from typing import cast

from ...dialects.tokens import BYTE_PAIRS, FAST_UNIGRAM, SPACE, UNIGRAM, WORDS
from .. import heap
from ..batches import by_rows
from ..heap import Vector
from ..language.subset import F32, I32, Ptr, Record, Span, record, stack
from .lookups import section
from .splitters import add
from .tries import child, descendant, longest, value_at

_PIECES, _SYMBOLS, _UNUSED, _BYTES, _OPTIONS = range(5)
_ALGORITHM, _UNKNOWN = range(2)
_POSITION_BITS, _NO_MERGE = 40, 2**63 - 1  # a merge's key is its rank, and below that its position


@by_rows("strings found", 20, 6)
def tidy_blanks(strings: Span[bytes], found: Span[bytes], trims: int, escapes: int) -> None:
    """As the fast form does. If it trims, a run of blanks is one space, or none at the end."""
    for number, text in enumerate(strings):
        start = heap.extend(3 * len(text) + 3)
        size, end, run = 0, 0, 0  # bytes written, those that stay, and blanks in a row
        for byte in text:
            run = (run * trims + 1) * (byte in (9, 10, 13, 32))
            size = end if run > 1 else size
            start[size], size = 32 if run > 1 else byte, size + 1
            if run and escapes:
                start[size - 1], start[size], start[size + 1] = SPACE[0], SPACE[1], SPACE[2]
                size += 2
            end = end if run and trims else size
        heap.shorten(3 * len(text) + 3 - end)
        found[number] = heap.finish()


def _character_end(text: bytes, at: int) -> int:
    first = text[at]
    return min(at + 1 + int(first >= 0xC0) + int(first >= 0xE0) + int(first >= 0xF0), len(text))


@record
class Lattice(Record):
    """Has an item for each position of the text. It ends up as a chain of pieces from 0 on."""

    text: bytes
    trie: Span[I32]
    scores: Span[float]  # of each piece, and last of the unknown one; for byte pairs, their ranks
    unknown: int
    ends: Ptr[int]
    ids: Ptr[int]
    starts: Ptr[int]  # of the piece before
    nodes: Ptr[int]  # of each piece in the trie; 0 if it cannot grow, and -1 for a user's symbol
    absorbed: Ptr[int]  # the right halves of the merges so far
    keys: Ptr[int]  # a tournament tree, whose leaves are the merges of each piece with the next

    def viterbi(self, by_bytes: bool) -> None:
        """The path of the highest score. Sums are rounded just where SentencePiece rounds them."""
        text, trie, scores, links = self.text, self.trie, self.scores, self.starts
        best, start = cast(Ptr[F32], self.nodes), 0
        rounded: Ptr[F32] = stack()
        for at in range(len(text) + 1):
            links[at], best[at] = -1, -math.inf if at else 0.0
        while start < len(text):
            after, node, is_known = start + 1 if by_bytes else _character_end(text, start), 0, False
            before = best[start]
            for end in range(start + 1, len(text) + 1):
                node = child(trie, node, text[end - 1])
                if not node:
                    break
                piece = value_at(trie, node)
                score = rounded[0] = scores.data[piece] + before
                if (rounded[0] if by_bytes else score) > best[end]:
                    links[end], best[end] = piece << 32 | end - start, rounded[0]
                is_known |= (end == after) & (piece >= 0)
            rounded[0] = scores[len(scores) - 1] + before
            if links[after] < 0 or (not is_known and rounded[0] > best[after]):
                links[after], best[after] = self.unknown << 32 | after - start, rounded[0]
            start = after
        while start:
            end, start = start, start - (links[start] & 0xFFFFFFFF)
            self.ends[start], self.ids[start] = end, links[end] >> 32

    def cut(self, symbols: Span[I32], by_words: bool) -> None:
        """Into characters and the user's symbols, or into words."""
        text, start, previous = self.text, 0, -1
        while start < len(text):
            symbol, end = longest(symbols, 0, text, start)
            end = end if symbol >= 0 and not by_words else _character_end(text, start)
            while by_words and end < len(text):
                if text[end : _character_end(text, end)] == SPACE:
                    break
                end = _character_end(text, end)
            node = descendant(self.trie, 0, text[start:end])
            piece = value_at(self.trie, node)
            self.ids[start] = piece if piece >= 0 else self.unknown
            self.nodes[start] = node if symbol < 0 else -1
            self.starts[start], self.ends[start], previous, start = previous, end, start, end

    def joined(self, left: int) -> int:
        """The node of this piece and the next together, or 0."""
        right = self.ends[left]
        if right == len(self.text) or self.nodes[left] <= 0 or self.nodes[right] < 0:
            return 0
        return descendant(self.trie, self.nodes[left], self.text[right : self.ends[right]])

    def offer(self, left: int, node: int) -> None:
        """Sets the key of a merge to this node, if it is a piece."""
        piece, at = value_at(self.trie, node), len(self.text) + left
        key = int(self.scores[piece]) << _POSITION_BITS | left if piece >= 0 else _NO_MERGE
        while at:
            self.keys[at], key, at = key, min(key, self.keys[at ^ 1]), at >> 1

    def merge(self, is_unused: Span[I32]) -> None:
        """The pair of the best rank first, and the leftmost of those. Unused pieces fall apart."""
        left, merges = 0, 0
        for at in range(2 * len(self.text) + 2):
            self.keys[at] = _NO_MERGE
        while left < len(self.text):
            self.offer(left, self.joined(left))
            left = self.ends[left]
        while self.keys[1] != _NO_MERGE:
            left = self.keys[1] & (1 << _POSITION_BITS) - 1
            right, node = self.ends[left], self.joined(left)
            self.nodes[left], self.nodes[right] = node, self.ids[left]  # the latter to undo it
            self.ids[left], self.ends[left] = value_at(self.trie, node), self.ends[right]
            self.starts[self.ends[left]], self.absorbed[merges], merges = left, right, merges + 1
            self.offer(right, 0)
            self.offer(left, self.joined(left))
            if left:
                self.offer(self.starts[left], self.joined(self.starts[left]))
        for number in range(merges - 1, -1, -1):
            right = self.absorbed[number]
            left = self.starts[right]
            if is_unused[self.ids[left]] and self.ends[left] == self.ends[right]:
                self.ids[left], self.ends[left] = self.nodes[right], right

    def fill(self, model: Span[I32], text: bytes) -> None:
        size, algorithm = len(text) + 1, section(model, _OPTIONS)[_ALGORITHM]
        words: Ptr[int] = heap.workspace(8 * size * (7 if algorithm == BYTE_PAIRS else 4))
        self.text, self.ends, self.ids, self.starts = text, words, words + size, words + 2 * size
        self.nodes, self.absorbed, self.keys = words + 3 * size, words + 4 * size, words + 5 * size
        if algorithm in (UNIGRAM, FAST_UNIGRAM):
            self.viterbi(algorithm == FAST_UNIGRAM)
        else:
            self.cut(section(model, _SYMBOLS), algorithm == WORDS)
        if algorithm == BYTE_PAIRS:
            self.merge(section(model, _UNUSED))


@by_rows("strings splits", 50, 80)
def encode(
    strings: Span[bytes],
    model: Span[I32],
    scores: Span[float],
    splits: Span[int],
    found: Vector[int],
    first: int,
    last: int,
) -> int:
    """The strings are normalised. A row has the ids `first` and `last`, unless they are negative.

    The scores start with -inf, which is that of no piece. A run of unknown pieces is one, unless
    the model has pieces for bytes.
    """
    lattice: Lattice = stack()
    unknown, by_byte, splits[0] = section(model, _OPTIONS)[_UNKNOWN], section(model, _BYTES), 0
    lattice.trie, lattice.scores, lattice.unknown = section(model, _PIECES), scores[1:], unknown
    for number, text in enumerate(strings):
        lattice.fill(model, text)
        if first >= 0:
            add(found, first, 0, 0)
        at, previous = 0, -1
        while at < len(text):
            piece, end = lattice.ids[at], lattice.ends[at]
            if piece == unknown and by_byte:
                for each in range(at, end):
                    add(found, by_byte[text[each]], at, end if each == end - 1 else at)
            elif piece == unknown and previous == unknown:
                found.items[found.count - 1] = end
            else:
                add(found, piece, at, end)
            at, previous = end, piece
        if last >= 0:
            add(found, last, 0, 0)
        splits[number + 1] = found.count // 3
    return found.count // 3
