"""Ops on sparse tensors agree with TensorFlow."""

import numpy as np
import pytest

from helpers.gradient_oracle import Table
from helpers.oracle import Case, check_all, floats, ints

AT = np.array([[3, 1], [0, 2], [3, 0], [1, 1]], np.int64)
VALUES, SHAPE = floats(4), np.array([5, 3], np.int64)
DIFFERENTIABLE = [
    Case("SparseTensorDenseAdd", AT, VALUES, SHAPE, floats(5, 3)),
    Case("SparseTensorDenseMatMul", AT, VALUES, SHAPE, floats(3, 9)),
    Case(
        "SparseTensorDenseMatMul", AT, VALUES, SHAPE, floats(2, 5), adjoint_a=True, adjoint_b=True
    ),
    Case("SparseReorder", AT, VALUES, SHAPE),
    Case("SparseFillEmptyRows", AT, VALUES, SHAPE, np.float32(7)),
    Case("SparseDenseCwiseMul", AT, VALUES, SHAPE, floats(5, 1)),
    Case("SparseDenseCwiseDiv", AT, VALUES, SHAPE, floats(3)),
    Case("SparseReduceSum", AT, VALUES, SHAPE, [-1]),
    Case("SparseReduceSum", AT, VALUES, SHAPE, [0, 1], keep_dims=True),
    Case("SparseSoftmax", AT[[1, 3, 2, 0]], VALUES, SHAPE),
]


@pytest.mark.slow
def test_sparse_tensors():
    check_all(
        [
            *DIFFERENTIABLE,
            Case("SparseTensorDenseAdd", AT[[0, 0]], ints(2), SHAPE, ints(5, 3)),
            Case("SparseTensorDenseAdd", AT + 1, VALUES, SHAPE, floats(5, 3)),
            Case("SparseTensorDenseMatMul", AT[:0], VALUES[:0], SHAPE, floats(3, 2)),
            Case("SparseTensorDenseMatMul", AT + 1, VALUES, SHAPE, floats(3, 2)),
            Case("SparseTensorDenseMatMul", AT, VALUES, SHAPE, floats(4, 2)),
            Case("SparseFillEmptyRows", AT[:0], VALUES[:0], SHAPE, np.float32(7)),
            Case("SparseFillEmptyRowsGrad", np.int64([3, 0]), VALUES),
            Case("SparseFillEmptyRowsGrad", np.int64([4]), VALUES),
            Case("SparseDenseCwiseAdd", AT, ints(4), SHAPE, np.int32(3)),
            Case("SparseDenseCwiseMul", AT, VALUES, SHAPE, floats(4)),
            Case("SparseDenseCwiseMul", AT + 1, VALUES, SHAPE, floats(5, 3)),
            Case("SparseReduceSum", AT, ints(4), SHAPE, 0),
            Case("SparseReduceSum", AT, VALUES, SHAPE, [2]),
            Case("SparseSoftmax", AT, VALUES * 100, SHAPE),
            Case("SparseSoftmax", AT[:0], VALUES[:0], SHAPE),
            Case("SparseReshape", AT, SHAPE, np.array([-1, 1, 5], np.int64)),
            Case("SparseReshape", AT, SHAPE, np.array([4, 4], np.int64)),
        ]
    )


@pytest.mark.slow
def test_gradients():
    Table(DIFFERENTIABLE).check("unknown")
    Table(DIFFERENTIABLE).check_in_tensorflow("static")
    rows = [
        Case("SparseDenseCwiseAdd", AT, VALUES, SHAPE, np.float32(2)),
        Case("SparseSoftmax", AT, VALUES, SHAPE),
    ]
    Table(rows, differences=True).check("unknown")


def test_sets():
    x, y, name = ints(2, 2, 5, low=-2, high=4), ints(2, 2, 3, low=0), "DenseToDenseSetOperation"
    cases = [Case(name, x, y, set_operation=s) for s in ("a-b", "b-a", "intersection", "union")]
    check_all([*cases, *(Case(name, x, z, set_operation="a-b") for z in (x, y[:1]))])
