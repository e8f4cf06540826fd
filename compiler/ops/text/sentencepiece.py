"""The ops of SentencePiece, and of tensorflow-text's fast form of it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ....protos import errors, saver
from ....protos.dtypes import Array, DType
from ...builders.builder import Builder
from ...builders.calls import each, text
from ...builders.lowering import Lowering
from ...builders.tensor import Tensor
from ...ir import Dim
from ..registry import op
from ..sparse import rows
from ..strings.numbers import concatenated
from . import flatbuffers, piece_models, tries
from .normalization import rewritten, sources
from .piece_models import WHAT, Model
from .splitters import detokenized, slices, tokenized

STRING, INT32 = DType.string, DType.int32
_OPTIONS = "add_bos: bool, add_eos: bool, reverse: bool"
_INPUTS = f"input: string, nbest_size: int32, alpha: float32, {_OPTIONS}"
_TOKENIZE = f"{_INPUTS} -> output_values: out_type, output_splits: Tsplits"
_SIGNATURE = f"sp_handle: resource, {_TOKENIZE}{{}}; out_type=int32, Tsplits=int64"
_WITH_OFFSETS = _SIGNATURE.format(", output_offset_starts: int64, output_offset_limits: int64")


@op("SentencepieceOp", "-> handle: resource")
def resource(b: Lowering, *, model: str = "", container: str = "", shared_name: str = "") -> Tensor:
    """The handle only names the model, whose tables become constants of the ops that use it."""
    handle = b.variables.table(saver.shared_name(b.loc, container, shared_name))
    data = model.encode(errors="surrogateescape")
    b.tables.setdefault(b.variables.name(handle), piece_models.load(data))
    return handle


def _model(b: Lowering, handle: Tensor) -> Model:
    return b.declared(handle, Model, "the handle of a SentencePiece model")


def _marks(b: Builder, ids: Sequence[int], wanted: list[Tensor]) -> list[Dim]:
    """The id to put before each row and the one after it, or -1."""
    return [b.integer(flag) * (mark + 1) - 1 for mark, flag in zip(ids, wanted, strict=False)]


def _reversed(xs: list[Tensor], splits: Tensor, reverse: Tensor) -> list[Tensor]:
    """Each row, if `reverse` holds."""
    b = Builder.of(splits)
    if b.integer(reverse) == 0:
        return xs
    row, places = rows.places(splits, xs[0].size)[0], b.iota(xs[0].size)
    mirrored = splits.gather(row) + splits.gather(row + 1) - 1 - places
    return [x.gather(reverse.reshape(()).select(mirrored, places)) for x in xs]


def _encoded(x: Tensor, bundle: Array, scores: Array, marks: list[Dim]) -> list[Tensor]:
    """The row splits, the ids, and their starts and ends."""
    tables = map(x.builder.constant, (bundle, scores))
    splits, _, ids, *bounds = tokenized("sentencepiece.encode", x, *tables, *marks)
    return [splits, ids.cast(INT32), *bounds]


@op("SentencepieceTokenizeWithOffsetsOp", _WITH_OFFSETS, out_type="integer string")
def tokenize_with_offsets(
    b: Lowering, *inputs: Tensor, out_type: DType, return_nbest: bool = False
) -> list[Tensor]:
    model, (x, nbest, _, *wanted, reverse) = _model(b, inputs[0]), inputs[1:]
    is_best = (nbest.eq(0) | nbest.eq(1)) & (not return_nbest)
    message = "it neither samples nor lists the n best; tokenize with nbest_size=0"
    b.require(is_best, message, error=errors.UnimplementedError)
    for mark, flag in zip(model.marks, wanted, strict=True):
        message = "the model has no piece to start or end a text with, so none can be added"
        b.require(~flag | (mark >= 0), message, error=errors.InternalError)
    (rules, bundle, scores), marks = model.encoder, _marks(b, model.marks, wanted)
    normal, mapped = rewritten(x, rules), rewritten(x, rules, True)
    splits, found, *bounds = _encoded(normal[0], bundle, scores, marks)
    row = rows.places(splits, found.size)[0]
    is_mark = found.eq(marks[0]) | found.eq(marks[1])
    offsets = [is_mark.select(0, sources(mapped, row, y)) for y in bounds]
    if out_type is STRING:
        pieces = text(b, *model.pieces).gather(found)
        found = found.eq(model.unknown).select(slices(normal[0], splits, *bounds), pieces)
    found, *offsets = _reversed([found, *offsets], splits, reverse)
    return [found, splits, *offsets]


@op("SentencepieceTokenizeOp", _SIGNATURE.format(""), out_type="integer string")
def tokenize(
    b: Lowering, *inputs: Tensor, out_type: DType, return_nbest: bool = False
) -> list[Tensor]:
    return tokenize_with_offsets(b, *inputs, out_type=out_type, return_nbest=return_nbest)[:2]


def _checked(b: Builder, ids: Tensor, model: Model) -> Tensor:
    message = f"an id is not in [0, {len(model.pieces)})"
    b.require((ids >= 0) & (ids < len(model.pieces)), message, error=errors.OutOfRangeError)
    return ids


@op("SentencepieceStringToIdOp", "sp_handle: resource, input: string -> values: int32")
def string_to_id(b: Lowering, handle: Tensor, x: Tensor) -> Tensor:
    model = _model(b, handle)
    trie = b.constant(tries.build(model.ids), INT32)
    return each("tries.find", x, trie, model.unknown, dtype=INT32)


@op("SentencepieceIdToStringOp", "sp_handle: resource, input: int32 -> values: string")
def id_to_string(b: Lowering, handle: Tensor, ids: Tensor) -> Tensor:
    model = _model(b, handle)
    return text(b, *model.pieces).gather(_checked(b, ids, model))


@op("SentencepieceVocabSizeOp", "sp_handle: resource -> vocab_size: int32")
def vocabulary_size(b: Lowering, handle: Tensor) -> Tensor:
    return b.constant(len(_model(b, handle).pieces), INT32)


@op(
    "SentencepieceDetokenizeOp",
    f"sp_handle: resource, input_values: T, input_splits: Tsplits, {_OPTIONS} -> output: string"
    "; T=int32, Tsplits=int64",
    T="integer string",
)
def detokenize(b: Lowering, handle: Tensor, x: Tensor, splits: Tensor, *flags: Tensor) -> Tensor:
    """A piece that the model lacks stands for itself."""
    model, splits = _model(b, handle), rows.checked(b, splits, x.size)
    [x] = _reversed([x.flatten()], splits, flags[-1])
    ids = string_to_id(b, handle, x) if x.dtype is STRING else _checked(b, x, model)
    forms = [text(b, *surfaces).gather(ids) for surfaces in model.surfaces]
    if x.dtype is STRING:
        is_foreign = ids.eq(model.unknown) & x.ne(text(b, model.pieces[model.unknown]).reshape(()))
        forms = [is_foreign.select(x, form) for form in forms]
    is_byte = b.constant(np.array(model.kinds) == piece_models.BYTE).gather(ids)
    found = detokenized(forms, splits, is_byte)
    return found if model.denormalizer is None else rewritten(found, model.denormalizer)[0]


@op(
    "TFText>FastSentencepieceTokenize",
    f"sp_model: uint8, {_TOKENIZE}; out_type=int32, Tsplits=int32",
)
def fast_tokenize(b: Builder, data: Tensor, x: Tensor, *inputs: Tensor) -> list[Tensor]:
    """It ignores the options for sampling."""
    model = piece_models.load_fast(b.contents(data, WHAT).tobytes())
    if model.adds_prefix:
        x = x.eq(text(b, "").reshape(())).select(x, concatenated(b, " ", x))
    x = each("sentencepiece.tidy_blanks", rewritten(x, model.rules)[0], model.trims, model.escapes)
    marks = _marks(b, (0, 0), [*inputs[2:4]])
    splits, ids, starts, ends = _encoded(x, model.bundle, model.scores, marks)
    ids = ids.eq(model.unknown).select(ids, ids + model.offset)
    is_first = rows.places(splits, ids.size)[1].eq(0) & inputs[2].reshape(())
    ids = starts.eq(ends).select(is_first.select(*(b.constant(y, INT32) for y in model.marks)), ids)
    return [*_reversed([ids], splits, inputs[4]), splits]


@op(
    "TFText>FastSentencepieceDetokenize",
    "sp_model: uint8, input_values: int32, input_splits: Tsplits -> output: string; Tsplits=int64",
)
def fast_detokenize(b: Builder, data: Tensor, ids: Tensor, splits: Tensor) -> Tensor:
    model = flatbuffers.Table(b.contents(data, WHAT).tobytes(), WHAT)
    pieces = [piece.partition(b"\0")[0] for piece in model.strings(2)]
    flatbuffers.require(pieces and not model.scalar(0, "u1"), "it is not for decoding", WHAT)
    b.require_indices(ids := ids - model.scalar(1), len(pieces), "token id")
    opening = [x.removeprefix(b" ") for x in pieces] if model.scalar(5, "?") else pieces
    return detokenized([text(b, *form).gather(ids) for form in (opening, pieces)], splits)
