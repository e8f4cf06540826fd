"""tensorflow-text's ops, against its own kernels."""

import os
import pickle
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfnative as tn
from helpers.c_programs import tool
from helpers.twins import assert_same, imported, names, tf1, twins
from helpers.webassembly import run_under_node

text = pytest.importorskip("tensorflow_text")

from sentencepiece import sentencepiece_model_pb2  # noqa: E402

from helpers.tokenizers import lines, piece_model, word_pieces  # noqa: E402

slow = pytest.mark.slow
LINES = int(os.environ.get("TOKENIZER_TEST_LINES", "1500"))


def check(build):
    """`build` takes a vector of strings, and gives any structure of dense and ragged tensors.

    The first batch is large enough for threads to share.
    """
    with twins(threads=3) as t:
        x = tf1.placeholder(tf.string, [None])
        fetches = [tf.identity(y) for y in tf.nest.flatten(build(x), expand_composites=True)]
        setup = tf1.tables_initializer()
        t.theirs.run(setup)
        t.ours.run(setup.name)
        for batch in lines(LINES), lines(3, seed=1, longest=400), np.array([b""], object):
            t.run(fetches, {x: batch})


def table_of(words):
    ids = tf.range(len(words), dtype=tf.int64)
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(words, ids), -1)


def normal_forms(x):
    forms = (text.normalize_utf8(x, form) for form in ("NFC", "NFD", "NFKC", "NFKD"))
    return [text.case_fold_utf8(x), *forms]


def test_normal_forms():
    check(normal_forms)


@slow
def test_normal_forms_of_every_character():
    codes = [*range(0xD800), *range(0xE000, 0x34000), *range(0xE0000, 0xE1100)]
    marks = "".join(random.Random(0).choices("\u0301\u0323\u0334\u0345", k=3000))
    with twins() as t:
        x = tf1.placeholder(tf.string, [None])
        batch = [f"{chr(code)} e{chr(code)}\u0323\u0301".encode() for code in codes]
        twice = text.normalize_utf8(text.normalize_utf8(x, "NFD"), "NFC")
        t.run([*normal_forms(x), twice], {x: np.array([*batch, f"a{marks}".encode()], object)})


@pytest.mark.parametrize("form", ["NFKC", pytest.param("NFD", marks=slow)])
def test_offsets_before_normalization(form):
    def build(x):
        normal, offsets_map = text.normalize_utf8_with_offsets_map("a" + x, form)  # no empty row
        _, starts, ends = text.regex_split_with_offsets(normal, " ")
        return [text.find_source_offsets(offsets_map, each) for each in (starts, ends)]

    check(build)


def test_splitters():
    def build(x):
        _, starts, ends = words = text.regex_split_with_offsets(x, r"\s+|\pP|^a|e\b", r"\pP")
        cut = text.ByteSplitter().split_by_offsets(
            x, *(tf.cast(y, tf.int32) for y in (starts, ends))
        )
        spaced = text.WhitespaceTokenizer().tokenize_with_offsets(x)
        return words, cut, spaced, text.ByteSplitter().split_with_offsets(x)

    check(build)


@slow
def test_splitting_by_script():
    options = False, True
    check(lambda x: [text.UnicodeScriptTokenizer(y).tokenize_with_offsets(x) for y in options])


def test_a_delimiter_that_may_be_empty_does_not_hang():
    """tensorflow-text never returns from this."""
    with tf.Graph().as_default() as graph:
        tokens = text.regex_split(["ab, c"], ",? ?").values
    assert [x for x in tn.Session(imported(graph)).run(tokens.name) if x] == [b"a", b"b", b"c"]


@slow
def test_ngrams_and_trimmers():
    def build(x):
        words, join = tf.strings.split(x), text.Reduction.STRING_JOIN
        grams = [text.ngrams(y, 3, reduction_type=join) for y in (words, words.to_tensor())]
        segments = [tf.strings.length(y) for y in (words, words[::-1], words[:, :2])]
        trimmers = [text.RoundRobinTrimmer(budget) for budget in (0, 5, 7)]
        return grams, [(y.trim(segments), y.generate_mask(segments)) for y in trimmers]

    check(build)


@pytest.mark.parametrize("count", [1, 4])
def test_trimming_to_any_budget(count):
    draw = np.random.default_rng(0)
    with twins() as t:
        budget, lengths = tf1.placeholder(tf.int32, []), tf1.placeholder(tf.int32, [count, None])
        segments = [tf.ragged.range(x, row_splits_dtype=tf.int32) for x in tf.unstack(lengths)]
        trimmed = text.RoundRobinTrimmer(budget).trim(segments)
        fetches = [tf.identity(y) for y in tf.nest.flatten(trimmed, expand_composites=True)]
        for size in range(8 * count):
            t.run(fetches, {budget: size, lengths: draw.integers(0, 9, (count, 1 + 9 * size))})


