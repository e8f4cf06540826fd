"""The QR, eigenvalue and singular value decompositions, and least squares."""

from __future__ import annotations

import numpy as np

from ....protos.dtypes import DType
from ...builders.builder import Builder
from ...builders.calls import call
from ...builders.lowering import Lowering
from ...builders.tensor import Tensor
from ...ir import dims
from ..array.indexing import gather
from ..array.searching import sort_keys
from ..gradients import Backward, Gradients, Sym, gradient
from ..operands import require_axes
from ..registry import op
from .factors import adjoint_of, substitute, times
from .reflections import bidiagonal, real, scaled, triangular, tridiagonal
from .solvers import cholesky, diagonal_of, identity_matrix, square_matrices

F64 = DType.float64


@op("Qr", "input: T -> q: T, r: T", T="float complex")
def qr(b: Lowering, x: Tensor, *, full_matrices: bool = False) -> list[Tensor]:
    require_axes(b, x, 2)
    (x, scale), (height, width) = scaled(x), x.shape[-2:]
    (r, q), kept = triangular(b, x), height if full_matrices else dims.minimum(height, width)
    r = (b.iota(kept).expand(1) <= b.iota(width)).select(r.slice(-2, 0, kept), 0)
    return [q.product(kept), r * scale]


def columns_in_order(b: Builder, keys: Tensor, *xs: Tensor) -> list[Tensor]:
    """Sort the columns of each of `xs` by a row of int64 keys."""
    order = keys.at(0, -2).argsort()
    return [gather(b, x, order, -1, x.rank - 2, checked=False) for x in xs]


def _iterated(
    routine: str, diagonal: Tensor, beside: Tensor, sides: int, with_vectors: bool
) -> list[Tensor]:
    """The values of a banded matrix as a row, and then its vectors as columns."""
    shape, size = diagonal.shape, diagonal.shape[-1]
    gives = [(F64, shape)] * 2 + [(F64, (*shape, size * with_vectors))] * sides
    values, _, *vectors = call(diagonal.builder, routine, diagonal, beside, size, gives=gives)
    return [values.expand(-2), *(x.move_axis(-1, -2) for x in vectors if with_vectors)]


@op("SelfAdjointEigV2", "input: T -> e: T, v: T", T="float complex")
def self_adjoint_eig(b: Lowering, x: Tensor, *, compute_v: bool = True) -> list[Tensor]:
    """Reads the lower triangle. The eigenvalues ascend."""
    x = square_matrices(b, x)
    at = b.iota(x.shape[-1])
    x = at.expand(1).eq(at).select(real(x).cast(x.dtype), x)
    x, scale = scaled((at.expand(1) >= at).select(x, adjoint_of(x)))
    diagonal, q = tridiagonal(b, x)
    values, *vs = _iterated("spectra.symmetric", diagonal, q.heads, 1, compute_v)
    values, *vs = columns_in_order(b, sort_keys(values), values * real(scale), *vs)
    vectors = times(q.product(x.shape[-1]), vs[0].cast(x.dtype)) if vs else b.constant(0, x.dtype)
    return [values.at(0, -2), vectors]


@op("Svd", "input: T -> s: T, u: T, v: T", T="float complex")
def svd(
    b: Lowering, x: Tensor, *, compute_uv: bool = True, full_matrices: bool = False
) -> list[Tensor]:
    require_axes(b, x, 2)
    is_wide = b.static(dims.lt(*x.shape[-2:]), "whether the matrix has more columns than rows")
    x, scale = scaled(adjoint_of(x) if is_wide else x)
    (left, right), (height, width) = bidiagonal(b, x), x.shape[-2:]
    values, *vs = _iterated("spectra.singular", left.heads, right.heads, 2, compute_uv)
    values, *vs = columns_in_order(b, ~sort_keys(abs(values)), values, *vs)
    sizes = (abs(values) * real(scale)).at(0, -2)
    if not compute_uv:
        return [sizes, *[b.constant(0, x.dtype)] * 2]
    basis = left.product(height if full_matrices else width)
    u = times(basis.slice(-1, 0, width), vs[0].cast(x.dtype))
    u = b.concat([u, basis.slice(-1, width, height - width)], -1) if full_matrices else u
    v = times(right.product(width), (values < 0).select(-vs[1], vs[1]).cast(x.dtype))
    return [sizes, *((v, u) if is_wide else (u, v))]


