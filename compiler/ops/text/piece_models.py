"""Reads SentencePiece's models, and makes the bundles of `native/text/sentencepiece.py`."""

from __future__ import annotations

from functools import cached_property, lru_cache, partial

import numpy as np
from google.protobuf.message import DecodeError

from ....protos import schema
from ....protos.dtypes import Array
from ...dialects import tokens
from ..strings import lookups
from . import flatbuffers, tries

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)  # the kinds of pieces
WHAT = "the SentencePiece model"
_UNKNOWN_PENALTY, _USER_PENALTY = 10, 0.1
_require = partial(flatbuffers.require, what=WHAT)

_MESSAGES = {  # SentencePiece's ModelProto
    "SentencePieceModel": """1 pieces SentencePieceModel.Piece[],
        2 trainer_spec SentencePieceModel.Trainer, 3 normalizer_spec SentencePieceModel.Normalizer,
        5 denormalizer_spec SentencePieceModel.Normalizer""",
    "SentencePieceModel.Piece": "1 piece bytes, 2 score float, 3 type int32",
    "SentencePieceModel.Trainer": """3 model_type int32=1, 24 spaces_follow bool,
        35 byte_fallback bool, 44 unk_surface bytes= ⁇ , 46 bos_piece bytes, 47 eos_piece bytes""",
    "SentencePieceModel.Normalizer": """2 precompiled_charsmap bytes, 3 add_dummy_prefix bool=true,
        4 remove_extra_whitespaces bool=true, 5 escape_whitespaces bool=true""",
}
schema.define("sentencepiece.proto", _MESSAGES, {})


def _rules(units: Array, pool: bytes, flags: int = 0, symbols: Array = tries.NO_KEYS) -> Array:
    """The trie's values are where strings start in the pool. Each ends with a NUL."""

    def replacement(start: int) -> bytes:
        _require((end := pool.find(0, start)) >= 0, "a rule of its normaliser is cut off")
        return pool[start:end]

    return tries.rules(tries.from_darts(units, WHAT), replacement, flags, symbols)


