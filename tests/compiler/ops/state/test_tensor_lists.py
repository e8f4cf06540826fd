"""TensorLists and Optionals, against TensorFlow."""

import random
from functools import partial

import pytest
import tensorflow as tf
from tensorflow.python.ops import list_ops

from helpers.graphs import compare
from helpers.oracle import floats

raw = tf.raw_ops
F = tf.float32
X, ROWS = floats(3), floats(4, 2)


def reserve(size, shape=None, dtype=F):
    return list_ops.tensor_list_reserve(shape, size, dtype)


def empty(shape=None, dtype=F, limit=None):
    return list_ops.empty_tensor_list(shape, dtype, limit)


def unstack(x, shape=None):
    return list_ops.tensor_list_from_tensor(x, shape)


def stack(items, **attrs):
    return list_ops.tensor_list_stack(items, F, **attrs)


def get(items, index, **attrs):
    return list_ops.tensor_list_get_item(items, index, F, **attrs)


put, push, pop = (
    list_ops.tensor_list_set_item,
    list_ops.tensor_list_push_back,
    list_ops.tensor_list_pop_back,
)


def test_a_list_is_a_value():
    def build(x, i):
        old = unstack(x)
        new = put(old, i, x[0] * 9)
        rest, last = pop(new, F)
        return stack(old), stack(new), stack(push(rest, -last)), stack(rest), last, get(old, i)

    compare(build, (ROWS, 3), (ROWS, 1), (ROWS, 4), fails=1)


@pytest.mark.parametrize("version", [1, 2])
def test_a_loop_leaves_the_lists_that_it_starts_from(version):
    def build(x, n):
        start = unstack(x)

        def body(i, a, b):
            return i + 1, put(b, i, get(a, i) + 1), put(start, i, get(b, 0) * 2)

        _, a, b = tf.while_loop(lambda i, *_: i < n, body, [0, start, start])
        chosen = tf.cond(n > 2, lambda: put(a, 0, x[3]), lambda: b)
        return [stack(each) for each in (put(chosen, 1, x[0]), start, a, b)]

    compare(build, (ROWS, 0), (ROWS, 1), (ROWS, 4), version=version)


def _shuffle_lists(rng, lists, i, depth):
    """Random changes to three lists of four rows, in which old values go on being used."""
    lists = list(lists)
    for _ in range(rng.randint(2, 4)):
        a, b, c = (rng.choice(lists) for _ in range(3))
        at, kind = (i + rng.randrange(4)) % 4, rng.randrange(6 if depth else 4)
        if kind == 4:
            branch = partial(_shuffle_lists, rng, lists, i, depth - 1)
            changed = tf.cond(at < 2, branch, branch)
        elif kind == 5:

            def turn(k, state, outer=lists):
                mixed = [*state[:2], rng.choice([*outer, *state])]
                return k + 1, _shuffle_lists(rng, mixed, k, depth - 1)

            changed = tf.while_loop(lambda k, _, at=at: k < at, turn, [0, [a, b, c]])[1]
        elif kind == 3:
            changed = [push(pop(a, F)[0], get(b, at) - 1)]
        elif kind == 2:
            changed = [tf.add_n([a, b])]
        else:
            first = put(a, at, get(b, 3 - at) + 1)
            changed = [first, put(c, 0, get(a, at) * 0.5)][: kind + 1]
        lists = rng.sample(lists, 3 - len(changed)) + list(changed)
    return lists


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_random_programs_never_see_a_change_to_an_old_list(seed):
    def build(x, i):
        lists = [unstack(x, [2]), unstack(-x, [2]), unstack(x * x, [2])]
        return [stack(each) for each in _shuffle_lists(random.Random(seed), lists, i, 2)]

    compare(build, *[(ROWS, i) for i in range(4)], version=1 + seed % 2, shapes=[(4, 2), ()])


def test_unset_items_take_the_shape_of_the_others():
    def build(x, n, m, k):
        items = put(put(reserve(4, [None]), 0, x[:n]), 1, x[:m])
        return get(items, k)

    compare(build, (X, 2, 2, 3), (X, 1, 2, 1), (X, 1, 2, 3), (ROWS, 1, 1, 0), fails=2)


@pytest.mark.parametrize(("shape", "fails"), [(None, 3), ([None], 3), ([3], 1)])
def test_stacking_needs_a_shape_from_somewhere(shape, fails):
    def build(x, n):
        items = put(reserve(3, shape), 1, x)
        return stack(raw.TensorListResize(input_handle=items, size=n))

    compare(build, *[(X, n) for n in (5, 2, 1, 0, -1)], fails=fails)


