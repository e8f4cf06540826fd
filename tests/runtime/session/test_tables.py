"""Lookup tables, their checkpoints and their assets, against TensorFlow."""

import random
import shutil

import numpy as np
import pytest
import tensorflow as tf

import tfnative as tn
from helpers.texts import strings
from helpers.twins import tf1, twins
from tfnative.protos.schema import SavedModel

lookup = tf.lookup.experimental
MUTABLE = {
    "words": lambda: lookup.MutableHashTable(tf.string, tf.int64, -1),
    "names": lambda: lookup.MutableHashTable(tf.int64, tf.string, "none"),
    "rows": lambda: lookup.MutableHashTable(tf.int64, tf.float32, [0.5, 1.5]),
    "dense": lambda: lookup.DenseHashTable(tf.string, tf.int64, -1, "", "$", 4),
    "dense_rows": lambda: lookup.DenseHashTable(tf.int64, tf.float32, [0.0, 1.0], -1, -2, 8),
}


def of_dtype(numbers, dtype):
    if dtype == tf.string:
        return tf.strings.reduce_join(tf.as_string(numbers)[:, None] + ["", "abcdefghij"], 1)
    return tf.stack([numbers, -numbers], 1) / 2 if dtype == tf.float32 else numbers


@pytest.mark.parametrize("kind", MUTABLE)
@pytest.mark.slow
def test_random_changes_and_checkpoints(kind, tmp_path):
    draw = random.Random(0)
    with twins() as t:
        table, (x, y) = MUTABLE[kind](), (tf1.placeholder(tf.int64, [None]) for _ in "xy")
        keys = of_dtype(x, table.key_dtype)
        insert = table.insert(keys, tf.cast(of_dtype(y, table.value_dtype), table.value_dtype))
        remove, seen, saver = (
            table.remove(keys),
            [table.lookup(keys), table.size()],
            tf1.train.Saver(),
        )
        everything = {x: np.arange(60)}
        for step in range(60):
            chosen = draw.choices(range(60), k=draw.randrange(9))
            t.run(remove if step % 3 == 2 else insert, {x: chosen, y: np.int64(chosen) * step})
            t.run(seen, everything)
        t.ours.save(tmp_path / "ours")
        saver.save(t.theirs, str(tmp_path / "theirs"))
        expected = t.run(seen, everything)
        t.run(remove, everything)
        t.ours.restore(tmp_path / "theirs")
        saver.restore(t.theirs, str(tmp_path / "ours"))
        np.testing.assert_equal(t.run(seen, everything), expected)


def test_a_static_table_needs_its_initialiser():
    with twins() as t:
        filler = tf.lookup.KeyValueTensorInitializer(["a", "", "b"], np.int64([1, 2, 3]))
        y = tf.lookup.StaticVocabularyTable(filler, 5).lookup(tf.constant(["b", "x", ""]))
        t.fails("FailedPreconditionError", y)
        t.ours.run_init()
        t.theirs.run(tf1.tables_initializer())
        t.run(y)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    (folder / "words.txt").write_text("zero\nein Wort\nzwö\n", encoding="utf-8")
    model = tf.Module()
    filler = tf.lookup.TextFileInitializer(str(folder / "words.txt"), tf.string, -2, tf.int64, -1)
    model.words = tf.lookup.StaticHashTable(filler, -1)
    model.counts = lookup.MutableHashTable(tf.string, tf.int64, 0)
    model.counts.insert(["zero"], [40])

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "x")])
    def serve(x):
        model.counts.insert(x, model.counts.lookup(x) + 1)
        return {"id": model.words.lookup(x), "count": model.counts.lookup(x)}

    tf.saved_model.save(model, str(folder / "model"), serve)
    (folder / "words.txt").unlink()
    return folder / "model"


def answers(folder):
    with tn.Session(tn.load(folder)) as session:
        found = session.signatures["serving_default"](x=strings("zwö", "zero", "?"))
    return {key: value.tolist() for key, value in found.items()}


def test_a_saved_model_and_the_way_back(exported, tmp_path):
    assert answers(exported) == {"count": [1, 41, 1], "id": [2, 0, -1]}
    copy = shutil.copytree(exported, tmp_path / "copy")
    with tn.Session(tn.load(exported)) as session:
        session.signatures["serving_default"](x=["new"])
        session.save(copy / "variables/variables")
    theirs = tf.saved_model.load(str(copy))
    found = theirs.signatures["serving_default"](x=tf.constant(["new", "zero"]))
    assert found["count"].numpy().tolist() == [2, 41]


@pytest.mark.parametrize(
    "text", ["zero\r\nein Wort\r\nzwö\r\n", "\ufeffzero\nein Wort\nzwö"], ids=["crlf", "bom"]
)
def test_a_vocabulary_as_editors_save_it(exported, tmp_path, text):
    copy = shutil.copytree(exported, tmp_path / "copy")
    (copy / "assets/words.txt").write_bytes(text.encode())
    assert answers(copy) == answers(exported)
    (copy / "assets/words.txt").write_bytes(text.encode("utf-16"))
    with pytest.raises(tn.errors.InvalidArgumentError, match=r"words\.txt is in UTF-16"):
        answers(copy)
    (copy / "assets/words.txt").unlink()
    with pytest.raises(tn.errors.NotFoundError, match=r"words\.txt"):
        answers(copy)


@pytest.mark.parametrize("name", ["../../words.txt", "/etc/hostname", "a\\..\\..\\b"])
def test_assets_stay_inside_the_folder(exported, tmp_path, name):
    file = shutil.copytree(exported, tmp_path / "copy") / "saved_model.pb"
    model = SavedModel.FromString(file.read_bytes())
    model.meta_graphs[0].asset_file_def[0].filename = name
    file.write_bytes(model.SerializeToString())
    with pytest.raises(tn.errors.InvalidArgumentError, match="lies outside"):
        answers(file.parent)


def test_a_library_holds_its_tables(exported, tmp_path):
    model = tn.load_compiled(tn.compile(tn.load(exported), output=tmp_path / "m")[0])
    assert [x.tolist() for x in model(["zwö", "zero"])] == [[1, 41], [2, 0]]
    assert model(["zero"])[0].tolist() == [42] and model.variables == ()
