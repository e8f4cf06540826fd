"""The gradients of TensorArrays, stacks and variables.

An array's gradient builds up in its accumulator. The gradient of a `flow` is a flow again, which
puts each read of the accumulator after the writes that it must see.
"""

from __future__ import annotations

from typing import Any

from ....protos.dtypes import DType
from ...dialects import tf
from ...ir import Value
from ..gradients import Backward, Gradients, Sym, gradient, no_gradient, refuse_gradient
from .tensor_arrays import HANDLE_TYPES


def _spellings(verbs: str) -> str:
    return " ".join(f"TensorArray{verb}{end}" for verb in verbs.split() for end in HANDLE_TYPES)


no_gradient(f"TensorArray TensorArrayV2 TensorArrayV3 {_spellings('Size Close')}")


def _first_array(handle: Value, source: str) -> tuple[Value, str]:
    """TensorFlow gives an accumulator none of its own, so the first array gives it another."""
    while op := handle.made_by(
        tf.node("Identity"), *(tf.node(f"TensorArrayGrad{x}") for x in HANDLE_TYPES)
    ):
        handle = op.operands[0]
        source += f" of {op.attrs['source']}" if "source" in op.attrs else ""
    return handle, source


def _on_accumulator(d: Backward, verb: str, *inputs: Sym, **attrs: Any) -> Sym:
    """An op on the accumulator of the forward op's array, in the same spelling."""
    end = d.type[-2:] if d.type[-2:] in HANDLE_TYPES else ""
    array, source = _first_array(d.forward.operands[0], d.source)
    accumulator = d.first(f"TensorArrayGrad{end}", d.wrap(array), d.finished, source=source)
    return d.first(f"TensorArray{verb}{end}", accumulator, *inputs, **attrs)


@gradient(_spellings("Read"))
def read_gradient(d: Backward, array: Sym, index: Sym, flow: Sym) -> Gradients:
    return None, None, _on_accumulator(d, "Write", index, d.dy, d.finished)


@gradient(_spellings("Gather"))
def gather_gradient(d: Backward, array: Sym, indices: Sym, flow: Sym) -> Gradients:
    return None, None, _on_accumulator(d, "Scatter", indices, d.dy, d.finished)


@gradient("TensorArrayPack")
def pack_gradient(d: Backward, array: Sym, flow: Sym) -> Gradients:
    return None, _on_accumulator(d, "Unpack", d.dy, d.finished)


@gradient(_spellings("Concat"))
def concat_gradient(d: Backward, array: Sym, flow: Sym) -> Gradients:
    return None, _on_accumulator(d, "Split", d.dy, d.ys[1], d.finished)


@gradient(_spellings("Write"))
def write_gradient(d: Backward, array: Sym, index: Sym, x: Sym, flow: Sym) -> Gradients:
    return None, None, _on_accumulator(d, "Read", index, d.dy, dtype=x.dtype), d.dy


def _unless_empty(d: Backward, count: Sym, x: Sym, verb: str, *inputs: Sym) -> Sym:
    """To join no elements an op needs their shape as an attribute, and we do not know it."""
    return d.branch(
        count > 0,
        lambda: _on_accumulator(d, verb, *inputs, d.dy, dtype=x.dtype),
        lambda: d.ZerosLike(x),
    )


@gradient(_spellings("Scatter"))
def scatter_gradient(d: Backward, array: Sym, indices: Sym, x: Sym, flow: Sym) -> Gradients:
    return None, None, _unless_empty(d, indices.size, x, "Gather", indices), d.dy


@gradient("TensorArrayUnpack")
def unpack_gradient(d: Backward, array: Sym, x: Sym, flow: Sym) -> Gradients:
    return None, _unless_empty(d, x.shape[0], x, "Pack"), d.dy


@gradient(_spellings("Split"))
def split_gradient(d: Backward, array: Sym, x: Sym, lengths: Sym, flow: Sym) -> Gradients:
    return None, _unless_empty(d, lengths.size, x, "Concat"), None, d.dy


@gradient("TensorArrayGradV3 TensorArrayGradWithShape")
def accumulator_gradient(d: Backward, array: Sym, flow: Sym, *rest: Sym) -> Gradients:
    return None, d.given[1]


# Stacks

refuse_gradient("StackPop StackPopV2")


@gradient("StackPush StackPushV2")
def push_gradient(d: Backward, stack: Sym, x: Sym) -> Gradients:
    return None, d.dy


# Variables. A handle takes the gradient of the value, and none flows through an assignment.

no_gradient("DestroyTemporaryVariable")
no_gradient("Assign AssignAdd AssignSub")


@gradient("ReadVariableOp RefIdentity")
def read_variable_gradient(d: Backward, handle: Sym) -> Gradients:
    return d.dy


@gradient("ResourceGather")
def resource_gather_gradient(
    d: Backward, handle: Sym, indices: Sym, *, batch_dims: int
) -> Gradients:
    """With the batch axes and the next one as a single axis, it is a plain gather."""
    shape = d.VariableShape(handle)
    if batch_dims == 0:
        return d.UnsortedSegmentSum(d.dy, indices, shape[0])
    axis = indices.rank + batch_dims if batch_dims < 0 else d.constant(batch_dims)
    batches, rows = d.Prod(shape[:axis], 0), shape[axis]
    lead = d.ConcatV2([shape[:axis], d.Fill([indices.rank - axis], 1)], 0)
    flat = indices.cast(DType.int32) + (d.Range(0, batches, 1) * rows).reshape(lead)
    return d.UnsortedSegmentSum(d.dy, flat, batches * rows).reshape(shape)


@gradient("ResourceGatherNd")
def resource_gather_nd_gradient(d: Backward, handle: Sym, indices: Sym) -> Gradients:
    return d.ScatterNd(indices, d.dy, d.VariableShape(handle, out_type=indices.dtype))
