"""Turns a forest into the tables that `native/ops/forests.py` describes, and checks every index."""

from __future__ import annotations

import math
from collections.abc import Iterable
from enum import IntEnum

import numpy as np

from ....protos.dtypes import Array
from ....protos.errors import ResourceExhaustedError, UnimplementedError
from ....protos.forests import BOOSTED, Forest
from ....protos.schema import Message
from ..strings import lookups

MAX_BITS = 2**31 - 1  # of all the distinct tests of categories
CLASSIFICATION, UPLIFTS = 1, (4, 5)  # tasks


class Input(IntEnum):
    """The operands of the inference ops."""

    NUMBER, BOOLEAN, CATEGORY, SET = range(4)


_INPUTS = {1: Input.NUMBER, 9: Input.NUMBER, 7: Input.BOOLEAN, 4: Input.CATEGORY, 5: Input.SET}


class Tables:
    """The features are the numbers and booleans in three forms, and then the categories.

    A missing value is NaN in the first form, and infinity in the second. The third is 1 for it.
    """

    def __init__(self, forest: Forest) -> None:
        self.forest, self._expect = forest, forest.expect
        self.inputs: dict[Input, list[Message]] = {kind: [] for kind in Input}  # their columns
        self._places: dict[int, tuple[Input, int]] = {}
        for number in forest.header.input_features:
            column = self.column(number)
            if (kind := _INPUTS.get(column.type)) is None:
                raise UnimplementedError(f"the feature {column.name!r} is of an unsupported type")
            self._places[number] = kind, len(self.inputs[kind])
            self.inputs[kind].append(column)
        self._reals = len(self.inputs[Input.NUMBER]) + len(self.inputs[Input.BOOLEAN])
        self._bitmaps, self._bits = {bytes(4): 0}, 32  # with their offsets in bits, and their end
        self._tests: list[int] = []
        self._values: dict[tuple[float, ...], int] = {}
        with np.errstate(over="ignore"):
            self._read()

    def column(self, number: int) -> Message:
        self._expect(0 <= number < len(self.forest.columns), f"there is no column {number}")
        return self.forest.columns[number]

    def _read(self) -> None:
        nodes: dict[int, tuple[float, ...]] = {}  # with a leaf's number in its tree, and its values
        pending: list[tuple[int, int]] = []  # the nodes to be read next, with their depths
        self.depths, self._starts, size, leaves = list[int](), [0], 0, 0
        for node in self.forest.nodes():
            if not pending:
                pending, size, leaves = [(size, 0)], size + 1, 0
                self.depths.append(0)
                self._starts.append(self._starts[-1])
            at, depth = pending.pop()
            if node.HasField("condition"):
                nodes[at] = *self._split(node.condition), size, 0, 0
                pending += (size + 1, depth + 1), (size, depth + 1)
                size, self._starts[-1] = size + 2, self._starts[-1] + 1
            else:
                row = self._values.setdefault(self._leaf(node), len(self._values))
                nodes[at] = math.nan, 0, 0, at, leaves, row
                leaves, self.depths[-1] = leaves + 1, max(self.depths[-1], depth)
        is_whole = not pending and 0 < len(self.depths) == self.forest.trees.num_trees
        self._expect(is_whole, "its nodes do not make up the trees that its header counts")
        sizes = set(map(len, self._values))
        self._expect(len(sizes) == 1 and all(sizes), "its leaves are empty, or differ in size")
        table = np.array([nodes[at] for at in range(size)], "f4, i4, i4, i4, i4, i4").view(np.int32)
        self.nodes, self.leaf_numbers, self.leaf_rows = np.hsplit(table.reshape(-1, 6), [4, 5])
        self.values: Array = np.array(list(self._values), np.float32)

    def bundle(self, leaves: Array, values: Array, start: Array) -> Array:
        """For each leaf its row of `values`, and what the sums start as."""
        splits = np.flatnonzero(self.nodes[:, 3] != np.arange(len(self.nodes)))
        trees = self.nodes, self.depths, splits, self._starts
        tests = np.frombuffer(b"".join(self._bitmaps), np.int32), self._tests
        sums = leaves, values.view(np.int32), values.shape[1], start.view(np.int32)
        return lookups.bundle(*trees, *tests, *sums)

    def _leaf(self, node: Message) -> tuple[float, ...]:
        """What it adds to the outputs. Class 0 stands for unseen labels, and has no output."""
        forest = self.forest
        if forest.kind == BOOSTED or forest.header.task not in (CLASSIFICATION, *UPLIFTS):
            return (node.regressor.value,)
        if forest.header.task in UPLIFTS:
            return tuple(node.uplift.treatment_effect)
        if forest.trees.winner_take_all_inference:
            top, classes = int(node.classifier.top_value), self.classes
            self._expect(0 < top <= classes, f"a leaf has the class {top}")
            return (0.0,) * (top - 1) + (1.0,) + (0.0,) * (classes - top)
        counts = node.classifier.distribution
        return tuple(count / (counts.sum or 1) for count in counts.counts[1:])

    @property
    def classes(self) -> int:
        return self.categories(self.column(self.forest.header.label_col_idx)) - 1

    def categories(self, column: Message) -> int:
        count: int = column.categorical.number_of_unique_values
        self._expect(0 <= count < 2**26, f"the column {column.name!r} has {count} categories")
        return count

    def _place(self, number: int) -> tuple[Input, int]:
        """The input that a column is in, and its place among the features or the sets."""
        self._expect(number in self._places, f"a split reads column {number}, which is no input")
        kind, at = self._places[number]
        return kind, at + (0, len(self.inputs[Input.NUMBER]), 3 * self._reals, 0)[kind]

    def _split(self, split: Message) -> tuple[float, int, int]:
        """The node's threshold, column and test."""
        test, name = split.condition, split.condition.WhichOneof("test")
        if name is None:
            raise UnimplementedError("the forest has a kind of split that is not supported")
        if name == "oblique":
            return test.oblique.threshold, 0, self._oblique(test.oblique, split.na_value)
        kind, at = self._place(split.attribute)
        column = self.forest.columns[split.attribute]
        if kind in (Input.CATEGORY, Input.SET):
            count = self.categories(column)
            bits = self._bitmap(test, count, split.na_value or name == "is_missing")
            if kind is Input.SET:
                return math.nan, 0, self._test([-1 - at, count, bits])
            return math.nan, at, bits
        if name == "is_missing":
            return 1, at + 2 * self._reals, 0
        self._expect(name not in ("contains", "bitmap"), "a split takes a number for a category")
        threshold = 0.5 if name == "is_true" else test.higher.value
        if name == "higher_bin":
            bins, number = column.discretized_numerical.boundaries, test.higher_bin.value
            self._expect(0 < number <= len(bins), f"a split has no bin {number}")
            threshold = bins[number - 1]
        return threshold, at + self._reals * split.na_value, 0

    def _bitmap(self, test: Message, count: int, when_missing: bool) -> int:
        """Bit 0 is for a missing value, and bit c + 1 for the category c."""
        name, chosen = test.WhichOneof("test"), list(test.contains.elements)
        self._expect(name in ("contains", "bitmap", "is_missing"), "a split compares a category")
        self._expect(all(0 <= each < count for each in chosen), "a split has an unknown category")
        given = np.unpackbits(np.frombuffer(test.bitmap.bits, np.uint8), bitorder="little")[:count]
        bits = np.zeros(count // 32 * 32 + 64, np.uint8)  # whole words, and longer than that at 0
        bits[0], bits[1 : 1 + len(given)] = when_missing, given
        bits[1:][chosen] = 1
        packed = np.packbits(bits, bitorder="little").tobytes()
        if packed not in self._bitmaps:
            self._bitmaps[packed], self._bits = self._bits, self._bits + 8 * len(packed)
            if self._bits > MAX_BITS:
                raise ResourceExhaustedError("the forest's tests of categories need over 256 MiB")
        return self._bitmaps[packed]

    def _oblique(self, test: Message, when_missing: bool) -> int:
        count = len(test.attributes)
        places = list(map(self._place, test.attributes))
        fills = test.na_replacements or [math.nan] * count
        fits = len(test.weights) == len(fills) == count
        self._expect(fits and all(x <= Input.BOOLEAN for x, _ in places), "a bad oblique split")
        columns = [at for _, at in places]
        terms = np.array([*zip(columns, test.weights, fills, strict=True)], "i4, f4, f4")
        return self._test([count, when_missing, *terms.view(np.int32)])

    def _test(self, words: Iterable[int]) -> int:
        start = len(self._tests)
        self._tests += words
        return -1 - start
