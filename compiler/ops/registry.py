"""The table of TensorFlow ops: each one's signature and the rule that lowers it to primitives.

    @op("MatMul", "a: T, b: T -> product: T", T="number")
    def matmul(b: Builder, x: Tensor, y: Tensor, *, transpose_a: bool = False) -> Tensor: ...

A signature names the inputs and outputs as TensorFlow does. Each has a dtype (`int32`), a type
attribute (`T`), a counted list (`N*T`) or a list of types (`*Tlist`); `ref T` is a reference.
Defaults of the attributes in it follow a semicolon: `; Tidx=int32`. The rule's keyword parameters
are the op's other attributes, with their types and defaults, and any of the signature's that the
rule wants. A list is passed, and returned, as a list.

A keyword such as `T="float complex"` lists, in the words of `KINDS`, the dtypes that a type
attribute may have; the rule sees no others. Without one, an attribute takes any dtype, or integers
if TensorFlow uses its name for indices and sizes.
"""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib import import_module
from importlib.resources import files
from pkgutil import walk_packages
from traceback import walk_stack
from typing import Any, TypeAlias, TypeVar, get_type_hints

from ...protos.dtypes import DType
from ...protos.errors import InvalidArgumentError, UnimplementedError
from ..builders.builder import Builder
from ..builders.tensor import Tensor
from ..dialects import tf
from ..ir.definitions import expect, type_test
from ..ir.types import Elided

T = TypeVar("T")
R = TypeVar("R", bound=Callable[..., Any])

Rule: TypeAlias = Callable[..., Tensor]  # of an op with one output
Ints: TypeAlias = tuple[int, ...]  # an attribute that is a list(int)

MAX_LIST_LENGTH = 2**20  # of an op's inputs or outputs

# The words for sets of dtypes, with the letters of `DType.kind`.
KINDS = {"bool": "b", "integer": "iu", "float": "f", "complex": "c", "quantized": "q"}
KINDS |= {"real": "iuf", "number": "iufc", "string": "O", "any": "biufcqO"}
_INDEX_TYPES = """Index TI Targmax Taxis Tblock_shape Tcrops Tdim Tidx Tindex Tindices Tk Tlabels
    Tlen Tmultiples Tnumsegments Tpaddings Tperm Tseed Tsegmentids Tshape Tshift Tsplits index_type
    out_idx out_type output_dtype output_type shape_type"""


@dataclass(frozen=True)
class Arg:
    """An input or output. `type` is a dtype's name or an attribute's."""

    name: str
    type: str
    count: str | None = None  # the attribute that gives a list's length; "" for a list of types
    is_ref: bool = False

    @staticmethod
    def parse(text: str) -> Arg:
        name, type = (part.strip() for part in text.split(":"))
        count, star, base = type.removeprefix("ref ").rpartition("*")
        return Arg(name, base, count if star else None, type.startswith("ref "))

    def dtypes(self, attrs: Mapping[str, Any]) -> list[DType]:
        """The dtype of each tensor that this stands for."""
        given = DType[self.type] if self.type in DType.__members__ else attrs[self.type]
        length = attrs[self.count] if self.count else 1
        if not isinstance(length, int) or not 0 <= length <= MAX_LIST_LENGTH:
            raise InvalidArgumentError(f"the attribute {self.count!r} is not a valid length")
        found = list(given) if self.count == "" and isinstance(given, tuple) else [given] * length
        if not all(isinstance(each, DType) for each in found):
            raise InvalidArgumentError(f"the attribute {self.type!r} must hold a dtype")
        return found


