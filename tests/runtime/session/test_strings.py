"""Strings as feeds, results and state; signatures; and tensors inside functions."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfnative as tn
from helpers.texts import strings, texts
from helpers.twins import imported, tf1, twins

MODEL = Path(__file__).parents[3] / "examples/text/model"


@pytest.fixture(scope="module")
def echo():
    with tf.Graph().as_default() as graph:
        tf.identity(tf1.placeholder(tf.string, None, "x") + "!", "y")
    with tn.Session(imported(graph)) as session:
        yield session.make_callable("y:0", ["x:0"])


@pytest.mark.parametrize(
    "value",
    [["é", b"\0"], np.array(["é", "\0"], object), ("é".encode(), bytearray(1))],
    ids=["list", "objects", "tuple"],
)
def test_forms_of_a_feed(echo, value):
    found = echo(value)
    assert found.dtype == object and found.tolist() == ["é!".encode(), b"\0!"]


def test_scalars_and_numpy_strings(echo):
    assert echo("a") == echo(b"a") == echo(np.str_("a")) == b"a!" and type(echo("")) is bytes
    assert echo(np.array([["é"], ["bc"]]).T).tolist() == [["é!".encode(), b"bc!"]]
    assert echo(np.array([b"x"])).tolist() == [b"x!"] and echo([]).shape == (0,)
    assert pickle.loads(pickle.dumps(echo))("a") == b"a!"


@pytest.mark.parametrize(
    "value", [[1], np.ones(2), [["a"], []], strings("a", None), "\ud800", None]
)
def test_what_is_no_string_is_refused(echo, value):
    with pytest.raises(tn.errors.InvalidArgumentError, match="'x:0' is not an array of string"):
        echo(value)


def test_bfloat16_goes_in_and_out_as_float32():
    with twins() as t:
        x = tf1.placeholder(tf.bfloat16, [None], "x")
        y, value = x * x, np.float32([1.001, 3.14159, -7e20])
        expected = t.theirs.run(y, {x: value}).astype(np.float32)
        for given in value, value.astype(tf.bfloat16.as_numpy_dtype):
            np.testing.assert_array_equal(t.ours.run(y.name, {"x": given}), expected, strict=True)


@pytest.mark.parametrize("use_resource", [True, False])
def test_variables(use_resource, tmp_path):
    with twins() as t:
        v = tf1.Variable(["a", "b"], use_resource=use_resource)
        x = tf1.placeholder(tf.string, [2])
        old = v + ""
        with tf.control_dependencies([old]):
            new = tf.identity(v.assign(v[::-1] + x))
        t.run(v.initializer)
        for seed in range(3):
            t.run([old, new], {x: texts(2, seed=seed)})
        t.ours.save(tmp_path / "c")
        saved = t.theirs.run(v).tolist()
        assert tf.train.load_variable(str(tmp_path / "c"), "Variable").tolist() == saved
        t.ours.run(new.name, {x.name: ["", ""]})
        t.ours.restore(tmp_path / "c")
        assert t.ours.run(old.name).tolist() == saved


@pytest.mark.parametrize("version", [1, 2])
def test_loops_keep_their_strings_through_collections(version):
    with twins(version == 2) as t:
        seed = tf1.placeholder(tf.string, [])

        def body(i, recent, growing, array):
            word = tf.strings.substr(seed + tf.as_string(i), 99_990, 99)
            growing = tf.concat([growing, [word + "+"]], 0)
            return i + 1, tf.stack([recent[1], word]), growing, array.write(i, word + recent[0])

        starts = 0, tf.stack(["", seed]), tf.stack([seed]), tf.TensorArray(tf.string, 200)
        shapes = [tf.TensorShape(x) for x in ([], [2], [None], None)]
        *found, array = tf1.while_loop(lambda i, *_: i < 200, body, starts, tuple(shapes))
        t.run([*found, array.stack()], {seed: "s" * 100_000})


PEAKS = """
import resource, sys, numpy as np, tfnative as tn
session = tn.Session(tn.load(sys.argv[1]))
call, text = session.make_callable(["y:0"], ["x:0", "n:0"]), np.array(b"x" * 1000, object)
def peak(runs, iterations):
    count = np.array(iterations, np.int32)
    for _ in range(runs):
        call(text, count)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
