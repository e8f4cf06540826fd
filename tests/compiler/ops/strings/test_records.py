"""tf.Example and tf.SequenceExample, against TensorFlow."""

import pytest
import tensorflow as tf

import tfnative as tn
from helpers.texts import example, sequence_example, strings
from helpers.twins import tf1, twins

io = tf.io
FEATURES = {
    "id": io.FixedLenFeature([], tf.int64),
    "pair": io.FixedLenFeature([2], tf.float32, [0.5, 1.5]),
    "name": io.FixedLenFeature([], tf.string, "none"),
    "words": io.VarLenFeature(tf.string),
    "counts": io.RaggedFeature(tf.int64),
    "padded": io.FixedLenSequenceFeature([2], tf.float32, True, 9.0),
}
GOOD = [
    example(id=[-(2**63)], pair=[1.0, 2.0], name=[b"\0"], words=[b"a", b""], counts=[1, 2, 3]),
    example(id=[3], padded=[1.0, 2.0, 3.0, 4.0], other=[b"x"], words=[]),
    example(id=[1], counts=[7]) + example(counts=[8, 9], padded=[5.0, 6.0]),
]
BAD = [
    example(pair=[1.0, 2.0]),
    example(id=[1, 2]),
    example(id=[1.0]),
    example(id=[1], words=[3]),
    example(id=[1], padded=[1.0]),
    GOOD[1][:-3],
    b"\x0f",
]


def flat(structure):
    return tf.nest.flatten(structure, expand_composites=True)


def test_batches_of_examples():
    with twins() as t:
        x = tf1.placeholder(tf.string, [None])
        parsed = flat(io.parse_example(x, FEATURES))
        for records in GOOD, GOOD[1:2], []:
            t.run(parsed, {x: strings(*records)})
        for record in BAD:
            t.fails("InvalidArgumentError", parsed[0], {x: strings(GOOD[0], record)})
        t.run(parsed, {x: strings(*GOOD)})


def test_one_example():
    with twins() as t:
        x = tf1.placeholder(tf.string, [])
        parsed = flat(io.parse_single_example(x, FEATURES))
        for record in GOOD:
            t.run(parsed, {x: record})


def test_the_error_names_the_feature():
    with twins() as t:
        x = tf1.placeholder(tf.string, [None], "x")
        y = io.parse_example(x, FEATURES)["id"]
        with pytest.raises(tn.errors.InvalidArgumentError, match=r"ParseExample.*'id'"):
            t.ours.run(y.name, {"x": BAD[:1]})


@pytest.mark.parametrize("is_batch", [True, False])
def test_sequence_examples(is_batch):
    records = [
        sequence_example(
            {"id": [1]}, steps=[[1.0, 2.0], [3.0, 4.0]], tags=[[b"a"], [], [b"b", b"c"]]
        ),
        sequence_example({"id": [2]}, steps=[[5.0, 6.0]], counts=[[1, 2], [3]]),
        sequence_example({"id": [3]}),
    ]
    lists = {
        "steps": io.FixedLenSequenceFeature([2], tf.float32, allow_missing=True),
        "tags": io.VarLenFeature(tf.string),
        "counts": io.RaggedFeature(tf.int64),
    }
    parse = io.parse_sequence_example if is_batch else io.parse_single_sequence_example
    with twins() as t:
        x = tf1.placeholder(tf.string, [None] * is_batch)
        parsed = flat(parse(x, {"id": FEATURES["id"]}, lists))
        for value in [strings(*records)] if is_batch else records:
            t.run(parsed, {x: value})
        short = sequence_example({"id": [1]}, steps=[[1.0]])
        t.fails("InvalidArgumentError", parsed[0], {x: [short] if is_batch else short})
