"""The table of gradient rules. Each stands beside its op's lowering rule:

    @gradient("Mul", broadcasts=True)
    def mul_gradient(d: Backward, x: Sym, y: Sym) -> Gradients:
        return d.dy * y, d.dy * x

    no_gradient("Floor Ceil")       # the derivative is zero, or there is none to speak of
    refuse_gradient("Mfcc")         # there is one, but we lack it: asking for it is an error

An op needs neither a rule nor a mark if its inputs, or its outputs, are never floats or handles.

A rule takes the op's inputs (a list for a list) and, as keywords, any attributes that it names.
`d` builds ops as `symbolic.py` describes, and holds the outputs and their gradients. The rule
returns one gradient per input, in order and of the input's shape and dtype: a list for a list, None
where there is none; trailing Nones may be left out, and a lone gradient needs no tuple. With
`broadcasts`, the gradients have the broadcast shape and the driver sums them back. With
`analytic`, the rule sees the conjugates of complex inputs and outputs, so a real formula serves.

Ranks are unknown, so read shapes through ops (`x.shape`, `x.rank`). Build every gradient: the
driver drops those that nobody wants. A loop records each forward value that a rule uses, but only
the shape of one whose shape alone is used, so use few; `d.y` is usually recorded anyway. Use only
ops that stock TensorFlow runs on a CPU and that have rules of their own.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from ..dialects import tf
from ..ir import Block, Operation, Value
from .registry import OPS, group
from .symbolic import Emitter, Sym

__all__ = [
    "GRADIENTS",
    "Backward",
    "Gradients",
    "Sym",
    "gradient",
    "no_gradient",
    "refuse_gradient",
]

Gradients: TypeAlias = "Sym | Sequence[Sym | Sequence[Sym | None] | None] | None"
R = TypeVar("R", bound=Callable[..., Gradients])


class Backward(Emitter):
    """What a rule knows of the forward op. `source` names the differentiation in progress."""

    def __init__(
        self,
        block: Block,
        forward: Operation,
        dys: Sequence[Value | None],
        source: str = "",
        finished: Value | None = None,
    ) -> None:
        super().__init__(block, forward.loc)
        self.forward, self.source, self._finished = forward, source, finished
        self.type = tf.op_type(forward)
        self.attrs = OPS[self.type].complete(forward.attrs)
        self.ys = [self.wrap(y) for y in forward.results]
        self.given = [None if dy is None else self.wrap(dy) for dy in dys]

    @property
    def y(self) -> Sym:
        """The first output."""
        return self.ys[0]

    @property
    def dy(self) -> Sym:
        """The gradient of the first output."""
        return self._or_zeros(0)

    @property
    def dys(self) -> list[Sym]:
        """The gradients of all outputs, with zeros where `given` has None."""
        return [self._or_zeros(number) for number in range(len(self.ys))]

    @property
    def finished(self) -> Sym:
        """A float scalar that comes after the whole forward computation."""
        assert self._finished is not None
        return self.wrap(self._finished)

    def _or_zeros(self, number: int) -> Sym:
        found = self.given[number]
        return self.ZerosLike(self.ys[number]) if found is None else found


@dataclass(frozen=True)
class GradientDef:
    """`rule` is None for an op that passes no gradient on, or that is `refused`."""

    rule: Callable[..., Gradients] | None
    broadcasts: bool = False
    refused: bool = False
    analytic: bool = False

    def apply(self, d: Backward) -> list[Value | None]:
        """One gradient for each operand of the forward op."""
        assert self.rule is not None
        xs = [d.wrap(x) for x in d.forward.operands]
        if self.analytic:
            xs, d.ys = [x.conj() for x in xs], [y.conj() for y in d.ys]
        inputs = group(OPS[d.type].inputs, d.attrs, xs)
        parameters = inspect.signature(self.rule).parameters.values()
        keywords: dict[str, Any] = {
            each.name: d.attrs.get(each.name, each.default)
            for each in parameters
            if each.kind is each.KEYWORD_ONLY
        }
        found = self.rule(d, *inputs, **keywords)
        parts = list(found) if isinstance(found, Sequence) else [found]
        flat: list[Sym | None] = []
        for number, part in enumerate(parts):
            if part is None and number < len(inputs) and isinstance(x := inputs[number], list):
                part = [None] * len(x)
            flat += part if isinstance(part, Sequence) else [part]
        flat += [None] * (len(xs) - len(flat))
        return [
            None if dx is None else (dx.sum_to(x.shape) if self.broadcasts else dx).value
            for x, dx in zip(xs, flat, strict=True)
        ]


GRADIENTS: dict[str, GradientDef] = {}


def _register(names: str, definition: GradientDef) -> None:
    for name in names.split():
        assert name not in GRADIENTS, f"{name} has two gradients"
        GRADIENTS[name] = definition


def gradient(names: str, *, broadcasts: bool = False, analytic: bool = False) -> Callable[[R], R]:
    """Register a rule for one op type, or for several with spaces between them."""

    def register(rule: R) -> R:
        _register(names, GradientDef(rule, broadcasts, analytic=analytic))
        return rule

    return register


def no_gradient(names: str) -> None:
    """Mark ops through which no gradient flows."""
    _register(names, GradientDef(None))


def refuse_gradient(names: str) -> None:
    """Mark ops that a gradient must not cross: that is an error that names the node."""
    _register(names, GradientDef(None, refused=True))


def is_reduced(d: Emitter, x: Sym, axes: Sym) -> Sym:
    """For each axis of `x`, whether it is one of `axes`."""
    axes = axes.cast(x.rank.dtype).reshape([-1, 1])
    return d.Any(((axes + x.rank) % x.rank).eq(d.Range(0, x.rank, 1)), 0)


def kept_shape(d: Emitter, x: Sym, axes: Sym) -> Sym:
    """The shape that reducing `x` over `axes` would give with `keep_dims`."""
    return is_reduced(d, x, axes).select(1, x.shape)
