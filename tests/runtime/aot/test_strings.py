"""Strings in libraries: from C, from Python, and as bytes that end at an unreadable page."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfnative as tn
from helpers.c_programs import output_of, tool
from helpers.texts import example, sequence_example, texts
from helpers.twins import imported, tf1, twins

EXAMPLE = Path(__file__).parents[3] / "examples/text"


def test_the_example_agrees_in_c_and_in_python(tmp_path):
    library = tn.compile(tn.load(EXAMPLE / "model"), output=tmp_path / "intents")[0]
    flags = "-std=c99", "-Wall", "-Werror", f"-I{tmp_path}", f"-Wl,-rpath,{tmp_path}"
    output_of(tool("gcc"), *flags, EXAMPLE / "classify.c", library, "-o", tmp_path / "classify")
    sentences = "Will it rain in Oslo?", "Find me a train"
    printed = subprocess.check_output([tmp_path / "classify", *sentences], text=True)
    assert [line.split()[0] for line in printed.splitlines()] == ["weather", "travel"]
    script = [sys.executable, EXAMPLE / "classify.py", *sentences]
    assert printed == subprocess.check_output(script, text=True)


def test_string_variables_are_state(tmp_path):
    with twins() as t:
        v, x = tf.Variable(["a", "b"], name="v"), tf1.placeholder(tf.string, [], "x")
        y = tf.identity(v.assign(v + x))
        t.ours.run_init()
        model = tn.load_compiled(tn.compile(t.ours, "x", y.name, tmp_path / "m")[0])
    assert model("\0")[0].tolist() == [b"a\0", b"b\0"]
    model.set_variable("v", ["é", ""])
    assert pickle.loads(pickle.dumps(model))("!")[0].tolist() == ["é!".encode(), b"!"]
    with pytest.raises(tn.errors.InvalidArgumentError, match="array of strings"):
        model(3)


def test_a_decoder_is_refused_with_the_tensor_to_feed(tmp_path):
    @tf.function
    def model(files):
        return tf.reduce_max(tf.map_fn(tf.io.decode_png, files, fn_output_signature=tf.uint8))

    with twins():
        y = model(tf1.placeholder(tf.string, [None], "x"))
    graph, stack = imported(y.graph), f"{y.op.name}/map/TensorArrayV2Stack/TensorListStack:0"
    with pytest.raises(tn.errors.UnimplementedError, match=f"DecodePng.* feed '{stack}'"):
        tn.compile(graph, None, y.name, tmp_path / "m")
    library = tn.compile(graph, {stack: (None, 2, 2, 1)}, y.name, tmp_path / "m")[0]
    assert tn.load_compiled(library)(np.full((3, 2, 2, 1), 7, np.uint8)) == [7]


def parsers(x):
    """By name, what it gives and good inputs for it."""
    io, text, scalar = tf.io, tf.strings, x[0]
    features = {"a": io.VarLenFeature(tf.int64), "b": io.RaggedFeature(tf.string)}
    features["c"] = io.FixedLenSequenceFeature([2], tf.float32, True)
    values = {"a": [1, -1, 2**40], "b": [b"x", b"yz"], "c": [1.0, 2.0]}
    lists = sequence_example(values, **{key: [row, row] for key, row in values.items()})
    tensors = [tf.make_tensor_proto(x, shape=[2]).SerializeToString() for x in ([1, 2], 5)]
    wav = b"RIFF(\0\0\0WAVEfmt \x10\0\0\0\1\0\1\0@\x1f\0\0\x80>\0\0\2\0\x10\0data\4\0\0\0abcd"
    words = list(texts(20))
    return {
        "example": (io.parse_example(x, features), [example(**values)]),
        "sequence": (io.parse_sequence_example(x, {"a": features["a"]}, features), [lists]),
        "tensor": (tf.reshape(io.parse_tensor(scalar, tf.int32), [2]), tensors),
        "csv": (io.decode_csv(x, [[0], [0.0], [""]]), [b'12,-3.5e2,"a""b"']),
        "wav": (tf.audio.decode_wav(scalar), [wav]),
        "base64": (io.decode_base64(x), [b"YWJjZA==", b"YWJj"]),
        "number": (text.to_number(x), [b"-12.5e-3", b"infinity", b"0x1p3"]),
        "unicode": ([text.unicode_decode(x, name) for name in ("UTF-8", "UTF-16-BE")], words),
        "regex": (text.regex_replace(x, r"(?i)\b(\pL+),?|.$", r"\1"), words),
        "text": (
            [
                text.lower(x, "utf-8"),
                text.split(x, ",,"),
                text.split(text.strip(x)),
                text.substr(x, 0, 5, unit="UTF8_CHAR"),
                text.to_hash_bucket_fast(x, 9),
                text.to_hash_bucket(x, 9),
                text.to_hash_bucket_strong(x, 9, [1, 2]),
            ],
            [*words, b"x" * 150],
        ),
    }


@pytest.mark.slow
def test_mutated_inputs_against_guard_pages(tmp_path):
    with tf.Graph().as_default() as graph:
        made = parsers(tf1.placeholder(tf.string, [1], "x"))
    entries = {
        name: {"fetches": [y.name for y in tf.nest.flatten(ys, expand_composites=True)]}
        for name, (ys, _) in made.items()
    }
    library = tn.compile(imported(graph), output=tmp_path / "m", entries=entries)[0]
    seeds = pickle.dumps([inputs for _, inputs in made.values()])
    command = [sys.executable, Path(__file__).parent / "programs/guarded.py", library, "10000"]
    counts = subprocess.run(command, input=seeds, stdout=subprocess.PIPE, timeout=300, check=True)
    accepted = list(map(int, counts.stdout.split()))
    assert len(accepted) == 10 and min(accepted) > 0 and max(accepted[:7]) < 10000
