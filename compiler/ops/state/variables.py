"""Reference and resource variables: making, reading and assigning them."""

from __future__ import annotations

from ....protos import saver
from ....protos.dtypes import DType
from ....protos.errors import InvalidArgumentError, NotFoundError, OutOfRangeError
from ....protos.values import PartialShape
from ...builders.lowering import Lowering
from ...builders.tensor import Tensor
from ...dialects.elementwise import Name
from ...ir import HandleKind
from ..array.indexing import gather, gather_nd
from ..narrowing import measured
from ..registry import op

ASSIGN_REFERENCE = "ref: ref T, value: T -> output_ref: ref T"
ASSIGN_RESOURCE = "resource: resource, value: dtype ->"
GATHER = "resource: resource, indices: Tindices -> output: dtype"


def store_name(op_type: str, node: str, container: str, shared_name: str) -> str:
    """The name under which a session keeps the variable of a Variable(V2) or VarHandleOp node.

    A reference variable's ends in `:0`, since the two kinds are never the same variable.
    """
    name = saver.shared_name(node, container, shared_name)
    return name if op_type == "VarHandleOp" else f"{name}:0"


def declared_shape(op_type: str, shape: PartialShape) -> PartialShape:
    """The oldest op has only the scalar shape with which to say that it does not know."""
    return PartialShape() if op_type == "Variable" and shape.dims == () else shape


def read_as(b: Lowering, handle: Tensor, dtype: DType) -> Tensor:
    """The value of a variable that an op takes to be of `dtype`."""
    value = b.variables.read(handle)
    if value.dtype is not dtype:
        name = b.variables.name(handle)
        raise InvalidArgumentError(f"the variable {name!r} is {value.dtype}, not {dtype}")
    return value


def is_reference(handle: Tensor) -> bool:
    return handle.type.handle_kind is HandleKind.REFERENCE


def assigned(b: Lowering, handle: Tensor, value: Tensor) -> Tensor | None:
    """Assign, and give the result of such an op: a reference again, or nothing for a resource."""
    b.variables.assign(handle, value)
    return handle if is_reference(handle) else None


def _variable(op_type: str, signature: str) -> None:
    @op(op_type, signature, stateful=True)
    def rule(
        b: Lowering,
        *,
        dtype: DType,
        shape: PartialShape,
        container: str = "",
        shared_name: str = "",
    ) -> Tensor:
        name = store_name(op_type, b.loc, container, shared_name)
        if op_type == "VarHandleOp":
            return b.variables.handle(name, dtype)
        b.variables.declared[name] = declared_shape(op_type, shape)
        return b.variables.handle(name, dtype, ref=True)


_variable("Variable", "-> ref: ref dtype")
_variable("VariableV2", "-> ref: ref dtype")
_variable("VarHandleOp", "-> resource: resource")


@op("TemporaryVariable", "-> ref: ref dtype", stateful=True)
def temporary_variable(b: Lowering, *, dtype: DType, shape: PartialShape) -> Tensor:
    """TensorFlow leaves the contents undefined; zeros show nothing of an earlier run."""
    b.require(int(shape.is_full), f"it needs a full shape, not {shape}")
    handle = b.variables.handle(f"{b.loc} (temporary)", dtype, ref=True)
    b.variables.assign(handle, b.full(shape.dims or (), 0, dtype))
    return handle


@op("DestroyTemporaryVariable", "ref: ref T -> value: T", stateful=True)
def destroy_temporary_variable(b: Lowering, handle: Tensor) -> Tensor:
    value = b.variables.read(handle)
    b.variables.unset(handle)
    return value


@op("DestroyResourceOp", "resource: resource ->", stateful=True)
def destroy_resource(b: Lowering, handle: Tensor, *, ignore_lookup_error: bool = True) -> None:
    if not ignore_lookup_error:
        message = f"the variable {b.variables.name(handle)!r} has no value to destroy"
        b.require(b.variables.is_set(handle), message, error=NotFoundError)
    b.variables.unset(handle)


@op("DisableCopyOnRead", "resource: resource ->", stateful=True)
def disable_copy_on_read(b: Lowering, handle: Tensor) -> None:
    """The passes decide for themselves which reads need a copy."""


# Reading


@op("RefIdentity", "input: ref T -> output: ref T", exact=True)
def ref_identity(b: Lowering, handle: Tensor) -> Tensor:
    return handle


@op("IsVariableInitialized", "ref: ref dtype -> is_initialized: bool", stateful=True)
@op("VarIsInitializedOp", "resource: resource -> is_initialized: bool", stateful=True)
def is_initialized(b: Lowering, handle: Tensor) -> Tensor:
    return b.constant(b.variables.is_set(handle), DType.bool)


@op("ReadVariableOp", "resource: resource -> value: dtype", stateful=True)
def read_variable(b: Lowering, handle: Tensor, *, dtype: DType) -> Tensor:
    return read_as(b, handle, dtype)


@op("VariableShape", "input: resource -> output: out_type; out_type=int32", stateful=True)
def variable_shape(b: Lowering, handle: Tensor, *, out_type: DType) -> Tensor:
    return measured(b, b.variables.read(handle).shape, out_type)


@op("ResourceGather", GATHER, stateful=True)
def resource_gather(
    b: Lowering, handle: Tensor, indices: Tensor, *, dtype: DType, batch_dims: int = 0
) -> Tensor:
    axis = batch_dims + indices.rank if batch_dims < 0 else batch_dims
    return gather(b, read_as(b, handle, dtype), indices, axis, axis)


@op("ResourceGatherNd", GATHER, stateful=True)
def resource_gather_nd(b: Lowering, handle: Tensor, indices: Tensor, *, dtype: DType) -> Tensor:
    return gather_nd(b, read_as(b, handle, dtype), indices)


# Assigning


@op("Assign", ASSIGN_REFERENCE, stateful=True, exact=True)
def assign(
    b: Lowering, handle: Tensor, value: Tensor, *, validate_shape: bool = True
) -> Tensor | None:
    return assigned(b, handle, b.variables.fitted(handle, value) if validate_shape else value)


@op("AssignVariableOp", ASSIGN_RESOURCE, stateful=True, exact=True)
def assign_variable(
    b: Lowering, handle: Tensor, value: Tensor, *, validate_shape: bool = False
) -> None:
    assign(b, handle, value, validate_shape=validate_shape)


def _assign_with(name: str, function: Name) -> None:
    @op(name, ASSIGN_REFERENCE, stateful=True, exact=True, T="number")
    @op(f"{name}VariableOp", ASSIGN_RESOURCE, stateful=True, exact=True, dtype="number")
    def rule(b: Lowering, handle: Tensor, value: Tensor) -> Tensor | None:
        old = read_as(b, handle, value.dtype)
        return assigned(b, handle, old.apply(function, b.with_shape(value, old.shape, "the value")))


_assign_with("AssignAdd", "add")
_assign_with("AssignSub", "sub")


@op("CountUpTo", "ref: ref T -> output: T", stateful=True, T="integer")
@op("ResourceCountUpTo", "resource: resource -> output: T", stateful=True, T="integer")
def count_up_to(b: Lowering, handle: Tensor, *, limit: int, T: DType) -> Tensor:
    count = read_as(b, handle, T)
    b.require_rank(count, 0, "the counter")
    message = f"the counter has reached its limit of {limit}"
    b.require(count.cast(DType.int64) < limit, message, error=OutOfRangeError)
    b.variables.assign(handle, count + 1)
    return count
