"""Tells which isolated ops, such as fusions and kernels, are the same but for their nodes."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from .core import Block, Op, Operation, Value
from .dims import Expr
from .types import Type

_WORD = re.compile(r"\w+")


def structure(body: Block, renamed: Mapping[str, str] | None = None) -> str:
    """A text of the ops in `body`, without its arguments' shapes. Symbols may be `renamed`."""
    _describe(body, renamed or {}, {}, parts := list[str]())
    return " ".join(parts)


def _describe(
    block: Block, renamed: Mapping[str, str], numbers: dict[Value, int], parts: list[str]
) -> None:
    for value in block.args:
        numbers[value] = len(numbers)
    parts.append(f"{{{[x.dtype.name for x in block.args]}")
    for op in block:
        parts.append(f"{op.name}{[numbers[x] for x in op.operands]}")
        for name, value in sorted(op.twin().attrs.items()):  # a pass may have set a default
            parts.append(f"{name}={_text(value, renamed)}")
        for value in op.results:
            numbers[value] = len(numbers)
            parts.append(_text(value.type, renamed))
        for region in op.regions:
            _describe(region, renamed, numbers, parts)
    parts.append("}")


def _text(item: Any, renamed: Mapping[str, str]) -> str:
    match item:
        case Type():
            return item.dtype.name + (_text(item.dims, renamed) if item.dims else "")
        case Expr() if not item.symbols.isdisjoint(renamed):
            return _WORD.sub(lambda word: renamed.get(word[0], word[0]), item.text)
        case str():
            return repr(renamed.get(item, item))
        case tuple():
            return f"({','.join([_text(each, renamed) for each in item])})"
        case np.ndarray():
            return f"{item.dtype}{item.shape}{item.tobytes().hex()}"
    return repr(item)


def _nodes(op: Operation) -> dict[str, int]:
    """Numbers the nodes in `op` in order of appearance."""
    found: dict[str, int] = {}
    for each in op.walk():
        found.setdefault(each.loc, len(found))
    return found


def build_once(
    ops: Iterable[Op], build: Callable[[Op], Operation], replace: Callable[[Op, Operation], None]
) -> None:
    """Replaces each op by what `build` makes of it, or by a copy of what it made of an equal one.

    `build` gives an isolated op with the same operands. A copy bears its own original's nodes.
    """
    made: dict[Hashable, tuple[Operation, dict[str, int]]] = {}
    for op in ops:
        nodes = _nodes(op)
        places = tuple(nodes[each.loc] for each in op.walk())
        key = structure(op.body), tuple(x.type for x in op.body.args), places
        if key not in made:
            built = build(op)
            if not any(each.defines for each in built.walk()):  # a symbol is defined just once
                made[key] = built, nodes
        else:
            model, numbers = made[key]
            built, names = model.clone({}), list(nodes)
            built.set_operands(op.operands)
            for each in built.walk():
                each.loc = names[numbers[each.loc]] if each.loc in numbers else each.loc
        replace(op, built)
