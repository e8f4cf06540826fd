"""Evaluates a decision forest from tables whose indices `ops/forests/tables.py` has checked.

Rows go in blocks. A small tree is swept: each of its splits is tested on vectors of rows, and moves
those that have reached it. In a large tree, or for few rows, many pairs of a row and a tree descend
together, a level at a time and without branches, so that their loads overlap.

A forest is a bundle: its nodes; each tree's depth; the nodes that are splits, each ahead of its
children; where each tree starts among those; bitmaps; longer tests; for each leaf its row of
values; those values; how many are in a row; and what each row of sums starts as.
"""

from __future__ import annotations

from typing import cast

from ..lanes import LANES, Lanes, load, store, where
from ..language.subset import (
    F32,
    I32,
    Inline,
    Ptr,
    Record,
    Span,
    is_below,
    record,
    stack,
    uninitialised,
)
from ..text.lookups import section
from ..threads import parallel_for

BLOCK = 4 * LANES  # rows, or pairs that descend together
_TREE_COST = 40  # instructions for one row, at the usual depth of boosted trees
_NODES, _DEPTHS, _SPLITS, _STARTS, _BITMAPS, _TESTS, _LEAVES, _VALUES, _WIDTH, _INITIAL = range(10)


@record
class Node(Record):
    """The next node is `child`, or the one after it if the row passes. A leaf leads to itself.

    `test` is 0 for `column >= threshold`, the first bit of a bitmap for a category in `column`, or
    -1 less the place of a longer test.
    """

    threshold: F32
    column: I32
    test: I32
    child: I32


@record
class Batch(Record):
    forest: Span[I32]
    nodes: Ptr[Inline[Node]]
    bitmaps: Span[I32]
    features: Ptr[F32]  # column after column
    pitch: int
    items: Ptr[I32]  # of the rows' sets
    bounds: Ptr[int]  # of each set in `items`
    sets: int  # of one row

    def bit(self, number: int) -> int:
        return self.bitmaps[number >> 5] >> (number & 31) & 1

    def passes(self, node: Node, row: int) -> int:
        if node.test < 0:
            test = section(self.forest, _TESTS).data + (-1 - node.test)
            return self.meets_set(test, row) if test[0] < 0 else self.is_above(node, test, row)
        x = self.features + (node.column * self.pitch + row)
        category = cast(Ptr[I32], x)[0] * int(node.test > 0)
        return int(x[0] >= node.threshold) | self.bit(node.test + category)

    def meets_set(self, test: Ptr[I32], row: int) -> int:
        """The words are -1 less the set's number, its categories, and its bitmap's first bit."""
        bounds = self.bounds + (row * self.sets - 1 - test[0])
        if bounds[0] < bounds[1] and self.items[bounds[0]] == -1:
            return self.bit(test[2])
        for at in range(bounds[0], bounds[1]):
            item = self.items[at]
            if item != -1 and self.bit(test[2] + 1 + (item if is_below(item, test[1]) else 0)):
                return 1
        return 0

    def is_above(self, node: Node, test: Ptr[I32], row: int) -> int:
        """An oblique split, each step of which rounds to float32.

        The words are the number of terms, the answer for a missing value, and then each term's
        column, weight and replacement for a missing value.
        """
        sums: Span[F32] = stack(2)
        for term in range(2, 2 + 3 * test[0], 3):
            x, reals = self.features[test[term] * self.pitch + row], cast(Ptr[F32], test + term)
            x = x if x == x else reals[2]
            if x != x:
                return test[1]
            sums[1] = x * reals[1]
            sums[0] += sums[1]
        return int(sums[0] >= node.threshold)


