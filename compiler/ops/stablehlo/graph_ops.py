"""XLA's ops as nodes of a graph, which older jax2tf wrote. Each runs as its StableHLO op."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from ....protos import wire
from ....protos.dtypes import DType
from ....protos.errors import UnimplementedError
from ....protos.values import FunctionRef
from ...builders.lowering import Lowering
from ...builders.tensor import Tensor
from ...dialects import tf
from ...ir.parser import parse
from ..array.indexing import gather
from ..array.searching import sort_keys
from ..gradients import refuse_gradient
from ..registry import OPS, Ints, op
from .arithmetic import total_order
from .bytecode import Op, Region, Value
from .calls import well_formed
from .interpreter import RULES, Interpreter, Step, rule
from .vhlo import Module, TensorType

Function: TypeAlias = FunctionRef | str  # the importer gives a rule the function's IR, as text

# The fields of the messages in `dimension_numbers` from number 1 on, by their names in StableHLO.
_DOT = """lhs_contracting_dimensions rhs_contracting_dimensions lhs_batching_dimensions
    rhs_batching_dimensions"""
_GATHER = """offset_dims collapsed_slice_dims start_index_map index_vector_dim
    operand_batching_dims start_indices_batching_dims"""
_SCATTER = """update_window_dims inserted_window_dims scatter_dims_to_operand_dims index_vector_dim
    input_batching_dims scatter_indices_batching_dims"""
_CONVOLUTION = """_ _ kernel_input_feature_dimension kernel_output_feature_dimension _
    kernel_spatial_dimensions input_batch_dimension input_feature_dimension output_batch_dimension
    output_feature_dimension input_spatial_dimensions output_spatial_dimensions"""

# The ops of a function that rules recognise, and those that leave a scalar as it is.
_NAMES = {"Add": "add", "AddV2": "add", "Mul": "multiply", "Maximum": "maximum"}
_NAMES |= {"Minimum": "minimum", "LogicalAnd": "and", "LogicalOr": "or", "SelectV2": "select"}
_RELATIONS = {"Equal": "EQ", "NotEqual": "NE", "Less": "LT", "LessEqual": "LE", "Greater": "GT"}
_RELATIONS |= {"GreaterEqual": "GE"}
_COPIES = "Identity", "IdentityN", "StopGradient", "PreventGradient", "BroadcastTo", "Reshape"


class _NodeModule(Module):
    """Holds the attributes and types of the ops that stand for one node."""

    def __init__(self) -> None:
        self.given: dict[Op, dict[str, Any]] = {}
        self.types: dict[Value, TensorType] = {}
        self.attributes = self.given.__getitem__  # type: ignore[assignment]

    def type(self, x: Value) -> TensorType | None:
        return self.types.get(x)

    def op(self, name: str, operands: Sequence[Value], results: int, /, **given: Any) -> Op:
        made = Op(name, operands=list(operands), results=[Value() for _ in range(results)])
        self.given[made] = given
        return made

    def region(self, function: Function) -> Region:
        body = parse(str(function)).body
        values = {x: Value() for x in body.args}
        region = Region(list(values.values()))
        for node in body:
            xs, kind = [values[x] for x in node.operands], tf.op_type(node)
            if kind in _COPIES:
                values |= zip(node.results, xs, strict=False)
                continue
            if kind in _RELATIONS:
                relation = _RELATIONS[kind]
                made = self.op("compare", xs, 1, comparison_direction=relation, compare_type="")
            elif kind in _NAMES or node is body.terminator:
                made = self.op(_NAMES.get(kind, "return"), xs, len(node.results))
            elif kind and not OPS[kind].stateful:
                dtypes = [y.dtype for y in node.results]
                made = self.op("tf.node", xs, len(dtypes), value=(kind, dict(node.attrs), dtypes))
            else:
                raise UnimplementedError(f"its function holds {node.name}; use plain arithmetic")
            values |= zip(node.results, made.results, strict=True)
            region.ops.append(made)
        return region


@rule("tf.node")
def _node(step: Step, *xs: Tensor) -> list[Tensor]:
    kind, attrs, dtypes = step["value"]
    found = OPS[kind].lower(step.b, xs, OPS[kind].complete(attrs))
    return [x.cast(dtype) for x, dtype in zip(found, dtypes, strict=True)]


def _run(
    b: Lowering,
    name: str,
    xs: Sequence[Tensor],
    *functions: Function,
    gives: TensorType | None = None,
    **given: Any,
) -> Any:
    interpreter = Interpreter(b, module := _NodeModule())
    made = module.op(name, [Value() for _ in xs], 1, **given)
    module.types[made.results[0]] = gives or TensorType(xs[0].dtype)
    module.users = {made.results[0]: [module.op("return", made.results, 0)]}
    interpreter.values |= zip(made.operands, xs, strict=True)
    with well_formed("its attributes do not fit its inputs"):
        made.regions = list(map(module.region, functions))
        return RULES[name](Step(interpreter, made, name, False), *xs)


def _numbers(message: str, fields: str) -> dict[str, Any]:
    """A name in the plural is a list's."""
    names, data = fields.split(), message.encode("utf-8", "surrogateescape")
    found: dict[str, list[int]] = {name: [] for name in names}
    for span in wire.spans(memoryview(data)):
        at = span.start
        while at < span.end and span.number <= len(names):
            number, at = wire.read_varint(data, at)
            found[names[span.number - 1]].append(number)
    return {k: [0, *x][-1] if k.endswith(("_dim", "_dimension")) else x for k, x in found.items()}


