"""Each op's gradient is TensorFlow's, whether shapes are known or not."""

import runpy
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.ops import _gradient_registry

from helpers.gradient_oracle import Table
from helpers.oracle import Case, Const, floats, ints
from tfnative.compiler.ops import OPS
from tfnative.compiler.ops.gradients import GRADIENTS


def f32(*values):
    return np.array(values, np.float32)


def i32(*values):
    return np.array(values, np.int32)


def f64(*shape, **options):
    return floats(*shape, dtype=np.float64, **options)


def numbers(*shape):
    return f64(*shape) + 1j * f64(*shape, seed=1)


def positive(*shape, **options):
    return floats(*shape, low=0.5, high=3, **options)


def tied(*shape, seed=0):
    """Few distinct values, zero among them."""
    return ints(*shape, low=-1, high=3, seed=seed).astype(np.float32)


def long(*values):
    return Const(np.array(values, np.int64))


KINKS = f32(-7, -1.5, -0.25, 0, 0.5, 2, 6, 7)
UNIT = f32(-0.9, -0.3, 0, 0.4, 0.8)
X, Y, CUBE = floats(3, 4), floats(3, 4, seed=1), floats(2, 3, 4)
IMAGE, VOLUME = floats(2, 5, 4, 2), floats(1, 3, 4, 3, 2)
MATRICES = f64(2, 3, 3) + 4 * np.eye(3)
WINDOW = {"ksize": [1, 3, 2, 1], "strides": [1, 2, 1, 1], "padding": "SAME"}
WINDOW_3D = {"ksize": [1, 2, 2, 2, 1], "strides": [1, 1, 2, 1, 1], "padding": "SAME"}
STRIDED = {"strides": [1, 2, 2, 1], "padding": "SAME"}
PLACES = i32([0, 1], [1, 2], [0, 1])
SEGMENTS, UNSORTED = i32(0, 0, 2, 2, 2), i32(2, -1, 0, 2, 2)
BOXES = f32([0.1, 0.2, 0.7, 0.9], [0.8, -0.2, 0.15, 0.6])
STATISTICS = positive(2), floats(2), floats(2, seed=1), positive(2, seed=1)


def lstm(*x):
    shapes = x, (2, 3), (2, 3), (5, 12), (3,), (3,), (3,), (12,)
    return [floats(*shape, low=-1, high=1, seed=k) for k, shape in enumerate(shapes)]


UNARY = [
    *(Case(name, KINKS) for name in ("Neg", "Abs", "Sign", "Square", "Exp", "Expm1", "Sigmoid")),
    *(Case(name, KINKS) for name in ("Sin", "Cos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh")),
    *(Case(name, KINKS) for name in ("Relu", "Relu6", "Elu", "Selu", "Softplus", "Softsign")),
    *(Case(name, UNIT) for name in ("Tan", "Asin", "Acos", "Atanh", "Log1p", "Erf", "Erfc")),
    *(Case(name, positive(5) + 1) for name in ("Sqrt", "Rsqrt", "Log", "Acosh", "Reciprocal")),
    *(Case(name, CUBE) for name in ("Softmax", "LogSoftmax", "L2Loss")),
    Case("Inv", positive(5)),
    Case("LeakyRelu", KINKS, alpha=0.3),
]

BINARY = [
    *(Case(name, floats(3, 1), positive(2, 1, 4)) for name in ("AddV2", "Sub", "Mul", "RealDiv")),
    *(Case(name, X, positive(4)) for name in ("Add", "Div", "FloorMod", "SquaredDifference")),
    *(Case(name, tied(3, 4), tied(4)) for name in ("Maximum", "Minimum", "DivNoNan", "MulNoNan")),
    *(Case(name, tied(3, 4), positive(4)) for name in ("Xdivy", "Xlogy", "Xlog1py", "Atan2")),
    Case("Pow", f32(-2, 0, 0.5, 3), f32([2], [3])),
    Case("Mul", floats(0, 3), floats(1, 3)),
    Case("Sub", floats(), X),
    Case("AddN", [X, Y, X]),
    Case("AccumulateNV2", [X, Y], shape=[3, 4]),
    Case("Cross", floats(2, 3), floats(2, 3, seed=1)),
    Case("ClipByValue", KINKS, np.float32(-1.5), np.float32(2)),
    Case("Select", np.array([True, False, True]), X, Y),
    Case("SelectV2", np.array([[True], [False], [True]]), floats(4), floats()),
    Case("Cast", X, DstT=tf.float64),
    Case("Cast", X.astype(np.float16), DstT=tf.float32),
    Case("BiasAdd", CUBE, floats(4)),
    Case("BiasAdd", IMAGE, floats(5), data_format="NCHW"),
    Case("BiasAddV1", X, floats(4)),
    Case("CheckNumerics", X, message="x"),
    Case("CheckNumericsV2", X, message="x"),
    Case("EnsureShape", X, shape=[3, None]),
    Case("Identity", X),
    Case("IdentityN", [X, i32(1), CUBE]),
    Case("PlaceholderWithDefault", X, shape=None),
    Case("SoftmaxCrossEntropyWithLogits", X, positive(3, 4)),
    Case("SparseSoftmaxCrossEntropyWithLogits", X, i32(3, 0, 1)),
]

