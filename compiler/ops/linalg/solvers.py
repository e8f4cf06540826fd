"""Solving, inverting and factoring square matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ....protos.dtypes import DType
from ...builders.builder import Builder, shape_text
from ...builders.complexes import Pair
from ...builders.lowering import Lowering
from ...builders.tensor import Tensor
from ...ir import Dim, dims
from ..gradients import Backward, Gradients, Sym, gradient, refuse_gradient
from ..math.arithmetic import sign as sign_of
from ..operands import require_axes
from ..registry import op
from . import factors

SINGULAR = "the matrix is not invertible"


def square_matrices(b: Builder, x: Tensor) -> Tensor:
    message = f"expected square matrices, not the shape {shape_text(x.shape)}"
    b.require(int(x.rank >= 2), message, *x.shape)
    size = b.unify(x.shape[-2], x.shape[-1], message, *x.shape)
    return x.reshape((*x.shape[:-2], size, size))


def _system(b: Builder, matrix: Tensor, rhs: Tensor, adjoint: bool) -> tuple[Tensor, Tensor]:
    """Check a system of equations, and broadcast its right side to the whole batch."""
    matrix = square_matrices(b, matrix)
    require_axes(b, rhs, 2, "the right side")
    rhs = b.with_shape(rhs, (*rhs.shape[:-2], matrix.shape[-1], rhs.shape[-1]), "the right side")
    lead = b.broadcast_shape(matrix.shape[:-2], rhs.shape[:-2])
    matrix = matrix.conj().move_axis(-1, -2) if adjoint else matrix
    return matrix.broadcast_to(lead + matrix.shape[-2:]), rhs.broadcast_to(lead + rhs.shape[-2:])


def diagonal_of(x: Tensor) -> Tensor:
    at = dims.indices(x.rank - 1)
    return x.view(x.shape[:-1], (*at, at[-1]))


def identity_matrix(b: Builder, shape: Sequence[Dim], dtype: DType) -> Tensor:
    return b.iota(shape[-2]).expand(1).eq(b.iota(shape[-1])).cast(dtype).broadcast_to(shape)


@op("MatrixTriangularSolve", "matrix: T, rhs: T -> output: T", T="float complex")
def triangular_solve(
    b: Lowering, matrix: Tensor, rhs: Tensor, *, lower: bool = True, adjoint: bool = False
) -> Tensor:
    return factors.substitute(b, *_system(b, matrix, rhs, adjoint), lower != adjoint)


@op("MatrixSolve", "matrix: T, rhs: T -> output: T", T="float complex")
def solve(b: Lowering, matrix: Tensor, rhs: Tensor, *, adjoint: bool = False) -> Tensor:
    rhs = b.with_shape(rhs, (*matrix.shape[:-1], *rhs.shape[-1:]), "the right side")
    matrix, rhs = _system(b, matrix, rhs, adjoint)
    both, order = _invertible_factors(b, matrix)
    halfway = factors.substitute(b, both, factors.permuted(b, rhs, order), lower=True, unit=True)
    return factors.substitute(b, both, halfway, lower=False)


def _invertible_factors(b: Lowering, x: Tensor) -> tuple[Tensor, Tensor]:
    both, order, _ = factors.lu(b, x)
    b.require(diagonal_of(both).ne(0), SINGULAR)
    return both, order


@op(
    "Lu",
    "input: T -> lu: T, p: output_idx_type; output_idx_type=int32",
    T="float complex",
    output_idx_type="integer",
)
def lu(b: Lowering, x: Tensor) -> list[Tensor]:
    both, order = _invertible_factors(b, square_matrices(b, x))
    return [both, order.at(0, -2)]


refuse_gradient("Lu")


@gradient("MatrixSolve MatrixTriangularSolve", broadcasts=True)
def solve_gradient(d: Backward, matrix: Sym, rhs: Sym, *, adjoint: bool) -> Gradients:
    d_rhs = d.first(d.type, matrix, d.dy, **d.attrs | {"adjoint": not adjoint})
    d_matrix = -d.BatchMatMulV2(*((d.y, d_rhs) if adjoint else (d_rhs, d.y)), adj_y=True)
    if d.type == "MatrixTriangularSolve":
        d_matrix = d.MatrixBandPart(d_matrix, *((-1, 0) if d.attrs["lower"] else (0, -1)))
    return d_matrix, d_rhs


@op("MatrixInverse", "input: T -> output: T", T="float complex")
def inverse(b: Lowering, x: Tensor, *, adjoint: bool = False) -> Tensor:
    x = square_matrices(b, x)
    return solve(b, x, identity_matrix(b, x.shape, x.dtype), adjoint=adjoint)


@gradient("MatrixInverse")
def inverse_gradient(d: Backward, x: Sym, *, adjoint: bool) -> Gradients:
    right = d.BatchMatMulV2(d.dy, d.y, adj_x=adjoint, adj_y=not adjoint)
    return -d.BatchMatMulV2(d.y, right, adj_x=not adjoint)


@op("LogMatrixDeterminant", "input: T -> sign: T, log_abs_determinant: T", T="float complex")
def log_determinant(b: Lowering, x: Tensor) -> tuple[Tensor, Tensor]:
    rows, _, sign = factors.lu(b, square_matrices(b, x))
    pivots = diagonal_of(rows)
    signs = sign_of(b, pivots)
    return sign * signs.reduce("mul", [-1]), abs(pivots).log().sum([-1])


@op("MatrixDeterminant", "input: T -> output: T", T="float complex")
def determinant(b: Lowering, x: Tensor) -> Tensor:
    """By way of logarithms, so that no partial product overflows."""
    sign, logarithm = log_determinant(b, x)
    return sign * logarithm.exp().cast(x.dtype)


@gradient("MatrixDeterminant LogMatrixDeterminant")
def determinant_gradient(d: Backward, x: Sym) -> Gradients:
    """Fails on a singular matrix."""
    factor = d.dy * d.y.conj() if d.type == "MatrixDeterminant" else d.dys[1]
    return factor[..., None, None] * d.MatrixInverse(x, adjoint=True)


@op("Cholesky", "input: T -> output: T", T="float complex")
def cholesky(b: Lowering, x: Tensor) -> Tensor:
    """Reads the lower triangle. A matrix that is not positive definite gives NaN."""
    x = square_matrices(b, x)
    columns = b.iota(x.shape[-1])

    x = factors.adjoint_of(factors.cholesky_upper(b, factors.adjoint_of(x)))
    definite = (Pair.of(diagonal_of(x)).re > 0).reduce("and", [-1]).expand(-2, -1)
    return (columns <= columns.expand(1)).select(definite.select(x, math.nan), 0)


@gradient("Cholesky")
def cholesky_gradient(d: Backward, x: Sym) -> Gradients:
    """The symmetric part of L^-T P L^-1, where P is the lower half of L^T dL."""
    eye = d.MatrixDiag(d.OnesLike(d.MatrixDiagPart(d.y)))
    undo = d.MatrixTriangularSolve(d.y, eye)
    half = d.MatrixBandPart(d.BatchMatMulV2(d.y, d.dy, adj_x=True), -1, 0) * (1 - eye / 2)
    both = half + d.BatchMatMulV2(half, eye, adj_x=True)
    return d.BatchMatMulV2(d.BatchMatMulV2(undo, both, adj_x=True), undo) / 2