@op("MatrixSolveLs", "matrix: T, rhs: T, l2_regularizer: float64 -> output: T", T="float complex")
def least_squares(
    b: Lowering, x: Tensor, rhs: Tensor, penalty: Tensor, *, fast: bool = True
) -> Tensor:
    """The normal equations if `fast`; else the shortest solution at any rank, with no penalty."""
    require_axes(b, x, 2)
    b.require_rank(penalty, 0, "l2_regularizer")
    b.require(penalty >= 0, "l2_regularizer must not be negative")
    rhs = b.with_shape(rhs, (*x.shape[:-1], *rhs.shape[-1:]), "the right side")
    if not fast:
        sizes, u, v = svd(b, x)
        epsilon = b.constant(sizes.shape[-1], F64) * float(np.finfo(x.dtype.numpy).eps)
        inverses = (sizes <= sizes.reduce("max", [-1], keep=True) * epsilon).select(0, 1 / sizes)
        return times(v * inverses.expand(-2).cast(v.dtype), times(adjoint_of(u), rhs.cast(u.dtype)))
    is_wide = b.static(dims.lt(*x.shape[-2:]), "whether the matrix has more columns than rows")
    gram = times(x, adjoint_of(x)) if is_wide else times(adjoint_of(x), x)
    lower = cholesky(b, gram + identity_matrix(b, gram.shape, x.dtype) * penalty.cast(x.dtype))
    b.require(
        real(diagonal_of(lower)) > 0, "the matrix lacks full rank; set fast=False or l2_regularizer"
    )
    found = substitute(b, lower, rhs if is_wide else times(adjoint_of(x), rhs), lower=True)
    found = substitute(b, adjoint_of(lower), found, lower=False)
    return times(adjoint_of(x), found) if is_wide else found


# Gradients


def product_of(d: Backward, x: Sym, y: Sym, adj_x: bool = False, adj_y: bool = False) -> Sym:
    return d.BatchMatMulV2(x, y, adj_x=adj_x, adj_y=adj_y)


def flipped(d: Backward, x: Sym) -> Sym:
    """The adjoint of each matrix."""
    axes = d.Range(0, x.rank, 1)
    return d.ConjugateTranspose(x, d.ConcatV2([axes[:-2], axes[-1:], axes[-2:-1]], 0))


def inverse_gaps(d: Backward, values: Sym) -> Sym:
    """`1 / (values[j] - values[i])` at row i and column j, and 0 where the two are equal."""
    return d.DivNoNan(1, values[..., None, :] - values[..., None])


def _leading(d: Backward, q: Sym, dq: Sym, count: Sym) -> tuple[Sym, Sym]:
    """The first columns of a unitary matrix, and their gradient.

    The other columns are only defined as a basis of what is left, so they rotate with the first.
    """
    first = q[..., :count]
    spin = product_of(d, dq[..., count:], first, adj_x=True)
    return first, dq[..., :count] - product_of(d, q[..., count:], spin)


@gradient("Qr")
def qr_gradient(d: Backward, x: Sym) -> Gradients:
    """For a matrix whose leading square has full rank."""
    count = d.Minimum(x.shape[-2], x.shape[-1])
    (q, dq), r = _leading(d, d.y, d.dy, count), d.ys[1][..., :count, :count]
    dr, d_rest = d.dys[1][..., :count, :count], d.dys[1][..., :count, count:]
    dq += product_of(d, x[..., count:], d_rest, adj_y=True)
    mixed = product_of(d, r, dr, adj_y=True) - product_of(d, dq, q, adj_x=True)
    lower = d.MatrixBandPart(mixed, -1, 0)
    mirrored = lower + flipped(d, lower)
    mirrored = d.MatrixSetDiag(mirrored, d.MatrixDiagPart(mirrored) / 2)
    solved = d.MatrixTriangularSolve(r, flipped(d, dq + product_of(d, q, mirrored)), lower=False)
    return d.ConcatV2([flipped(d, solved), product_of(d, q, d_rest)], -1)


