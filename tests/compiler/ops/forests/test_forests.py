"""Forests against YDF's own predictions, each inside a SavedModel laid out as YDF exports it."""

import shutil

import numpy as np
import pytest

import tfnative as tn
from helpers.plain_graphs import Nodes
from tfnative.compiler.ops.forests.tables import Tables
from tfnative.protos.forests import Forest
from tfnative.protos.schema import GraphDef, SavedModel
from tfnative.protos.tensors import to_numpy

ydf = pytest.importorskip("ydf")

BOOSTED, RANDOM, TASK = ydf.GradientBoostedTreesLearner, ydf.RandomForestLearner, ydf.Task
INPUTS = {"numbers": np.float32, "flags": np.float32, "categories": np.int32, "items": np.int32}
INPUTS |= {"splits": np.int64, "rows": np.int64}
WORDS = list("abcdefghijkl")
SEMANTICS = {"a": "NUMERICAL", "b": "NUMERICAL", "c": "CATEGORICAL", "d": "BOOLEAN"}
SEMANTICS |= {"s": "CATEGORICAL_SET"}


def table(count, seed):
    draw = np.random.default_rng(seed)
    x = {key: draw.standard_normal(count, np.float32) for key in "ab"}
    x |= {"c": draw.choice([*WORDS, ""], count), "d": draw.random(count) > 0.5}
    x["s"] = np.fromiter((draw.choice(WORDS, n) for n in draw.integers(1, 4, count)), object)
    y = x["a"] + x["b"] * (x["c"] > "f") + x["d"] + [2.0 * ("c" in each) for each in x["s"]]
    for key in "ab":
        x[key][draw.random(count) < 0.15] = np.nan
    return x, y


def trained(learner, label, columns, **options):
    ydf.verbose(0)
    x, y = table(400, 0)
    features = [ydf.Column(key, ydf.Semantic[SEMANTICS[key]]) for key in columns]
    extra = {"t": np.arange(400) % 2} if "uplift_treatment" in options else {}
    made = learner(label="y", features=features, num_trees=7, num_threads=1, **options)
    return made.train({**{key: x[key] for key in columns}, **extra, "y": label(y)})


def saved(model, folder, width):
    model.save(str(folder / "assets"), ydf.ModelIOOptions(file_prefix="f_"))
    nodes, found = Nodes(), SavedModel()
    xs = [nodes.placeholder(name, dtype) for name, dtype in INPUTS.items()]
    forest = nodes.op("SimpleMLCreateModelResource", shared_name="forest")
    nodes.op("SimpleMLInferenceOpWithHandle", *xs, forest, name="y", dense_output_dim=width)
    nodes.op("SimpleMLInferenceLeafIndexOpWithHandle", *xs, forest, name="leaves")
    meta_graph = found.meta_graphs.add(meta_info_def={"tags": ["serve"]})
    for file in sorted((folder / "assets").iterdir()):
        path = nodes.constant(b"", object, name=file.name.replace("-", "_"))
        meta_graph.asset_file_def.add(filename=file.name, tensor_info={"name": f"{path}:0"})
    init = nodes.op("SimpleMLLoadModelFromPathWithHandle", forest, path, file_prefix="f_")
    meta_graph.collection_def["saved_model_main_op"].node_list.value.append(init)
    meta_graph.graph_def.CopyFrom(nodes.graph_def)
    (folder / "saved_model.pb").write_bytes(found.SerializeToString())
    return folder


def feeds_of(model, x):
    columns = {each.name: each.categorical.items for each in model.data_spec().columns}
    names, count = model.input_feature_names(), len(x["a"])

    def codes(key, words):
        items = columns[key]
        return [items[word].index if word in items else 0 if word else -1 for word in words]

    def matrix(keys, column):
        found = [column(key) for key in names if key in keys]
        return np.transpose(found) if found else np.zeros((0, 0), int)

    sets = x["s"] if "s" in names else []
    values = matrix("ab", x.get), matrix("d", x.get), matrix("c", lambda key: codes(key, x[key]))
    values += [code for each in sets for code in codes("s", each)], np.cumsum([0, *map(len, sets)])
    values += (np.arange(count + 1 if "s" in names else 1),)
    return {f"{k}:0": np.asarray(x, INPUTS[k]) for k, x in zip(INPUTS, values, strict=True)}


def three_classes(y):
    return np.digitize(y, [0.5, 2]).astype(str)


