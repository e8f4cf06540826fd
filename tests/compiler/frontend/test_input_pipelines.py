"""Graphs that read, decode or parse their own input run from the tensors after that."""

import numpy as np
import pytest
import tensorflow as tf

import tfnative as tn

v1 = tf.compat.v1


def from_dataset():
    data = v1.data.Dataset.from_tensors((np.float32([1, 2]), np.float32(3))).repeat()
    x, y = v1.data.make_one_shot_iterator(data).get_next()
    return [x, y], x * y


def from_queue():
    x = tf.queue.FIFOQueue(4, [tf.float32]).dequeue()
    v1.summary.histogram("x", x)
    return [x], x * 3


def from_file():
    x = tf.raw_ops.ImmutableConst(dtype=tf.float32, shape=[2], memory_region_name="weights")
    return [x], x * 3


@pytest.mark.parametrize("build", [from_dataset, from_queue, from_file])
def test_the_error_names_the_tensors_that_make_the_run_work(build):
    with tf.Graph().as_default() as theirs:
        sources, result = build()
    names = [each.name for each in sources]
    with tn.Graph() as graph, tn.Session(graph) as session:
        graph.import_graph_def(theirs.as_graph_def())
        with pytest.raises(tn.errors.UnimplementedError) as refusal:
            session.run(result.name)
        assert f"feed {', '.join(map(repr, names))} instead" in str(refusal.value)
        found = session.run(result.name, dict(zip(names, ([1.0, 2.0], 3.0), strict=False)))
    np.testing.assert_array_equal(found, [3, 6])