SPECIAL = [
    *(Case(f"BesselI{kind}", KINKS) for kind in ("0", "1", "0e", "1e")),
    *(Case(name, positive(4)) for name in ("Lgamma", "Digamma")),
    Case("Erfinv", UNIT),
    Case("Ndtri", f32(0.1, 0.5, 0.8)),
    Case("Zeta", f32(2, 3.5), positive(3, 1)),
    Case("Polygamma", f32(1, 2), positive(3, 1)),
    Case("Igamma", np.array([0.3, 1, 2, 7.5, 40]), np.array([[0.01], [0.9], [3], [12], [45]])),
    Case("Igammac", positive(3), positive(3, seed=1)),
    Case("Betainc", positive(3), positive(3, seed=1), f32(0.1, 0.5, 0.8)),
    Case("NextAfter", X, floats(4)),
]

REDUCTIONS = [
    *(
        Case(name, tied(2, 3, 4), axes, keep_dims=keep)
        for name in ("Sum", "Mean", "Max", "Prod")
        for axes, keep in (([-1, 0], False), (1, True))
    ),
    Case("Min", tied(3, 4), long(0)),
    Case("Prod", X, []),
    Case("Mean", floats(0, 3), [1]),
    Case("Mean", floats(), []),
    Case("Sum", CUBE, i32(2, 0)),
    Case("EuclideanNorm", f32([0, 0], [3, -4]), [1]),
    Case("Cumsum", X, -1, exclusive=True),
    Case("Cumprod", tied(3, 6), 1),
    Case("Cumprod", tied(6, 3), 0, exclusive=True, reverse=True),
    Case("CumulativeLogsumexp", X, 1, reverse=True),
    Case("TopKV2", tied(2, 3, 4), 2),
    Case("TopKV2", floats(5), 1),
    Case("NthElement", tied(3, 5), 1),
]

PRODUCTS = [
    Case("MatMul", X, floats(4, 2)),
    Case("MatMul", X, floats(2, 3), transpose_a=True, transpose_b=True),
    Case("SparseMatMul", X, Y, transpose_a=True),
    Case("BatchMatMul", CUBE, floats(2, 5, 4), adj_y=True),
    Case("BatchMatMulV2", floats(2, 1, 4, 3), floats(3, 4, 2), adj_x=True),
    Case("BatchMatMulV3", CUBE, floats(4, 2), Tout=tf.float32),
    Case("Einsum", [CUBE, floats(2, 4, 5)], equation="bij,bjk->bki"),
    Case("Einsum", [floats(2, 1, 3, 4), floats(4, 3, 2)], equation="...ij,j...k->...ik"),
    Case("Einsum", [CUBE, floats(4, 5)], equation="i...j,jk->..."),
    Case("Einsum", [floats(3, 2, 3)], equation="iji->j"),
    Case("Einsum", [floats(3, 3), floats(2)], equation="ii,j->i"),
    Case("Einsum", [X], equation="ij->"),
]

MATRIX_FUNCTIONS = [
    Case("MatrixInverse", MATRICES),
    Case("MatrixInverse", MATRICES, adjoint=True),
    Case("MatrixSolve", MATRICES, f64(2, 3, 2), adjoint=True),
    Case("MatrixTriangularSolve", MATRICES, f64(3, 2), lower=False),
    Case("MatrixDeterminant", MATRICES),
    Case("LogMatrixDeterminant", MATRICES),
    Case("Cholesky", MATRICES @ MATRICES.transpose(0, 2, 1)),
]

