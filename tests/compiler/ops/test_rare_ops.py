"""Ops that few models have, against TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from helpers.gradient_oracle import Table
from helpers.oracle import Case, check_all, floats, ints
from helpers.twins import tf1, twins

IMAGES, SEED = floats(2, 9, 11, 3), np.int32([3, 4])
KEYED = np.uint64([5]), np.uint64([2**64 - 9, 1]), 1
KERNELS = ["lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic"]
KERNELS += ["mitchellcubic"]
MOTION = np.float32([0.45, 1.7]), np.float32([0.5, -2])
POSITIVE = np.float64([0.01, 0.7, 1.99, 2, 5, 12.9, 13.1, 40, 300])
BESSELS = [f"Bessel{kind}" for kind in ["J0", "J1", "Y0", "Y1", "K0", "K1", "K0e", "K1e"]]


@pytest.mark.slow
def test_images():
    pooling = {"pooling_ratio": [1, 1.4, 2.3, 1], "deterministic": True, "seed": 7, "seed2": 2}
    boxes = floats(2, 12, 4, low=-0.3, high=1.3)
    check_all(
        [
            *(Case("ScaleAndTranslate", IMAGES, [5, 14], *MOTION, kernel_type=x) for x in KERNELS),
            Case("ScaleAndTranslate", IMAGES, [4, 4], *MOTION, antialias=False),
            Case("ScaleAndTranslate", IMAGES, [4, 4], -MOTION[0], MOTION[1]),
            *(
                Case(
                    name,
                    IMAGES,
                    [4, 5],
                    floats(2, 2),
                    centered=c,
                    normalized=n,
                    noise="zero",
                    uniform_noise=False,
                )
                for name in ("ExtractGlimpse", "ExtractGlimpseV2")
                for c, n in [(True, True), (False, True), (True, False)]
            ),
            Case("FractionalMaxPool", IMAGES, overlapping=True, **pooling),
            Case("FractionalAvgPool", IMAGES, pseudo_random=True, **pooling),
            Case("FractionalAvgPool", IMAGES, overlapping=True, **pooling),
            Case("DrawBoundingBoxes", IMAGES, boxes),
            Case("DrawBoundingBoxesV2", IMAGES[..., :1], boxes, floats(3, 4)),
            Case("NonMaxSuppressionWithOverlaps", floats(9, 9), floats(9), 5, 0.9, -1.0),
            Case(
                "ExtractVolumePatches",
                IMAGES[None],
                ksizes=[1, 2, 3, 2, 1],
                strides=[1, 1, 2, 3, 1],
                padding="SAME",
            ),
            Case(
                "Conv",
                IMAGES[None],
                floats(2, 3, 3, 4),
                strides=[1, 2, 1, 1],
                padding="SAME",
                batch_dims=2,
            ),
        ]
    )


@pytest.mark.slow
def test_samplers():
    rates, bounds = (
        np.float32([0, 0.3, 1, 4, 25, 900]),
        np.float32([[-3, 0.2, 2, -np.inf], [1, 0.5, 9, -1]]),
    )
    check_all(
        [
            Case("StatelessRandomGammaV2", [40, 5], SEED, rates[1:]),
            Case("StatelessRandomGammaV3", [9, 5], *KEYED, np.float64(rates[1:])),
            Case("RandomGamma", [30], rates[1:], seed=1, seed2=2),
            Case("RandomPoissonV2", [30], rates, seed=1, seed2=2),
            Case("StatelessRandomPoisson", [40, 6], SEED, rates, dtype=tf.int32),
            Case("StatelessRandomPoisson", [40, 5], SEED, rates, dtype=tf.int32),
            Case(
                "StatelessRandomBinomial",
                [9, 6, 5],
                SEED,
                np.float32([[0], [3], [20], [50], [99], [900]]),
                np.float32([0, 0.1, 0.5, 0.8, 1]),
            ),
            Case("StatelessParameterizedTruncatedNormal", [3, 4], SEED, 0.1, 1.2, *bounds),
            Case("StatelessParameterizedTruncatedNormal", [3, 4], SEED, 0.1, 1.2, *bounds[::-1]),
            Case("StatelessShuffle", floats(11, 2), *KEYED),
        ]
    )


@pytest.mark.slow
def test_searches_and_bessel_functions():
    logits, lengths = floats(12, 3, 5) * 2, np.int32([12, 3, 7])
    check_all(
        [
            Case("CTCBeamSearchDecoder", logits, lengths, beam_width=4, top_paths=3),
            Case(
                "CTCBeamSearchDecoder",
                logits,
                lengths,
                beam_width=30,
                top_paths=2,
                merge_repeated=False,
            ),
            Case("CTCBeamSearchDecoder", logits, lengths * 0, beam_width=1, top_paths=1),
            Case("CTCBeamSearchDecoder", logits, lengths * 0, beam_width=3, top_paths=2),
            Case("IsotonicRegression", floats(3, 9)),
            Case("IsotonicRegression", np.float32(ints(4, 9, low=0, high=3))),
            *(Case(name, POSITIVE) for name in BESSELS),
            Case("BesselJ1", -POSITIVE),
        ]
    )


@pytest.mark.slow
def test_gradients():
    cases = [Case(name, POSITIVE) for name in BESSELS]
    cases += [
        Case("ScaleAndTranslate", IMAGES, [5, 14], *map(list, MOTION)),
        Case("IsotonicRegression", floats(3, 9), outputs=[0]),
    ]
    Table(cases).check("unknown")


@pytest.mark.slow
def test_gradients_of_pools_patches_and_draws():
    pooling = {"pooling_ratio": [1, 1.4, 2.3, 1], "deterministic": True, "seed": 7, "seed2": 2}
    volume = {"ksizes": [1, 2, 3, 2, 1], "strides": [1, 1, 2, 3, 1], "padding": "SAME"}
    alphas, bounds = np.float64([0.3, 1, 4, 25]), np.float64([[-3, 0.2, 2, -9], [1, 0.5, 9, -1]])
    normal = np.float64(0.1), np.float64(1.2)
    table = Table(
        [
            *(
                Case(name, np.round(IMAGES * 2), overlapping=overlapping, **pooling)
                for name in ("FractionalMaxPool", "FractionalAvgPool")
                for overlapping in (False, True)
            ),
            Case("ExtractVolumePatches", IMAGES[None], **volume),
            Case("StatelessRandomGammaV2", [9, 4], SEED, alphas),
            Case("StatelessParameterizedTruncatedNormal", [3, 4], SEED, *normal, *bounds),
        ]
    )
    table.check("unknown")
    table.check_in_tensorflow("static")


@pytest.mark.slow
def test_gradients_of_solvers():
    a, b, bands = (floats(2, *x, dtype=np.float64) for x in [(5, 3), (5, 2), (3, 5)])
    table = Table(
        [
            Case("MatrixSolveLs", a, b, np.float64(0.1)),
            Case("MatrixSolveLs", a.swapaxes(1, 2), b[:, :3], np.float64(0)),
            Case("MatrixSquareRoot", a[:, :3] + 4 * np.eye(3)),
            Case("TridiagonalSolve", bands, b),
            Case("TridiagonalMatMul", *np.split(bands, 3, 1), b),
        ]
    )
    table.check("unknown")
    table.check_in_tensorflow("static")


@pytest.mark.slow
def test_the_gradient_of_eig():
    with twins() as t:
        x = tf1.placeholder(tf.float64, [2, 4, 4])
        values, vectors = tf.linalg.eig(tf.complex(x[0], x[1]))
        loss = tf.reduce_sum(abs(vectors) * floats(4, 4, dtype=np.float64) + tf.math.real(values))
        feeds = {x.name: floats(2, 4, 4, dtype=np.float64)}
        expected = t.theirs.run(tf.gradients(loss, x)[0], feeds)
        found = t.ours.run(t.ours.graph.add_gradients([loss.name], [x.name])[0], feeds)
    np.testing.assert_allclose(found, expected, 1e-8, 1e-8)


@pytest.mark.slow
def test_linear_algebra():
    a, b, big = (
        floats(2, 5, 3, dtype=np.float64),
        floats(2, 5, 2, dtype=np.float64),
        floats(2, 70, 70, dtype=np.float64),
    )
    wide, bands, twisted = (
        a.swapaxes(1, 2),
        floats(2, 3, 5, dtype=np.float64),
        big[0, :40, :40] + 1j * big[1, :40, :40],
    )
    definite = big @ big.swapaxes(1, 2) + 9 * np.eye(70)
    rows = [
        Case("MatrixSolveLs", a, b, np.float64(0.1)),
        Case("MatrixSolveLs", wide, b[:, :3], np.float64(0)),
        Case("MatrixSolveLs", a[..., [0, 1, 1]], b, np.float64(0), fast=False),
        *(Case("Lu", x) for x in (big, twisted, np.zeros((2, 2)))),
        Case("MatrixSolve", big, big[..., :3], tolerance=1e-9),
        Case("LogMatrixDeterminant", big),
        Case("Cholesky", definite),
        Case("MatrixTriangularSolve", definite, big, lower=False),
        Case("MatrixSquareRoot", big[:, :6, :6] + 5 * np.eye(6)),
        Case("MatrixSquareRoot", twisted[:5, :5]),
        Case("TridiagonalSolve", bands, b),
        Case("TridiagonalMatMul", *np.split(bands, 3, 1), b),
    ]
    check_all(rows)
    check_all([Case("MatrixInverse", definite), Case("Cholesky", definite)], hide_sizes=True)


@pytest.mark.parametrize(
    "x", [floats(2, 9, 9, dtype=np.float64), np.roll(np.eye(4), 1, 0), np.eye(3) * 1j]
)
def test_eigenvectors_of_any_matrix(x):
    with twins() as t:
        fed = tf1.placeholder(x.dtype, x.shape)
        names = [y.name for y in tf.linalg.eig(fed)]
        values, vectors = t.ours.run(names, {fed.name: x})
    np.testing.assert_allclose(abs(values), np.sort(abs(np.linalg.eigvals(x))), atol=1e-12)
    np.testing.assert_allclose(x @ vectors, vectors * values[..., None, :], atol=1e-12)
    assert np.all(abs(np.linalg.det(vectors)) > 1e-4)


@pytest.mark.parametrize("dtype", [tf.experimental.float8_e4m3fn, tf.experimental.float8_e5m2])
def test_float8(dtype):
    values = np.arange(0, 2**16, 4, dtype=np.uint16).view(np.float16).astype(np.float32)
    with twins() as t:
        x = tf1.placeholder(tf.float32, [None])
        t.run(
            [tf.cast(tf.cast(x, dtype), tf.float32)], {x: np.concatenate([values, values * 1.001])}
        )


def test_xla_slices_are_clamped():
    @tf.function(jit_compile=True)
    def both(x, at):
        return (
            xla.dynamic_slice(x, at, [2, 3]),
            xla.dynamic_update_slice(x, x[:1, :2] + 5, at),
            tf.nn.approx_min_k(x, 2, 0),
        )

    with twins() as t:
        x, at = tf1.placeholder(tf.float32, [4, 6]), tf1.placeholder(tf.int32, [2])
        ys = tf.nest.flatten(both(x, at))
        for start in [1, 2], [-3, 9], [2**31 - 1, -(2**31)]:
            t.run(ys, {x: floats(4, 6), at: start})
