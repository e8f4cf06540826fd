"""Tries an op's rule with the dtypes that its definition, and so docs/ops.md, says it takes."""

import re

import numpy as np

from tfnative.compiler.builders.assumptions import Assumptions
from tfnative.compiler.builders.facts import Facts
from tfnative.compiler.builders.lowering import Lowering
from tfnative.compiler.frontend.graphdef.attributes import rule_attrs
from tfnative.compiler.ir import Block, tensor
from tfnative.compiler.ops import OPS
from tfnative.protos.dtypes import DType
from tfnative.protos.errors import OpError
from tfnative.runtime.graph.handles import store_of

# One of each kind. float16 stands for the floats, as it alone is computed in another dtype.
SAMPLES = DType.bool, DType.int8, DType.uint64, DType.float16, DType.complex64


def failures(graph, name, arrays):
    """Yields each attribute and dtype with which the node fails for its dtypes' sake.

    `arrays` are operands with which it works. Integers among them are constants.
    """
    with store_of(graph).opened() as table:
        node = table.node(name)
        definition = OPS[node.op]
        attrs = rule_attrs(node, definition)
    for attribute, kinds in definition.kinds.items():
        for dtype in SAMPLES:
            if dtype.kind in kinds and isinstance(attrs[attribute], DType):
                try:
                    _lower(definition, attrs | {attribute: dtype}, arrays)
                except Exception as error:
                    about_dtypes = re.search(
                        r"does not take|dtypes .* differ|be integers", str(error)
                    )
                    if about_dtypes or not isinstance(error, OpError):
                        yield attribute, dtype, error


def _lower(definition, attrs, arrays):
    dtypes = definition.input_dtypes(attrs)
    block = Block(tensor(dtype, np.shape(x)) for x, dtype in zip(arrays, dtypes, strict=True))
    b = Lowering(block, Assumptions(), Facts(), lambda name: None)
    xs = [
        b.constant(x, fed.dtype) if x.dtype.kind in "biu" or fed.dtype is DType.string else fed
        for x, fed in zip(arrays, b.wrap(block.args), strict=True)
    ]
    results = definition.lower(b, xs, attrs)
    for x, dtype in zip(results, definition.output_dtypes(attrs), strict=True):
        x.cast(dtype)
