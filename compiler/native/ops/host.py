"""What a run asks of Python: files, and their codecs. `runtime/jit/host.py` answers."""

from __future__ import annotations

from .. import heap
from ..abi import RUN
from ..heap import Vector
from ..language.subset import U8, Span, copy, start_of, text_at
from .hashes import word


def _ask(request: bytes, data: bytes) -> bytes:
    """The answer lasts until the next."""
    size = RUN.ask(RUN, request, data)
    if RUN.error:
        raise
    return text_at(RUN.spare.data, size)


def each(request: bytes, strings: Span[bytes], found: Span[bytes]) -> None:
    for number, text in enumerate(strings):
        found[number] = heap.copied(_ask(request, text))


def picture(request: bytes, contents: bytes, pixels: Vector[U8]) -> tuple[int, int, int, int, int]:
    """Gives whether it is a GIF, and the frames, the rows, the columns and the channels."""
    answer = _ask(request, contents)
    copy(pixels.grow(len(answer) - 40), start_of(answer) + 40, len(answer) - 40)
    return word(answer, 0), word(answer, 8), word(answer, 16), word(answer, 24), word(answer, 32)