def predict(
    features: Span[F32],
    items: Span[I32],
    bounds: Span[int],
    forest: Span[I32],
    sums: Span[F32],
    pitch: int,
    sets: int,
) -> None:
    """The trees take turns to add their values along a row. Columns are padded to whole blocks."""
    batch: Batch = stack()
    batch.forest, batch.features, batch.pitch = forest, features.data, pitch
    batch.nodes = cast(Ptr[Inline[Node]], section(forest, _NODES).data)
    batch.bitmaps = section(forest, _BITMAPS)
    batch.items, batch.bounds, batch.sets = items.data, bounds.data, sets
    rows, trees = len(sums) // len(section(forest, _INITIAL)), len(section(forest, _DEPTHS))
    parallel_for(_blocks, -(-rows // BLOCK), BLOCK * trees * _TREE_COST, batch, sums)


def _blocks(first: int, stop: int, batch: Batch, sums: Span[F32]) -> None:
    size = len(section(batch.forest, _INITIAL))
    for row in range(first * BLOCK, stop * BLOCK, BLOCK):
        own = sums[row * size : min((row + BLOCK) * size, len(sums))]
        for at in range(len(own)):
            cast(Ptr[I32], own.data)[at] = section(batch.forest, _INITIAL)[at % size]
        _block(batch, row, len(own) // size, own.data, size)


def _block(batch: Batch, first: int, rows: int, sums: Ptr[F32], outputs: int) -> None:
    forest, together, output = batch.forest, BLOCK // rows, 0
    depths, starts = section(forest, _DEPTHS), section(forest, _STARTS)
    leaves, values = section(forest, _LEAVES), cast(Ptr[F32], section(forest, _VALUES).data)
    width, may_sweep = section(forest, _WIDTH)[0], together == 1 and not section(forest, _TESTS)
    places: Span[I32] = stack(BLOCK)  # the node of each pair, tree after tree
    row_of: Span[int] = stack(BLOCK)
    for pair in range(BLOCK):
        row_of[pair] = first + pair % rows
    for tree in range(0, len(depths), together):
        group, depth = min(together, len(depths) - tree), depths[tree]
        splits = section(forest, _SPLITS)[starts[tree] : starts[tree + 1]]
        if may_sweep and 0 < 2 * len(splits) <= rows * depth:
            _sweep(batch, splits, first, places.data)
        else:
            for k in range(group):
                depth, root = max(depth, depths[tree + k]), 2 * starts[tree + k] + tree + k
                for row in range(rows):
                    places[k * rows + row] = root
            _descend(batch, places[: group * rows], row_of.data, depth)
        for k in range(group):
            for at in range(width):
                for row in range(rows):
                    leaf = leaves[places[k * rows + row]]
                    sums[row * outputs + output + at] += values[leaf * width + at]
            output = output + width if output + width < outputs else 0


def _sweep(batch: Batch, splits: Span[I32], first: int, places: Ptr[I32]) -> None:
    a = b = c = d = cast(Lanes[I32], splits[0])
    for number in splits:
        node = batch.nodes[number]
        xs = batch.features + (node.column * batch.pitch + first)
        a = where(a == number, _children(batch, node, xs), a)
        b = where(b == number, _children(batch, node, xs + LANES), b)
        c = where(c == number, _children(batch, node, xs + 2 * LANES), c)
        d = where(d == number, _children(batch, node, xs + 3 * LANES), d)
    store(places, a)
    store(places + LANES, b)
    store(places + 2 * LANES, c)
    store(places + 3 * LANES, d)


def _children(batch: Batch, node: Node, xs: Ptr[F32]) -> Lanes[I32]:
    child = cast(Lanes[I32], node.child)
    if node.test:
        passes: Span[I32] = uninitialised(LANES)
        for lane in range(LANES):
            passes[lane] = batch.bit(node.test + cast(Ptr[I32], xs)[lane])
        return child + load(passes.data)
    return where(load(xs) >= node.threshold, child + 1, child)


def _descend(batch: Batch, places: Span[I32], rows: Ptr[int], depth: int) -> None:
    nodes, features, pitch = batch.nodes, batch.features, batch.pitch
    if len(batch.bitmaps) > 1 or section(batch.forest, _TESTS):
        for _ in range(depth):
            for pair, place in enumerate(places):
                places[pair] = nodes[place].child + batch.passes(nodes[place], rows[pair])
    else:
        for _ in range(depth):
            for pair, place in enumerate(places):
                x, node = features[nodes[place].column * pitch + rows[pair]], nodes[place]
                places[pair] = node.child + int(x >= node.threshold)
