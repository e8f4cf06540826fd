"""Qr, SelfAdjointEigV2 and Svd. The vectors of the last two are only defined up to a factor."""

import numpy as np
import pytest
import tensorflow as tf

import tfnative as tn
from helpers.differences import check
from helpers.gradient_oracle import Table
from helpers.oracle import Case, check_all, floats

TALL, SQUARE = floats(2, 5, 3, dtype=np.float64), floats(2, 4, 4, dtype=np.float64)
WIDE = TALL.swapaxes(1, 2)
COMPLEX_TALL, COMPLEX_SQUARE = TALL + 1j * TALL[::-1, ::-1], SQUARE + 1j * SQUARE[::-1]
# Rank 1, equal singular values, zeros, and squares that overflow or vanish.
HARD = np.stack(
    [np.ones((4, 4)), np.eye(4)[::-1], np.zeros((4, 4)), *(SQUARE * [[[1e200]], [[1e-200]]])]
)
DIFFERENTIABLE = [
    *(Case("Qr", x) for x in (TALL, WIDE)),
    Case("SelfAdjointEigV2", SQUARE, outputs=[0], compute_v=False),
    Case("Svd", WIDE, outputs=[0], compute_uv=False),
]


def adjoint(x):
    return x.conj().swapaxes(-1, -2)


def run(name, x, **attrs):
    graph = tn.Graph()
    fed = graph.placeholder(x.dtype)
    with tn.Session(graph) as session:
        return session.run(getattr(graph.ops, name)(fed, **attrs), {fed: x})


def assert_close(found, expected):
    """Relative to each matrix of the batch."""
    scale = np.abs(expected).max(tuple(range(1, expected.ndim)), keepdims=True, initial=1e-300)
    np.testing.assert_allclose(found / scale, expected / scale, atol=1e-13, strict=True)


def assert_orthonormal(x):
    np.testing.assert_allclose(adjoint(x) @ x - np.eye(x.shape[-1]), 0, atol=1e-13)


@pytest.mark.slow
def test_qr():
    rows = [Case("Qr", x) for x in (WIDE, COMPLEX_TALL, floats(7, 7), HARD[1:3], floats(0, 2, 3))]
    check_all([*rows, Case("Qr", TALL, full_matrices=True), Case("Qr", floats(3))])
    check_all([Case("Qr", TALL)], hide_sizes=True)


@pytest.mark.parametrize("x", [floats(1, 33, 33, dtype=np.float64), COMPLEX_SQUARE, HARD])
@pytest.mark.slow
def test_eigenvectors(x):
    values, vectors = run("self_adjoint_eig_v2", x)
    assert_close(values.real, np.linalg.eigvalsh(x))
    assert_orthonormal(vectors)
    assert_close(np.tril(vectors * values[:, None] @ adjoint(vectors), -1), np.tril(x, -1))


@pytest.mark.parametrize(
    ("x", "full"),
    [
        (floats(1, 40, 31, dtype=np.float64), False),
        (WIDE, True),
        (COMPLEX_TALL, True),
        (HARD, False),
    ],
)
@pytest.mark.slow
def test_singular_vectors(x, full):
    values, u, v = run("svd", x, full_matrices=full)
    their_u, expected, their_v = np.linalg.svd(x, full)
    assert (u.shape, v.shape) == (their_u.shape, adjoint(their_v).shape)
    assert_close(values.real, expected)
    assert_orthonormal(u)
    assert_orthonormal(v)
    count = values.shape[-1]
    assert_close(u[..., :count] * values[:, None] @ adjoint(v[..., :count]), x)


def test_values_alone_and_nan():
    x = np.float32([[[3, 0], [0, -4]], [[1, 0], [np.nan, 1]]])
    np.testing.assert_array_equal(run("svd", x, compute_uv=False)[0], [[4, 3], [np.nan] * 2])
    found = run("self_adjoint_eig_v2", x, compute_v=False)[0]
    np.testing.assert_array_equal(found, [[-4, 3], [np.nan] * 2])


@pytest.mark.slow
def test_gradients_are_tensorflows():
    Table([*DIFFERENTIABLE, Case("Qr", COMPLEX_TALL)]).check("unknown")


def _of_eigenvectors(x):
    values, v = tf.linalg.eigh(x)
    return tf.matmul(v * tf.sin(values)[:, None], v, adjoint_b=True)


def _of_singular_vectors(x):
    values, u, v = tf.linalg.svd(x)
    return tf.matmul(u * tf.cast(tf.sin(values), x.dtype)[:, None], v, adjoint_b=True)


def _of_the_null_space(x):
    rests = tf.linalg.qr(x, True)[0][..., 3:], tf.linalg.svd(x * x, True)[1][..., 3:]
    return sum(tf.matmul(rest, rest, adjoint_b=True) for rest in rests)


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (_of_eigenvectors, COMPLEX_SQUARE),
        (_of_singular_vectors, WIDE),
        (_of_singular_vectors, COMPLEX_TALL),
        (_of_the_null_space, TALL),
    ],
)
@pytest.mark.slow
def test_gradients_of_vectors_by_differences(function, x):
    if x.dtype.kind == "f":
        check(function, [x])
    else:
        check(lambda re, im: tf.abs(function(tf.complex(re, im)) + 1), [x.real, x.imag])