def _ints(b: Lowering, names: str, xs: Sequence[Tensor]) -> Mapping[str, Any]:
    return {name: b.ints(x, name) for name, x in zip(names.split(), xs, strict=True)}


def _xla(name: str, signature: str) -> Callable[..., Any]:
    """TensorFlow has no gradient for these, and jax2tf saves its own."""
    refuse_gradient(name)
    return op(name, signature, exact=True)


_WINDOWS = "window_dimensions: Tindices, window_strides: Tindices"
_STEPS = "window_strides padding lhs_dilation rhs_dilation feature_group_count"
_STEP_INPUTS = ", ".join(f"{name}: Tindices" for name in _STEPS.split())


@_xla("XlaDot", "lhs: T, rhs: T -> output: T")
def dot(b: Lowering, *xs: Tensor, dimension_numbers: str) -> Any:
    return dot_v2(b, *xs, dimension_numbers=dimension_numbers, preferred_element_type=xs[0].dtype)


@_xla("XlaDotV2", "lhs: LhsT, rhs: RhsT -> output: preferred_element_type")
def dot_v2(b: Lowering, *xs: Tensor, dimension_numbers: str, preferred_element_type: DType) -> Any:
    gives = TensorType(preferred_element_type)
    return _run(b, "dot_general", xs, gives=gives, **_numbers(dimension_numbers, _DOT))


@_xla("XlaConv", f"lhs: T, rhs: T, {_STEP_INPUTS} -> output: T")
def conv(b: Lowering, *xs: Tensor, dimension_numbers: str) -> Any:
    return conv_v2(b, *xs, dimension_numbers=dimension_numbers, preferred_element_type=xs[0].dtype)


@_xla("XlaConvV2", f"lhs: LhsT, rhs: RhsT, {_STEP_INPUTS} -> output: preferred_element_type")
def conv_v2(
    b: Lowering,
    *xs: Tensor,
    dimension_numbers: str,
    preferred_element_type: DType,
    batch_group_count: int = 1,
) -> Any:
    x, kernel, strides, padding, *dilations, groups = xs
    given = _numbers(dimension_numbers, _CONVOLUTION) | {"batch_group_count": batch_group_count}
    given |= _ints(b, "window_strides lhs_dilation rhs_dilation", [strides, *dilations])
    given["feature_group_count"] = b.static(b.integer(groups), "feature_group_count")
    gives = TensorType(preferred_element_type)
    return _run(b, "dynamic_conv", [x, kernel, padding], gives=gives, **given)


@_xla("XlaGather", "operand: T, start_indices: Tindices, slice_sizes: Tindices -> output: T")
def gather_slices(b: Lowering, *xs: Tensor, dimension_numbers: str) -> Any:
    return _run(b, "dynamic_gather", xs, **_numbers(dimension_numbers, _GATHER))


@_xla("XlaScatter", "operand: T, scatter_indices: Tindices, updates: T -> output: T")
def scatter(b: Lowering, *xs: Tensor, update_computation: Function, dimension_numbers: str) -> Any:
    return _run(b, "scatter", xs, update_computation, **_numbers(dimension_numbers, _SCATTER))


@_xla(
    "XlaPad",
    "input: T, padding_value: T, padding_low: Tindices, padding_high: Tindices,"
    " padding_interior: Tindices -> output: T",
)
def pad(b: Lowering, *xs: Tensor) -> Any:
    return _run(b, "dynamic_pad", xs)


