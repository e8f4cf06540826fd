import numpy as np
import pytest

import tfnative as tn
from helpers.oracle import Case, check_all, floats

A, B = floats(2, 4, 4, dtype=np.float64), floats(2, 4, 3, dtype=np.float64)
SINGULAR = np.float32([[1, 2], [2, 4]])
SWAP = np.float32([[0, 2], [3, 0]])


@pytest.mark.slow
def test_linear_algebra():
    check_all(
        [
            *(Case("MatrixDeterminant", x) for x in (A, SINGULAR, SWAP, floats(2, 0, 0), B)),
            Case("LogMatrixDeterminant", A),
            Case("LogMatrixDeterminant", SINGULAR),
            *(Case("MatrixInverse", x) for x in (SWAP, SINGULAR, floats(0, 2, 2), floats(3))),
            Case("MatrixInverse", A, adjoint=True),
            Case("MatrixSolve", A, B),
            Case("MatrixSolve", A, B[:, :3]),
            Case("MatrixTriangularSolve", A, B[0]),
            Case("MatrixTriangularSolve", A[0], B, adjoint=True),
            Case("Cholesky", np.tril(A @ A.transpose(0, 2, 1) + np.eye(4))),
            Case("Cholesky", np.complex64([[4 + 1j, 7], [1 - 2j, 5 - 1j]])),
        ]
    )


def test_cholesky_of_an_indefinite_matrix_is_nan():
    """TensorFlow gives NaN in the lower triangle too, but leaves the rest of its buffer unset."""
    graph = tn.Graph()
    x = graph.placeholder(np.float32, (2, 2))
    with tn.Session(graph) as session:
        found = session.run(graph.ops.cholesky(x), {x: -SINGULAR})
    np.testing.assert_array_equal(found, [[np.nan, 0], [np.nan, np.nan]])
