"""Runs a program from `ops.strings.patterns` by Pike's method, in time linear in the text.

All threads of the search advance a byte at a time, in order of priority, and at most one is at each
instruction. A thread is its instruction, and then the positions that it has saved.
"""

from __future__ import annotations

from ...dialects.patterns import (
    ANY_BYTE,
    BEGIN_LINE,
    BEGIN_TEXT,
    CLASS,
    END_LINE,
    END_TEXT,
    FORK,
    MALFORMED,
    MATCH,
    SAVE,
    TEST,
    WORD_BOUNDARY,
    WORDS,
)
from .. import heap
from ..language.subset import I32, Ptr, Record, Span, copy, is_below, record, stack
from .text import is_continuation
from .unicode import LAST, range_of


@record
class Machine(Record):
    program: Span[I32]
    ranges: Span[I32]  # of all classes: the code points where each starts and stops to match
    firsts: Span[bool]  # the bytes that a match may start with
    width: int  # of a thread
    visited: Ptr[int]  # for each instruction, the last `step` that reached it
    step: int
    pending: Ptr[int]  # pairs: an instruction to go on from, or a saved position to put back
    threads: Ptr[int]  # for the next byte
    count: int
    spare: Ptr[int]
    best: Ptr[int]  # the thread that has matched
    fresh: Ptr[int]

    def set_up(self, program: Span[I32], ranges: Span[I32], firsts: Span[bool], saves: int) -> None:
        size = len(program) // WORDS
        self.program, self.ranges, self.firsts, self.width = program, ranges, firsts, 1 + saves
        self.visited, self.pending = heap.scratch(8 * size), heap.scratch(16 * (size + 1))
        self.threads = heap.scratch(8 * size * self.width)
        self.spare = heap.scratch(8 * size * self.width)
        self.best, self.fresh = heap.scratch(8 * self.width), heap.scratch(8 * self.width)

    def add(self, start: int, thread: Ptr[int], text: bytes, at: int) -> None:
        """Follows all that takes no byte, and leaves `thread` as it was."""
        pending, depth = self.pending, 2
        pending[0] = start
        while depth:
            depth -= 2
            place = pending[depth]
            if place < 0:
                thread[-place] = pending[depth + 1]
                continue
            while self.visited[place] != self.step:
                self.visited[place] = self.step
                kind, onward = self.program[WORDS * place], self.program[WORDS * place + 1]
                argument = self.program[WORDS * place + 2]
                if kind == FORK:
                    pending[depth], depth = argument, depth + 2
                elif kind == SAVE:
                    pending[depth], pending[depth + 1] = -1 - argument, thread[1 + argument]
                    thread[1 + argument], depth = at, depth + 2
                elif kind != TEST:
                    made = self.threads + self.count * self.width
                    for word in range(1, self.width):
                        made[word] = thread[word]
                    made[0], self.count = place, self.count + 1
                    break
                elif not _holds(argument, text, at):
                    break
                place = onward

    def search(self, text: bytes, start: int, is_whole: bool) -> bool:
        """Finds the leftmost match from `start` on, or else whether all the text is a match."""
        has_matched, at = False, start
        self.count = 0
        while True:
            if not has_matched and (at == start or not is_whole):
                if not self.count:
                    while not is_whole and at < len(text) and not self.firsts[text[at]]:
                        at += 1
                    self.step += 1
                for word in range(self.width):
                    self.fresh[word] = -1
                self.add(0, self.fresh, text, at)
            elif not self.count:
                return has_matched
            threads, count = self.threads, self.count
            self.threads, self.spare, self.count, self.step = self.spare, threads, 0, self.step + 1
            code, size = _character(text, at)
            for number in range(count):
                thread = threads + number * self.width
                instruction = self.program.data + WORDS * thread[0]
                if instruction[0] == MATCH and (at == len(text) or not is_whole):
                    copy(self.best, thread, 8 * self.width)
                    has_matched = True
                    break
                if instruction[0] == ANY_BYTE and at < len(text):
                    self.add(instruction[1], thread, text, at + 1)
                elif instruction[0] == CLASS and size:
                    edges = Span(self.ranges.data + instruction[2], instruction[3])
                    if range_of(edges, code) % 2 == 0:  # the three that follow skip its other bytes
                        onward = instruction[1] if size == 1 else thread[0] + size - 1
                        self.add(onward, thread, text, at + 1)
            if at == len(text):
                return has_matched
            at += 1


def _character(text: bytes, at: int) -> tuple[int, int]:
    """Its code and its size, which is 0 for a stray or cut-off byte."""
    if at == len(text):
        return 0, 0
    first = text[at]
    if first < 0x80:
        return first, 1
    size = 2 + (first >= 0xE0) + (first >= 0xF0)
    if not 0xC2 <= first <= 0xF4 or at + size > len(text):
        return 0, 0
    code = first & 0x7F >> size
    for byte in text[at + 1 : at + size]:
        if not is_continuation(byte):
            return 0, 0
        code = code << 6 | byte & 0x3F
    is_overlong = code < (0x80 if size == 2 else 0x800 if size == 3 else 0x10000)
    return MALFORMED if is_overlong or code > LAST else code, size


def _is_word(text: bytes, at: int) -> bool:
    byte = text[at] if is_below(at, len(text)) else 0
    return is_below((byte | 32) - ord("a"), 26) or is_below(byte - ord("0"), 10) or byte == ord("_")


def _holds(test: int, text: bytes, at: int) -> bool:
    if test in (BEGIN_TEXT, BEGIN_LINE):
        return at == 0 or (test == BEGIN_LINE and text[at - 1] == ord("\n"))
    if test in (END_TEXT, END_LINE):
        return at == len(text) or (test == END_LINE and text[at] == ord("\n"))
    return (_is_word(text, at - 1) != _is_word(text, at)) == (test == WORD_BOUNDARY)


def full_match(
    strings: Span[bytes],
    program: Span[I32],
    ranges: Span[I32],
    firsts: Span[bool],
    found: Span[bool],
) -> None:
    machine: Machine = stack()
    machine.set_up(program, ranges, firsts, 2)
    for number, text in enumerate(strings):
        found[number] = machine.search(text, 0, True)


def replace(
    strings: Span[bytes],
    program: Span[I32],
    ranges: Span[I32],
    firsts: Span[bool],
    rewrite: Span[I32],
    found: Span[bytes],
    saves: int,
    is_global: int,
) -> None:
    """In `rewrite`, group g is -1 - g. No empty match counts just where another has ended."""
    machine: Machine = stack()
    machine.set_up(program, ranges, firsts, saves)
    saved = machine.best + 1
    for number, text in enumerate(strings):
        at, written, last_end = 0, 0, -1
        while at <= len(text) and machine.search(text, at, False):
            if saved[1] == last_end:
                code, size = _character(text, at)
                at += 1 if code == MALFORMED else max(size, 1)
                continue
            heap.write(text[written : saved[0]])
            for item in rewrite:
                if item >= 0:
                    heap.write_byte(item)
                elif saved[-2 - 2 * item] >= 0:
                    heap.write(text[saved[-2 - 2 * item] : saved[-1 - 2 * item]])
            at = written = last_end = saved[1]
            if not is_global:
                break
        if last_end >= 0:
            heap.write(text[written:])
        found[number] = heap.finish() if last_end >= 0 else text
