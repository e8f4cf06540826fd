"""Fused attention against TensorFlow, however the graph spells it."""

import numpy as np
import pytest
import tensorflow as tf

import tfnative as tn
from helpers import compiling
from tfnative.compiler.dialects.attention import Attention

HEADS = 3


def heads_first(q, k, v, mask):
    q, k, v = (tf.transpose(x, [0, 2, 1, 3]) for x in (q, k, v))
    scores = tf.matmul(q, k, transpose_b=True) / 3.0 + (mask[:, None, None] - 1) * 1e4
    return tf.transpose(tf.nn.softmax(scores) @ v, [0, 2, 1, 3])


def einsums(q, k, v, mask):
    scores = tf.einsum("aecd,abcd->acbe", k, q * 0.3)
    scores = tf.where(mask[:, None, None] > 0, scores, -np.inf)
    return tf.nn.relu(tf.einsum("acbe,aecd->abcd", tf.nn.softmax(scores), v))


def causal_with_flat_heads(q, k, v, mask):
    q, k, v = (tf.concat(tf.unstack(x, axis=2), 0) for x in (q, k, v))
    allowed = tf.range(tf.shape(q)[1])[:, None] >= tf.range(tf.shape(k)[1])
    scores = tf.matmul(q, k, transpose_b=True) * tf.cast(allowed, tf.float32)
    return tf.nn.softmax(scores - 1e4 * tf.cast(~allowed, tf.float32)) @ v


@pytest.mark.parametrize(
    ("spelling", "depth", "columns", "name"),
    [
        (heads_first, 16, 32, "avx512"),
        (einsums, 21, 5, "avx2"),
        (causal_with_flat_heads, 8, 19, "baseline"),
        pytest.param(einsums, 64, 64, "neon", marks=pytest.mark.slow),
    ],
)
def test_any_lengths(spelling, depth, columns, name):
    shapes = [(None, None, HEADS, n) for n in (depth, depth, columns)] + [(None, None)]
    function = tf.function(spelling).get_concrete_function(*map(tf.TensorSpec, shapes))
    graph, random, fused = tn.Graph(), np.random.default_rng(0), []
    graph.import_graph_def(function.graph.as_graph_def())
    infer = Attention.infer
    with (
        compiling.target(compiling.on_host(name)),
        compiling.patched(Attention, "infer", lambda *args: fused.append(1) or infer(*args)),
        tn.Session(graph, threads=2) as session,
    ):
        run = session.make_callable(function.outputs[0].name, [x.name for x in function.inputs])
        for batch, queries, keys in (2, 70, 150), (1, 1, 65), (1, 64, 1), (2, 3, 0), (0, 4, 4):
            sizes = (queries, depth), (keys, depth), (keys, columns)
            feeds = [random.standard_normal((batch, n, HEADS, m), np.float32) for n, m in sizes]
            feeds.append(np.float32(random.random((batch, keys)) < 0.7))
            feeds[3][:, :64] = np.arange(keys)[:64] == keys - 1  # a whole block may be masked
            feeds[3][:, -1:] = 1
            np.testing.assert_allclose(run(*feeds), function(*feeds), atol=2e-5, strict=True)
    assert fused