before = peak(10, 5000)
print(peak(1_000_000, 1) - before, peak(1, 1_000_000) - before)
"""


@pytest.mark.slow
def test_memory_stays_flat(tmp_path):
    with twins():
        x, n = tf1.placeholder(tf.string, [], "x"), tf1.placeholder(tf.int32, [], "n")
        step = lambda i, s: (i + 1, tf.strings.substr(s + "y", 1, 1000))  # noqa: E731
        tf.identity(tf.while_loop(lambda i, _: i < n, step, (0, x))[1], "y")
        (tmp_path / "g.pb").write_bytes(x.graph.as_graph_def().SerializeToString())
    printed = subprocess.check_output([sys.executable, "-c", PEAKS, tmp_path / "g.pb"])
    assert max(map(int, printed.split())) < 20_000  # kilobytes; a leak would be a gigabyte


def test_printing(capfd):
    with twins() as t:
        x = tf1.placeholder(tf.float32, [None], "x")
        with tf.control_dependencies([tf.print("x is", x, output_stream=sys.stdout)]):
            y = tf1.Print(x, [x, "ok"], "seen ", first_n=1, summarize=2)
        check = tf.debugging.Assert(x[0] > 0, ["low:", x, tf.as_string(x[0])])
        for _ in range(2):
            t.ours.run(y.name, {"x": [1.5, 2, 3]})
        assert capfd.readouterr() == ("x is [1.5 2 3]\n" * 2, "seen [1.5 2...][ok]\n")
        with pytest.raises(tf.errors.InvalidArgumentError) as theirs:
            t.theirs.run(check, {x: [-1, 2, 3, 4]})
        with pytest.raises(tn.errors.InvalidArgumentError) as ours:
            t.ours.run(check.name, {"x": [-1, 2, 3, 4]})
        message = "assertion failed: [low:] [-1 2 3...] [-1.000000]"
        assert message in theirs.value.message and message in ours.value.message


def test_signatures():
    sentences = [["Will it RAIN?", "play a song"], [""], ["book a taxi"] * 50]
    theirs = (loaded := tf.saved_model.load(str(MODEL))).signatures["serving_default"]
    with tn.Session(tn.load(MODEL)) as session, ThreadPoolExecutor(3) as pool:
        ours = session.signatures["serving_default"]
        for text, found in zip(sentences, pool.map(lambda x: ours(text=x), sentences), strict=True):
            expected = theirs(text=tf.constant(text))
            assert found["intent"].tolist() == expected["intent"].numpy().tolist()
            np.testing.assert_allclose(found["probability"], expected["probability"], rtol=1e-5)
        assert list(session.signatures) == list(loaded.signatures)
        with pytest.raises(tn.errors.InvalidArgumentError, match=r"keywords \['text'\].*'txt'"):
            ours(txt=[""])
        with pytest.raises(KeyError, match="serving_default"):
            session.signatures["serving"]


@pytest.fixture(scope="module")
def calling():
    """The text goes through an op that tfnative lacks, two calls deep."""

    @tf.function
    def inner(path):
        size = tf.strings.length(tf.io.read_file(path, name="read"), name="size")
        tf.debugging.Assert(tf.strings.length(path) > 0, [path])
        return size

    @tf.function
    def outer(path, k):
        doubled = tf.multiply(k, 2, name="doubled")
        chosen = tf.cond(k > 0, lambda: tf.add(k, 1, name="up"), lambda: k)
        looped = tf.while_loop(lambda i: i < 3, lambda i: [tf.add(i, 1, name="next")], [k])[0]
        return inner(path) + doubled + chosen + looped

    with twins():
        y = outer(tf1.placeholder(tf.string, [], "path"), tf1.placeholder(tf.int32, [], "k"))
        with tn.Session(imported(y.graph)) as session:
            yield session, y.name, y.op.name


def test_the_advice_to_feed_inside_a_function_works(calling):
    session, y, call = calling
    read = f"{call}/StatefulPartitionedCall/read:0"
    with pytest.raises(tn.errors.UnimplementedError, match=f"feed '{read}' instead"):
        session.run(y, {"path": "p", "k": 1})
    assert session.run(y, {read: "12345", "k": 1}) == 5 + 2 + 2 + 3
    size = f"{call}/StatefulPartitionedCall/size:0"
    assert session.run([size, f"{call}/doubled:0"], {read: "abc", "k": 4}) == [3, 8]
    assert session.run(y, {read: "", "k": 1, f"{call}/cond/then/up": 50}) == 2 + 50 + 3


def test_what_cannot_be_reached_inside_a_function(calling):
    session, y, call = calling
    read = f"{call}/StatefulPartitionedCall/read:0"
    for fetch, feeds, cause in [
        (y, {read: ""}, "placeholder 'k:0'"),
        (f"{call}/while/body/next:0", {"k": 1}, "inside a loop"),
        (f"{call}/cond/then/up:0", {"k": 1, read: ""}, "inside a branch"),
        (f"{call}/absent:0", {}, "no node named"),
    ]:
        with pytest.raises(tn.errors.InvalidArgumentError, match=cause):
            session.run(fetch, feeds)
