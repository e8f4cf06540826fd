"""The commands must not reassure where they have shown nothing."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from helpers.oracle import floats
from helpers.twins import tf1
from tfnative import cli


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        assert cli.main(words) == status
        return "".join(capsys.readouterr())

    with tf.Graph().as_default() as graph:
        ids, mask = (tf1.placeholder(tf.int32, [None, None], name) for name in ("ids", "mask"))
        tf.multiply(tf.gather(floats(7), ids), tf.cast(mask, tf.float32), "y")
        tf.strings.length(tf1.placeholder(tf.string, [None], "words"), name="lengths")
    Path("m.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return run


def test_check_exercises_the_model_or_says_so(command):
    assert "shows little" not in command("check", "m.pb")
    blank = command("check", "m.pb", "--feed", "ids=[[1,2]]", "--feed", "mask=[[0,0]]")
    assert "The comparison of y shows little, as every element is" in blank


def test_one_file_supplies_all_feeds(command):
    np.savez("in.npz", ids=[[1]], mask=[[2]], words=["abc"])
    assert "[3]" in command("run", "m.pb", "--feed", "in.npz")
    assert "fed twice" in command(
        "run", "m.pb", "--feed", "in.npz", "--feed", "ids=[[1]]", status=1
    )
    assert "cannot read no.npz" in command("run", "m.pb", "--feed", "no.npz", status=1)


def test_a_model_without_a_signature_says_so(command):
    model = tf.Module()
    model.w, model.twice = tf.Variable(1.0), tf.function(lambda x: x * 2, autograph=False)
    model.twice(tf.ones(1))
    tf.saved_model.save(model, "bare")
    for text in command("run", "bare", status=1), command("inspect", "bare"):
        assert "has no signature" in text and "functions: twice" in text and "To run" not in text


def test_the_empty_set_of_tags(command):
    with tf.Graph().as_default(), tf1.Session() as session:
        x, builder = tf1.placeholder(tf.float32, [], "x"), tf1.saved_model.Builder("module")
        signatures = {"default": tf1.saved_model.predict_signature_def({"x": x}, {"y": x + 1})}
        builder.add_meta_graph_and_variables(session, [], signatures)
        builder.add_meta_graph(["train"], signatures)
        builder.save()
    assert "3." in command("run", "module", "--tags", "", "--feed", "x=2")
    assert "--tags ''" in command("inspect", "module", "--tags", "")


def test_inspect_knows_a_result_that_will_be_refused(command):
    with tf.Graph().as_default(), tf1.Session() as session:
        x = tf1.placeholder(tf.float32, [2], "x")
        items = tf.raw_ops.TensorListFromTensor(tensor=x, element_shape=-1)
        tf1.saved_model.simple_save(session, "lists", {"x": x}, {"items": items})
    text = command("inspect", "lists")
    assert "items is of the dtype variant" in text and "To run" not in text
