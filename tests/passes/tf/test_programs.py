"""Gradients through loops, branches, calls, arrays, lists and stacks, by finite differences."""

import numpy as np
import pytest
import tensorflow as tf

import tfnative as tn
from helpers.differences import built, check, feeds
from helpers.random_loops import WIDTH, RandomLoops, program

raw = tf.raw_ops
RNG = np.random.default_rng(0)
X, W = RNG.uniform(-1, 1, (4, 3)), RNG.uniform(-1, 1, 3)
both_generations = pytest.mark.parametrize("version", [1, 2])


@pytest.mark.parametrize(
    ("seed", "depth", "order"), [(2, 2, 1), (4, 2, 1), (7, 2, 1), (8, 2, 1), (21, 1, 2), (22, 1, 2)]
)
@pytest.mark.slow
def test_random_programs(seed, depth, order):
    """Even seeds have V1 control flow, and odd ones V2."""

    def build(x, weights, n):
        return RandomLoops(seed, weights).block(x, n, depth) + weights[0, :WIDTH]

    _, runs, shapes = program(seed)
    check(build, *runs[:2], version=1 + seed % 2, shapes=shapes, order=order)


def repeat(n, turn, *starts, **options):
    def body(i, *values):
        return [i + 1, *tf.nest.flatten(turn(i, *values))]

    return tf.while_loop(lambda i, *_: i < n, body, [0, *starts], **options)[1]


@pytest.mark.slow
def test_second_order_through_nested_loops_and_a_branch():
    def build(x, w, n):
        def inner(j, a):
            return tf.cond(j % 2 < 1, lambda: tf.tanh(a * w), lambda: a + tf.sin(x))

        return repeat(n, lambda i, a: repeat(i + 1, inner, a), x)

    check(build, (X, W, 3), (X, W, 0), version=1, order=2)


@both_generations
@pytest.mark.slow
def test_second_order_through_arrays(version):
    def build(x, w):
        return tf.scan(lambda a, row: tf.tanh(a * w + row), x, w)

    check(build, (X, W), version=version, shapes=[(None, 3), (3,)], order=2)


@pytest.mark.slow
def test_third_order_through_a_loop():
    check(lambda x, n: repeat(n, lambda i, a: tf.sin(a), x), (W, 2), order=3)


@both_generations
@pytest.mark.parametrize("taken", [False, True])
@pytest.mark.slow
def test_a_branch_whose_predicate_is_known(version, taken):
    def build(x, w):
        def turn(i, a):
            return tf.cond(tf.size(x) > 100 * (not taken), lambda: tf.sin(a * w), lambda: a * a)

        return repeat(2, turn, x)

    check(build, (X, W), version=version)


@both_generations
def test_an_untaken_branch_gives_zeros_where_its_gradient_would_be_nan(version):
    def build(x, w, n):
        return tf.cond(n > 0, lambda: tf.sqrt(-tf.abs(x)) * w, lambda: x)

    check(build, (X, W, 0), version=version)


@both_generations
def test_a_loop_of_no_turns_over_an_empty_array(version):
    def build(x, w):
        rows = tf.TensorArray(x.dtype, tf.shape(x)[0]).unstack(x)
        return repeat(tf.shape(x)[0], lambda i, a: a * rows.read(i), w)

    check(build, (X[:0], W), (X, W), version=version, shapes=[(None, 3), (3,)])


def test_a_case_and_calls_in_a_loop():
    @tf.function
    def layer(a, w):
        return repeat(2, lambda i, a: tf.tanh(a * w), tf.sin(a))

    def build(x, w, n):
        def turn(i, a):
            arms = [lambda: layer(a, w), lambda: a * a, lambda: x, lambda: tf.cos(a * w)]
            return tf.switch_case(i, arms)

        return layer(repeat(n, turn, x), w) + layer(x, x)

    check(build, (X, W, 2), (X, W, 5))


def test_bare_switches_and_merges():
    """A value leaves its branch without a Merge, and is used under a second predicate."""

    def build(x, w, n):
        no, yes = raw.Switch(data=x, pred=n > 0)
        inner = tf.sin(yes * w)
        low, high = raw.Switch(data=inner, pred=n > 1)
        first, _ = raw.Merge(inputs=[no * no, tf.exp(low), high * w])
        again_no, again_yes = raw.Switch(data=first, pred=n > 0)
        return raw.Merge(inputs=[tf.cos(again_no), again_yes * inner])[0]

    check(build, (X, W, 0), (X, W, 1), (X, W, 2), version=1)


@both_generations
def test_the_gradient_of_tensorflows_own_gradient(version):
    """That passes through stacks in V1, and through lists and Optionals in V2."""

    def build(x, w, n):
        def turn(i, a):
            return tf.cond(i % 2 < 1, lambda: tf.sin(a * w), lambda: a * x)

        return tf.gradients(repeat(n, turn, x), x)[0]

    check(build, (X, W, 3), (X, W, 0), version=version, shapes=[(4, 3), (3,), ()])


def _list(x):
    return raw.TensorListFromTensor(tensor=x, element_shape=[3])


def _stack(items):
    return raw.TensorListStack(input_handle=items, element_shape=[3], element_dtype=tf.float64)


def _gather(x, w):
    options = {"element_shape": [3], "element_dtype": tf.float64}
    return raw.TensorListGather(input_handle=_list(x * w), indices=[2, 0, 2], **options)


def _scatter(x, w):
    items = raw.TensorListScatterV2(
        tensor=x, indices=[3, 0, 3, 1], element_shape=[3], num_elements=5
    )
    rows = tf.stack([w, w * w])
    return _stack(
        raw.TensorListScatterIntoExistingList(input_handle=items, tensor=rows, indices=[0, 5])
    )


def _overwrite(x, w):
    items = raw.TensorListResize(input_handle=_list(x), size=3)
    items = raw.TensorListSetItem(input_handle=items, index=1, item=w)
    options = {"resize_if_index_out_of_bounds": True}
    return _stack(raw.TensorListSetItem(input_handle=items, index=4, item=w * w, **options))


def _push_and_pop(x, w):
    options = {"element_shape": [3], "element_dtype": tf.float64}
    rest, last = raw.TensorListPopBack(input_handle=_list(x), **options)
    first = raw.TensorListGetItem(input_handle=rest, index=0, **options)
    return _stack(raw.TensorListPushBack(input_handle=rest, tensor=last * w + first))


def _join_lists(x, w):
    lists = {"input_a": _list(x), "input_b": _list(x[:2] * w)}
    return _stack(raw.TensorListConcatLists(**lists, element_dtype=tf.float64))


def _split_and_concat(x, w):
    items = raw.TensorListSplit(tensor=x * w, element_shape=[-1, 3], lengths=[1, 0, 3])
    items = raw.TensorListSetItem(input_handle=items, index=0, item=w[None])
    return raw.TensorListConcat(input_handle=items, element_dtype=tf.float64)[0]


@pytest.mark.parametrize(
    "build", [_gather, _scatter, _overwrite, _push_and_pop, _join_lists, _split_and_concat]
)
@pytest.mark.slow
def test_list_ops(build):
    check(build, (X, W))


def test_a_seed_of_ones_that_a_product_and_its_epilogue_both_read():
    graph = built(lambda x, w: x @ w + x, [X, X[:3]], shapes=[(4, 3), (3, 3)])
    [dx] = graph.add_gradients("y", "x0")
    with tn.Session(graph) as session:
        found = session.run(dx, feeds([X, X[:3]]))
    np.testing.assert_allclose(found, np.ones((4, 3)) @ X[:3].T + 1)
