"""The ops on variables, against TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

import tfnative as tn
from helpers.oracle import floats, ints
from helpers.twins import tf1, twins

raw = tf.raw_ops
both_kinds = pytest.mark.parametrize("resource", [False, True], ids=["reference", "resource"])
both_generations = pytest.mark.parametrize("v2", [False, True], ids=["v1", "v2"])


def after(op, read):
    with tf.control_dependencies([op]):
        return read()


def hidden(handle):
    """The handle, where TensorFlow's shape functions do not see what it points to."""
    return raw.PlaceholderWithDefault(input=handle, shape=[])


def update(verb, v, *inputs, **attrs):
    """The value of `v` after the op `verb`, in the spelling for its kind."""
    is_reference = v.dtype._is_ref_dtype
    op = getattr(raw, verb if is_reference else f"Resource{verb}").__wrapped__
    return after(op(v._ref() if is_reference else v.handle, *inputs, **attrs), v.read_value)


@both_kinds
def test_assignments(resource):
    with twins() as t:
        v, x = tf1.Variable([1.0, 2.0], use_resource=resource), tf1.placeholder(tf.float32)
        changes = [
            after(f(v, x), v.read_value) for f in (tf1.assign, tf1.assign_add, tf1.assign_sub)
        ]
        ready, value = tf1.is_variable_initialized(v), v.read_value() + 0
        assert not t.run(ready)
        t.fails("FailedPreconditionError", value)
        with pytest.raises(tn.errors.FailedPreconditionError, match="run_init"):
            t.ours.run(changes[1].name, {x.name: [1, 2]})
        t.run(v.initializer)
        for seed, change in enumerate(changes):
            t.run(change, {x: floats(2, seed=seed)})
        t.fails("InvalidArgumentError", changes[1], {x: floats(3)})
        t.fails("InvalidArgumentError", changes[2], {x: 1.0})
        t.run([ready, value])


def test_validate_shape():
    with twins() as t:
        x, flag = tf1.placeholder(tf.float32), tf1.placeholder(tf.bool)
        ref = raw.VariableV2(shape=[2], dtype=tf.float32)
        strict, loose = (raw.Assign(ref=ref, value=x, validate_shape=s) for s in (True, False))
        handle = raw.VarHandleOp(shape=None, dtype=tf.float32, shared_name="v")
        checked = raw.AssignVariableOp(resource=handle, value=x, validate_shape=True)
        maybe = tf.cond(
            flag, lambda: raw.AssignVariableOp(resource=handle, value=[1.0, 2.0]), tf.no_op
        )
        late = after(
            maybe, lambda: raw.AssignVariableOp(resource=handle, value=x, validate_shape=True)
        )
        t.fails("InvalidArgumentError", strict, {x: floats(3)})
        t.run(loose, {x: floats(3)})
        t.run(strict, {x: floats(3, seed=1)})
        t.fails("InvalidArgumentError", strict, {x: floats(2)})
        t.run(late, {x: floats(4), flag: False})
        t.fails("InvalidArgumentError", checked, {x: floats(2)})
        t.fails("InvalidArgumentError", late, {x: floats(4), flag: True})


def test_shared_names_containers_and_destruction():
    with twins() as t:
        handles = [
            raw.VarHandleOp(shape=None, dtype=tf.int32, shared_name="v", container=container)
            for container in ("", "", "other")
        ]
        refs = [raw.VariableV2(shape=[2, 3], dtype=tf.int32, shared_name="v") for _ in range(2)]
        ready = [raw.VarIsInitializedOp(resource=each) for each in handles]
        ready += [raw.IsVariableInitialized(ref=each) for each in refs]
        first = raw.AssignVariableOp(resource=handles[0], value=ints(2, 3))
        second = raw.Assign(ref=refs[0], value=ints(2, 3, seed=1))
        copyless = raw.DisableCopyOnRead(resource=handles[1])
        reads = [
            raw.ReadVariableOp(resource=handles[1], dtype=tf.int32),
            raw.RefIdentity(input=refs[1]),
        ]
        reads += [raw.VariableShape(input=handles[1], out_type=tf.int64)]
        mistyped = raw.ReadVariableOp(resource=hidden(handles[0]), dtype=tf.float32)
        destroy = raw.DestroyResourceOp(resource=handles[1], ignore_lookup_error=False)
        t.run(first)
        assert t.run(ready) == [True, True, False, False, False]
        t.run([second, copyless])
        t.run(reads)
        t.fails("InvalidArgumentError", mistyped)
        t.run(destroy)
        assert t.run(ready) == [False, False, False, True, True]
        t.fails("NotFoundError", destroy)
        t.fails("FailedPreconditionError", reads[0])


