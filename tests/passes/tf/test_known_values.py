"""Axes, lengths and ranks that follow from constants, shapes or feeds, against TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

import tfnative as tn
from helpers.graphs import control_flow
from helpers.oracle import floats

v1 = tf.compat.v1


def ours_for(graph):
    ours = tn.Graph()
    ours.import_graph_def(graph.as_graph_def())
    return tn.Session(ours)


def scaled(size, factor):
    return tf.cast(tf.cast(size, tf.float32) * factor, tf.int32)


def each_axis(x, n):
    def body(i, y):
        return i + 1, tf.cumsum(y, axis=i)

    return tf.while_loop(lambda i, _: i < tf.minimum(n, 2), body, [0, x])[1]


def each_axis_in_a_long_loop(x, n):
    def body(i, y):
        return i + 1, each_axis(y, 2) / 16

    return tf.while_loop(lambda i, y: (i < 3) & (tf.reduce_sum(y) < 1e9), body, [0, x])[1]


def growing_rank(x, n):
    shapes = [tf.TensorShape([]), tf.TensorShape(None)]
    return tf.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, y[None]), [0, x], shapes)[1]


def doubled_until(x, n):
    [size] = tf.nest.flatten(tf.while_loop(lambda k: k < tf.shape(x)[0], lambda k: [2 * k], [1]))
    return tf.abs(tf.signal.rfft(tf.transpose(x), [size]))


PROGRAMS = {
    "float size": lambda x, n: tf.squeeze(tf.fill([scaled(tf.shape(x)[0], 0.3), 2], x[0, 0])),
    "fed length": lambda x, n: tf.abs(tf.signal.rfft(x[:, : 2 * n])),
    "sorted axes": lambda x, n: tf.transpose(x, tf.argsort(tf.cast(tf.shape(x), tf.float32))),
    "mapped axes": lambda x, n: tf.transpose(x, tf.map_fn(lambda k: (k + n) % 2, tf.range(2))),
    "unique axes": lambda x, n: tf.reduce_sum(x, tf.unique([n % 2, 1, 1])[0]),
    "matrix norm": lambda x, n: tf.norm(x, 2, axis=[-2, -1]),
    "axis of the iteration": each_axis,
    "nested": each_axis_in_a_long_loop,
    "rank of the iteration": growing_rank,
    "rank of the branch": lambda x, n: tf.cond(n > 1, lambda: x, lambda: x[0]),
    "length from a loop": doubled_until,
    "shapes that may differ": lambda x, n: tf.raw_ops.Equal(
        x=x[: scaled(n, 2.0)], y=x, incompatible_shape_error=False
    ),
}


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.slow
def test_every_size_works_as_the_first_does(name, version):
    with control_flow(version), tf.Graph().as_default() as graph:
        x, n = v1.placeholder(tf.float32, [None, 6], "x"), v1.placeholder(tf.int32, [], "n")
        y = PROGRAMS[name](x, n)
    with v1.Session(graph=graph) as theirs, ours_for(graph) as ours:
        for rows, count in (9, 2), (5, 1), (4, 2), (7, 3), (4, 1):
            feeds = {"x:0": floats(rows, 6), "n:0": count}
            found, wanted = ours.run(y.name, feeds), theirs.run(y, feeds)
            assert np.shape(found) == np.shape(wanted)
            np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)


def test_the_shape_of_a_variable_that_keeps_changing():
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None], "x")
        variable = tf.Variable(x, shape=tf.TensorShape([None]))
        y = tf.squeeze(variable[None])
    with ours_for(graph) as ours:
        for size in 2, 3, 4, 1, 5:
            ours.run(variable.initializer.name, {"x": floats(size)})
            np.testing.assert_array_equal(ours.run(y.name), floats(size).squeeze(), strict=True)


@pytest.mark.parametrize("source", ["random", "endless", "array written later"])
def test_what_only_the_run_knows_is_refused(source):
    with control_flow(1), tf.Graph().as_default() as graph:
        x = tf.ones([2, 3])
        if source == "random":
            y = tf.reduce_sum(x, tf.random.uniform([], 0, 2, tf.int32))
        elif source == "endless":
            y = tf.reduce_sum(x, tf.while_loop(lambda k: k < 2, lambda k: 1 - k, [0]))
        else:
            axes = tf.TensorArray(tf.int32, 0, dynamic_size=True).write(0, 0)
            y = tf.while_loop(
                lambda y, _: tf.random.uniform([]) < 2,
                lambda y, a: (tf.cumsum(y, a.size() % 2), a.write(a.size(), 0)),
                [x, axes],
            )[0]
    with ours_for(graph) as ours, pytest.raises(tn.errors.UnimplementedError, match="be known"):
        ours.run(y.name)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("inside", [False, True])
def test_an_input_pipeline_fails_only_the_branch_that_reads_it(version, inside):
    with control_flow(version), tf.Graph().as_default() as graph:
        training, queue = v1.placeholder(tf.bool, [], "training"), v1.FIFOQueue(2, tf.float32, [[]])
        batch = None if inside else tf.identity(queue.dequeue())
        y = tf.cond(training, lambda: queue.dequeue() if inside else batch, lambda: 3.0)
        with tf.control_dependencies([queue.enqueue(1.0)]):
            after_a_write = tf.identity(y)
    with ours_for(graph) as ours:
        assert ours.run(y.name, {"training": False}) == 3
        with pytest.raises(tn.errors.UnimplementedError, match="QueueDequeueV2"):
            ours.run(y.name, {"training": True})
        with pytest.raises(tn.errors.UnimplementedError, match="QueueEnqueueV2"):
            ours.run(after_a_write.name, {"training": False})