@_xla("XlaReduce", "input: T, init_value: T -> output: T")
@_xla("XlaVariadicReduce", "input: N*T, init_value: N*T -> output: N*T")
@_xla("XlaVariadicReduceV2", "inputs: *T, init_values: *T -> outputs: *T")
def reduce(
    b: Lowering, x: Any, start: Any, *, dimensions_to_reduce: Ints, reducer: Function
) -> Any:
    xs = x + start if isinstance(x, list) else [x, start]
    return _run(b, "reduce", xs, reducer, dimensions=dimensions_to_reduce)


@_xla(
    "XlaReduceWindow",
    f"input: T, init_value: T, {_WINDOWS}, base_dilations: Tindices, window_dilations: Tindices,"
    " padding: Tindices -> output: T",
)
def reduce_window(b: Lowering, *xs: Tensor, computation: Function) -> Any:
    names = "window_dimensions window_strides base_dilations window_dilations padding"
    return _run(b, "reduce_window", xs[:2], computation, **_ints(b, names, xs[2:]))


@_xla(
    "XlaSelectAndScatter",
    f"operand: T, {_WINDOWS}, padding: Tindices, source: T, init_value: T -> output: T",
)
def select_and_scatter(b: Lowering, *xs: Tensor, select: Function, scatter: Function) -> Any:
    given = _ints(b, "window_dimensions window_strides padding", xs[1:4])
    return _run(b, "select_and_scatter", [xs[0], *xs[4:]], select, scatter, **given)


@_xla("XlaVariadicSort", "inputs: *T, dimension: int32 -> outputs: *T")
def variadic_sort(b: Lowering, xs: list[Tensor], axis: Tensor, *, comparator: Function) -> Any:
    return _run(b, "sort", xs, comparator, dimension=b.static(b.integer(axis), "the dimension"))


@_xla("XlaSort", "input: T -> output: T")
@_xla("XlaKeyValueSort", "keys: K, values: V -> sorted_keys: K, sorted_values: V")
def sort(b: Lowering, *xs: Tensor) -> list[Tensor]:
    keys, axis = b.same_shape(*xs)[0], xs[0].axis(-1)
    order = sort_keys(total_order(keys) if keys.dtype.kind == "f" else keys).argsort()
    return [gather(b, x, order, -1, axis, checked=False) for x in b.same_shape(*xs)]


@_xla("XlaReducePrecision", "operand: T -> output: T")
def reduce_precision(b: Lowering, x: Tensor, *, exponent_bits: int, mantissa_bits: int) -> Any:
    b.require(int(exponent_bits > 0 <= mantissa_bits), "it needs bits for the exponent")
    given: dict[str, Any] = {"exponent_bits": exponent_bits, "mantissa_bits": mantissa_bits}
    return _run(b, "reduce_precision", [x], **given)


@_xla(
    "XlaRngBitGenerator",
    "algorithm: int32, initial_state: uint64, shape: Tshape -> output_key: uint64, output: dtype;"
    " dtype=uint64, Tshape=int32",
)
def random_bits(b: Lowering, kind: Tensor, state: Tensor, shape: Tensor, *, dtype: DType) -> Any:
    number = b.static(b.integer(kind), "the algorithm")
    b.require(int(number in (1, 2, 3)), f"the algorithm must be 1, 2 or 3, not {number}")
    gives = TensorType(dtype, tuple(b.static(n, "the shape") for n in b.sizes(shape)))
    name = "THREE_FRY" if number == 2 else "PHILOX"
    return _run(b, "rng_bit_generator", [state], gives=gives, rng_algorithm=name)


@_xla(
    "XlaBroadcastHelper", "lhs: T, rhs: T, broadcast_dims: Tindices -> lhs_output: T, rhs_output: T"
)
def broadcast_helper(b: Lowering, x: Tensor, y: Tensor, axes: Tensor) -> list[Tensor]:
    """The operand of lower rank gets the other's, with its own axes at `axes`."""
    rank, kept = max(x.rank, y.rank), b.ints(axes, "broadcast_dims")
    fits = kept == sorted({*kept} & {*range(rank)}) and len(kept) == min(x.rank, y.rank)
    b.require(int(fits or (not kept and x.rank == y.rank)), "broadcast_dims do not fit the ranks")
    added = [axis for axis in range(rank) if axis not in kept]
    return [z.expand(*added) if kept and z.rank < rank else z for z in (x, y)]