@both_kinds
def test_count_up_to(resource):
    with twins() as t:
        v = tf1.Variable(np.int64(1), use_resource=resource)
        count, value = v.count_up_to(3), v.read_value()
        t.run(v.initializer)
        assert [t.run(count), t.run(count)] == [1, 2]
        t.fails("OutOfRangeError", count)
        t.run(value)


def test_temporary_and_oldest_variables():
    with twins() as t:
        x = tf1.placeholder(tf.float32)
        total = raw.TemporaryVariable(shape=[3], dtype=tf.float32, var_name="total")
        total = raw.AssignAdd(ref=raw.Assign(ref=total, value=x), value=x * x)
        total = raw.DestroyTemporaryVariable(ref=total, var_name="total")
        old = raw.Assign(ref=raw.Variable(shape=[3], dtype=tf.float32), value=total)
        for seed in range(2):
            t.run([total, old], {x: floats(3, seed=seed)})


@both_kinds
@pytest.mark.slow
def test_scatters(resource):
    with twins() as t:
        rows, points = tf1.placeholder(tf.int32), tf1.placeholder(tf.int64)
        feeds = {rows: [[3, 0], [3, 4]], points: [[1, 2], [0, 0], [1, 2]]}
        results = []
        for dtype in np.float32, np.int32:
            start = (floats(5, 3) * 100).astype(dtype)
            x, y = (floats(*s, low=1, high=5).astype(dtype) for s in ((2, 2, 3), (3,)))
            fresh = lambda start=start: tf1.Variable(start, use_resource=resource)  # noqa: E731
            for verb in "Update", "Add", "Sub", "Min", "Max":
                results.append(update(f"ScatterNd{verb}", fresh(), points, y))
            for verb in "Update", "Add", "Sub", "Min", "Max", "Mul", "Div":
                results.append(update(f"Scatter{verb}", fresh(), rows, x))
            results.append(update("ScatterAdd", fresh(), rows, dtype(7)))
        by_zero = update("ScatterDiv", fresh(), rows, 0)
        t.run(tf1.global_variables_initializer())
        t.run(results, feeds)
        t.fails("InvalidArgumentError", results[5], {rows: [[5, 0], [1, 2]]})
        t.fails("InvalidArgumentError", results[6], {rows: [[-1, 0], [1, 2]]})
        t.fails("InvalidArgumentError", results[6], {rows: [1]})
        t.fails("InvalidArgumentError", results[1], {points: [[0, 3], [0, 0], [0, 0]]})
        with pytest.raises(tn.errors.InvalidArgumentError, match="must not contain 0"):
            t.ours.run(by_zero.name, {rows.name: [0]})


@both_kinds
def test_strided_slice_assign(resource):
    with twins() as t:
        v, at = tf1.Variable(floats(4, 5), use_resource=resource), tf1.placeholder(tf.int32, [])
        parts = [(v[at], floats(5)), (v[::-2, 1:at], floats(2, 2)), (v[..., None, at], 7.0)]
        changes = [after(part.assign(x), v.read_value) for part, x in parts]
        t.run(v.initializer)
        for change in changes:
            t.run(change, {at: 3})
        t.fails("InvalidArgumentError", changes[0], {at: 4})


