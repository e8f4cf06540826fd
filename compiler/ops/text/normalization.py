"""Unicode's normal forms and case folding, and BERT's normaliser."""

from __future__ import annotations

from functools import cache, lru_cache

import numpy as np

from ....protos.dtypes import Array, DType
from ....protos.errors import InvalidArgumentError
from ...builders.builder import Builder
from ...builders.calls import call
from ...builders.lowering import Lowering
from ...builders.tensor import Tensor
from ...dialects.tokens import JOINS_NEXT, JOINS_PREVIOUS, MAPPING_SHIFT, MAX_SECONDS, MAY_CHANGE
from ..registry import op
from ..sparse import rows
from ..strings import characters, lookups
from ..strings.text import MAPS, option
from . import flatbuffers, tries

STRING, INT64 = DType.string, DType.int64
_FORMS = {name: name for name in ("NFC", "NFD", "NFKC", "NFKD")}
_FOLDED = "NFKC_Casefold"
_IS_CHANGED, _LENGTH_BITS = 1 << 30, 6  # in a value of the trie of BERT's normaliser


@cache
def _form(name: str) -> Array:
    """The bundle that `native/text/normalization.py` describes."""
    classes = characters.combining_classes()
    mappings = characters.decompositions("K" in name, name == _FOLDED)
    pairs = characters.composites() if "C" in name else {}
    seconds = {code: k + 1 for k, code in enumerate(sorted({second for _, second in pairs}))}
    joining = {*classes, *seconds}
    leading = dict.fromkeys([*joining, *(first for first, _ in pairs)], JOINS_NEXT)
    flags = MAY_CHANGE | JOINS_PREVIOUS | JOINS_NEXT
    properties = leading | {code: classes.get(code, 0) | flags for code in joining}
    pool, canonical, composed = [0], characters.decompositions(False, False), set(pairs.values())
    for code, parts in mappings.items():
        flags = JOINS_PREVIOUS | MAY_CHANGE if not parts or parts[0] in joining else 0
        flags |= 0 if code in composed and parts == canonical[code] else MAY_CHANGE
        flags |= leading.get(parts[-1], 0) if parts else JOINS_NEXT
        properties[code] = flags | len(pool) << MAPPING_SHIFT
        pool += len(parts), *parts
    keyed = sorted((x * MAX_SECONDS + seconds[y], code) for (x, y), code in pairs.items())
    tables = lookups.sparse_code_table(properties), pool, lookups.sparse_code_table(seconds)
    return lookups.bundle(*tables, *np.array(keyed).reshape(-1, 2).T)


def rewritten(
    x: Tensor, table: Array, gives_offsets: bool = False, routine: str = "tries.rewrite"
) -> list[Tensor]:
    """The strings, and the splits and values of their offsets."""
    count = (b := Builder.of(x)).assumptions.fresh()
    gives = (STRING, x.shape), (INT64, [x.size + 1]), (INT64, [count])
    return call(b, routine, x, b.constant(table), gives_offsets, gives=gives, sizes=[count])


def sources(mapped: list[Tensor], row: Tensor, offsets: Tensor) -> Tensor:
    """Maps offsets in these rows of what is `rewritten` to those in the originals."""
    _, splits, found = mapped
    return found.gather((splits.gather(row) + offsets.max(0)).min(splits.gather(row + 1) - 1))


def _normalized(x: Tensor, name: str, gives_offsets: bool = False) -> list[Tensor]:
    form = _form(option("normalization_form", name.upper(), _FORMS))
    return rewritten(x, form, gives_offsets, "normalization.normalize")


@op("CaseFoldUTF8", MAPS)
def case_fold(b: Builder, x: Tensor) -> Tensor:
    return rewritten(x, _form(_FOLDED), routine="normalization.normalize")[0]


@op("NormalizeUTF8", MAPS)
def normalize(b: Builder, x: Tensor, *, normalization_form: str) -> Tensor:
    return _normalized(x, normalization_form)[0]


@op("NormalizeUTF8WithOffsetsMap", f"{MAPS}, offsets_map: variant")
def normalize_with_map(b: Lowering, x: Tensor, *, normalization_form: str) -> list[Tensor]:
    """A map is the original string, which is normalised again to find offsets."""
    if b.tables.setdefault("form of offset maps", normalization_form) != normalization_form:
        raise InvalidArgumentError("all offset maps of a graph must be of one normalization_form")
    return [normalize(b, x, normalization_form=normalization_form), x]


@op(
    "FindSourceOffsets",
    "offsets_map: variant, input_offsets_values: int64, input_offsets_splits: Tsplits"
    " -> output_offsets_values: int64; Tsplits=int64",
)
def find_source_offsets(b: Lowering, x: Tensor, offsets: Tensor, splits: Tensor) -> Tensor:
    name = b.tables.get("form of offset maps")
    if x.dtype is not STRING or name is None:
        raise InvalidArgumentError("expected the map of a NormalizeUTF8WithOffsetsMap")
    splits = b.with_shape(splits, [x.size + 1], "the row splits")
    row = rows.places(splits, offsets.size)[0]
    return sources(_normalized(x, name, True), row, offsets.flatten())


@lru_cache(4)
def _bert_rules(data: bytes) -> Array:
    model = flatbuffers.Table(data, "the normaliser's model")
    pool = model.string(3)

    def replacement(value: int) -> bytes | None:
        start, size = divmod(value % _IS_CHANGED, 1 << _LENGTH_BITS)
        fits = not value & _IS_CHANGED or start + size <= len(pool)
        flatbuffers.require(fits, "a string is cut off", model.what)
        return pool[start : start + size] if value & _IS_CHANGED else None

    trie = tries.from_darts(model.vector(1, "<u4"), model.what)
    return tries.rules(trie, replacement, nul=model.scalar(2))


@op(
    "FastBertNormalize",
    "input_values: string, fast_bert_normalizer_model: uint8"
    " -> output_values: string, output_offsets: int64, output_row_splits: int64",
)
def bert_normalize(
    b: Builder, x: Tensor, model: Tensor, *, get_offsets: bool = False
) -> list[Tensor]:
    b.require_rank(x, 1, "the input")
    rules = _bert_rules(b.contents(model, "the normaliser's model").tobytes())
    found, splits, offsets = rewritten(x, rules, get_offsets)
    return [found, offsets, splits]
