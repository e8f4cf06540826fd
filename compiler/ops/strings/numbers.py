"""Ops between numbers and their text, and those that print."""

from __future__ import annotations

import re

from ....protos.dtypes import DType
from ....protos.errors import InvalidArgumentError, UnimplementedError
from ...builders.builder import Builder
from ...builders.calls import call, each, effect, join, text
from ...builders.lowering import Lowering
from ...builders.tensor import Tensor
from ...ir import dims
from ..gradients import gradient
from ..registry import op

STRING = DType.string
MAX_WIDTH = 1 << 20


@op(
    "StringToNumber", "string_tensor: string -> output: out_type; out_type=float32", out_type="real"
)
def to_number(b: Builder, x: Tensor, *, out_type: DType) -> Tensor:
    b.require(int(out_type.itemsize >= 4), f"it cannot give {out_type}")
    return each("numbers.parse", x, out_type.kind != "u", dtype=out_type)


def _widest(x: Tensor) -> Tensor:
    return x.cast(DType.float64 if x.dtype.kind == "f" else DType.int64)


@op("AsString", "input: T -> output: string", T="bool number string")
def as_string(
    b: Builder,
    x: Tensor,
    *,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
) -> Tensor:
    kind = x.dtype.kind
    if kind not in "fc" and (scientific or shortest or precision >= 0):
        raise InvalidArgumentError(f"precision, scientific and shortest do not apply to {x.dtype}")
    if (scientific and shortest) or not re.fullmatch("[ +#0-]?", fill):
        raise InvalidArgumentError("scientific excludes shortest, and fill is one of ' +#0-'")
    b.require(int(max(width, precision) <= MAX_WIDTH), f"a width may be {MAX_WIDTH} at most")
    if kind == "b":
        return text(b, "false", "true").gather(x.cast(DType.int64))
    if kind == "O":
        return each("numbers.justified", x, width, fill == "-") if width > 0 else x
    format = f"%{fill}{width if width > 0 else ''}{f'.{precision}' if precision >= 0 else ''}"
    format += "g" if shortest else "e" if scientific else {"i": "lld", "u": "llu"}.get(kind, "f")
    args = format + "\0", precision if precision >= 0 else 6, width
    if kind != "c":
        return each("numbers.formatted", _widest(x), *args)
    pair = (each("numbers.formatted", _widest(x.apply(part)), *args) for part in ("real", "imag"))
    return concatenated(b, "(", next(pair), ",", next(pair), ")")


def concatenated(b: Builder, *parts: Tensor | str) -> Tensor:
    xs = [x if isinstance(x, Tensor) else text(b, x).reshape(()) for x in parts]
    shape = max((x.shape for x in xs), key=len)
    return join(b.stack([x.broadcast_to(shape) for x in xs], -1))


def summary(b: Builder, x: Tensor, most: int, with_edges: bool = False) -> Tensor:
    """A string with the first `most` elements, or else so many at each end of each axis."""
    if x.dtype.kind in "cq" or x.type.site:
        return text(b, f"<a {x.dtype} tensor>").reshape(())
    format = (
        '"' * with_edges if x.dtype is STRING else "%llu\0" if x.dtype.kind == "u" else "%lld\0"
    )
    values = x.widened() if x.dtype.kind in "fO" else _widest(x)
    routine = "printing.edges" if with_edges else "printing.first_elements"
    args = values, b.constant(x.shape, DType.int64), format, most
    [found] = call(b, routine, *args, gives=[(STRING, ())])
    is_blank = dims.iszero(x.size) if x.dtype is DType.bool else 0  # TensorFlow shows no brackets
    return b.constant(is_blank, DType.bool).select(0, found)


@op("StringFormat", "inputs: *T -> output: string", exact=True)
def string_format(
    b: Builder,
    xs: list[Tensor],
    *,
    template: str = "%s",
    placeholder: str = "%s",
    summarize: int = 3,
) -> Tensor:
    first, *pieces = template.split(placeholder) if placeholder else [template]
    b.require(
        int(len(pieces) == len(xs)), f"the template has {len(pieces)} places for {len(xs)} inputs"
    )
    pairs = zip((summary(b, x, summarize, with_edges=True) for x in xs), pieces, strict=True)
    return concatenated(b, first, *(part for pair in pairs for part in pair))


@op("PrintV2", "input: string ->", stateful=True)
def print_text(b: Builder, x: Tensor, *, output_stream: str = "stderr", end: str = "\n") -> None:
    """The streams of TensorFlow's log are standard error."""
    b.require_rank(x, 0, "the text")
    if output_stream.startswith("file://"):
        raise UnimplementedError("a graph may not write to files; print to stdout or stderr")
    effect(b, "printing.show", concatenated(b, x, end), 1 if output_stream == "stdout" else 2)


@op("Print", "input: T, data: *U -> output: T", stateful=True, exact=True)
def print_data(
    b: Lowering,
    x: Tensor,
    data: list[Tensor],
    *,
    message: str = "",
    first_n: int = -1,
    summarize: int = 3,
) -> Tensor:
    parts = [part for y in data for part in ("[", summary(b, y, summarize), "]")]
    line = concatenated(b, message, *parts, "\n")
    if first_n < 0:
        effect(b, "printing.show", line, 2)
    else:
        b.variables.update(
            b.variables.table(f"{b.loc} prints"), "printing.show_first", line, first_n
        )
    return x


gradient("Print")(lambda d, x, data: d.dy)
