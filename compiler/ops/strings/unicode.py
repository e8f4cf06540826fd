"""Ops on the characters of strings."""

from __future__ import annotations

import codecs
import json
from functools import cache

import numpy as np

from ....protos.dtypes import Array, DType
from ....protos.errors import InvalidArgumentError
from ...builders.builder import Builder
from ...builders.calls import call, each, effect
from ...builders.tensor import Tensor
from ..registry import op
from . import characters, lookups
from .text import MAPS, option

INT32, INT64 = DType.int32, DType.int64
# The numbers of the routines' encodings and of their ways with errors.
_OUTPUTS = {"UTF-8": 0, "UTF-16-BE": 1, "UTF-32-BE": 2}
_INPUTS = {"utf-8": 0, "utf-16-be": 1, "utf-32-be": 2, "utf-16-le": 3, "utf-32-le": 4}
_FROM_HOST = 5
_ERRORS = {"strict": 0, "replace": 1, "ignore": 2}
_KEEP = 3  # in encoding what has just been decoded
_UNKNOWN_SCRIPT = 103
DECODE = "input: string -> row_splits: Tsplits, char_values: int32{}; Tsplits=int64"


@cache
def _case_tables(upper: bool) -> tuple[Array, Array]:
    """Those of the routine `unicode.change_case`."""
    changes = {code: x.encode() for code, x in characters.case_changes(upper).items()}
    table = np.zeros(characters.END, int) if upper else np.array(characters.sigma_contexts())
    table[list(changes)] |= np.arange(1, len(changes) + 1) << 2
    words = (int.from_bytes(x, "little") | len(x) << 56 for x in changes.values())
    return lookups.code_table(table), np.array([0, *words])


def _change_case(b: Builder, x: Tensor, encoding: str, upper: bool) -> Tensor:
    first = ord("a" if upper else "A")
    if not option("encoding", encoding, {"": False, "utf-8": True}):
        return each("text.change_case", x, first)
    table, changes = _case_tables(upper)
    return each("unicode.change_case", x, b.constant(table, INT32), b.constant(changes), first)


@op("StringLower", MAPS)
def lower(b: Builder, x: Tensor, *, encoding: str = "") -> Tensor:
    return _change_case(b, x, encoding, upper=False)


@op("StringUpper", MAPS)
def upper(b: Builder, x: Tensor, *, encoding: str = "") -> Tensor:
    return _change_case(b, x, encoding, upper=True)


def _check_replacement(code: int) -> None:
    if not 0 <= code < characters.END:
        raise InvalidArgumentError(f"replacement_char is {code}, which is no code point")


@op("UnicodeDecodeWithOffsets", DECODE.format(", char_to_byte_starts: int64"))
def decode_with_offsets(
    b: Builder,
    x: Tensor,
    *,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    replace_control_characters: bool = False,
) -> list[Tensor]:
    _check_replacement(replacement_char)
    try:
        name = codecs.lookup(input_encoding).name
        "".encode(name)  # refuses the codecs that are not for text
    except (LookupError, ValueError):
        raise InvalidArgumentError(f"there is no character set {input_encoding!r}") from None
    if name not in _INPUTS:
        [x] = call(b, "host.each", json.dumps(["characters", name]), x, gives=[(x.dtype, x.shape)])
    policy = option("errors", errors, _ERRORS), replacement_char, replace_control_characters
    count = b.assumptions.fresh()
    gives = (INT64, [x.size + 1]), (INT32, [count]), (INT64, [count])
    args = x, _INPUTS.get(name, _FROM_HOST), *policy
    return call(b, "unicode.decode", *args, gives=gives, sizes=[count])


@op("UnicodeDecode", DECODE.format(""))
def decode(
    b: Builder,
    x: Tensor,
    *,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    replace_control_characters: bool = False,
) -> list[Tensor]:
    return decode_with_offsets(
        b,
        x,
        input_encoding=input_encoding,
        errors=errors,
        replacement_char=replacement_char,
        replace_control_characters=replace_control_characters,
    )[:2]


def _encoded(codes: Tensor, splits: Tensor, encoding: str, errors: int, replacement: int) -> Tensor:
    args = codes, splits, option("output_encoding", encoding, _OUTPUTS), errors, replacement
    return call(codes.builder, "unicode.encode", *args, gives=[(DType.string, [splits.size - 1])])[
        0
    ]


@op("UnicodeEncode", "input_values: int32, input_splits: Tsplits -> output: string; Tsplits=int64")
def encode(
    b: Builder,
    codes: Tensor,
    splits: Tensor,
    *,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
) -> Tensor:
    _check_replacement(replacement_char)
    b.require_rank(codes, 1, "the code points")
    b.require_rank(splits, 1, "the splits")
    effect(b, "ragged.check_splits", splits := splits.cast(INT64), codes.size)
    return _encoded(
        codes, splits, output_encoding, option("errors", errors, _ERRORS), replacement_char
    )


@op("UnicodeTranscode", MAPS)
def transcode(
    b: Builder,
    x: Tensor,
    *,
    input_encoding: str,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    replace_control_characters: bool = False,
) -> Tensor:
    splits, codes = decode(
        b,
        x,
        input_encoding=input_encoding,
        errors=errors,
        replacement_char=replacement_char,
        replace_control_characters=replace_control_characters,
    )
    return _encoded(codes, splits, output_encoding, _KEEP, 0).reshape(x.shape)


@cache
def _script_table() -> Array:
    table = np.full(characters.END + 1, _UNKNOWN_SCRIPT)
    table[characters.END] = -1
    for number, ranges in characters.scripts().values():
        for start, stop in ranges:
            table[start:stop] = number
    return lookups.code_table(table)


@op("UnicodeScript", "input: int32 -> output: int32")
def script(b: Builder, x: Tensor) -> Tensor:
    """ICU's number for each script, and -1 for what is no code point."""
    return each("unicode.properties", x, b.constant(_script_table(), INT32), dtype=INT32)
