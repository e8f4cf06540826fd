"""Lays a matrix of float32 out in panels, as `state.packed` describes."""

from __future__ import annotations

from .language.subset import U32, Ptr, clear, copy

_BLOCK = 16  # steps along K at a time, so that a transposed matrix is read in whole cache lines


def pack(
    matrix: Ptr[U32], panels: Ptr[U32], depth: int, columns: int, width: int, transposed: int
) -> None:
    for start in range(0, depth, _BLOCK):
        stop = min(start + _BLOCK, depth)
        for first in range(0, columns, width):
            panel, used = panels + first * depth, min(width, columns - first)
            if used < width:
                clear(panel + start * width, 4 * (stop - start) * width)
            if not transposed:
                for k in range(start, stop):
                    copy(panel + k * width, matrix + (k * columns + first), 4 * used)
                continue
            for lane in range(used):
                column = matrix + (first + lane) * depth
                for k in range(start, stop):
                    panel[k * width + lane] = column[k]
