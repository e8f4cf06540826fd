"""Reads the value of `--feed` for a tensor of strings."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import json_format

from ....protos.disk import os_errors
from ....protos.dtypes import Array, string_array
from ....protos.errors import InvalidArgumentError
from ....protos.schema import Example
from ....protos.values import PartialShape
from .array_files import read_array

BYTES, JSON, LINES = "bytes:", "json:", "lines:"  # each begins the path of a file


def parse(name: str, text: str, declared: PartialShape) -> Array:
    """Axes of size 1 are added at the end, up to the declared rank."""
    try:
        array = string_array(_nested(name, text))
    except (TypeError, ValueError, RecursionError, json_format.ParseError) as error:
        raise InvalidArgumentError(f"the feed {name!r} is not valid: {error}") from None
    return array.reshape(array.shape + (1,) * (len(declared.dims or ()) - array.ndim))


def _nested(name: str, text: str) -> Any:
    form, colon, rest = text.partition(":")
    if form + colon in (BYTES, JSON, LINES):
        path = Path(os.path.expanduser(rest))
        with os_errors(f"read {path} for the feed {name!r}"):
            data = path.read_bytes()
        if form + colon == LINES:
            return [*map(str.encode, _lines(data))]
        return data if form + colon == BYTES else _strings(json.loads(data))
    if text.endswith((".npy", ".npz")) and os.path.exists(os.path.expanduser(text)):
        return read_array(name, Path(os.path.expanduser(text)))
    if text.lstrip().startswith(("[", "{", '"')):
        with suppress(json.JSONDecodeError):
            return _strings(json.loads(text))
        if text.lstrip().startswith(('["', "['", "[{", '{"', "{'")):
            json.loads(text)  # raises the cause
    return os.fsencode(text)


def _lines(data: bytes) -> list[str]:
    lines = data.decode("utf-8-sig").replace("\r\n", "\n").split("\n")
    return lines if lines[-1] else lines[:-1]


def _strings(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_strings, value))
    return _example(value) if isinstance(value, dict) else value


def _example(features: dict[str, Any]) -> bytes:
    """From protobuf's JSON for a tf.Example, or from each feature's value or list of values."""
    example = Example()
    if list(features) == ["features"] and isinstance(features["features"], dict):
        return bytes(json_format.ParseDict(features, example).SerializeToString(deterministic=True))
    for key, given in features.items():
        values = [] if given is None else given if isinstance(given, list) else [given]
        feature, kinds = example.features.feature[key], set(map(type, values))
        if kinds == {str}:
            feature.bytes_list.value.extend(each.encode() for each in values)
        elif float in kinds and kinds <= {int, float}:
            feature.float_list.value.extend(np.array(values, np.float32))
        elif kinds and kinds <= {int, bool}:
            feature.int64_list.value.extend(map(int, values))
        elif kinds:
            raise TypeError(f"the feature {key!r} must hold strings alone, or numbers alone")
    return bytes(example.SerializeToString(deterministic=True))