LAYOUT = [
    Case("Reshape", CUBE, [4, -1]),
    Case("Squeeze", floats(3, 1), axis=[1]),
    Case("ExpandDims", X, -1),
    Case("BroadcastTo", floats(3, 1), long(2, 3, 4)),
    Case("Fill", [2, 3], floats()),
    Case("Transpose", CUBE, long(2, 0, 1)),
    Case("ConcatV2", [X, floats(3, 0), floats(3, 2)], -1),
    Case("Concat", 0, [X, floats(1, 4)]),
    Case("Pack", [X, Y], axis=-1),
    Case("Unpack", X, num=3, outputs=[0, 2]),
    Case("Split", -1, X, num_split=2, outputs=[1]),
    Case("Split", 0, X, num_split=1),
    Case("SplitV", X, [1, -1], 1, num_split=2),
    Case("Tile", CUBE, long(2, 1, 3)),
    Case("Reverse", X, [False, True]),
    Case("ReverseV2", CUBE, [0, -1]),
    Case("ReverseSequence", CUBE, i32(2, 3), seq_dim=1),
    Case("Roll", X, [1, -2], [0, 1]),
    Case("Slice", CUBE, i32(1, 0, 1), [1, -1, 2]),
    Case("StridedSlice", CUBE, [1, 3], [0, 0], [1, -2], ellipsis_mask=1),
    Case(
        "StridedSlice", X, long(0, -1), long(0, 0), long(1, 1), new_axis_mask=1, shrink_axis_mask=2
    ),
    Case("TensorStridedSliceUpdate", X, [0, 1], [3, 3], [2, 1], floats(2)),
    Case("Pad", X, long([1, 0], [2, 1])),
    Case("PadV2", X, [[1, 0], [2, 1]], floats()),
    Case("MirrorPad", X, [[1, 2], [0, 3]], mode="REFLECT"),
    Case("SpaceToBatchND", IMAGE, [2, 2], [[1, 0], [0, 0]]),
    Case("BatchToSpaceND", CUBE, [2], [[1, 0]]),
    Case("SpaceToBatch", IMAGE, [[1, 0], [0, 0]], block_size=2),
    Case("BatchToSpace", floats(4, 2, 1, 2), [[1, 0], [0, 0]], block_size=2),
    Case("SpaceToDepth", floats(1, 2, 4, 3), block_size=2),
    Case("DepthToSpace", floats(1, 2, 1, 8), block_size=2),
]

DIAGONALS = [
    Case("Diag", floats(2, 3)),
    Case("DiagPart", floats(3, 3)),
    Case("MatrixBandPart", CUBE, 1, 0),
    Case("MatrixDiag", X),
    Case("MatrixDiagPart", CUBE),
    Case("MatrixSetDiag", CUBE, floats(2, 3)),
    Case("MatrixDiagV2", X, 1, -1, -1, 0.0),
    Case("MatrixDiagPartV2", X, [-1, 1], 0.0),
    Case("MatrixSetDiagV2", X, floats(2), -1),
    Case("MatrixDiagV3", floats(3, 3), [-1, 1], 3, 4, floats()),
    Case("MatrixDiagPartV3", CUBE, [0, 2], floats(), align="LEFT_RIGHT"),
    Case("MatrixSetDiagV3", X, floats(3, 3), [-1, 1]),
]

INDEXING = [
    Case("Gather", X, PLACES),
    Case("GatherV2", CUBE, PLACES, 1),
    Case("GatherV2", CUBE, np.int64(2), -1),
    Case("GatherV2", CUBE, i32([3, 3], [0, 1]), 2, batch_dims=1),
    Case("GatherV2", X, PLACES, 1, batch_dims=-1),
    Case("GatherNd", CUBE, PLACES),
    Case("ScatterNd", PLACES, X, [2, 3, 4]),
    *(Case(f"TensorScatter{how}", CUBE, PLACES, X) for how in ("Update", "Add", "Sub")),
    *(Case(f"TensorScatter{how}", tied(2, 3, 4), PLACES, tied(3, 4)) for how in ("Max", "Min")),
    Case("ScatterNdNonAliasingAdd", CUBE, PLACES, X),
    Case("SparseToDense", PLACES[:2], [2, 3], floats(2), floats()),
    Case("DynamicPartition", CUBE, i32([0, 2, 0], [2, 2, 0]), num_partitions=3),
    Case("DynamicStitch", [i32(0, 3, 1), np.int32(3)], [X, floats(4)]),
    Case("ParallelDynamicStitch", [i32(1), i32(0)], [floats(1), floats(1, seed=1)]),
]

SEGMENTED = [
    *(Case(f"Segment{how}", tied(5, 3), SEGMENTS) for how in ("Sum", "Mean", "Max", "Min", "Prod")),
    *(Case(f"UnsortedSegment{how}", tied(5, 3), UNSORTED, 4) for how in ("Max", "Min", "Prod")),
    Case("UnsortedSegmentSum", CUBE, i32([0, -1, 2], [2, 0, 0]), 3),
    *(
        Case(f"SparseSegment{how}{counted}", X, i32(0, 2, 2, 0, 0), SEGMENTS, *[4] * bool(counted))
        for how in ("Sum", "Mean", "SqrtN")
        for counted in ("", "WithNumSegments")
    ),
]

