"""Completes the shapes that a user gives for feeds, and makes up values of such shapes."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from ...compiler.builders.builder import MAX_ELEMENTS, MAX_RANK
from ...compiler.frontend.graphdef.node_table import NodeTable, TensorName
from ...compiler.ir import Dim, Shape, dims
from ...compiler.ir.dims import SymbolKind
from ...protos.disk import os_errors
from ...protos.dtypes import Array, DType
from ...protos.errors import InvalidArgumentError

OpenShape = Sequence[int | str | None]  # None for an unknown size, or else a label

_LABEL = re.compile(r"(?P<name>[^~]*)(?:~(?P<typical>[0-9]{1,9}))?")


def is_label(text: str) -> bool:
    """A name that equal sizes share, a typical size such as ~128, or both: length~128."""
    found = _LABEL.fullmatch(text)
    return bool(found and (found["name"].isidentifier() or (text and not found["name"])))


def label_name(label: int | str | None) -> str | None:
    return label.partition("~")[0] or None if isinstance(label, str) else None


def _typical(label: int | str | None) -> int | None:
    number = label.partition("~")[2] if isinstance(label, str) else ""
    return max(int(number), 1) if number else None


def symbolic_shapes(table: NodeTable, feeds: Mapping[TensorName, OpenShape | None]) -> list[Shape]:
    """A feed without a shape has its declared one. Declared sizes fill in unknown ones."""
    numbers, labels = itertools.count(), [x for shape in feeds.values() for x in shape or ()]
    typical = {label_name(x): _typical(x) for x in labels if label_name(x) and _typical(x)}
    named: dict[str, Dim] = {}
    shapes = []
    for name, given in feeds.items():
        declared = table.declared_shape(name)
        if given is None and declared.dims is None:
            raise InvalidArgumentError(
                f"the rank of '{name}' is unknown; give its shape", name.node
            )
        given = [None] * len(declared.dims or ()) if given is None else given
        fixed = [-1] * len(given) if declared.dims is None else declared.dims
        sizes = [a if isinstance(a, int) else b for a, b in zip(given, fixed, strict=False)]
        if len(given) != len(fixed) or not declared.admits(tuple(sizes)):
            raise InvalidArgumentError(f"'{name}' has the shape {declared}, not {list(given)}")
        if len(sizes) > MAX_RANK:
            raise InvalidArgumentError(f"'{name}' has rank {len(sizes)}; the limit is {MAX_RANK}")
        if math.prod(size for size in sizes if size > 0) > MAX_ELEMENTS:
            raise InvalidArgumentError(
                f"'{name}' cannot have the shape {sizes}, which is too large"
            )
        shape: list[Dim] = []
        for size, label in zip(sizes, given, strict=True):
            dim: Dim = size
            if size < 0:
                shared = label_name(label)
                dim = SymbolKind.SIZE.symbol(
                    f"a{next(numbers)}", typical.get(shared, _typical(label))
                )
                dim = named.setdefault(shared, dim) if shared else dim
            shape.append(dim)
        shapes.append(tuple(shape))
    return shapes


def sample_feeds(
    table: NodeTable, feeds: Mapping[TensorName, OpenShape | None]
) -> dict[TensorName, Array]:
    """Seeded values to time a model with. Integers are 0, a safe index, and strings are empty.

    An unknown size has its typical value, or else 1.
    """
    generator, found = np.random.default_rng(0), {}
    for name, shape in zip(feeds, symbolic_shapes(table, feeds), strict=True):
        sizes = [n if isinstance(n, int) else dims.typical(n.text) or 1 for n in shape]
        dtype = table.dtype(name)
        with os_errors(f"make a value of shape {sizes} for '{name}'"):
            values = generator.random(sizes) if dtype.kind in "fc" else np.zeros(sizes)
            values = np.full(sizes, b"", object) if dtype is DType.string else np.asarray(values)
            found[name] = values.astype(dtype.exposed.numpy)
    return found
