"""Works out the inputs and outputs of each entry point from what the user says of it."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ...compiler.frontend.graphdef.node_table import NodeTable, TensorName
from ...compiler.ir import Shape, dims
from ...compiler.native.c.tables import TensorPort
from ...compiler.native.c.tensors import MAX_BYTES
from ...compiler.native.c.types import MAX_RANK
from ...compiler.targets import Precision
from ...protos.dtypes import DType
from ...protos.errors import InvalidArgumentError, UnimplementedError
from ..graph.endpoints import Endpoints
from ..graph.feed_shapes import OpenShape, is_label, label_name, symbolic_shapes
from ..graph.graph import Operation, Output
from ..graph.store import GraphStore
from ..jit.compilation import Request

DEFAULT_NAME = "main"
_KEYS = ("feeds", "fetches", "run", "signature")


@dataclass(frozen=True)
class FeedSpec:
    """An input as the user gives it. The graph has the defaults for its shape and its dtype."""

    name: str
    tensor: TensorName
    shape: OpenShape | None = None
    dtype: DType | None = None


@dataclass(frozen=True)
class EntryPoint:
    """One function of a library, ready to be compiled."""

    name: str
    request: Request
    shapes: tuple[Shape, ...]
    inputs: tuple[TensorPort, ...]
    output_names: tuple[str, ...]

    @staticmethod
    def of(
        table: NodeTable,
        name: str,
        feeds: list[FeedSpec],
        fetches: list[tuple[str, TensorName]],
        run: Iterable[str],
        precision: Precision,
    ) -> EntryPoint:
        given: dict[TensorName, OpenShape | None] = {}
        for feed in feeds:
            if feed.tensor in given:
                raise InvalidArgumentError(f"'{feed.tensor}' is fed twice; give it one shape")
            given[feed.tensor] = feed.shape
        shapes = symbolic_shapes(table, given)
        inputs = tuple(_port(table, *each) for each in zip(feeds, shapes, strict=True))
        dtypes = tuple(x.dtype or table.dtype(x.tensor) for x in feeds)
        wanted = tuple(tensor for _, tensor in fetches)
        request = Request(tuple(given), dtypes, wanted, tuple(run), precision)
        return EntryPoint(name, request, tuple(shapes), inputs, tuple(key for key, _ in fetches))


def resolve(
    graph: GraphStore, name: str, given: Mapping[str, Any], precision: Precision
) -> EntryPoint:
    """`given` may have `feeds`, `fetches`, `run` and `signature`, as `compile` takes them."""
    if not isinstance(name, str) or not isinstance(given, Mapping) or {*given} - {*_KEYS}:
        raise InvalidArgumentError(
            f"the entry point {name!r} must be a name with a dict of {', '.join(_KEYS)}"
        )
    ends = Endpoints.of(graph, given.get("signature"))
    run = [ends.table.resolve_node(each) for each in _names(given.get("run"))]
    names = _names(given.get("fetches"))
    outputs = ends.fetches(names) if names or not run else {}
    fetches = [(key, outputs[key]) for key in names or outputs]
    shapes = given.get("feeds")
    pairs = shapes.items() if isinstance(shapes, Mapping) else [(x, None) for x in _names(shapes)]
    feeds = [
        FeedSpec(_name(key), ends.feed(_name(key)), _shape(key, shape)) for key, shape in pairs
    ]
    wanted = [*outputs.values(), *(TensorName(each, 0) for each in run)]
    needed = dict.fromkeys(ends.needed(wanted, [feed.tensor for feed in feeds]))
    keys = {tensor: key for key, tensor in ends.inputs.items() if tensor in needed}
    feeds += [FeedSpec(keys.get(tensor, tensor.node), tensor) for tensor in {**keys, **needed}]
    return EntryPoint.of(ends.table, name, feeds, fetches, run, precision)


def _name(item: Any) -> str:
    if not isinstance(item, str | Output | Operation):
        raise InvalidArgumentError(f"expected a name, an Output or an Operation, not {item!r}")
    return item if isinstance(item, str) else item.name


def _names(given: Any) -> list[str]:
    items = given if isinstance(given, list | tuple) else [] if given is None else [given]
    return [_name(item) for item in items]


def _shape(feed: Any, given: Any) -> OpenShape | None:
    def size(each: Any) -> int | str | None:
        if each is None or each in ("?", -1):
            return None
        if isinstance(each, str) and is_label(each):
            return each
        if operator.index(each) < 0:
            raise TypeError
        return operator.index(each)

    try:
        if isinstance(given, str):
            raise TypeError
        return None if given is None else tuple(map(size, given))
    except (TypeError, ValueError):
        raise InvalidArgumentError(
            f"the feed {_name(feed)!r} is {given!r}, not a shape like (None, 784) or ('batch', 784)"
        ) from None


def _port(table: NodeTable, feed: FeedSpec, shape: Shape) -> TensorPort:
    dtype, node = table.dtype(feed.tensor), feed.tensor.node
    if feed.dtype and dtype not in (feed.dtype, DType.unknown):
        raise InvalidArgumentError(f"'{feed.tensor}' is {dtype}, not {feed.dtype}", node)
    dtype = feed.dtype or dtype
    if dtype.is_handle:
        raise UnimplementedError(
            f"cannot feed '{feed.tensor}', whose dtype is {dtype}; feed a tensor after it", node
        )
    fixed = dims.product([size for size in shape if isinstance(size, int) and size])
    if len(shape) > MAX_RANK or dims.estimate(fixed) * dtype.itemsize >= MAX_BYTES:
        raise InvalidArgumentError(f"the shape of '{feed.tensor}' is too large", node)
    labels = feed.shape or [None] * len(shape)
    sizes = (a if isinstance(a, int) else label_name(b) for a, b in zip(shape, labels, strict=True))
    return TensorPort(feed.name, dtype.exposed, tuple(sizes))
