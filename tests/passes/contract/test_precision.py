"""What fast arithmetic may change, and what it must not."""

import numpy as np
import pytest
import tensorflow as tf

import tfnative as tn
from helpers.oracle import floats

v1 = tf.compat.v1
IMAGE, FILTERS = (1, 32, 32, 64), (3, 3, 64, 64)


def convolution(weights, kind):
    with tf.Graph().as_default() as theirs:
        x = v1.placeholder(tf.float32, IMAGE, "x")
        filters = {
            "constant": lambda: tf.constant(weights),
            "variable": lambda: tf.Variable(weights),
            "fed": lambda: v1.placeholder_with_default(weights, FILTERS, "w"),
        }[kind]()
        tf.nn.relu(tf.nn.conv2d(x, filters, 1, "SAME") * 0.1 + 3, "y")
        init = v1.global_variables_initializer()
    ours = tn.Graph()
    ours.import_graph_def(theirs.as_graph_def())
    return theirs, init, ours


def both(weights, kind, image, precision="float32"):
    graph, init, _ = convolution(weights, "variable")  # TensorFlow folds the scale into constants
    ours = convolution(weights, kind)[2]
    feeds = {"x:0": image} | ({"w:0": weights} if kind == "fed" else {})
    with v1.Session(graph=graph) as theirs, tn.Session(ours, precision=precision) as session:
        theirs.run(init)
        session.run_init()
        return session.run("y:0", feeds), theirs.run("y:0", {"x:0": image})


@pytest.mark.parametrize("kind", ["constant", "variable", "fed"])
@pytest.mark.slow
def test_whole_weights_count_exactly_and_others_are_close(kind):
    mask = (floats(*IMAGE) > 0).astype(np.float32)
    np.testing.assert_array_equal(*both(np.round(3 * floats(*FILTERS)), kind, mask))
    np.testing.assert_allclose(*both(floats(*FILTERS), kind, mask), atol=1e-3)


@pytest.mark.parametrize("kind", ["constant", "variable"])
def test_strict_keeps_a_large_value_in_its_own_windows(kind):
    image = floats(*IMAGE)
    image[0, 9, 9] = 1e30
    found, wanted = both(floats(*FILTERS), kind, image, "strict")
    found[0, 8:11, 8:11] = wanted[0, 8:11, 8:11]
    np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_each_precision_has_its_own_code():
    _, _, graph = convolution(floats(*FILTERS), "constant")
    for precision, fast in ("float32", True), ("strict", False):
        texts = tn.ir_stages(graph, {"x": IMAGE}, ["y"], precision=precision)
        assert any("prim.transform" in text for text in texts.values()) == fast
    with pytest.raises(tn.errors.InvalidArgumentError, match="strict"):
        tn.Session(graph, precision="exact")


def test_one_nodes_product_is_rounded_before_anothers_sum():
    with tf.Graph().as_default() as theirs:
        a, b = (v1.placeholder(tf.float32, [256], name) for name in "ab")
        tf.sqrt(a * a - b * b, "root")
        tf.floor((a / 255 * 2 - 1 + 1) * 127.5, "levels")
    ours, levels = tn.Graph(), np.arange(256, dtype=np.float32)
    ours.import_graph_def(theirs.as_graph_def())
    with tn.Session(ours) as session:
        assert not session.run("root:0", {"a": floats(256), "b": floats(256)}).any()
        wanted = np.floor((levels / 255 * 2 - 1 + 1) * np.float32(127.5))
        np.testing.assert_array_equal(session.run("levels:0", {"a": levels}), wanted)
