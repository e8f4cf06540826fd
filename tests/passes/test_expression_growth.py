"""Chains along which an index or a size would double with each step, or overflow."""

import numpy as np
import pytest
import tensorflow as tf

from helpers.graphs import compare


def shuffles(x):
    for turn in range(30):
        x = tf.reshape(tf.transpose(x), [6, 10] if turn % 2 else [4, 15])
    return x


def tiles(x):
    for _ in range(14):
        x = tf.tile(x, [1, 2])[:, 1:6]
    return x


def riffles(x):
    for _ in range(16):
        x = tf.concat([x[::2], x[1::2]], 0)
    return x


def arithmetic_on_a_size(x):
    n = grown = tf.shape(x)[0]
    for _ in range(25):
        grown = grown // 2 + grown // 3 + 5
    hashed, wide = n * 1103515245, tf.cast(n, tf.int64) * 2**32
    return [grown, hashed // 3, hashed > 0, tf.cast(hashed, tf.int64), tf.cast(wide, tf.int32) > 0]


@pytest.mark.parametrize("build", [shuffles, tiles, riffles, arithmetic_on_a_size])
@pytest.mark.slow
def test_chain(build):
    compare(build, [np.arange(60, dtype=np.float32).reshape(12, 5)])