OBLIQUE = {"split_axis": "SPARSE_OBLIQUE", "winner_take_all": False}
UPLIFT = {"task": TASK.NUMERICAL_UPLIFT, "uplift_treatment": "t"}
POISSON = {"task": TASK.REGRESSION, "loss": "POISSON"}
# The learner, the label, the features, the width of the predictions, and the options.
KINDS = {
    "boosted": (BOOSTED, lambda y: y > 1, "abcds", 2, {"allow_na_conditions": True}),
    "logits": (BOOSTED, lambda y: y > 1, "ab", 1, {"apply_link_function": False}),
    "softmax": (BOOSTED, three_classes, "abc", 3, {"discretize_numerical_columns": True}),
    "poisson": (BOOSTED, lambda y: np.exp(y).round(), "abd", 1, POISSON),
    "votes": (RANDOM, three_classes, "cs", 3, {}),
    "oblique": (RANDOM, three_classes, "abc", 3, OBLIQUE),
    "uplift": (RANDOM, lambda y: y, "abc", 1, UPLIFT),
}


@pytest.mark.parametrize("kind", KINDS)
def test_predictions_and_leaves(kind, tmp_path):
    learner, label, columns, width, options = KINDS[kind]
    model = trained(learner, label, columns, **options)
    with tn.Session(tn.load(saved(model, tmp_path, width))) as session:
        for count in 1, 20, 200:
            x = table(count, count)[0]
            x["c"][0], x["a"][0] = "z", -np.inf
            y, labels, leaves = session.run(["y:0", "y:1", "leaves:0"], feeds_of(model, x))
            x = {key: x[key] for key in columns}
            unused = {"y": label(np.zeros(count)), "t": np.zeros(count, int)}  # YDF asks for them
            expected = model.predict(x).reshape(count, -1)
            np.testing.assert_allclose(y[:, -expected.shape[1] :], expected, 1e-5, 1e-6)
            np.testing.assert_array_equal(leaves, model.predict_leaves(x | unused))
    if width > 1:
        assert [each.decode() for each in labels] == model.label_classes()


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    model = trained(RANDOM, three_classes, "abcds", max_depth=4, **OBLIQUE)
    return saved(model, tmp_path_factory.mktemp("forest"), 3), feeds_of(model, table(9, 1)[0])


def test_a_library_needs_no_files(small, tmp_path):
    folder, feeds = small
    shapes = {name: [None, *x.shape[1:]] for name, x in feeds.items()}
    with tn.Session(tn.load(shutil.copytree(folder, tmp_path / "model"))) as session:
        shutil.rmtree(tmp_path / "model")
        expected = session.run("y:0", feeds)
        tn.compile(session, shapes, ["y:0"], tmp_path / "forest")
    [found] = tn.load_compiled(tmp_path / "forest.so")(*feeds.values())
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("splits:0", lambda x: x + 1, "the split"),
        ("splits:0", lambda x: x[1:], "the splits of the sets"),
        ("numbers:0", lambda x: x[:, :1], "the number features"),
        ("flags:0", lambda x: x[1:], "9 rows and 8 rows"),
    ],
)
def test_bad_features_are_refused(small, name, change, message):
    folder, feeds = small
    with pytest.raises(tn.errors.InvalidArgumentError, match=message):
        tn.Session(tn.load(folder)).run("y:0", feeds | {name: change(feeds[name])})


def test_categories_out_of_range_are_unseen_ones(small):
    folder, feeds = small
    with tn.Session(tn.load(folder)) as session:
        found = [
            session.run("y:0", feeds | {k: 0 * feeds[k] + n for k in ("categories:0", "items:0")})
            for n in (0, -2, 13, 2**31 - 1, -(2**31))
        ]
    np.testing.assert_array_equal(found, found[:1] * 5)


@pytest.mark.parametrize("name", ["f_header.pb", "f_data_spec.pb", "f_nodes-00000-of-00001"])
def test_a_missing_or_cut_file_is_named(small, name, tmp_path):
    file = shutil.copytree(small[0], tmp_path / "model") / "assets" / name
    for damage in lambda: file.write_bytes(file.read_bytes()[:-1]), file.unlink:
        damage()
        with pytest.raises(tn.errors.DataLossError, match=f"assets/{name} is damaged"):
            tn.Session(tn.load(tmp_path / "model")).run("y:0", small[1])


def test_damage_gives_an_error_or_tables_within_bounds(small):
    [node] = [
        x for x in GraphDef.FromString(tn.load(small[0]).to_graph_def()).node if "_files" in x.attr
    ]
    clean, draw, refused = to_numpy(node.attr["_files"].tensor), np.random.default_rng(0), 0
    for _ in range(400):
        data = clean.copy()
        data[draw.integers(0, len(data), 2)] = draw.integers(0, 256, 2)
        try:
            tables = Tables(Forest(data.tobytes()))
        except tn.errors.OpError:
            refused += 1
            continue
        _, columns, tests, children = tables.nodes.T
        numbers, flags, categories, _ = map(len, tables.inputs.values())
        assert 0 <= columns.min() <= columns.max() < 3 * (numbers + flags) + categories
        assert 0 <= children.min() <= children.max() < len(children)
        bitmaps, long_tests = tables.bundle(tables.leaf_rows, tables.values, tables.values)[9:12:2]
        assert -long_tests <= tests.min() <= tests.max() < 32 * bitmaps
    assert 40 < refused < 400