@dataclass(frozen=True)
class OpDef:
    """`rule` is None for an op that the frontend takes apart.

    A `stateful` op reads or changes state, or has another effect that the graph can observe.
    Unless an op is `exact`, its rule sees float16 and bfloat16 operands as float32, and its
    results are rounded back.
    """

    name: str
    signature: str
    rule: Callable[..., Any] | None
    stateful: bool = False
    exact: bool = False
    takes: Mapping[str, str] = field(default_factory=dict, compare=False)
    module: str = field(default_factory=lambda: _running_module(), compare=False)

    @cached_property
    def inputs(self) -> tuple[Arg, ...]:
        return _parse_args(self.signature.partition("->")[0])

    @cached_property
    def outputs(self) -> tuple[Arg, ...]:
        return _parse_args(self.signature.partition("->")[2].partition(";")[0])

    @cached_property
    def keywords(self) -> dict[str, inspect.Parameter]:
        """The attributes that the rule takes."""
        parameters = inspect.signature(self.rule).parameters.values() if self.rule else ()
        return {each.name: each for each in parameters if each.kind is each.KEYWORD_ONLY}

    @cached_property
    def hints(self) -> dict[str, Any]:
        """The types of those attributes."""
        hints = get_type_hints(self.rule) if self.keywords else {}
        return {name: hints[name] for name in self.keywords}

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """Every attribute that matters, with its default or else `inspect.Parameter.empty`."""
        names = [name for arg in self.inputs + self.outputs for name in (arg.type, arg.count)]
        found: dict[str, Any] = {
            name: inspect.Parameter.empty
            for name in names
            if name and name not in DType.__members__
        }
        found |= {name: each.default for name, each in self.keywords.items()}
        for entry in filter(str.strip, self.signature.partition(";")[2].split(",")):
            name, value = (part.strip() for part in entry.split("="))
            found[name] = () if value == "[]" else int(value) if value.isdigit() else DType[value]
        return found

    @cached_property
    def dtype_words(self) -> dict[str, str]:
        """For each type attribute of the signature, the words for the dtypes that it may have."""
        names = [arg.type for arg in self.inputs + self.outputs if arg.type in self.defaults]
        usual = dict.fromkeys(_INDEX_TYPES.split(), "integer")
        return {name: self.takes.get(name) or usual.get(name, "any") for name in names}

    @cached_property
    def kinds(self) -> dict[str, str]:
        """Like `dtype_words`, as the letters of `DType.kind`."""
        return {
            name: "".join(KINDS[word] for word in words.split())
            for name, words in self.dtype_words.items()
        }

    def _check_dtypes(self, attrs: Mapping[str, Any]) -> None:
        for name, kinds in self.kinds.items():
            dtype = attrs[name]
            if isinstance(dtype, DType) and (
                dtype.kind not in kinds or (dtype.is_handle and self.dtype_words[name] != "any")
            ):
                error = InvalidArgumentError if dtype.kind in "biuf" else UnimplementedError
                wanted = " or ".join(self.dtype_words[name].split())
                raise error(
                    f"it does not take {dtype} for {name}; cast to a dtype of the kind {wanted}"
                )

    def complete(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The attributes that matter, from those of a node and the defaults."""
        attrs = {name: given.get(name, default) for name, default in self.defaults.items()}
        for name, value in attrs.items():
            if value is inspect.Parameter.empty:
                raise InvalidArgumentError(f"the attribute {name!r} is missing")
        return attrs

    def verify(
        self, attrs: Mapping[str, Any], inputs: Sequence[DType], outputs: Sequence[DType]
    ) -> None:
        """Raise ValueError unless an op of the tf dialect may have these attributes and tensors."""
        for name, value in attrs.items():
            expect(name in self.defaults, f"it has no attribute {name!r}")
            fits = (
                name not in self.hints
                or value is self.defaults[name]
                or isinstance(value, Elided)
                or type_test(self.hints[name])(value)
            )
            expect(fits, f"the attribute {name!r} has the wrong type")
        try:
            attrs = self.complete(attrs)
            wanted = self.input_dtypes(attrs), self.output_dtypes(attrs)
        except InvalidArgumentError as error:
            raise ValueError(error.message) from None
        for what, found, dtypes in zip(
            ("operands", "results"), (inputs, outputs), wanted, strict=True
        ):
            expect(
                len(found) == len(dtypes), f"it has {len(found)} {what}, but takes {len(dtypes)}"
            )

    def lower(self, b: Builder, xs: Sequence[Tensor], attrs: Mapping[str, Any]) -> list[Tensor]:
        """Run the rule on one tensor for each operand, and give one for each result."""
        rule: Any = self.rule
        if is_variant := bool(xs) and xs[0].dtype is DType.variant:
            load_all()
        if is_variant and self.name in VARIANT_RULES:
            rule = VARIANT_RULES[self.name]
        else:
            self._check_dtypes(attrs)
        xs = xs if self.exact else [x.widened() for x in xs]
        keywords = {name: attrs[name] for name in self.keywords}
        found = rule(b, *group(self.inputs, attrs, xs), **keywords)
        parts = [] if found is None else found if isinstance(found, tuple | list) else [found]
        return [x for part in parts for x in (part if isinstance(part, list) else [part])]

    def input_dtypes(self, attrs: Mapping[str, Any]) -> list[DType]:
        return [dtype for arg in self.inputs for dtype in arg.dtypes(attrs)]

    def output_dtypes(self, attrs: Mapping[str, Any]) -> list[DType]:
        return [dtype for arg in self.outputs for dtype in arg.dtypes(attrs)]


def _running_module() -> str:
    """The innermost module whose top-level code is running."""
    frames = (frame for frame, _ in walk_stack(inspect.currentframe()))
    return str(next(x for x in frames if x.f_code.co_name == "<module>").f_globals["__name__"])


def _parse_args(text: str) -> tuple[Arg, ...]:
    return tuple(Arg.parse(part) for part in text.split(",") if part.strip())


def group(args: Sequence[Arg], attrs: Mapping[str, Any], flat: Sequence[T]) -> list[T | list[T]]:
    """Share out one item per tensor among `args`; those that are lists get a list."""
    grouped: list[T | list[T]] = []
    start = 0
    for arg in args:
        stop = start + len(arg.dtypes(attrs))
        grouped.append(flat[start] if arg.count is None else list(flat[start:stop]))
        start = stop
    return grouped


DEFINED: dict[str, OpDef] = {}  # by the modules that have been imported so far
_MODULES: dict[str, str] = json.loads(files(__package__).joinpath("index.json").read_bytes())


@cache
def load_all() -> None:
    """Register every op, gradient and variant rule."""
    for module in walk_packages(import_module(__package__).__path__, f"{__package__}."):
        import_module(module.name)


class _OpTable(Mapping[str, OpDef]):
    """Imports an op's module when the op is first looked up."""

    def __getitem__(self, name: str) -> OpDef:
        if name not in DEFINED:
            import_module(f".{_MODULES[name]}", __package__)
        return DEFINED[name]

    def __contains__(self, name: object) -> bool:
        return name in _MODULES or name in DEFINED

    def __iter__(self) -> Iterator[str]:
        return iter(_MODULES | dict.fromkeys(DEFINED, ""))

    def __len__(self) -> int:
        return len(_MODULES.keys() | DEFINED.keys())


OPS = _OpTable()

# Rules that take the place of an op's own when its first operand is a list or an Optional.
VARIANT_RULES: dict[str, Callable[..., Any]] = {}


def op(
    names: str, signature: str, *, stateful: bool = False, exact: bool = False, **takes: str
) -> Callable[[R], R]:
    """Register a rule for one op type, or for several with spaces between them."""

    def register(rule: R) -> R:
        for name in names.split():
            assert name not in DEFINED, f"{name} is defined twice"
            DEFINED[name] = OpDef(name, signature, rule, stateful, exact, takes)
            tf.define(name, DEFINED[name])
        return rule

    return register


def declare(names: str, signature: str, *, stateful: bool = False) -> None:
    """Register ops that have no rule, since the frontend takes them apart."""
    for name in names.split():
        DEFINED[name] = OpDef(name, signature, None, stateful)
