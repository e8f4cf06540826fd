"""Ops that split text by patterns, white space, scripts and bytes, and that trim or join rows."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from ....protos.dtypes import DType
from ....protos.errors import InvalidArgumentError
from ...builders.builder import Builder
from ...builders.calls import Argument, Result, call, join
from ...builders.tensor import Tensor
from ...ir import dims
from ..gradients import no_gradient
from ..operands import require_axes, shifted, true_positions
from ..registry import op
from ..sparse import rows
from ..strings import characters, lookups, regex, text, unicode

STRING, INT32, INT64 = DType.string, DType.int32, DType.int64
_OF_CODES = (
    "input_values: int32, input_splits: Tsplits -> output_values: int32,"
    " output_values_inner_splits: Tsplits, output_offset_starts: int64,"
    " output_offset_limits: int64, output_outer_splits: Tsplits; Tsplits=int64"
)
_TRIM = "max_sequence_length: int32, input_values: N*T, input_row_splits: N*Tsplits -> "


def slices(x: Tensor, splits: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
    """Each string has a row of them."""
    args = x, splits, starts, ends
    return call(x.builder, "splitters.slices", *args, gives=[(STRING, starts.shape)])[0]


def tokenized(routine: str, x: Tensor, *args: Argument) -> list[Tensor]:
    """The splits of a row for each string, a table of tokens, and its columns."""
    size = (b := Builder.of(x)).assumptions.fresh()
    gives: list[Result] = [(INT64, [x.size + 1]), (INT64, [size, 3])]
    splits, table = call(b, routine, x, *args, gives=gives, sizes=[size])
    return [splits, table, *(table.at(k, 1) for k in range(3))]


def detokenized(forms: list[Tensor], splits: Tensor, is_byte: Tensor | None = None) -> Tensor:
    """From each token's form at the start of a text, and later. Only SentencePiece has bytes."""
    (b := Builder.of(splits)).require_rank(forms[0], 1, "the tokens")
    splits, once = rows.checked(b, splits, forms[0].size), is_byte is None
    args = *forms, b.full(forms[0].shape, False, DType.bool) if is_byte is None else is_byte, splits
    return call(b, "splitters.detokenize", *args, once, gives=[(STRING, [splits.size - 1])])[0]


def _split(b: Builder, routine: str, x: Tensor, *tables: ArrayLike) -> list[Tensor]:
    splits, *_, starts, ends = tokenized(routine, x, *(b.constant(y, INT32) for y in tables))
    return [slices(x, splits, starts, ends), starts, ends, splits]


@op(
    "RegexSplitWithOffsets",
    "input: string, delim_regex_pattern: string, keep_delim_regex_pattern: string"
    " -> tokens: string, begin_offsets: int64, end_offsets: int64, row_splits: int64",
)
def regex_split(b: Builder, x: Tensor, pattern: Tensor, kept: Tensor) -> list[Tensor]:
    source, keeper = (regex.known_text(b, each, "the pattern") for each in (pattern, kept))
    delimiter = regex.compiled(source, 1)
    if delimiter is None:
        raise InvalidArgumentError("the pattern of delimiters must be a group; put it in ( )")
    is_kept = regex.compiled(keeper) if keeper else None
    return _split(b, "splitters.by_pattern", x, delimiter, [] if is_kept is None else is_kept)


@op(
    "TFText>WhitespaceTokenizeWithOffsetsV2",
    "input_values: string, input_config: string -> output_tokens: string,"
    " output_row_splits: int64, output_start_offsets: int32, output_end_offsets: int32",
)
def split_at_spaces(b: Builder, x: Tensor, config: Tensor) -> list[Tensor]:
    """The configuration has a bit for each code point."""
    bits = np.frombuffer(regex.known_text(b, config, "the configuration"), np.uint8)
    table = lookups.code_table(np.append(np.unpackbits(bits, bitorder="little"), 0))
    tokens, starts, ends, splits = _split(b, "splitters.by_spaces", x, table)
    return [tokens, splits, starts, ends]


def _is_space(codes: Tensor) -> Tensor:
    found = codes.builder.full(codes.shape, False, DType.bool)
    for start, stop in characters.WHITE_SPACE:
        found |= (codes >= start) & (codes < stop)
    return found


def _runs(codes: Tensor, splits: Tensor, scripts: Tensor, is_skipped: Tensor) -> list[Tensor]:
    """A token is what is not skipped of a run of one script."""
    (b := Builder.of(codes)).require_rank(codes, 1, "the code points")
    row, column = rows.places(rows.checked(b, splits, codes.size), codes.size)
    kept = true_positions(b, ~is_skipped)
    run = (scripts.ne(shifted(scripts, 1)) | column.eq(0)).cast(INT64).scan("add", 0).gather(kept)
    firsts = true_positions(b, run.ne(shifted(run, 1)))
    inner = firsts.pad([(0, 1)], b.constant(kept.size, INT64))
    starts, lasts = kept.gather(firsts), kept.gather(inner.slice(0, 1, firsts.size) - 1)
    outer = rows.splits_of_rows(row.gather(starts), splits.size - 1)
    return [codes.gather(kept), inner, column.gather(starts), column.gather(lasts) + 1, outer]