WINDOWS = [
    Case("Conv2D", IMAGE, floats(3, 2, 2, 3), **STRIDED),
    Case("Conv3D", VOLUME, floats(2, 2, 1, 2, 2), strides=[1, 1, 2, 1, 1], padding="VALID"),
    Case("DepthwiseConv2dNative", IMAGE, floats(3, 2, 2, 2), **STRIDED),
    Case("MaxPool", tied(2, 5, 4, 2), **WINDOW),
    Case("MaxPoolV2", IMAGE, [1, 2, 2, 1], [1, 2, 2, 1], padding="VALID"),
    Case("MaxPool3D", VOLUME, **WINDOW_3D),
    Case("AvgPool", IMAGE, **WINDOW),
    Case("AvgPool3D", VOLUME, **WINDOW_3D),
    Case("FusedBatchNormV3", IMAGE, *STATISTICS[:2], Const(f32()), Const(f32()), outputs=[0]),
]

IMAGES = [
    Case("MaxPoolWithArgmax", IMAGE, **WINDOW),
    Case("FusedBatchNorm", IMAGE, *STATISTICS, is_training=False, outputs=[0]),
    Case("FusedBatchNormV2", floats(3, 2, 2, 3), *STATISTICS, data_format="NCHW", outputs=[0]),
    Case("LRN", floats(1, 2, 2, 5), depth_radius=1, alpha=0.3, beta=0.75),
    Case("ResizeBilinear", IMAGE, [3, 7], half_pixel_centers=True),
    Case("ResizeBicubic", IMAGE, [7, 3], align_corners=True),
    Case("ResizeNearestNeighbor", IMAGE, [3, 7]),
    Case("CropAndResize", IMAGE, BOXES, i32(1, 0), [3, 2]),
    Case("ExtractImagePatches", IMAGE, ksizes=[1, 2, 3, 1], rates=[1, 2, 1, 1], **STRIDED),
    Case("Dilation2D", tied(2, 5, 4, 2), tied(2, 3, 2), rates=[1, 2, 1, 1], **STRIDED),
    Case("RGBToHSV", floats(12, 3, low=0.1, high=1), tolerance=1e-4),
    Case("AdjustContrastv2", IMAGE, floats()),
    Case("FakeQuantWithMinMaxArgs", KINKS),
    Case("FakeQuantWithMinMaxVars", X, np.float32(-1), np.float32(1)),
    Case("FakeQuantWithMinMaxVarsPerChannel", X, -positive(4), positive(4), num_bits=4),
    Case("QuantizeAndDequantizeV2", X, np.float32(-1), np.float32(1)),
    Case("QuantizeAndDequantizeV4", X, np.float32(-1), np.float32(1), range_given=True),
    Case("BlockLSTM", Const(np.int64(3)), *lstm(3, 2, 2), use_peephole=True, outputs=[1, 6]),
]

COMPLEX = [
    *(Case(name, numbers(3)) for name in ("Exp", "Log", "Sin", "Square", "Sqrt", "Tanh", "Inv")),
    *(Case(name, numbers(2, 3), numbers(3)) for name in ("Mul", "RealDiv", "Pow", "DivNoNan")),
    Case("Cast", f64(3), DstT=tf.complex128),
    Case("Prod", numbers(2, 3), [1]),
    Case("MatMul", numbers(3, 2), numbers(3, 4), transpose_a=True),
    Case("BatchMatMulV2", numbers(2, 3, 2), numbers(3, 4), adj_x=True),
    Case("Einsum", [numbers(2, 3), numbers(3)], equation="ij,j->i"),
    Case("MatrixDeterminant", numbers(3, 3)),
    Case("MatrixSolve", numbers(3, 3), numbers(3, 1)),
]

# TensorFlow has no gradient for these, or a wrong one.
GRU = [floats(*shape) / 2 for shape in ((2, 2), (2, 3), (5, 6), (5, 3), (6,), (3,))]
BY_DIFFERENCES = [
    Case("Snapshot", f64(3)),
    Case("Mod", f64(4), f64(4, low=0.3, high=0.5)),
    Case("TruncateMod", f64(4), f64(low=0.3, high=0.5)),
    Case("LSTMBlockCell", *lstm(2, 2), use_peephole=True, outputs=[1, 6]),
    Case("BlockLSTMV2", Const(np.int64(2)), *lstm(2, 2, 2), outputs=[1, 6]),
    Case("GRUBlockCell", *GRU, outputs=[3]),
]