@gradient("SelfAdjointEigV2")
def self_adjoint_eig_gradient(d: Backward, x: Sym, *, compute_v: bool) -> Gradients:
    """It all goes to the lower triangle."""
    values, v = d.ys if compute_v else d.all.SelfAdjointEigV2(x)
    inner = d.MatrixDiag(d.dy)
    if compute_v:
        inner += inverse_gaps(d, values) * product_of(d, v, d.dys[1], adj_x=True)
    dx = product_of(d, product_of(d, v, inner), v, adj_y=True)
    dx = d.MatrixBandPart(dx + flipped(d, dx), -1, 0)
    return d.MatrixSetDiag(dx, d.MatrixDiagPart(dx) / 2)


@gradient("Svd")
def svd_gradient(d: Backward, x: Sym, *, compute_uv: bool) -> Gradients:
    s, u, v = d.ys if compute_uv else d.all.Svd(x)
    row, ds = s[..., None, :], d.MatrixDiag((d.dy + d.dy.conj()) / 2)
    if not compute_uv:
        return product_of(d, product_of(d, u, ds), v, adj_y=True)
    (u, du), (v, dv) = _leading(d, u, d.dys[1], s.shape[-1]), _leading(d, v, d.dys[2], s.shape[-1])
    along_u, along_v = product_of(d, u, du, adj_x=True), product_of(d, v, dv, adj_x=True)
    turn_u, turn_v = along_u - flipped(d, along_u), along_v - flipped(d, along_v)
    inner = ds + inverse_gaps(d, s * s) * (turn_u * row + s[..., None] * turn_v)
    inner += d.MatrixDiag(d.DivNoNan(d.MatrixDiagPart(turn_u), 2 * s))  # the phase, if complex
    off_u = d.DivNoNan(du - product_of(d, u, along_u), row)
    off_v = d.DivNoNan(dv - product_of(d, v, along_v), row)
    return product_of(d, product_of(d, u, inner) + off_u, v, adj_y=True) + product_of(
        d, u, off_v, adj_y=True
    )


@gradient("MatrixSolveLs")
def least_squares_gradient(d: Backward, x: Sym, rhs: Sym, penalty: Sym, *, fast: bool) -> Gradients:
    """For a matrix of full rank, or with a penalty, which is taken for a constant."""
    y, dy = d.y, d.dy

    def solved(gram: Sym, right: Sym) -> Sym:
        diagonal = d.MatrixDiagPart(gram) + penalty.cast(x.dtype) * int(fast)
        return d.MatrixSolve(d.MatrixSetDiag(gram, diagonal), right)

    def tall() -> Sym:
        z = solved(product_of(d, x, x, adj_x=True), dy)
        d_rhs = product_of(d, x, z)
        dx = product_of(d, rhs - product_of(d, x, y), z, adj_y=True)
        return d.ConcatV2([dx - product_of(d, d_rhs, y, adj_y=True), d_rhs], -1)

    def wide() -> Sym:
        gram = product_of(d, x, x, adj_y=True)
        d_rhs = solved(gram, product_of(d, x, dy))
        dx = product_of(d, solved(gram, rhs), dy - product_of(d, x, d_rhs, adj_x=True), adj_y=True)
        return d.ConcatV2([dx - product_of(d, d_rhs, y, adj_y=True), d_rhs], -1)

    both = d.branch(x.shape[-2] < x.shape[-1], wide, tall)
    return both[..., : x.shape[-1]], both[..., x.shape[-1] :]
