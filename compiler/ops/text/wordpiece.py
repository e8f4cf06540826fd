"""WordPiece, with its vocabulary in a lookup table or, for the fast form, in a flatbuffer."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from ....protos.dtypes import Array, DType
from ....protos.errors import FailedPreconditionError, UnimplementedError
from ...builders.builder import Builder
from ...builders.calls import call, text
from ...builders.lowering import Lowering
from ...builders.tensor import Tensor
from ...dialects.tokens import ID_SHIFT, IS_SUFFIX, PUNCTUATION, WHITE_SPACE
from ..registry import op
from ..sparse import rows
from ..strings import characters, lookups, tables
from ..strings.text import option
from . import flatbuffers, tries
from .splitters import detokenized, tokenized

STRING, INT64 = DType.string, DType.int64
_WHAT = "the WordPiece model"
# The fields of the fast form's flatbuffer that are read here.
_TRIE, _, _, _SUFFIX_ROOT, _MAX_BYTES, _INDICATOR, _UNKNOWN, _UNKNOWN_ID, _OWN_PIECES = range(9)
_END_TO_END, _DETOKENIZES, _VOCABULARY, _IS_SUFFIX = range(10, 14)
# What BERT takes for punctuation beside Unicode's: the rest of ASCII's, and Chinese characters.
_MARKS = [(33, 48), (58, 65), (91, 97), (123, 127), (0x3400, 0x4DC0), (0x4E00, 0xA000)]
_MARKS += [(0xF900, 0xFB00), (0x20000, 0x2A6E0), (0x2A700, 0x2CEB0), (0x2F800, 0x2FA20)]


def _spelled(x: Tensor, found: list[Tensor], unknown_id: int, *marks: str | bytes) -> Tensor:
    args = x, found[0], found[1], text(x.builder, *marks), unknown_id
    return call(x.builder, "wordpiece.spell", *args, gives=[(STRING, found[2].shape)])[0]


@op(
    "WordpieceTokenizeWithOffsets",
    "input_values: string, vocab_lookup_table: resource -> output_values: string,"
    " output_row_lengths: int64, start_values: int64, limit_values: int64",
)
def tokenize(
    b: Lowering,
    x: Tensor,
    handle: Tensor,
    *,
    suffix_indicator: str,
    max_bytes_per_word: int,
    use_unknown_token: bool,
    unknown_token: str,
    max_chars_per_token: int = 0,
    split_unknown_characters: bool = False,
    output_row_partition_type: str = "row_lengths",
) -> list[Tensor]:
    table = tables.table_of(b, handle)
    is_fit = table.key_dtype is STRING and table.value_dtype is INT64
    b.require(int(is_fit), "the table must map strings to int64")
    if table.marks is not None or table.value_shape:
        raise UnimplementedError("the vocabulary must be a hash table of scalars, not a dense one")
    long_end = len(unknown_token.encode(errors="surrogateescape")) if use_unknown_token else -1
    limits = max_bytes_per_word, max_chars_per_token or -1, split_unknown_characters, long_end
    args = b.variables.read(handle), suffix_indicator, *limits
    splits, *_, starts, ends = found = tokenized("wordpiece.by_table", x, *args)
    pieces = _spelled(x, found, 1 if use_unknown_token else -1, suffix_indicator, unknown_token)
    partitions = {"row_lengths": rows.lengths_of(splits), "row_splits": splits}
    return [pieces, option("the partition", output_row_partition_type, partitions), starts, ends]


@lru_cache(4)
def _model(data: bytes) -> flatbuffers.Table:
    return flatbuffers.Table(data, _WHAT)


@lru_cache(4)
def _bundle(model: flatbuffers.Table) -> Array:
    """The longest match gives the same pieces as the model's failure links, so those go unread."""
    trie = tries.from_darts(model.vector(_TRIE, "<u4"), _WHAT)
    root, unknown = model.scalar(_SUFFIX_ROOT, "<u4"), model.scalar(_UNKNOWN_ID)
    own = model.vector(_OWN_PIECES, "<i4") if root else np.zeros(1, np.int32)
    flatbuffers.require(root < len(trie) and len(own), "it has no root for suffixes", _WHAT)
    flatbuffers.require(0 <= unknown < IS_SUFFIX >> ID_SHIFT, "it has no unknown token", _WHAT)
    kinds = np.zeros(characters.END, np.int8)
    if model.scalar(_END_TO_END, "?"):
        for start, stop in (*_MARKS, *characters.categories(characters.ICU_VERSION)["P"]):
            kinds[start:stop] = PUNCTUATION
        for start, stop in characters.WHITE_SPACE:
            kinds[start:stop] = WHITE_SPACE
    options = root, unknown, model.scalar(_MAX_BYTES)
    return lookups.bundle(trie, lookups.code_table(kinds), own, options)


@op(
    "FastWordpieceTokenizeWithOffsets",
    "input_values: string, wp_model: uint8 -> output_subwords: string, output_ids: int64,"
    " output_row_splits: int64, start_values: int64, end_values: int64",
)
def fast_tokenize(b: Builder, x: Tensor, data: Tensor) -> list[Tensor]:
    model = _model(b.contents(data, _WHAT).tobytes())
    found = tokenized("wordpiece.by_trie", x, b.constant(_bundle(model)))
    splits, _, pieces, starts, ends = found
    marks = model.scalar(_UNKNOWN_ID), model.string(_INDICATOR), model.string(_UNKNOWN)
    return [_spelled(x, found, *marks), (pieces & IS_SUFFIX - 1) >> ID_SHIFT, splits, starts, ends]


@op(
    "TFText>FastWordpieceDetokenize",
    "input_values: int32, input_row_splits: int64, wp_model: uint8 -> output_words: string",
)
def fast_detokenize(b: Builder, ids: Tensor, splits: Tensor, data: Tensor) -> Tensor:
    model = _model(b.contents(data, _WHAT).tobytes())
    if not model.scalar(_DETOKENIZES, "?"):
        raise FailedPreconditionError("build the tokenizer with support_detokenization=True")
    words, flags = model.strings(_VOCABULARY), model.vector(_IS_SUFFIX, "u1").tolist()
    flatbuffers.require(len(words) == len(flags) > 0, "its vocabulary is cut off", _WHAT)
    b.require_indices(ids, len(words), "token id")
    pairs, indicator = list(zip(words, flags, strict=True)), model.string(_INDICATOR)
    opening = text(b, *(indicator + word if is_suffix else word for word, is_suffix in pairs))
    following = text(b, *(word if is_suffix else b" " + word for word, is_suffix in pairs))
    return detokenized([opening.gather(ids), following.gather(ids)], splits)
