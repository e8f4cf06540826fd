import numpy as np
import pytest
import tensorflow as tf

import tfnative as tn
from helpers.oracle import Case, check_all, floats

SEED = np.array([7, -3], np.int32)
KEY = np.array([0x0123456789ABCDEF], np.uint64)
COUNTER = np.array([2**64 - 2, 5], np.uint64)  # about to carry


@pytest.mark.slow
def test_seeded():
    check_all(
        [
            Case("StatelessRandomUniform", [3, 3], SEED, tolerance=1e-12),
            Case("StatelessRandomUniform", [3], SEED, dtype=np.float64),
            Case("StatelessRandomUniform", [5], SEED, dtype=np.float16, tolerance=1e-12),
            Case("StatelessRandomUniform", [0, 2], SEED),
            Case("StatelessRandomUniform", [-1], SEED),
            Case("StatelessRandomUniform", [2], SEED[:1]),
            Case("StatelessRandomNormal", np.int32([7]), SEED),
            Case("StatelessTruncatedNormal", [61], SEED),
            Case("StatelessTruncatedNormal", [31], SEED, dtype=np.float64),
            Case("StatelessRandomUniformInt", [9], SEED, -(2**31), 2**31 - 5),
            Case("StatelessRandomUniformInt", [3], SEED, np.int64(-4), np.int64(2**40)),
            Case("StatelessRandomUniformInt", [3], SEED, np.int32(4), np.int32(4)),
            Case("StatelessRandomGetKeyCounter", SEED),
            Case("StatelessMultinomial", floats(2, 5), 7, SEED),
        ]
    )


def test_keyed():
    check_all(
        [
            Case("StatelessRandomUniformV2", [17], KEY, COUNTER, 1, tolerance=1e-12),
            Case("StatelessRandomNormalV2", [], KEY, COUNTER, 3, dtype=np.float64),
            Case("StatelessRandomUniformIntV2", [5], KEY, COUNTER, 1, 2, 9),
            Case("StatelessRandomUniformFullIntV2", [3], KEY, COUNTER, 1),
            Case("StatelessRandomUniformV2", [2], KEY, COUNTER[:1], 1),
            Case("StatelessRandomUniformV2", [2], KEY, COUNTER, 7),
        ]
    )


def test_each_node_continues_its_own_stream():
    seeds, ops = {"seed": 11, "seed2": -2}, tf.raw_ops
    with tf.Graph().as_default() as theirs, tf.compat.v1.Session() as session:
        made = [
            ops.RandomUniform(shape=[5], dtype=tf.float32, **seeds),
            ops.RandomStandardNormal(shape=[2, 3], dtype=tf.float32, **seeds),
            ops.TruncatedNormal(shape=[9], dtype=tf.float32, **seeds),
            ops.RandomUniformInt(shape=[3], minval=-5, maxval=50, **seeds),
            ops.Multinomial(logits=floats(2, 6), num_samples=5, **seeds),
            ops.RandomShuffle(value=floats(7, 2), **seeds),
        ]
        fetches = [each.name for each in made]
        expected = [session.run(fetches) for _ in range(3)]
    with tn.Graph() as graph, tn.Session(graph) as session:
        graph.import_graph_def(theirs.as_graph_def())
        for values in expected:
            for found, wanted in zip(session.run(fetches), values, strict=True):
                np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_a_generator_moves_its_counter():
    with tf.Graph().as_default() as theirs, tf.compat.v1.Session() as session:
        generator = tf.random.Generator.from_state(np.int64([-700, 5, 9]), "philox")
        draw, start = generator.normal([2]).name, generator.state.initializer.name
        state = generator.state.read_value().name
        session.run(start)
        expected = [(session.run(draw), session.run(state)) for _ in range(3)]
    with tn.Graph() as graph, tn.Session(graph) as session:
        graph.import_graph_def(theirs.as_graph_def())
        session.runner().add_target(start).run()
        for values, counter in expected:
            np.testing.assert_allclose(session.run(draw), values, atol=1e-5)
            np.testing.assert_array_equal(session.run(state), counter)
