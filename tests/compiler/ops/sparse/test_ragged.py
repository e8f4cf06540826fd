"""Ragged tensors, crosses and sets, through TensorFlow's own wrappers."""

import numpy as np
import pytest
import tensorflow as tf

from helpers.oracle import ints
from helpers.texts import texts
from helpers.twins import tf1, twins

PROGRAMS = {
    "to_tensor": lambda n, s: [n.to_tensor(-1), s.to_tensor("?", shape=[None, 2]), s.to_sparse()],
    "gather": lambda n, s: [tf.gather(s, [[0, 0], [2, 1]]), s[:, 1:], s[::-1], n[:, :-1]],
    "range": lambda n, s: tf.ragged.range(n.row_lengths()),
    "reduce": lambda n, s: [tf.reduce_sum(n, 1), tf.strings.reduce_join(s, 1, separator=" ")],
    "concat": lambda n, s: [tf.concat([s, s], 1), tf.ragged.boolean_mask(s, n > 2)],
    "nested": lambda n, s: tf.strings.bytes_split(s).to_tensor(),
    "map": lambda n, s: tf.map_fn(lambda row: tf.concat([row, row], 0), s),
    "cross": lambda n, s: [tf.ragged.cross([s, n]), tf.ragged.cross_hashed([n, s], 1000)],
    "sparse_cross": lambda n, s: [
        tf.sparse.cross([s.to_sparse(), n.to_sparse()], separator="+"),
        tf.sparse.cross_hashed([s.to_sparse(), n.to_tensor()], 97),
    ],
    "count": lambda n, s: [
        tf.math.bincount(n, axis=-1, minlength=6),
        tf.math.bincount(n.to_sparse(), axis=-1, binary_output=True, minlength=6),
        tf.sparse.bincount(n, axis=-1),
    ],
    "gradient": lambda n, s: tf.gradients(
        tf.sparse.add((x := tf.cast(n, tf.float32)).to_sparse(), x[::-1].to_sparse()).values ** 2,
        x.values,
    )[0],
    "sets": lambda n, s: [
        tf.sets.union(n.to_sparse(), (n + 1).to_sparse()),
        tf.sets.difference(s.to_tensor(), s[::-1].to_sparse()),
        tf.sets.size(s.to_sparse()),
    ],
    "sparse": lambda n, s: [
        tf.sparse.concat(1, [s.to_sparse(), s[::-1].to_sparse()]),
        tf.sparse.slice(s.to_sparse(), [1, 1], [2, 2]),
        tf.sparse.split(n.to_sparse(), 2, 0),
        tf.sparse.add(n.to_sparse(), n[::-1].to_sparse()),
        tf.sparse.maximum(n.to_sparse(), n[::-1].to_sparse()),
        tf.sparse.reduce_max(n.to_sparse(), 1),
        tf.sparse.fill_empty_rows(s.to_sparse(), "none"),
    ],
}


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.slow
def test_against_tensorflow(name):
    with twins() as t:
        numbers, words, lengths = (tf1.placeholder(x, [None]) for x in ("int64", "string", "int64"))
        ragged = (tf.RaggedTensor.from_row_lengths(x, lengths) for x in (numbers, words))
        results = tf.nest.flatten(PROGRAMS[name](*ragged), expand_composites=True)
        for rows in [2, 0, 3, 1], [1, 1, 1], [0, 0, 4, 0, 2]:
            values = ints(sum(rows), low=0, high=6, dtype=np.int64)
            t.run(results, {numbers: values, words: texts(sum(rows), longest=3), lengths: rows})


@pytest.mark.parametrize("splits", [[0, 3, 2], [1, 2, 3], [0, 2, 9], [0, -1, 3]])
def test_bad_splits_are_refused(splits):
    with twins() as t:
        given = tf1.placeholder(tf.int64, [None])
        ragged = tf.RaggedTensor.from_row_splits(["a", "b", "c"], given, validate=False)
        indices = ragged.to_sparse().indices
        with pytest.raises(ValueError, match="splits"):
            t.ours.run(indices.name, {given.name: splits})


def test_our_gradient_of_a_sparse_sum():
    with twins() as t:
        x = tf1.placeholder(tf.float32, [3])
        parts = (tf.SparseTensor(at, x, [9]) for at in ([[0], [2], [5]], [[2], [3], [8]]))
        y = tf.sparse.add(*parts).values ** 2
        expected = t.theirs.run(tf.gradients(y, x), {x: [1, 2, 4]})
        found = t.ours.run(t.ours.graph.add_gradients([y.name], [x.name]), {x.name: [1, 2, 4]})
        np.testing.assert_allclose(found, expected)