@pytest.mark.parametrize(
    "options",
    [
        {"max_bytes_per_word": 20},
        pytest.param({"split_unknown_characters": True, "max_chars_per_token": 3}, marks=slow),
        pytest.param({"unknown_token": None, "max_bytes_per_word": 9}, marks=slow),
    ],
)
def test_wordpiece(options):
    def build(x):
        tokenizer = text.WordpieceTokenizer(
            table_of(word_pieces()), token_out_type=tf.string, **options
        )
        return tokenizer.tokenize_with_offsets(tf.strings.split(x).values)

    check(build)


@pytest.mark.parametrize("indicator", ["##", *(pytest.param(x, marks=slow) for x in ("", "xx"))])
def test_fast_wordpiece(indicator):
    def build(x):
        vocabulary, words = word_pieces(indicator), tf.strings.split(x).values
        # Without an indicator, tensorflow-text loses the words before an unknown one in a text.
        for is_word, dtype in (not indicator, tf.string), (True, tf.string), (True, tf.int64):
            tokenizer = text.FastWordpieceTokenizer(
                vocabulary, indicator, 20, dtype, "[UNK]", is_word, support_detokenization=True
            )
            yield (found := tokenizer.tokenize_with_offsets(words if is_word else x))
        yield tokenizer.detokenize(found[0][:, 1:])

    check(lambda x: list(build(x)))


@slow
@pytest.mark.parametrize("lower", [False, True])
def test_whole_bert_tokenizers(lower):
    def build(x):
        fast = text.FastBertTokenizer(word_pieces(), lower_case_nfd_strip_accents=lower)
        plain = text.BertTokenizer(table_of(word_pieces()), lower_case=lower)
        return fast.tokenize_with_offsets(x), fast.tokenize(x), plain.tokenize_with_offsets(x)

    check(build)


def with_unused_pieces(model):
    proto = sentencepiece_model_pb2.ModelProto.FromString(model)
    for piece in proto.pieces[10:200:7]:
        piece.type = piece.UNUSED
    proto.denormalizer_spec.CopyFrom(proto.normalizer_spec)
    return proto.SerializeToString()


RAW = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}
PIECE_MODELS = {
    "unigram": lambda: piece_model(user_defined_symbols="<x>,.,"),
    "bpe": lambda: piece_model(
        model_type="bpe", byte_fallback=True, user_defined_symbols="<x>", **RAW
    ),
    "no prefix": lambda: piece_model(add_dummy_prefix=False, byte_fallback=True, **RAW),
    "suffix": lambda: piece_model(model_type="bpe", treat_whitespace_as_suffix=True),
    "unused": lambda: with_unused_pieces(piece_model(model_type="bpe")),
    "char": lambda: piece_model(model_type="char", user_defined_symbols="<x>"),
    "word": lambda: piece_model(model_type="word"),
}


@pytest.mark.parametrize(
    "name", [x if x in ("unigram", "bpe") else pytest.param(x, marks=slow) for x in PIECE_MODELS]
)
def test_sentencepiece(name):
    def build(x):
        model, marks = PIECE_MODELS[name](), name == "bpe"
        for dtype in tf.int32, tf.string:
            options = {"add_bos": marks, "add_eos": marks, "reverse": marks}
            tokenizer = text.SentencepieceTokenizer(model, dtype, **options)
            yield (found := tokenizer.tokenize_with_offsets(x))
            yield tokenizer.detokenize(found[0][:, 1:])
        yield tokenizer.id_to_string(tokenizer.string_to_id(found[0])), tokenizer.vocab_size()

    check(lambda x: list(build(x)))


@slow
@pytest.mark.parametrize("name", ["unigram", "no prefix", "bpe"])
def test_fast_sentencepiece(name):
    def build(x):
        marks = name == "bpe"
        tokenizer = text.FastSentencepieceTokenizer(PIECE_MODELS[name](), marks, marks, marks)
        return (ids := tokenizer.tokenize(x)), tokenizer.detokenize(ids)

    check(build)