def _normalizer(spec: schema.Message, symbols: Array, dummy: int = tokens.ADDS_PREFIX) -> Array:
    blob = spec.precompiled_charsmap or bytes(4)
    size = int.from_bytes(blob[:4], "little")
    _require(size <= len(blob) - 4, "the rules of its normaliser are cut off")
    flags = tokens.REPAIRS | dummy * spec.add_dummy_prefix
    flags |= tokens.TRIMS * spec.remove_extra_whitespaces | tokens.ESCAPES * spec.escape_whitespaces
    return _rules(np.frombuffer(blob, "<u4", size // 4, 4), blob[4 + size :], flags, symbols)


class Model:
    """`marks` are the ids that start and end a text, or -1."""

    def __init__(self, data: bytes) -> None:
        self._proto = proto = schema.message_class("SentencePieceModel")()
        try:
            proto.ParseFromString(data)
        except DecodeError:
            _require(False, "it is no ModelProto")
        self._trainer = trainer = proto.trainer_spec
        self.pieces: list[bytes] = [each.piece for each in proto.pieces]
        self.kinds: list[int] = [each.type or NORMAL for each in proto.pieces]
        _require(tokens.UNIGRAM <= trainer.model_type <= tokens.CHARACTERS, "its type is unknown")
        _require(all(self.pieces), "a piece is empty")
        _require(self.kinds.count(UNKNOWN) == 1, "it must have one piece for what is unknown")
        self.unknown, self._bytes = self.kinds.index(UNKNOWN), self._of_kinds(BYTE)
        wanted = [b"<0x%02X>" % byte for byte in range(256 * trainer.byte_fallback)]
        _require(sorted(self._bytes) == wanted, "its pieces for bytes are not those of all bytes")
        usual = self._of_kinds(NORMAL, USER_DEFINED, UNUSED)
        self.ids = usual | (reserved := self._of_kinds(UNKNOWN, CONTROL, BYTE))
        _require(len(usual) + len(reserved) == len(self.pieces), "a piece is listed twice")
        names = trainer.bos_piece or b"<s>", trainer.eos_piece or b"</s>"
        controls = self._of_kinds(CONTROL)
        self.marks = [controls.get(name, -1) for name in names]

    def _of_kinds(self, *kinds: int) -> dict[bytes, int]:
        return {piece: k for k, piece in enumerate(self.pieces) if self.kinds[k] in kinds}

    @cached_property
    def encoder(self) -> tuple[Array, Array, Array]:
        """The rules of its normaliser, its bundle and its scores."""
        scores = np.array([each.score for each in self._proto.pieces], np.float32)
        _require(not np.isnan(scores).any(), "a score is NaN")
        kinds, searched = np.array(self.kinds), [NORMAL, USER_DEFINED]
        if self._trainer.model_type == tokens.UNIGRAM:
            usual, limits = scores[kinds == NORMAL], np.finfo(np.float32)
            bonus = np.fromiter(map(len, self.pieces), np.float32) * usual.max(initial=limits.tiny)
            found = np.where(kinds == USER_DEFINED, bonus.astype(float) - _USER_PENALTY, scores)
            found = np.append(found, usual.min(initial=limits.max) - np.float32(_UNKNOWN_PENALTY))
        else:
            found, searched = np.unique(-scores, return_inverse=True)[1], [*searched, UNUSED]
        trie, symbols = (tries.build(self._of_kinds(*x)) for x in (searched, [USER_DEFINED]))
        by_byte = [self._bytes[name] for name in sorted(self._bytes)]
        options = self._trainer.model_type, self.unknown
        dummy = tokens.ADDS_SUFFIX if self._trainer.spaces_follow else tokens.ADDS_PREFIX
        bundle = lookups.bundle(trie, symbols, kinds == UNUSED, by_byte, options)
        rules = _normalizer(self._proto.normalizer_spec, symbols, dummy)
        return rules, bundle, np.append(-np.inf, found)

    @cached_property
    def surfaces(self) -> tuple[list[bytes], list[bytes]]:
        """What each piece decodes to at the start of a text, and later."""
        special = {UNKNOWN: self._trainer.unk_surface, CONTROL: b""}
        spec, opening, following = self._proto.normalizer_spec, list[bytes](), list[bytes]()
        drops = spec.add_dummy_prefix or spec.remove_extra_whitespaces
        for piece, kind in zip(self.pieces, self.kinds, strict=True):
            surface = special.get(kind, piece.replace(tokens.SPACE, b" "))
            following.append(bytes.fromhex(piece[3:5].decode()) if kind == BYTE else surface)
            is_led = drops and kind not in special and piece.startswith(tokens.SPACE)
            opening.append(following[-1][is_led:])
        return opening, following

    @cached_property
    def denormalizer(self) -> Array | None:
        spec = self._proto.denormalizer_spec
        return _normalizer(spec, tries.NO_KEYS) if spec.precompiled_charsmap else None


class FastModel:
    """The flatbuffer that tensorflow-text converts a model to, for encoding."""

    def __init__(self, data: bytes) -> None:
        model = flatbuffers.Table(data, WHAT)
        self.marks = model.scalar(1), model.scalar(2)
        self.unknown, self.offset = model.scalar(3, default=-1), model.scalar(5)
        self.trims, self.adds_prefix, self.escapes = (model.scalar(k, "?") for k in (8, 9, 10))
        pieces, scores = model.inner_vector(6, "<u4"), model.vector(7, "<f4")
        trie = tries.from_darts(pieces, WHAT)
        _require(len(pieces) and trie[:, 1].max() < len(scores), "a piece has no score")
        _require(not model.scalar(0, "u1") and self.unknown >= 0, "it is not for encoding")
        self.rules = _rules(model.inner_vector(11, "<u4"), model.string(12))
        self.bundle = lookups.bundle(trie, [], [], [], [tokens.FAST_UNIGRAM, self.unknown])
        self.scores = np.concatenate([[-np.inf], scores, [model.scalar(4, "<f4")]])


load, load_fast = lru_cache(4)(Model), lru_cache(4)(FastModel)