SMALL = floats(1, 3, 2, 2)
SECOND_ORDER = [
    *WINDOWS,
    Case(
        "FusedBatchNorm",
        IMAGE,
        *STATISTICS[:2],
        *map(Const, STATISTICS[2:]),
        is_training=False,
        outputs=[0],
    ),
    Case("BiasAdd", IMAGE, floats(5), data_format="NCHW"),
    Case("BiasAdd", X, floats(4)),
    Case("SparseSoftmaxCrossEntropyWithLogits", X, i32(3, 0, 1), outputs=[0]),
    Case("StridedSlice", X, [2, 1], [0, 3], [-1, 1]),
    Case("MirrorPad", X, [[1, 2], [0, 3]], mode="SYMMETRIC"),
    Case("Prod", X, [1]),
]
SECOND_BROADCASTS = [
    Case("Mul", floats(3, 1), floats(4)),
    Case("RealDiv", X, positive(1, 4)),
    Case("BatchMatMulV2", CUBE, floats(4, 2)),
]
SECOND_BY_DIFFERENCES = [
    Case("SparseSegmentMean", f64(3, 2), i32(0, 2, 2, 0, 0), SEGMENTS),
    Case("ResizeBilinear", SMALL, [2, 4]),
    Case("ResizeBicubic", SMALL, [4, 3]),
    Case("ResizeNearestNeighbor", SMALL, [2, 4]),
    Case("MaxPoolWithArgmax", f64(2, 3, 2, 1), **WINDOW),
    Case("LRN", floats(1, 1, 2, 4), depth_radius=1, alpha=0.3, beta=0.75),
]

TABLES = {
    "unary": (UNARY,),
    "binary": (BINARY,),
    "special": (SPECIAL,),
    "reductions": (REDUCTIONS,),
    "products": (PRODUCTS,),
    "matrix functions": (MATRIX_FUNCTIONS,),
    "layout": (LAYOUT,),
    "diagonals": (DIAGONALS,),
    "indexing": (INDEXING,),
    "segments": (SEGMENTED,),
    "windows": (WINDOWS,),
    "images": (IMAGES,),
    "complex": (COMPLEX,),
    "second order, unary": (UNARY, 2),
    "second order": (SECOND_ORDER, 2),
    "second order, broadcasts": (SECOND_BROADCASTS, 2),
    "differences": (BY_DIFFERENCES, 1, True),
    "second order, differences": (SECOND_BY_DIFFERENCES, 2, True),
}


@cache
def table(name):
    return Table(*TABLES[name])


@pytest.mark.slow
@pytest.mark.parametrize("name", TABLES)
def test_gradients_are_right_with_unknown_shapes(name):
    table(name).check("unknown")


@pytest.mark.parametrize("name", ["products", "layout", "second order, broadcasts"])
def test_gradients_are_right_with_static_shapes(name):
    table(name).check("static")


@pytest.mark.parametrize("name", ["reductions", "indexing", "second order, broadcasts"])
@pytest.mark.slow
def test_gradients_are_right_when_sizes_depend_on_data(name):
    table(name).check("computed")


@pytest.mark.parametrize("name", TABLES)
def test_tensorflow_runs_our_gradient_nodes(name):
    table(name).check_in_tensorflow("static")


def test_every_op_that_a_gradient_can_cross_has_a_rule_or_a_mark():
    word = runpy.run_path(str(Path(__file__).parents[3] / "docs/make_ops.py"))["gradient_word"]
    assert [name for name, op in [*OPS.items()] if word(op) == "unmarked"] == []
    assert [name for name in GRADIENTS if name not in OPS] == []


def test_every_op_that_tensorflow_differentiates_has_a_rule():
    theirs = {name for name in _gradient_registry.list() if _gradient_registry.lookup(name)}
    names = [name for name, op in OPS.items() if op.rule]  # this loads them all
    lacking = {name for name in names if name not in GRADIENTS or not GRADIENTS[name].rule} & theirs
    # TensorFlow's functions for these give None, or raise.
    steps = {"ArgMax", "ArgMin", "Ceil", "Floor", "FloorDiv", "Rint", "Round", "TruncateDiv"}
    steps |= {"PreventGradient", "SparseSparseMaximum", "SparseSparseMinimum"}
    assert lacking == steps | {"RaggedTensorToVariant", "RaggedTensorFromVariant"}  # see limits.md