@slow
@pytest.mark.parametrize("escapes", [False, True])
def test_fast_sentencepiece_trims_every_kind_of_blank(escapes):
    proto = sentencepiece_model_pb2.ModelProto.FromString(
        piece_model(normalization_rule_name="nfkc")
    )
    proto.normalizer_spec.escape_whitespaces = escapes
    for blank in " \t\n":
        proto.pieces.add(piece=blank, score=-1)
    draw = random.Random(0)
    batch = ["".join(draw.choices(" \t\r\nae▁", k=draw.randrange(8))) for _ in range(500)]
    with twins() as t:
        x = tf1.placeholder(tf.string, [None])
        ids = text.FastSentencepieceTokenizer(proto.SerializeToString()).tokenize(x)
        t.run([ids.values, ids.row_splits], {x: np.array(list(map(str.encode, batch)), object)})


def test_sampling_is_refused():
    with tf.Graph().as_default() as graph:
        ids = (
            text.SentencepieceTokenizer(PIECE_MODELS["bpe"](), nbest_size=-1).tokenize(["a"]).values
        )
    with pytest.raises(tn.errors.UnimplementedError, match="nbest_size=0"):
        tn.Session(imported(graph)).run(ids.name)


def round_trips(x):
    """Text to ids and back, in each way."""
    words = text.FastWordpieceTokenizer(word_pieces(), support_detokenization=True)
    pieces = [text.SentencepieceTokenizer(PIECE_MODELS[name]()) for name in ("unigram", "bpe")]
    normal = text.FastBertNormalizer(True).normalize(x)
    found = [
        y.detokenize(y.tokenize(z)) for y, z in zip([words, *pieces], [normal, x, x], strict=True)
    ]
    ids = text.BertTokenizer(table_of(word_pieces()), lower_case=True).tokenize(x).flat_values
    return [tf.identity(y) for y in (*found, ids, text.WhitespaceTokenizer().tokenize(x).values)]


@slow
@pytest.mark.parametrize("target", [None, "wasm32"])
def test_in_a_library(target, tmp_path):
    with twins() as t:
        ys, batch = round_trips(x := tf1.placeholder(tf.string, [None], "x")), lines(200)
        t.theirs.run(setup := tf1.tables_initializer())
        t.ours.run(setup.name)
        files = tn.compile(t.ours, "x", names(ys), tmp_path / "m", target=target)
        expected = t.theirs.run(ys, {x: batch})
    if target:
        tool("node")
        assert_same(run_under_node(files[1], [(0, {"x": batch})])[0], expected)
        return
    assert_same(tn.load_compiled(files[0])(batch), expected)
    guarded = Path(__file__).parents[3] / "runtime/aot/programs/guarded.py"
    command = [sys.executable, guarded, files[0], str(10 * LINES)]
    accepted = subprocess.check_output(command, input=pickle.dumps([list(batch)]), timeout=600)
    assert int(accepted) == 10 * LINES


def model_bytes(graph_def):
    """The bytes of the graph's first model, and a function that replaces them."""
    for node in graph_def.node:
        if node.op == "SentencepieceOp":
            holder, field = node.attr["model"], "s"
        elif node.op == "Const" and node.attr["dtype"].type == tf.uint8:
            holder, field = node.attr["value"].tensor, "tensor_content"
        else:
            continue
        return getattr(holder, field), lambda data, x=holder, y=field: setattr(x, y, data)
    raise AssertionError("the graph has no model")


DAMAGED = {
    "sentencepiece": lambda x: text.SentencepieceTokenizer(piece_model()).tokenize(x).values,
    "fast sentencepiece": lambda x: (
        text.FastSentencepieceTokenizer(piece_model()).tokenize(x).values
    ),
    "wordpiece": lambda x: (
        text.FastWordpieceTokenizer(word_pieces(), token_out_type=tf.string).tokenize(x).values
    ),
    "normalizer": lambda x: text.FastBertNormalizer(True).normalize(x),
}


@slow
@pytest.mark.parametrize("name", DAMAGED)
def test_a_damaged_model_is_refused_or_runs_within_bounds(name):
    with tf.Graph().as_default() as graph:
        y = DAMAGED[name](tf1.placeholder(tf.string, [None], "x"))
    graph_def, draw, refusals = graph.as_graph_def(), random.Random(0), 0
    whole, replace = model_bytes(graph_def)
    for trial in range(LINES // 150):
        data = bytearray(whole)
        for _ in range(draw.choice([1, 30])):
            data[draw.randrange(draw.choice([80, len(data)]))] = draw.randrange(256)
        replace(bytes(data if trial else data[:100].ljust(len(data), b"\xff")))
        ours = tn.Graph()
        ours.import_graph_def(graph_def)
        try:
            tn.Session(ours).run(y.name, {"x:0": lines(100)})
        except tn.errors.InvalidArgumentError as error:
            assert "is damaged" in error.message
            refusals += 1
    assert refusals
