"""Strings on the command line."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from helpers.twins import tf1
from tfnative import cli

MODEL = str(Path(__file__).parents[3] / "examples/text/model")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with tf.Graph().as_default() as graph:
        x = tf1.placeholder(tf.string, [None], "x")
        tf.identity(x, "same")
        kinds = {"n": tf.int64, "f": tf.float32, "s": tf.string}
        parsed = tf.io.parse_example(x, {k: tf.io.RaggedFeature(t) for k, t in kinds.items()})
        for key, each in parsed.items():
            tf.identity(each.values, key)
    Path("m.pb").write_bytes(graph.as_graph_def().SerializeToString())
    Path("raw").write_bytes(b"\xff\0")
    Path("lines").write_bytes("\ufeffa b\r\n\r\né\r\n".encode())
    Path("utf16").write_text('["é"]', encoding="utf-16")
    np.save("x.npy", np.array(["é", "b"]))


def run(capsys, value, *fetches):
    flags = [word for name in fetches for word in ("--fetch", name)]
    assert cli.main(["run", "m.pb", "--json", "--feed", f"x={value}", *flags]) == 0
    return [each["values"] for each in json.loads(capsys.readouterr().out).values()]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("good film", ["good film"]),
        ("raw", ["raw"]),
        ("[1] is a note", ["[1] is a note"]),
        ('["a", "é"]', ["a", "é"]),
        ("bytes:raw", [{"b64": "/wA="}]),
        ("lines:lines", ["a b", "", "é"]),
        ("json:utf16", ["é"]),
        ("x.npy", ["é", "b"]),
    ],
)
def test_forms(value, expected, capsys):
    assert run(capsys, value, "same") == [expected]


def test_records(capsys):
    long = '{"features": {"feature": {"n": {"int64List": {"value": ["7"]}}}}}'
    records = f'[{{"n": 1, "f": [1, 2.5], "s": "é"}}, {{"s": []}}, {long}]'
    assert run(capsys, records, "n", "f", "s") == [[1, 7], [1, 2.5], ["é"]]


@pytest.mark.parametrize("value", ['{"n": [1, "a"]}', '["a"', "bytes:absent", "lines:utf16", "[1]"])
def test_bad_values_name_the_feed(value, capsys):
    assert cli.main(["run", "m.pb", "--feed", f"x={value}", "--fetch", "same"]) == 1
    assert "the feed 'x'" in capsys.readouterr().err


def test_a_text_model(capsys):
    assert cli.main(["run", MODEL, "--feed", "text=play a song", "-o", "out.npz"]) == 0
    assert np.load("out.npz")["intent"].tolist() == [b"music"]
    assert cli.main(["check", MODEL, "--feed", 'text=["is it cold", "a taxi"]']) == 0
    assert cli.main(["profile", MODEL, "--seconds", "0.01"]) == 0
    assert "call tables.find" in capsys.readouterr().out