def test_element_shapes_from_data():
    def build(x, shape):
        items = reserve(2, shape)
        return list_ops.tensor_list_element_shape(items, tf.int64), stack(put(items, 0, x))

    compare(build, (ROWS, [4, 2]), (ROWS, [4, 3]), (ROWS, [-1, 2]), (ROWS, [-2, 2]), fails=2)
    compare(lambda shape: stack(reserve(2, shape)), ([4, 2],), ([1, 3],), ([-1, 2],), fails=1)


def test_pushing_and_popping():
    def build(x, limit, n):
        items = push(push(empty([None], limit=limit), x), x[:n])
        rest, last = pop(items, F)
        return last, stack(items), list_ops.tensor_list_length(rest)

    compare(build, (X, -1, 3), (X, 2, 3), (X, 1, 3), (X, 2, 2), fails=2)
    compare(lambda x: pop(unstack(x), F)[1], (ROWS,), (ROWS[:0],), fails=1)


def test_setting_past_the_end_may_grow_the_list():
    compare(lambda x, i: stack(put(unstack(x), i, x[0], True)), (ROWS, 6), (ROWS, 1))


def test_scatter_and_gather():
    def build(x, to, size, picks):
        items = raw.TensorListScatterV2(tensor=x, indices=to, element_shape=-1, num_elements=size)
        items = list_ops.tensor_list_scatter(-x[:1], [1], input_handle=items)
        return stack(items), list_ops.tensor_list_gather(items, picks, F)

    good = [([5, 0, 0, 2], -1, [4, 1, 0]), ([5, 0, 1, 2], 9, [2])]
    bad = [([5, 0, 1, 2], 5, [0]), ([-1, 0, 1, 2], -1, [0]), ([0], -1, [0]), ([0] * 4, -1, [8])]
    compare(build, *[(ROWS, *case) for case in good + bad], fails=len(bad))


def test_split_and_concat():
    def build(x, lengths, leading):
        items = list_ops.tensor_list_split(x, [None, 2], tf.cast(lengths, tf.int64))
        return get(items, 1), raw.TensorListConcatV2(
            input_handle=raw.TensorListResize(input_handle=items, size=3),
            element_shape=-1 * tf.ones([2], tf.int32),
            leading_dims=tf.cast(leading, tf.int64),
            element_dtype=F,
        )

    good = [([1, 0, 3], [0]), ([2, 2], [0]), ([1, 3], [9, 9, 5])]
    bad = [([1, 3], [0]), ([1, 1], [0]), ([5, -1], [0])]
    compare(build, *[(ROWS, *case) for case in good + bad], fails=len(bad))


def test_joining_two_lists():
    def build(x, n):
        lists = unstack(x), put(reserve(n), 1, x[0])
        return stack(list_ops.tensor_list_concat_lists(*lists, F)), stack(lists[0])

    compare(build, (ROWS, 3))


def test_zeros_and_sums_of_lists():
    def build(x, n, m):
        one = put(reserve(n, [None]), 2, x[0, :m])
        zeros = raw.ZerosLike(x=unstack(x))
        return stack(zeros), stack(tf.add_n([one, unstack(x), zeros, one])), get(one, 2)

    compare(build, (ROWS, 4, 2), (ROWS, 4, 1), (ROWS, 3, 2), fails=2)


def test_nested_lists():
    def build(x):
        inner = unstack(x)
        outer = push(push(empty([], tf.variant), inner), put(inner, 0, x[1]))
        doubled = tf.add_n([outer, raw.ZerosLike(x=outer), outer])
        taken = [pop(each, tf.variant) for each in (outer, doubled)]
        first = pop(taken[0][0], tf.variant)[1]
        return stack(put(first, 2, x[0])), stack(first), [stack(top) for _, top in taken]

    compare(build, (ROWS,))


def test_optionals():
    def build(x, given, wanted):
        some = tf.cond(
            given, lambda: raw.OptionalFromValue(components=[x, x[1:]]), raw.OptionalNone
        )
        total = tf.add_n([some, raw.ZerosLike(x=some), some])

        def value():
            return raw.OptionalGetValue(
                optional=total, output_types=[F] * 2, output_shapes=[None] * 2
            )

        return raw.OptionalHasValue(optional=total), tf.cond(wanted, value, lambda: [x, x])

    runs = (X, True, True), (X, False, False), (X, False, True)
    compare(build, *runs, version=2, fails=1)