@op("WhitespaceTokenizeWithOffsets", _OF_CODES)
def split_codes_at_spaces(b: Builder, codes: Tensor, splits: Tensor) -> list[Tensor]:
    return _runs(codes, splits, _is_space(codes).cast(INT32), _is_space(codes))


@op("UnicodeScriptTokenizeWithOffsets", _OF_CODES)
def split_by_script(
    b: Builder, codes: Tensor, splits: Tensor, *, keep_whitespace: bool = False
) -> list[Tensor]:
    scripts, is_space = unicode.script(b, codes) * 2, _is_space(codes)
    if keep_whitespace:
        return _runs(codes, splits, scripts + is_space.cast(INT32), is_space & False)
    return _runs(codes, splits, scripts, is_space)


@op(
    "TFText>ByteSplitWithOffsets",
    "input_values: string -> output_bytes: uint8, output_row_splits: int64,"
    " output_start_offsets: int32, output_end_offsets: int32",
)
def split_bytes(b: Builder, x: Tensor) -> list[Tensor]:
    found = text.decode_raw(b, join(x.flatten()), out_type=DType.uint8)
    splits = rows.splits_for(text.length(b, x.flatten()).cast(INT64))
    starts = rows.places(splits, found.size)[1]
    return [found, splits, starts, starts + 1]


@op(
    "TFText>ByteSplitByOffsets",
    "input_values: string, input_start_offsets: int32, input_end_offsets: int32,"
    " input_row_splits: int64 -> output_values: string, output_row_splits: int64",
)
def split_by_offsets(
    b: Builder, x: Tensor, starts: Tensor, ends: Tensor, splits: Tensor
) -> list[Tensor]:
    starts, ends = (each.flatten().cast(INT64) for each in b.same_shape(starts, ends))
    splits = rows.checked(b, b.with_shape(splits, [x.size + 1], "the row splits"), starts.size)
    return [slices(x, splits, starts, ends), splits]


@op(
    "TFText>NgramsStringJoin",
    "input_values: string, input_row_splits: RAGGED_RANK*Tsplits"
    " -> output_values: string, output_row_splits: RAGGED_RANK*Tsplits; Tsplits=int64",
)
def join_ngrams(
    b: Builder, x: Tensor, splits: list[Tensor], *, width: int, axis: int, string_separator: str
) -> tuple[Tensor, list[Tensor]]:
    require_axes(b, x, 1, "the tokens")
    b.require(int(axis == -1), "the only axis of n-grams is -1")
    *outer, size = x.shape
    inner = splits[-1] if splits else b.iota(dims.product(outer) + 1) * size
    marks = string_separator, "", ""
    found, inner = text.joined_ngrams(b, x.flatten(), inner, (width,), marks)
    if splits:
        return found, [*splits[:-1], inner]
    shape = [*outer, dims.maximum(size - width + 1, 0)]
    return b.with_shape(found, [dims.product(shape)], "the n-grams").reshape(shape), []


def _trimmed(
    b: Builder, budget: Tensor, values: list[Tensor], splits: list[Tensor]
) -> list[tuple[Tensor, Tensor]]:
    """For each segment, whether each of its values stays, and the lengths of its rows then.

    All get up to one level, the highest that fits. The first longer ones get what is left.
    """
    b.require(int(bool(values)), "there must be a segment")
    total = b.constant(dims.maximum(b.integer(budget), 0), INT64)
    pairs = zip(values, b.same_shape(*splits), strict=True)
    checked = [(rows.checked(b, y, x.size), x.size) for x, y in pairs]
    lengths = b.stack([rows.lengths_of(y) for y, _ in checked])
    is_shorter = (lengths.expand(1) < lengths).cast(INT64)
    left = total - (is_shorter * lengths.expand(1)).sum([0])
    kept = lengths.min((left / (len(values) - is_shorter.sum([0]))).reduce("max", [0]))
    turns = (kept < lengths).cast(INT64).scan("add", 0)
    kept = lengths.min(kept + (turns <= total - kept.sum([0])).cast(INT64))
    places = (rows.places(*each) for each in checked)
    return [(column < kept.at(k).gather(row), kept.at(k)) for k, (row, column) in enumerate(places)]


@op("TFText>RoundRobinGenerateMasks", _TRIM + "masks: N*bool", exact=True)
def trim_masks(
    b: Builder, budget: Tensor, values: list[Tensor], splits: list[Tensor]
) -> tuple[list[Tensor]]:
    return ([mask for mask, _ in _trimmed(b, budget, values, splits)],)


@op("TFText>RoundRobinTrim", _TRIM + "values: N*T, row_splits: N*Tsplits", exact=True)
def trim(
    b: Builder, budget: Tensor, values: list[Tensor], splits: list[Tensor]
) -> tuple[list[Tensor], list[Tensor]]:
    masks, lengths = zip(*_trimmed(b, budget, values, splits), strict=True)
    kept = [x.flatten().gather(true_positions(b, y)) for x, y in zip(values, masks, strict=True)]
    return kept, list(map(rows.splits_for, lengths))


no_gradient("TFText>RoundRobinTrim")
