"""Every registered op has the inputs, outputs and defaults that TensorFlow gives it."""

from importlib import import_module
from inspect import Parameter

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels, op_def_registry

import tfnative as tn
from helpers.plain_graphs import Nodes
from tfnative.compiler.ops import OPS
from tfnative.compiler.ops.registry import KINDS, Arg
from tfnative.protos.dtypes import DType
from tfnative.protos.values import PartialShape

# TensorFlow requires this attribute; we read its absence as for Placeholder.
OPTIONAL_HERE = {("PlaceholderV2", "shape")}
OF_OTHER_PACKAGES = ("tfnative.compiler.ops.forests.",)


def their_arg(arg):
    type = arg.type_attr or arg.type_list_attr or DType.from_number(arg.type).name
    return Arg(arg.name, type, "" if arg.type_list_attr else arg.number_attr or None, arg.is_ref)


def their_shape(shape):
    return PartialShape(None if shape.unknown_rank else tuple(axis.size for axis in shape.dim))


READERS = {
    "s": bytes.decode,
    "i": int,
    "f": np.float32,
    "b": bool,
    "type": DType.from_number,
    "shape": their_shape,
    "tensor": tf.make_ndarray,
}


def their_default(attr):
    if not attr.HasField("default_value"):
        return Parameter.empty
    field = attr.default_value.WhichOneof("value")
    value = getattr(attr.default_value, field)
    if field != "list":
        return READERS[field](value)
    return tuple(READERS[kind.name](item) for kind, items in value.ListFields() for item in items)


def differences(ours):
    theirs = op_def_registry.get(ours.name)
    if theirs is None:
        if not ours.module.startswith(OF_OTHER_PACKAGES):
            yield "TensorFlow has no such op"
        return
    for found, args in (ours.inputs, theirs.input_arg), (ours.outputs, theirs.output_arg):
        if found != tuple(map(their_arg, args)):
            yield f"{found} should be {tuple(map(their_arg, args))}"
    attrs = {attr.name: attr for attr in theirs.attr}
    for name, default in ours.defaults.items():
        if name not in attrs:
            yield f"there is no attribute {name}"
        elif (ours.name, name) in OPTIONAL_HERE:
            continue
        elif (expected := their_default(attrs[name])) != default:
            yield f"{name} defaults to {expected!r}, not {default!r}"


# TensorFlow's kernels for complex numbers that we lack.
REAL_ONLY = """ClipByValue SegmentProd UnsortedSegmentProd ScatterMul ScatterDiv ResourceScatterMul
    ResourceScatterDiv EditDistance"""


def test_ops_take_the_numbers_that_tensorflows_cpu_kernels_take():
    lacking = set()
    for kernel in kernels.get_all_registered_kernels().kernel:
        if kernel.device_type == "CPU" and kernel.op in OPS:
            allowed = {
                a.name: a.allowed_values.list.type for a in op_def_registry.get(kernel.op).attr
            }
            for each in kernel.constraint:
                kinds = OPS[kernel.op].kinds.get(each.name, KINDS["any"])
                for number in each.allowed_values.list.type:
                    dtype = DType.from_number(number)
                    is_valid = number in (allowed.get(each.name) or [number])
                    if is_valid and dtype.kind in "biufc" and dtype.kind not in kinds:
                        lacking.add((kernel.op, dtype.kind))
    assert lacking == {(name, "c") for name in REAL_ONLY.split()} | {("ResourceScatterNdSub", "b")}


@pytest.mark.parametrize(
    ("name", "dtype", "error"),
    [("Softsign", np.int32, "InvalidArgument"), ("Unique", np.complex64, "Unimplemented")],
)
def test_another_dtype_is_refused(name, dtype, error):
    nodes = Nodes()
    nodes.op(name, nodes.placeholder("x", dtype), name="y", T=dtype)
    message = f"'y'.*does not take {dtype.__name__} for T; cast"
    with pytest.raises(getattr(tn.errors, f"{error}Error"), match=message):
        tn.Session(nodes.graph()).run("y:0", {"x:0": np.ones(2, dtype)})


def test_signatures_and_defaults_are_tensorflows():
    import_module("tensorflow_text")  # it registers its ops
    assert [f"{name}: {fault}" for name, op in OPS.items() for fault in differences(op)] == []
