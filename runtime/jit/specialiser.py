"""Decides what a function is compiled for.

Every size that the graph leaves open is a symbol from the first call on. The sizes of that call
guide the cost models, and a few guesses that keep broadcasts cheap. The cache key holds neither.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from ...compiler.dialects.state import is_table
from ...compiler.ir import Dim
from ...compiler.ir.dims import Reliance, SymbolKind
from ...passes.specialisation import NeedsFeeds, Specialisation
from ...protos.dtypes import Array
from ...protos.values import PartialShape
from .variables import VariableStore

# A variable's size is fixed in the code for its first values; most variables only ever have one.
STATIC_SIZES = 2
# A first request is often a short trial. Code for longer ones loses little on it.
MIN_TYPICAL_SIZE = 16


class Specialiser:
    def __init__(self, store: VariableStore, declared: Sequence[PartialShape] = ()) -> None:
        self._store, self._declared = store, declared
        self._seen: dict[Hashable, set[int]] = defaultdict(set)
        self._by_value: set[int] = set()  # the feeds whose contents the code depends on
        self._by_shape: set[str] = set()  # the variables whose exact shapes it depends on

    def meet(self, need: NeedsFeeds) -> None:
        """From now on, give compilations what one of them has asked for."""
        self._by_value |= need.numbers
        self._by_shape |= need.variables

    def _keeps_changing(self, owner: Hashable, shape: Sequence[int], axis: int) -> bool:
        seen = self._seen[owner, len(shape), axis]
        if len(seen) <= STATIC_SIZES:
            seen.add(shape[axis])
        return len(seen) > STATIC_SIZES

    def exact(self, feeds: Sequence[Array]) -> Specialisation:
        values = {number: feeds[number].copy() for number in self._by_value}
        vary = any(each.dims is None or -1 in each.dims for each in self._declared)
        shapes = [x.shape for x in feeds]
        return Specialisation(shapes, {}, values, self.stored, sizes_vary=vary, has_session=True)

    def generic(self, feeds: Sequence[Array], reliance: Reliance) -> Specialisation:
        """It is `exact` if the graph leaves no size open."""
        shapes, hints = [], dict[str, int]()
        for number, (feed, declared) in enumerate(zip(feeds, self._declared, strict=True)):
            shape: list[Dim] = list(feed.shape)
            for axis, size in enumerate(() if number in self._by_value else feed.shape):
                if declared.dims is None or declared.dims[axis] < 0:
                    is_batch = axis == 0 and feed.ndim > 1
                    typical = max(size, 1 if is_batch else MIN_TYPICAL_SIZE)
                    shape[axis] = SymbolKind.FEED_SIZE.symbol(len(hints), typical)
                    hints[str(shape[axis])] = size
            shapes.append(tuple(shape))
        given = self.exact(feeds)
        return replace(given, shapes=shapes, hints=hints, reliance=reliance) if hints else given

    def all_stored(self) -> dict[str, PartialShape]:
        shapes = ((name, self.stored(name)) for name in self._store.names())
        return {name: shape for name, shape in shapes if shape is not None}

    def is_current(self, seen: Mapping[str, str]) -> bool:
        """Whether the variables are as a compilation saw them."""
        return all(repr(self.stored(name)) == shape for name, shape in seen.items())

    def stored(self, name: str) -> PartialShape | None:
        shape = self._store.shape(name)
        if shape is None or is_table(name):  # code takes a table of any size
            return None
        if name in self._by_shape:
            return PartialShape(shape)
        changing = [self._keeps_changing(name, shape, axis) for axis in range(len(shape))]
        return PartialShape(tuple(-1 if c else n for c, n in zip(changing, shape, strict=True)))


def describe(given: Specialisation) -> str:
    """All that the sizes which the code accepts may depend on, besides the graph and variables."""
    shapes = [[n if isinstance(n, int) else None for n in shape] for shape in given.shapes]
    hints = list(given.hints.values()) if given.reliance is Reliance.ALL else []
    values = [
        (number, x.tolist() if x.dtype.kind == "O" else x.tobytes())
        for number, x in sorted(given.values.items())
    ]
    return repr((shapes, given.reliance.name, hints, values, sorted(given.denied)))
