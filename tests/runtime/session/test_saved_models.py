"""SavedModels run with their variables, and each session starts from the saved state."""

import shutil

import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tfnative as tn
from helpers.oracle import floats
from helpers.twins import assert_same, tf1

X = floats(5, 4)


def call(session, signature="serving_default", **inputs):
    found = session.graph.signatures[signature]
    return session.run(found.outputs, {found.inputs[key]: x for key, x in inputs.items()})


class Model(tf.Module):
    """It has a counter, and a table, an asset and a string that no run of ours can use."""

    def __init__(self, words):
        self.w, self.calls = tf.Variable(floats(4, 3)), tf.Variable(0)
        self.note, self.asset = tf.Variable("hello"), tf.saved_model.Asset(str(words))
        source = tf.lookup.TextFileInitializer(self.asset, tf.string, -2, tf.int64, -1)
        self.table = tf.lookup.StaticHashTable(source, -1)

    @tf.function(input_signature=[tf.TensorSpec([None, 4])])
    def serve(self, x):
        return {"y": x @ self.w, "calls": self.calls.assign_add(1)}

    @tf.function(input_signature=[tf.TensorSpec([])])
    def scale(self, factor):
        return {"w": self.w.assign(self.w * factor)}

    @tf.function(input_signature=[])
    def look_up(self):
        return {"id": self.table.lookup(tf.constant("b"))}


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    folder = tmp_path_factory.mktemp("module")
    (folder / "words.txt").write_text("a\nb\n")
    model = Model(folder / "words.txt")
    signatures = {"serving_default": model.serve, "scale": model.scale, "look_up": model.look_up}
    tf.saved_model.save(model, str(folder / "model"), signatures)
    return folder / "model"


def test_a_signature_key_in_place_of_a_name_is_explained(module):
    with tn.Session(tn.load(module)) as session, pytest.raises(ValueError) as error:
        session.run("y", {"x": X})
    assert "graph.signatures['serving_default'].inputs['x']" in error.value.message


def test_each_session_starts_from_the_saved_state(module):
    graph = tn.load(module)
    with tn.Session(graph) as first:
        assert_same(call(first, x=X), {"y": X @ floats(4, 3), "calls": np.int32(1)})
        call(first, "scale", factor=2)
        assert_same(call(first, x=X), {"y": X @ floats(4, 3) * 2, "calls": np.int32(2)})
        with tn.Session(graph) as second:
            assert_same(call(second, x=X), {"y": X @ floats(4, 3), "calls": np.int32(1)})
        first.run_init()
        assert_same(call(first, x=X), {"y": X @ floats(4, 3), "calls": np.int32(1)})
        assert call(first, "look_up") == {"id": 1}


def test_tensorflow_loads_the_model_with_variables_that_we_saved(module, tmp_path):
    copy = shutil.copytree(module, tmp_path / "model")
    with tn.Session(tn.load(copy)) as session:
        call(session, "scale", factor=3)
        session.save(copy / "variables" / "variables")
    theirs = tf.saved_model.load(str(copy))
    assert_same(theirs.w.numpy(), floats(4, 3) * 3)
    assert theirs.note.numpy() == b"hello"


def test_a_loaded_graph_outlives_its_folder(module, tmp_path):
    graph = tn.load(shutil.copytree(module, tmp_path / "model"))
    shutil.rmtree(tmp_path / "model")
    with tn.Session(graph) as session:
        assert_same(call(session, x=X)["y"], X @ floats(4, 3))


def test_missing_variables_stop_the_session_and_leave_the_graph_free(module, tmp_path):
    copy = shutil.copytree(module, tmp_path / "model", ignore=shutil.ignore_patterns("variables"))
    with tn.load(copy) as graph, pytest.raises(tn.errors.NotFoundError, match=r"variables\.index"):
        tn.Session(graph)


@pytest.mark.parametrize("resource", [False, True])
def test_tf1_restores_and_then_runs_the_init_op(tmp_path, resource):
    with tf.Graph().as_default(), tf1.Session() as theirs:
        x, w = tf1.placeholder(tf.float32, [None, 4]), tf1.Variable(X.T, use_resource=resource)
        twice = tf1.Variable(X.T * 0, collections=["local_variables"], use_resource=resource)
        table = tf1.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["k"], [1]), 0)
        main_op = tf.group(tf1.assign(twice, w * 2), table.initializer)
        theirs.run(tf1.assign(w, X.T + 1))
        builder = tf1.saved_model.Builder(str(tmp_path / "model"))
        signature = tf1.saved_model.predict_signature_def({"x": x}, {"y": x @ (w + twice)})
        builder.add_meta_graph_and_variables(
            theirs, ["serve"], {"serving_default": signature}, main_op=main_op
        )
        builder.save()
    with tn.Session(tn.load(tmp_path / "model")) as session:
        assert_same(call(session, x=X)["y"], X @ (X.T + 1) * 3)


@pytest.mark.parametrize("keras", [tf.keras, tf_keras], ids=["keras", "tf_keras"])
def test_keras(tmp_path, keras):
    keras.utils.set_random_seed(0)
    y = x = keras.Input([4], name="x")
    layers = keras.layers
    for layer in layers.Dense(8, "relu"), layers.BatchNormalization(), layers.Dropout(0.5):
        y = layer(y)
    model = keras.Model(x, layers.Dense(2)(y))
    model.set_weights([floats(*w.shape, low=0.1, seed=i) for i, w in enumerate(model.weights)])
    model.export(str(tmp_path / "model"))
    with tn.Session(tn.load(tmp_path / "model")) as session:
        [found] = call(session, x=X).values()
    assert_same(found, model(X).numpy())
