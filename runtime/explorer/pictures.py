"""What there is to draw of a function: the flow of its data, and its arena over time."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ...compiler.dialects import mem
from ...compiler.ir import Operation, Value
from ...compiler.ir.printer import type_text
from ...passes.plan_buffers import lifetimes
from ..description import printable

_KERNELS = ("prim.fusion", "loop.kernel")
_HIDDEN = ("tf.Const", "prim.constant", "mem.constant", "mem.alloc", "mem.result", "mem.view")
_PLUMBING = ("constant", "yield", "reshape", "view", "load", "store", "for", "scratch")


@dataclass
class Box:
    """An argument, a kernel, or an op outside the kernels."""

    title: str
    type: str
    nodes: list[str]  # the one that gives its result comes first
    stored: str = ""  # why a fusion ends here, or a kernel was not merged with its reader
    sources: list[int] = field(default_factory=list)  # the earlier boxes that it reads


def nodes_in(op: Operation) -> list[str]:
    """Unrelated nodes share constants and their broadcasts, so those do not count."""
    inside = op.walk() if op.name in _KERNELS else ()
    names = [op.loc, *(x.loc for x in inside if not _is_constant(x))]
    return [name for name in dict.fromkeys(names) if name]


def _is_constant(op: Operation) -> bool:
    source = op.operands[0].op if op.name == "prim.view" else op
    return source is not None and source.name.endswith(".constant")


def dataflow(func: Operation) -> list[Box]:
    """Constants are left out. A buffer comes from the op that last wrote to it."""
    feeds = [name.rpartition(":")[0] for name in func.attrs["feeds"]]
    boxes = [Box("feed", type_text(x.type), [feeds[x.index]]) for x in func.body.args]
    makers: dict[Hashable, int] = {x: x.index for x in func.body.args}
    for op in _outer_ops(func):
        written = mem.written(op) if op.name == "mem.copy" or "outputs" in op.attrs else ()
        read = op.operands[: len(op.operands) - len(written)]
        sources = dict.fromkeys(makers[x] for x in map(_holder, read) if x in makers)
        inner = [] if op.name in _KERNELS else [x for block in op.regions for x in block.args]
        makers |= dict.fromkeys(map(_holder, [*op.results, *written, *inner]), len(boxes))
        types = ", ".join(type_text(x.type) for x in op.results or written)
        stored = op.attrs.get("stored") or op.attrs.get("apart", "")
        boxes.append(Box(_title(op), types, nodes_in(op), stored, [*sources]))
    return boxes


def _holder(value: Value) -> Hashable:
    return mem.owner(value) if value.type.kind == "memref" else value


def _outer_ops(func: Operation) -> Iterator[Operation]:
    inside: set[Operation] = set()
    for op in func.walk():
        if op is not func and op not in inside and op.name not in _HIDDEN:
            yield op
            inside.update(op.walk() if op.name in _KERNELS else ())


def _title(op: Operation) -> str:
    if op.name not in _KERNELS:
        return op.name
    names = dict.fromkeys(x.name.partition(".")[2] for x in op.walk() if x is not op)
    return " ".join(name for name in names if name not in _PLUMBING) or "copy"


def to_dot(boxes: list[Box]) -> str:
    """The boxes in Graphviz's language."""
    lines = ["digraph {", '  node [shape=box, style=rounded, fontname="monospace"];']
    for number, box in enumerate(boxes):
        parts = [box.title, *box.nodes[:1], box.type, box.stored and f"stored: {box.stored}"]
        label = "\\n".join(_escaped(part) for part in parts if part)
        lines.append(f'  n{number} [label="{label}"];')
        lines += [f"  n{source} -> n{number};" for source in box.sources]
    return "\n".join([*lines, "}\n"])


def _escaped(text: str) -> str:
    return printable(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")


def arena(func: Operation) -> dict[str, Any]:
    """Plain data on a planned function's buffers. Time counts the kernels and copies."""
    steps = [span.start for op, span in mem.spans(func).items() if mem.written(op)]
    buffers = [
        {
            "node": each.op.loc,
            "type": type_text(each.op.result.type),
            "offset": each.op.attrs["offset"],
            "bytes": each.op.result.type.nbytes,
            "start": bisect_left(steps, each.start),
            "end": len(steps) if each.end == math.inf else bisect_right(steps, each.end),
        }
        for each in lifetimes(func)
        if each.op.attrs["home"] == "arena"
    ]
    sizes = {"bytes": func.attrs["arena"], "slots": func.attrs["slots"], "steps": len(steps)}
    return {**sizes, "buffers": buffers}
