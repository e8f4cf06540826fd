"""Compares single ops with TensorFlow.

    check_all([Case("Sum", floats(2, 3), [0], keep_dims=True), Case("Sum", floats(2), [5])])

A row gives the op's inputs in order, then its attributes. NumPy arrays and scalars are fed; Python
numbers and lists become constants (int32 or float32), as does anything wrapped in `Const`.
TensorFlow decides whether a row gives values or an error.
"""

import inspect
import zlib
from dataclasses import dataclass

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

import tfnative as tn
from helpers import dtypes

TOLERANCES = {"float16": 2e-3, "float32": 1e-5, "complex64": 1e-5}
DOUBLE_TOLERANCE = 1e-11
ROWS_PER_SESSION = 40


def _generator(*key):
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def floats(*shape, low=-2.0, high=2.0, dtype=np.float32, seed=0):
    """Uniform numbers that depend on the arguments alone."""
    return np.asarray(_generator(shape, seed).uniform(low, high, shape)).astype(dtype)


def ints(*shape, low=-9, high=10, dtype=np.int32, seed=0):
    """Integers in [low, high) that depend on the arguments alone."""
    return np.asarray(_generator(shape, seed).integers(low, high, shape)).astype(dtype)


@dataclass
class Const:
    """An input that is a constant of the graph, though given as a NumPy array."""

    value: object


class Case:
    """One node. `tolerance` is both relative and absolute, and applies to floats only."""

    def __init__(self, op_type, /, *inputs, tolerance=None, **attrs):
        self.op_type, self.inputs, self.attrs, self.tolerance = op_type, inputs, attrs, tolerance

    def __repr__(self):
        parts = [*map(_describe, self.inputs), *(f"{k}={v}" for k, v in self.attrs.items())]
        return f"{self.op_type}({', '.join(parts)})"


def _describe(x):
    if isinstance(x, list):
        return f"[{', '.join(map(_describe, x))}]"
    if isinstance(x, np.ndarray):
        return f"{x.dtype}({x.tolist()})" if 0 < x.size < 7 else f"{x.dtype}{list(x.shape)}"
    return repr(x)


class _Row:
    """A case's nodes in the default graph. Every input starts as a placeholder of unknown shape,
    so that TensorFlow's kernel judges it and not its shape function."""

    def __init__(self, case, hide_sizes):
        self.case, self.hide_sizes = case, hide_sizes
        self.feeds, self.constants, self.operands = {}, {}, []
        args = op_def_registry.get(case.op_type).input_arg
        build = getattr(tf.raw_ops, case.op_type)
        names = list(inspect.signature(build).parameters)[: len(args)]  # Python renames some
        inputs = {}
        for name, arg, x in zip(names, args, case.inputs, strict=True):
            many = arg.number_attr or arg.type_list_attr
            inputs[name] = [self._input(each) for each in x] if many else self._input(x)
            if name == "block_shape":  # no node can be built without its length
                inputs[name].set_shape(np.shape(x))
        made = tf.nest.flatten(build(**inputs, **case.attrs))
        self.fetches = [each.name for each in made]
        self.node = getattr(made[0], "op", made[0]).name

    def _input(self, x):
        fed = isinstance(x, np.ndarray | np.generic)
        x = x.value if isinstance(x, Const) else x
        array = np.asarray(x)
        if not isinstance(x, np.ndarray | np.generic):
            narrow = {"i": np.int32, "f": np.float32 if array.size else np.int32, "S": object}
            array = array.astype(narrow.get(array.dtype.kind, array.dtype))
        made = tf.compat.v1.placeholder(tf.as_dtype(array.dtype))
        self.operands.append(array)
        (self.feeds if fed else self.constants)[made.name] = array
        if fed and self.hide_sizes and array.dtype.kind == "f" and array.ndim:
            sizes = tf.compat.v1.placeholder(tf.int32)
            self.feeds[sizes.name] = np.array(array.shape, np.int32)
            return tf.slice(made, tf.zeros_like(sizes), sizes)
        return made

    def ask(self, session):
        """Record TensorFlow's values or error."""
        self.error = None
        # Some of its kernels write to a fed array, if that happens to be aligned for them.
        inputs = {name: value.copy() for name, value in (self.feeds | self.constants).items()}
        try:
            self.expected = session.run(self.fetches, inputs)
        except tf.errors.OpError as error:
            # A dtype without a kernel is a mistake in the table, and no verdict on the inputs.
            assert "OpKernel" not in error.message, error.message
            self.error = getattr(tn.errors, type(error).__name__)

    def compare(self, results):
        for found, expected in zip(results, self.expected, strict=True):
            if expected is None:
                assert found is None
                continue
            found, expected = (
                np.asarray(x, object if isinstance(x, bytes) else None) for x in (found, expected)
            )
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
            if expected.dtype.kind in "fc":
                bound = self.case.tolerance or TOLERANCES.get(expected.dtype.name, DOUBLE_TOLERANCE)
                np.testing.assert_allclose(found, expected, rtol=bound, atol=bound)
            else:
                np.testing.assert_array_equal(found, expected)


def _prepare(cases, hide_sizes):
    """The rows with TensorFlow's verdicts, and our graph of them all."""
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default() as theirs, tf.compat.v1.Session(config=config) as session:
        rows = [_Row(case, hide_sizes) for case in cases]
        for row in rows:
            row.ask(session)
    graph_def = theirs.as_graph_def()
    constants = {name: value for row in rows for name, value in row.constants.items()}
    for node in graph_def.node:
        if f"{node.name}:0" in constants:
            node.op = "Const"
            del node.attr["shape"]
            node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(constants[f"{node.name}:0"]))
    graph = tn.Graph()
    graph.import_graph_def(graph_def)
    return rows, graph


def _check_rows(graph, rows):
    feeds = {name: value for row in rows for name, value in row.feeds.items()}
    with tn.Session(graph) as session:
        if rows[0].error:
            with pytest.raises(rows[0].error):
                session.run(rows[0].fetches, feeds)
            return
        results = session.run([row.fetches for row in rows], feeds)
    for row, result in zip(rows, results, strict=True):
        row.compare(result)


def _faults(graph, rows):
    """Run the rows together, and one by one if that fails, to name those at fault."""
    try:
        _check_rows(graph, rows)
    except (Exception, pytest.fail.Exception) as error:
        alone = [fault for row in rows for fault in _faults(graph, [row])] if rows[1:] else []
        return alone or [f"{[row.case for row in rows]}: {type(error).__name__}: {error}"]
    return []


def check_all(cases, hide_sizes=False):
    """Require TensorFlow's dtypes, shapes and values, or its error class, of every case.

    With `hide_sizes`, the sizes of fed floats depend on data, so that rules see only symbols.
    Each op's first good row must also compile with the other kinds of dtype that the op declares.
    """
    rows, graph = _prepare(cases, hide_sizes)
    good = [row for row in rows if not row.error]
    groups = [good[k : k + ROWS_PER_SESSION] for k in range(0, len(good), ROWS_PER_SESSION)]
    groups += [[row] for row in rows if row.error]
    faults = [fault for group in groups for fault in _faults(graph, group)]
    for row in {row.case.op_type: row for row in reversed(good)}.values():
        for name, dtype, error in dtypes.failures(graph, row.node, row.operands):
            faults.append(f"{row.case} is said to take {name}={dtype}, but: {error!r}")
    assert not faults, "\n\n".join(faults)


def check(case, hide_sizes=False):
    check_all([case], hide_sizes)
