"""Checks that IR is well formed."""

from __future__ import annotations

from collections import Counter

from ...protos.errors import InternalError
from .core import Block, Operation, Value
from .definitions import Trait, definition, expect, has


def verify(func: Operation) -> None:
    """Raise InternalError, naming the op and its node, if `func` breaks a rule of the IR."""
    _verify(func, set(), set())


def parts(func: Operation) -> list[object]:
    """Every object that `verify` reads. While they are the same objects, its verdict stands."""
    found: list[object] = []
    for op in func.walk():
        found += (op, op.name, op.parent, op.operands, *op.attrs, *op.attrs.values())
        values = op.results
        for region in op.regions:
            found += (region, region.parent, len(region.args))
            values = values + region.args
        for value in values:
            found += (value, value.type, *value.users, *value.users.values())
    return found


def _verify(op: Operation, visible: set[Value], symbols: set[str]) -> None:
    """An op's `defines` attribute lists the symbols that it gives a value."""
    try:
        defines = op.attrs.get("defines", ())
        named = isinstance(defines, tuple) and all(isinstance(name, str) for name in defines)
        expect(named, "`defines` must be a list of symbols")
        symbols.update(defines)
        _check(op, visible, symbols)
    except (ValueError, LookupError, TypeError, AttributeError, AssertionError) as error:
        cause = f"it lacks the attribute {error}" if isinstance(error, KeyError) else str(error)
        cause = cause or "its operands or regions are not as its kind needs"
        raise InternalError(f"invalid {op.name} of node {op.loc!r}: {cause}", op.loc) from error
    for region in op.regions:
        _verify_block(region, set() if has(op, Trait.ISOLATED) else visible, symbols)


def _verify_block(block: Block, visible: set[Value], symbols: set[str]) -> None:
    visible.update(block.args)
    for op in block:
        _verify(op, visible, symbols)
        visible.update(op.results)
    visible.difference_update(block.args, *(op.results for op in block))


def _check(op: Operation, visible: set[Value], symbols: set[str]) -> None:
    found = definition(op)
    if found is None:
        raise ValueError("no such op is defined")
    for value, count in Counter(op.operands).items():
        expect(value in visible, "an operand is used before, or outside, its definition")
        expect(value.users.get(op) == count, "an operand's list of users is out of date")
    unknown = sorted(name for name in op.symbols() - symbols if name[0] != "i")
    expect(not unknown, f"nothing defines the symbols {unknown}")
    expect(not has(op, Trait.TERMINATOR) or op.next is None, "it must end its block")
    expect(all(region.parent is op for region in op.regions), "a region has another parent")
    if found.check:
        found.check(op)
