"""Loops and branches of both generations, with TensorFlow's own gradients, against TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

import tfnative as tn
from helpers.graphs import compare, control_flow
from helpers.oracle import floats
from helpers.random_loops import program

both = pytest.mark.parametrize("version", [1, 2])
X = floats(3)


@both
def test_nested_loops_with_a_branch(version):
    def build(n):
        def step(m, count):
            return tf.cond(tf.equal(m % 2, 0), lambda: m // 2, lambda: 3 * m + 1), count + 1

        def body(i, total):
            return i + 1, total + tf.while_loop(lambda m, _: m > 1, step, [i, 0])[1]

        return tf.while_loop(lambda i, _: i < n, body, [1, 0])[1]

    compare(build, (0,), (2,), (30,), version=version, shapes=[()])


@both
def test_loop_variables_swap_and_grow(version):
    def build(x, n):
        def body(i, a, b):
            return i + 1, b, tf.concat([a, b * 2], 0)

        return tf.while_loop(lambda i, *_: i < n, body, [0, x, -x], [tf.TensorShape(None)] * 3)

    compare(build, (X, 0), (X, 1), (X, 6), version=version)


@both
def test_only_what_is_reached_fails(version):
    def build(x, y, n, flag):
        looped = tf.while_loop(lambda i, a: i < n, lambda i, a: (i + 1, a + x[i]), [0, x])[1]
        return looped, tf.cond(flag, lambda: x + y, lambda: x)

    runs = [(3, False), (4, False), (0, True), (0, False)]
    compare(build, *[(X, floats(2), *run) for run in runs], version=version, fails=2)


class _Cell:
    """The least that `dynamic_rnn` takes for a cell."""

    state_size = output_size = 2

    def __init__(self, weights):
        self._weights = weights

    def get_initial_state(self, inputs, batch_size, dtype):
        return tf.zeros([batch_size, 2], dtype)

    def __call__(self, x, state):
        w = tf.convert_to_tensor(self._weights)
        state = tf.tanh(tf.concat([x, state], 1) @ w + w[0])
        return state, state


def _recurrent(x, w, lengths):
    y, state = tf.compat.v1.nn.dynamic_rnn(_Cell(w), x, lengths, dtype=x.dtype, time_major=True)
    return y, state, tf.gradients([y * y, state], [x, w])


@both
def test_a_failing_loop_is_blamed_before_the_array_that_it_leaves_empty(version):
    def build(x):
        w = tf.compat.v1.get_variable("w", (5, 2))
        return tf.compat.v1.nn.dynamic_rnn(_Cell(w), x, dtype=x.dtype)[0]

    compare(build, (floats(2, 4, 3),), version=version, shapes=[(None, None, 3)], fails=1)


@both
@pytest.mark.slow
def test_a_recurrent_net_and_its_gradients_as_the_batch_changes(version):
    lengths = [[4, 1], [2, 3, 1], [5, 5, 2, 1], [1] * 6]
    runs = [(floats(max(2, *each), len(each), 3), floats(5, 2), each) for each in lengths]
    compare(_recurrent, *runs, version=version, shapes=[(None, None, 3), (5, 2), (None,)])


def test_the_gradient_of_a_loop_copies_no_list():
    with control_flow(2), tf.Graph().as_default() as theirs:
        x = tf.compat.v1.placeholder(tf.float32, (None, 3), "x")
        [slope] = tf.gradients(tf.scan(lambda a, row: tf.tanh(a * row), x), x)
    graph = tn.Graph()
    graph.import_graph_def(theirs.as_graph_def())
    texts = tn.ir_stages(graph, {"x": (5, 3)}, [slope.name])
    text = next(text for stage, text in texts.items() if stage.endswith("own-arrays"))
    assert "array.write" in text
    assert "array.copy" not in text


@both
def test_second_derivatives_of_a_branch(version):
    def build(x, flag):
        y = tf.cond(flag, lambda: tf.sin(x) * x, lambda: tf.exp(x * x))
        [slope] = tf.gradients(y, x)
        return slope, tf.gradients(slope, x)

    compare(build, (X, True), (X, False), version=version, shapes=[(3,), ()])


def test_second_derivatives_of_a_loop():
    def build(x, n):
        y = tf.while_loop(lambda i, _: i < n, lambda i, a: (i + 1, tf.sin(a) * x), [0, x])[1]
        [slope] = tf.gradients(y, x)
        return slope, tf.gradients(slope, x)

    compare(build, (X, 3), (X, 0), version=2, shapes=[(3,), ()])


@pytest.mark.parametrize("seed", [2, 5])
@pytest.mark.slow
def test_random_programs(seed):
    build, runs, shapes = program(seed, depth=1)
    compare(build, *runs[:2], version=1 + seed % 2, shapes=shapes, tolerance=1e-9)


@both
def test_an_error_names_its_node_and_leaves_the_session_working(version):
    with control_flow(version), tf.Graph().as_default() as theirs:
        n = tf.compat.v1.placeholder(tf.int32, (), "n")

        def body(i, array):
            return i + 1, array.write(i, i * i, name="squares")

        squares = tf.while_loop(lambda i, _: i < n, body, [0, tf.TensorArray(tf.int32, 3)])[1]
        y = squares.stack().name
    graph = tn.Graph()
    graph.import_graph_def(theirs.as_graph_def())
    with tn.Session(graph) as session:
        with pytest.raises(tn.errors.InvalidArgumentError, match=r"squares.*index 3"):
            session.run(y, {"n:0": 4})
        np.testing.assert_array_equal(session.run(y, {"n:0": 3}), [0, 1, 4])
