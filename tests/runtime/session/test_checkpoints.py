"""Initialising, saving and restoring, with TensorFlow at the other end."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfnative as tn
from helpers.oracle import floats, ints
from helpers.twins import assert_same, imported, tf1

FEEDS = {"ids:0": ints(8, low=0, high=10), "y:0": floats(8, 2)}


def training_graph(resource, partitioned=False, **saver):
    with tf.Graph().as_default() as graph:
        tf1.set_random_seed(1)
        ids, y = tf1.placeholder(tf.int32, [None], "ids"), tf1.placeholder(tf.float32, None, "y")
        parts = tf1.fixed_size_partitioner(3) if partitioned else None
        table = tf1.get_variable("table", [10, 4], use_resource=resource, partitioner=parts)
        w = tf1.Variable(floats(4, 2), name="w", use_resource=resource)
        error = tf.tanh(tf.gather(tf.convert_to_tensor(table), ids)) @ w - y
        loss = tf.reduce_mean(error * error, name="loss")
        step = tf1.train.get_or_create_global_step()
        tf.group(tf1.train.MomentumOptimizer(0.1, 0.9).minimize(loss, step), name="train")
        tf1.global_variables_initializer()
        graph.saver = tf1.train.Saver(**saver)
    return graph


def as_meta(graph, folder):
    with graph.as_default():
        saver = getattr(graph, "saver", None)
        tf1.train.export_meta_graph(str(folder / "model.meta"), saver_def=saver and saver.saver_def)
    return tn.load(folder / "model.meta")


def losses(session, count=3):
    found = []
    for _ in range(count):
        found.append(session.run("loss:0", FEEDS))
        session.run("train", FEEDS)
    return found


def variables(resource=False, **values):
    with tf.Graph().as_default() as graph:
        for name, value in values.items():
            tf1.Variable(value, name=name, use_resource=resource)
    return graph


def saved_by_tensorflow(graph, prefix):
    with graph.as_default(), tf1.Session() as session:
        session.run(tf1.global_variables_initializer())
        return tf1.train.Saver().save(session, str(prefix))


@pytest.mark.parametrize(
    ("resource", "partitioned", "meta"),
    [(False, False, False), (True, False, False), (False, True, True), (True, True, True)],
)
@pytest.mark.slow
def test_each_resumes_the_others_training(tmp_path, resource, partitioned, meta):
    graph = training_graph(resource, partitioned, sharded=partitioned)
    our_graph = as_meta(graph, tmp_path) if meta else imported(graph)
    with tf1.Session(graph=graph) as theirs, tn.Session(our_graph) as ours:
        ours.run_init()
        losses(ours)
        ours.save(tmp_path / "new" / "folder" / "ours")
        graph.saver.restore(theirs, str(tmp_path / "new" / "folder" / "ours"))
        assert_same(losses(ours), losses(theirs))
        losses(theirs)
        ours.restore(graph.saver.save(theirs, str(tmp_path / "theirs")))
        assert_same(losses(ours), losses(theirs))


def test_the_savers_keys_are_used_and_what_it_omits_is_saved_but_not_required(tmp_path):
    with variables(a=1.0, b=2.0, c=3.0).as_default() as graph, tf1.Session() as theirs:
        a, b, _ = tf1.global_variables()
        graph.saver = tf1.train.Saver({"renamed": a})
        theirs.run(tf1.assign(a, 5.0))
        theirs_prefix = graph.saver.save(theirs, str(tmp_path / "theirs"))
    with tn.Session(as_meta(graph, tmp_path)) as ours:
        ours.restore(theirs_prefix)
        ours.run(b.initializer.name)
        ours.save(tmp_path / "ours")
    saved = tf.train.load_checkpoint(str(tmp_path / "ours"))
    assert {key: saved.get_tensor(key) for key in saved.get_variable_to_shape_map()} == {
        "renamed": 5,
        "b": 2,
    }
    with tn.Session(as_meta(graph, tmp_path)) as ours:
        ours.restore(tmp_path / "ours")
        assert ours.run([a.name, b.name]) == [5, 2]


def test_every_dtype_passes_through(tmp_path):
    with tf.Graph().as_default() as graph:
        for dtype in tf.bool, tf.int8, tf.uint64, tf.half, tf.bfloat16, tf.double, tf.complex64:
            tf1.Variable(floats(2, 3, low=0).astype(dtype.as_numpy_dtype), name=dtype.name)
        tf1.Variable([b"one", b""], name="text")
        tf1.Variable(floats(0, 3), name="empty")
    prefix = saved_by_tensorflow(graph, tmp_path / "theirs")
    for begin in (lambda session: session.restore(prefix)), tn.Session.run_init:
        with tn.Session(imported(graph)) as ours:
            begin(ours)
            ours.save(tmp_path / "ours")
        found, expected = map(tf.train.load_checkpoint, (str(tmp_path / "ours"), prefix))
        assert found.get_variable_to_dtype_map() == expected.get_variable_to_dtype_map()
        for key in expected.get_variable_to_dtype_map():
            np.testing.assert_array_equal(found.get_tensor(key), expected.get_tensor(key))
    reader = tn.CheckpointReader(prefix)
    assert all(reader.dtype(name) == reader.read(name).dtype for name in reader.names())


@pytest.mark.parametrize("resource", [False, True])
def test_a_bad_checkpoint_changes_no_variable(tmp_path, resource):
    def saved(name, **values):
        return saved_by_tensorflow(variables(a=floats(3, seed=1), **values), tmp_path / name)

    damaged = saved("damaged", z=floats(2))
    data = Path(f"{damaged}.data-00000-of-00001")
    data.write_bytes(data.read_bytes()[:-1] + b"\x55")
    bad = [
        (damaged, tn.errors.DataLossError, "'z'"),
        (saved("short"), tn.errors.NotFoundError, "'z'"),
        (saved("dtype", z=ints(2)), tn.errors.InvalidArgumentError, "'z' is float32.*int32"),
        (saved("shape", z=floats(1, 2)), tn.errors.InvalidArgumentError, r"\[2\].*\[1, 2\]"),
        (tmp_path / "absent", tn.errors.NotFoundError, "absent"),
    ]
    with tn.Session(imported(variables(resource, a=floats(3), z=floats(2)))) as session:
        session.run_init()
        for prefix, error, text in bad:
            with pytest.raises(error, match=text):
                session.restore(prefix)
            assert_same(session.run(["a:0", "z:0"]), [floats(3), floats(2)])


def test_saving_an_unset_variable_keeps_the_earlier_checkpoint(tmp_path):
    graph = variables(a=1.0, b=2.0)
    prefix = saved_by_tensorflow(graph, tmp_path / "model")
    with tn.Session(imported(graph)) as session:
        session.run("a/Assign")
        with pytest.raises(tn.errors.FailedPreconditionError, match="'b' has no value"):
            session.save(prefix)
        session.restore(prefix)
        assert session.run("b:0") == 2


def test_variables_imported_later_are_covered_under_their_prefix(tmp_path):
    graph = imported(variables(a=1.0))
    with tn.Session(graph) as session:
        graph.import_graph_def(variables(a=2.0).as_graph_def(), "net")
        session.run_init()
        session.save(tmp_path / "model")
    saved = tf.train.load_checkpoint(str(tmp_path / "model"))
    assert [saved.get_tensor("a"), saved.get_tensor("net/a")] == [1, 2]


@pytest.mark.parametrize("way", ["collections", "init", "assigns"])
def test_run_init_finds_the_initialisers_and_runs_them_each_time(tmp_path, way):
    with tf.Graph().as_default() as graph:
        a = tf1.Variable(floats(3), name="a", use_resource=False)
        tf1.Variable(a.initialized_value() * 2, name="b", use_resource=True)
        tf1.Variable(tf.zeros([40, 50]), name="c", collections=["local_variables"])
        tf1.assign_add(a, tf.ones(3), name="bump")
        if way == "init":
            table = tf1.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["k"], [1]), 0)
            everything = tf1.global_variables() + tf1.local_variables()
            tf.group(tf1.variables_initializer(everything, "v"), table.initializer, name="init")
    with tn.Session(as_meta(graph, tmp_path) if way == "collections" else imported(graph)) as ours:
        for _ in range(2):
            ours.run_init()
            expected = [floats(3), floats(3) * 2, np.zeros((40, 50), np.float32)]
            assert_same(ours.run(["a:0", "b:0", "c:0"]), expected)
            ours.run("bump")


def test_a_closed_session_refuses(tmp_path):
    session = tn.Session(imported(variables(a=1.0)))
    session.close()
    for call in (
        session.run_init,
        lambda: session.save(tmp_path / "m"),
        lambda: session.restore("m"),
    ):
        with pytest.raises(tn.errors.FailedPreconditionError, match="closed"):
            call()
