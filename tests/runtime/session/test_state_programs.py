"""Random programs of reads, writes, loops and branches: no update in place spoils a snapshot."""

import random

import numpy as np
import pytest
import tensorflow as tf

from helpers.oracle import floats
from helpers.twins import tf1, twins

SIZE = 20


class Program:
    """Inside `tf.function`, TensorFlow orders the ops on each variable as they were written."""

    def __init__(self, seed, variables, count):
        self.random, self.variables, self.count = random.Random(seed), variables, count

    def value(self, pool):
        choose = self.random.choice
        x, y = (choose([choose(pool), choose(self.variables)]) for _ in range(2))
        forms = [
            lambda: tf.identity(x),
            lambda: tf.sin(x) + 0.5 * tf.cos(y),
            lambda: tf.transpose(x),
            lambda: x[::-1],
            lambda: tf.tanh(tf.matmul(x, y) / SIZE),
            lambda: (x - tf.reduce_mean(y, choose([0, 1]), keepdims=True)) / 2,
            lambda: tf.concat([x[3:], y[:3]], 0),
            lambda: tf.gather(x, self.rows(SIZE)),
        ]
        return choose(forms)()

    def rows(self, count):
        return (tf.constant(self.random.choices(range(SIZE), k=count)) + self.count) % SIZE

    def write(self, pool):
        (v, slot), x = self.random.sample(self.variables, 2), self.random.choice(pool)
        momentum = {"var": v.handle, "accum": slot.handle, "lr": 0.1, "momentum": 0.5}
        forms = [
            lambda: v.assign(x),
            lambda: v.assign(self.value(pool)),
            lambda: v.assign_sub(self.value(pool) / 4),
            lambda: v.scatter_add(tf.IndexedSlices(x[:4] / 4, self.rows(4))),
            lambda: v.scatter_update(tf.IndexedSlices(v[:3], [1, 2, 3])),
            lambda: v[1:].assign(self.value(pool)[:-1]),
            lambda: v[:, self.count].assign(v[2]),
            lambda: tf.raw_ops.ResourceApplyMomentum(**momentum, grad=self.value(pool)),
            lambda: tf.raw_ops.ResourceSparseApplyMomentum(
                **momentum, grad=x[:5], indices=self.rows(5)
            ),
        ]
        self.random.choice(forms)()

    def block(self, pool, length, depth=0):
        """Two of the values at hand after `length` statements."""
        pool = list(pool)

        def inner(*carried):
            return self.block([*pool, *carried], 3, depth + 1)

        for _ in range(length):
            kind = self.random.randrange(10 if depth < 2 else 8)
            if kind < 4:
                pool.append(self.value(pool))
            elif kind < 8:
                self.write(pool)
            elif kind == 8:
                pool += tf.cond(self.count > self.random.randrange(3), inner, inner)
            else:
                starts = [0, *self.random.choices(pool, k=2)]
                pool += tf.while_loop(
                    lambda i, *_: i < self.count, lambda i, *xs: [i + 1, *inner(*xs)], starts
                )[1:]
        return [self.random.choice(pool), pool[-1]]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_random_program(seed):
    with twins() as t:
        variables = [tf1.Variable(floats(SIZE, SIZE, seed=k)) for k in range(3)]
        x, count = tf1.placeholder(tf.float32, [SIZE, SIZE]), tf1.placeholder(tf.int32, [])
        program = tf.function(
            lambda x, count: Program(seed, variables, count).block([x], 8), autograph=False
        )
        results, values = program(x, count), [v.read_value() for v in variables]
        t.run(tf1.global_variables_initializer())
        for turns in 2, 0, 1:
            t.run(results, {x: floats(SIZE, SIZE, seed=turns + 5), count: np.int32(turns)})
            t.run(values)