def test_gathers():
    with twins() as t:
        v, at = tf1.Variable(floats(2, 4, 3), use_resource=True), tf1.placeholder(tf.int32)
        inputs = {"resource": v.handle, "indices": at, "dtype": tf.float32}
        gathers = [raw.ResourceGather(**inputs, batch_dims=count) for count in (0, 1)]
        gathers.append(raw.ResourceGatherNd(**inputs))
        t.run(v.initializer)
        t.run(gathers, {at: [[1, 0], [1, 1]]})
        for gather in gathers:
            t.fails("InvalidArgumentError", gather, {at: [[0, 1], [1, 9]]})


def test_a_read_is_a_snapshot():
    with twins() as t:
        a, b = (tf1.Variable(floats(40, seed=seed), use_resource=True) for seed in range(2))
        old_a, old_b = a.read_value(), b.read_value()
        swap = after(tf.group(old_a, old_b), lambda: tf.group(a.assign(old_b), b.assign(old_a)))
        turn = after(swap, lambda: a.assign(a[::-1] + b))
        t.run(tf1.global_variables_initializer())
        for _ in range(3):
            t.run([old_a, old_b, turn.op])
        t.run([old_a, old_b])


@both_kinds
def test_a_variable_that_grows(resource):
    with twins() as t:
        loose = {"shape": tf.TensorShape(None)} if resource else {"validate_shape": False}
        v = tf1.Variable(floats(0, 2), use_resource=resource, **loose)
        x = tf1.placeholder(tf.float32)
        assign = v.assign if resource else lambda y: tf1.assign(v, y, validate_shape=False)
        grow, replace = tf.group(assign(tf.concat([v, x], 0))), tf.group(assign(x))
        seen = [v.read_value(), tf.reduce_sum(tf.exp(v)), tf.shape(v)]
        t.run(v.initializer)
        for rows in 1, 3, 0, 200, 2, 2:
            t.run(grow, {x: floats(rows, 2)})
            t.run(seen)
        for shape in (), (2, 1, 2), (3, 2):
            t.run(replace, {x: floats(*shape)})
            t.run(seen)


@pytest.mark.parametrize(("resource", "v2"), [(False, False), (True, False), (True, True)])
def test_updates_in_loops_and_branches(resource, v2):
    with twins(control_flow_v2=v2) as t:
        total = tf1.Variable(floats(3), use_resource=resource)
        odd, turns = tf1.Variable(0, use_resource=resource), tf1.placeholder(tf.int32, [])

        def body(i, y):
            added = after(y, lambda: tf1.assign_add(total, tf.sin(y)))
            counted = tf.cond(tf.equal(i % 2, 1), lambda: tf1.assign_add(odd, i) + 0, lambda: i)
            y = after(added, lambda: y * 0.5 + total.read_value())
            return after(tf.group(counted, y), lambda: i + 1), y

        result = tf.while_loop(lambda i, y: i < turns, body, [0, tf.ones(3)], parallel_iterations=1)
        values = [total.read_value(), odd.read_value()]
        t.run(tf1.global_variables_initializer())
        for count in 0, 5, 2:
            t.run(result, {turns: count})
            t.run(values)


@both_generations
def test_a_variable_that_is_set_and_grows_in_a_loop(v2):
    with twins(control_flow_v2=v2) as t:
        v = raw.VarHandleOp(shape=None, dtype=tf.int32, shared_name="v")
        turns = tf1.placeholder(tf.int32, [])

        def read():
            return raw.ReadVariableOp(resource=v, dtype=tf.int32)

        def body(i):
            is_set = after(i, lambda: raw.VarIsInitializedOp(resource=v))
            old = tf.cond(is_set, read, lambda: tf.constant([-1]))
            stored = raw.AssignVariableOp(resource=v, value=tf.concat([old, [i]], 0))
            return [after(stored, lambda: i + 1)]

        loop = tf.while_loop(lambda i: i < turns, body, [0], parallel_iterations=1)
        value = after(tf.group(loop), read)
        t.fails("FailedPreconditionError", value, {turns: 0})
        for count in 3, 0, 2, 4, 1:
            t.run(value, {turns: count})
