"""A frozen graph's large constants stay in the bytes of its file, and are whole to every reader."""

import gc
import random

import numpy as np
import pytest
import tensorflow as tf

import tfnative
from tfnative import errors
from tfnative.protos import schema
from tfnative.protos.files import read_model

RANDOM = np.random.default_rng(0)
TABLE = RANDOM.normal(size=(5000, 64)).astype(np.float32)
CONSTANTS = {
    "table": TABLE,
    "odd": RANDOM.integers(0, 255, 70_001, np.uint8),
    "doubles_with_a_long_name": RANDOM.normal(size=(90, 101)),
    "flags": RANDOM.random(70_000) < 0.5,
    "small": np.arange(6, dtype=np.int32),
}


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    with tf.Graph().as_default() as graph:
        made = {name: tf.constant(value, name=name) for name, value in CONSTANTS.items()}
        ids = tf.compat.v1.placeholder(tf.int32, [None], name="ids")
        tf.gather(made["table"], ids, name="rows")
    path = tmp_path_factory.mktemp("frozen") / "model.pb"
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return path


def test_large_contents_are_aligned_views_of_the_file(frozen):
    model = read_model(frozen)
    assert sorted(model.contents) == [0, 1, 2]  # TensorFlow lists the flags one by one
    for content in model.contents.values():
        assert np.shares_memory(content, model.storage)
        assert content.ctypes.data % 16 == 0


@pytest.mark.parametrize("name", CONSTANTS)
def test_values_are_whole(frozen, name):
    graph = tfnative.load(frozen)
    np.testing.assert_array_equal(graph.operation(name).get_attr("value"), CONSTANTS[name])
    with tfnative.Session(graph) as session:
        session.run(f"{name}:0")[...] = 0  # the caller's own copy
        np.testing.assert_array_equal(session.run(f"{name}:0"), CONSTANTS[name])


def test_an_export_holds_the_contents(frozen):
    exported = schema.GraphDef.FromString(tfnative.load(frozen).to_graph_def())
    assert exported.node == schema.GraphDef.FromString(frozen.read_bytes()).node


def test_a_table_is_read_in_place_also_from_the_cache(frozen, tmp_path, monkeypatch):
    monkeypatch.delenv("TFNATIVE_VERIFY", raising=False)
    monkeypatch.setenv("TFNATIVE_CACHE_DIR", str(tmp_path / "cache"))
    for _ in range(2):
        with tfnative.Session(tfnative.load(frozen)) as session:
            gc.collect()
            rows = session.run("rows:0", {"ids:0": [4999, 0, 7]})
        np.testing.assert_array_equal(rows, TABLE[[4999, 0, 7]])
    assert 0 < sum(x.stat().st_size for x in (tmp_path / "cache").iterdir()) < TABLE.nbytes / 4


def test_damaged_headers_read_as_the_parser_reads_them(frozen, tmp_path):
    data, rng, path = frozen.read_bytes(), random.Random(0), tmp_path / "damaged.pb"
    starts = [data.index(value.tobytes()[:64]) for value in CONSTANTS.values()]
    compared = 0
    for _ in range(150):
        damaged = bytearray(data)
        damaged[max(rng.choice(starts) - rng.randrange(70), 0)] = rng.randrange(256)
        path.write_bytes(damaged)
        try:
            model = read_model(path)
        except errors.OpError:
            continue
        for index, content in model.contents.items():
            model.graph_def.node[index].attr["value"].tensor.tensor_content = content.tobytes()
        assert model.graph_def == schema.GraphDef.FromString(bytes(damaged))
        compared += 1
    assert compared > 30
