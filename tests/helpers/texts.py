"""Strings and records that depend on their arguments alone."""

import random

import numpy as np
import tensorflow as tf

PIECES = [*"aAbz09 ,,.-_\t\n\0", "  ", "the", "é", "ß", "Σ", "İ", "ǅ", "語", "🙂"]
BROKEN = [b"\x80", b"\xc3", b"\xe2\x82", b"\xff", b"\xed\xa0\x80", b"\xc0\xaf"]


def strings(*items):
    return np.array([x.encode() if isinstance(x, str) else x for x in items], object)


def one(item):
    return strings(item).reshape(())


def texts(*shape, seed=0, valid=False, longest=12):
    draw, pieces = random.Random(repr((shape, seed))), [x.encode() for x in PIECES]
    pieces += [] if valid else BROKEN
    count = int(np.prod(shape))
    made = (b"".join(draw.choices(pieces, k=draw.randrange(longest))) for _ in range(count))
    return strings(*made).reshape(shape)


def feature(values):
    kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}
    return tf.train.Feature(**{kind[type(x)]: {"value": values} for x in values[:1]})


def example(**features):
    listed = {key: feature(values) for key, values in features.items()}
    return tf.train.Example(features={"feature": listed}).SerializeToString(deterministic=True)


def sequence_example(context, **lists):
    return tf.train.SequenceExample(
        context={"feature": {key: feature(values) for key, values in context.items()}},
        feature_lists={
            "feature_list": {key: {"feature": map(feature, rows)} for key, rows in lists.items()}
        },
    ).SerializeToString(deterministic=True)
