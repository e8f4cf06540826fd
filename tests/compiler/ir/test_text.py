"""The printer and the parser, and MLIR's own verdict on what we print."""

import shutil
import subprocess

import numpy as np
import pytest

from helpers import dumps
from tfnative.compiler.ir import Block, Operation, Trait, Type, dims, scalar, tensor
from tfnative.compiler.ir.parser import parse
from tfnative.compiler.ir.printer import MAX_PRINTED, to_text
from tfnative.compiler.ir.types import Elided, HandleKind, Site
from tfnative.compiler.ops import load_all
from tfnative.errors import InvalidArgumentError
from tfnative.protos.dtypes import DType
from tfnative.protos.values import FunctionRef, PartialShape
from tfnative.runtime.tools.opt import read_function

MLIR_OPT = shutil.which("mlir-opt-19")
needs_mlir = pytest.mark.skipif(not MLIR_OPT, reason="mlir-opt-19 is not installed")

N = dims.symbol("n0")
NAMES = ["a/b:0", 'say "hi"', "back\\slash\\22", "two\nlines\0", "é☃", "\udcff", "// no", "%0", "}"]
ATTRIBUTES = {
    "flags": (True, False),
    "integers": (0, -1, 2**63 - 1, -(2**63), 2**63, -(2**70)),
    "floats": (0.0, 1.5, -1e-300, 1e22, 5e-324, float("inf"), float("-inf")),
    "nested": ((), ((1,), "x")),
    "sizes": (N, 1 - dims.eq(N, 4), dims.minimum(N // 3, dims.symbol("v1"))),
    "dtypes": tuple(DType),
    "shapes": (PartialShape(), PartialShape(()), PartialShape((-1, 3))),
    "function": FunctionRef("f é", {"T": DType.float32, "odd key": (1,)}),
    "type": tensor(DType.int8, [N, 2]),
    **{name: name for name in NAMES},
}
TYPES = [
    *(tensor(dtype, shape) for dtype in DType for shape in [None, (), (0, N + 1, 3)]),
    *(Type("memref", dtype, (N,)) for dtype in DType if dtype is not DType.unknown),
    *(scalar(dtype) for dtype in DType),
    *(tensor(DType.resource, (), Site(HandleKind.VARIABLE, name)) for name in NAMES),
]


def _extremes(dtype):
    if dtype.kind in "iu":
        return np.array([np.iinfo(dtype).min, 0, 1, np.iinfo(dtype).max], dtype)
    if dtype.kind == "b":
        return np.array([True, False, False, True])
    info = np.finfo(dtype)
    parts = [np.nan, -np.nan, np.inf, -np.inf, -0.0, 0.1, info.max, info.smallest_subnormal]
    return np.array(parts, info.dtype).view(dtype)


_NUMERIC = [x.numpy for x in DType if x.kind in "biufc" and x is not DType.bfloat16]
_FLAT = [*map(_extremes, _NUMERIC), np.array([b"", b'"\\', b"\xff\0", b"a"], object)]
ARRAYS = [y for x in _FLAT for y in (x, x.reshape(2, -1).T, x[0, ...], x[:1], x[:0].reshape(2, 0))]


class Anything(Operation, name="a", traits=Trait.OPEN):
    """Takes any operands and attributes."""


def _holding(*ops):
    body = Block()
    for op in ops:
        body.append(op)
    return Anything().build(regions=[body])


def _samples():
    made = Anything().build([], TYPES)
    inner = Block(TYPES[:3])
    inner.append(Anything().build([*inner.args, made.results[4]]))
    return _holding(
        made,
        Anything().build(made.results, [TYPES[0]], [Block(), inner]),
        Anything(**ATTRIBUTES),
        Anything(arrays=tuple(ARRAYS), nan=float("nan")),
        *(Anything().build(loc=name) for name in NAMES),
    )


def test_everything_reads_back():
    text = to_text(_samples())
    assert text.isascii()
    types, regions, attributes, arrays, *named = parse(text).body
    assert [x.type for x in types.results] == TYPES
    assert regions.operands == tuple(types.results)
    assert regions.regions[1].first.operands == (*regions.regions[1].args, types.results[4])
    assert attributes.attrs == ATTRIBUTES
    assert np.isnan(arrays.attrs["nan"])
    assert [op.loc for op in named] == NAMES
    for found, given in zip(arrays.attrs["arrays"], ARRAYS, strict=True):
        assert (found.dtype, found.shape) == (given.dtype, given.shape)
        contents = np.ndarray.tolist if given.dtype == object else np.ndarray.tobytes
        assert contents(found) == contents(given)
    assert to_text(parse(text)) == text


def test_large_constants_are_left_out_unless_asked_for():
    value = np.arange(MAX_PRINTED + 1, dtype=np.int32)
    op = Anything(value=value)
    assert parse(to_text(op)).attrs["value"] == Elided(tensor(DType.int32, value.shape))
    assert (parse(to_text(op, constants=True)).attrs["value"] == value).all()


def test_a_module_of_stablehlo_is_left_out_unless_asked_for():
    load_all()
    op = parse(f'"tf.XlaCallModule"() {{module = "{"x" * 2000}"}} : () -> ()')
    assert isinstance(parse(to_text(op)).attrs["module"], Elided)
    assert parse(to_text(op, constants=True)).attrs["module"] == "x" * 2000


def test_people_may_use_their_own_names_comments_and_splats():
    text = """// a comment
    "a"() ({ ^bb0(%x: f32):   // another
      %pair:2 = "a"(%x) {value = dense<7> : tensor<2x2xi8>} : (f32) -> (f32, i1)
      "a"(%pair#1) : (i1) -> () }) : () -> ()"""
    two, use = parse(text).body
    assert use.operands == (two.results[1],)
    assert two.attrs["value"].tolist() == [[7, 7], [7, 7]]


@pytest.mark.parametrize(
    ("line", "column", "message"),
    [
        ('"a"(%y) : (f32) -> ()', 5, "%y is not defined"),
        ('"a"(%x : (f32) -> ()', 8, "expected ','"),
        ('"a"(%x) : (i32) -> ()', 17, "operand types"),
        ('%0 = "a"() : () -> f33 loc("n")', 24, "unknown element type"),
        ('%0 = "a"() : () -> () loc("n")', 23, "0 result types for 1"),
        ('%0 = "a"() : () -> tensor<?xf32>', 32, "needs an entry in dims"),
        ('%0 = "a"() : () -> tensor<f32, {site = 1}>', 42, "notes"),
        ('"a"() {k = } : () -> ()', 12, "expected a type"),
        ('"a"() {k = #tfn.dim<"n0 +">}', 27, "not a size expression"),
        ('"a"() {k = dense<[1, 2]> : tensor<3xi8>}', 40, "reshape"),
        ('"a"() {k = dense<300> : tensor<i8>}', 35, "300"),
        ('"prim.nonsense"() : () -> ()', 1, "no op is named"),
        ('"a"() {operands = 1} : () -> () x', 33, "no attribute 'operands'"),
        ('"a() : () -> ()', 1, "expected a string"),
    ],
)
def test_errors_give_the_line_and_column(line, column, message):
    with pytest.raises(InvalidArgumentError, match=f"^f.mlir:3:{column}: .*{message}"):
        parse('"a"() ({\n^bb0(%x: f32):\n' + line + "\n}) : () -> ()", "f.mlir")


@pytest.mark.parametrize("text", ["", '"a"() : () -> () x', '"a"() {k = ' + "[" * 5000, '"a"() ({'])
def test_text_that_is_not_one_op_is_refused(text):
    with pytest.raises(InvalidArgumentError, match=r"^<text>:1:\d+: "):
        parse(text)


@pytest.mark.parametrize("name", dumps.PROGRAMS)
@pytest.mark.slow
def test_every_dump_is_valid_and_reads_back(name):
    for stage, text in dumps.of(name):
        assert to_text(read_function(text, stage)) == text, stage


def _assert_mlir_accepts(texts):
    command = [MLIR_OPT, "--allow-unregistered-dialect", "--split-input-file"]
    done = subprocess.run(command, input="// -----\n".join(texts), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("module {") == len(texts)


@needs_mlir
def test_mlir_accepts_every_type_and_attribute():
    _assert_mlir_accepts([to_text(_samples())])


@needs_mlir
@pytest.mark.parametrize("name", dumps.PROGRAMS)
def test_mlir_accepts_every_dump(name):
    _assert_mlir_accepts([text for _, text in dumps.of(name)])
