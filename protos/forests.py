"""The files of a Yggdrasil decision forest, which TF-DF's and YDF's SavedModels keep as assets."""

from __future__ import annotations

import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
from google.protobuf.message import DecodeError

from .attrs import encode
from .errors import DataLossError, UnimplementedError
from .saver import Saver, attribute
from .schema import Message, define, message_class

RESOURCE_OP, LOADER_OP = "SimpleMLCreateModelResource", "SimpleMLLoadModelFromPathWithHandle"
BOOSTED, RANDOM = "GRADIENT_BOOSTED_TREES", "RANDOM_FOREST"  # CART is a random forest of one tree
MAX_SHARD_BYTES = 2**31  # once decompressed
_FILE_NAME = re.compile(r"[a-z_]+\.pb|nodes-\d+-of-\d+", re.ASCII)
_HEADERS = {BOOSTED: "gradient_boosted_trees_header.pb", RANDOM: "random_forest_header.pb"}

define(
    "forests.proto",
    {
        "ForestFiles": "1 files string>bytes, 2 location string",
        "ForestHeader": """1 name bytes, 2 task int32, 3 label_col_idx int32,
            5 input_features int32[], 16 postprocessors bytes[]""",
        "ForestBoosted": """1 num_node_shards int32, 2 num_trees int64, 3 loss int32,
            4 initial_predictions float[], 5 num_trees_per_iter int32=1, 7 node_format bytes,
            9 output_logits bool""",
        "ForestRandom": """1 num_node_shards int32, 2 num_trees int64,
            3 winner_take_all_inference bool=true, 7 node_format bytes""",
        "ForestData": "1 columns ForestData.Column[]",
        "ForestData.Column": """1 type int32, 2 name bytes, 6 categorical ForestData.Categories,
            8 discretized_numerical ForestData.Bins""",
        "ForestData.Categories": "2 number_of_unique_values int64, 7 items ForestData.Item[]",
        "ForestData.Item": "1 key bytes, 2 value ForestData.Index",
        "ForestData.Index": "1 index int64",
        "ForestData.Bins": "1 boundaries float[]",
        "ForestNode": """1 classifier ForestNode.Classes, 2 regressor ForestNode.Real,
            5 uplift ForestNode.Uplift, 3 condition ForestNode.Split""",
        "ForestNode.Classes": "1 top_value int32, 2 distribution ForestNode.Counts",
        "ForestNode.Counts": "1 counts double[], 2 sum double",
        "ForestNode.Real": "1 value float",
        "ForestNode.Integer": "1 value int32",
        "ForestNode.Uplift": "4 treatment_effect float[]",
        "ForestNode.Split": "1 na_value bool, 2 attribute int32, 3 condition ForestNode.Test",
        "ForestNode.Test": """1 is_missing bytes|test, 2 higher ForestNode.Real|test,
            3 is_true bytes|test, 4 contains ForestNode.List|test, 5 bitmap ForestNode.Bits|test,
            6 higher_bin ForestNode.Integer|test, 7 oblique ForestNode.Oblique|test""",
        "ForestNode.List": "1 elements int32[]",
        "ForestNode.Bits": "1 bits bytes",
        "ForestNode.Oblique": """1 attributes int32[], 2 weights float[], 3 threshold float,
            4 na_replacements float[]""",
    },
    {},
)
_Files, _Node = message_class("ForestFiles"), message_class("ForestNode")


def embed_forests(graph_def: Message, init_op: str, assets: Mapping[bytes, bytes]) -> None:
    """Give each forest's resource node its files, as the attribute `_files`.

    TensorFlow reads them in the init op. Here they are compiled, and so belong to the graph.
    """
    calls = Saver(graph_def)
    files = {os.fsdecode(os.path.basename(path)): data for path, data in assets.items()}
    for scope, loader in calls.nodes_behind(init_op):
        if loader.op == LOADER_OP:
            prefix = attribute(loader, "file_prefix").s.decode(errors="replace")
            found = _Files(location=f"assets/{prefix}")
            for name, data in files.items():
                if name.startswith(prefix) and _FILE_NAME.fullmatch(name, len(prefix)):
                    found.files[name.removeprefix(prefix)] = data
            packed = np.frombuffer(found.SerializeToString(deterministic=True), np.uint8)
            calls.source(scope, loader, 0).node.attr["_files"].CopyFrom(encode(packed))


class Forest:
    """`header` and `columns` describe the task; `trees` is the header of its `kind`."""

    def __init__(self, embedded: bytes) -> None:
        self._location, self._files = "", {"its node": embedded}
        found = self._message("ForestFiles", "its node")
        self._location, self._files = found.location, found.files
        self.header = self._message("ForestHeader", "header.pb")
        self.columns = self._message("ForestData", "data_spec.pb").columns
        self.kind = self.header.name.decode(errors="backslashreplace")
        if self.kind not in _HEADERS or self.header.postprocessors:
            what = "calibration" if self.kind in _HEADERS else f"the kind {self.kind!r:.80}"
            raise UnimplementedError(
                f"{self._location}header.pb: a model with {what} is not supported; "
                "boosted trees, random forests and CART are"
            )
        message = "ForestBoosted" if self.kind == BOOSTED else "ForestRandom"
        self.trees = self._message(message, _HEADERS[self.kind])

    def expect(self, condition: object, cause: str, file: str = "*") -> None:
        if not condition:
            where = f"the forest in {self._location}{file}"
            raise DataLossError(f"{where} is damaged: {cause}; export the model again")

    @contextmanager
    def _reading(self, name: str) -> Iterator[bytes]:
        self.expect(name in self._files, "it is missing or cannot be read", name)
        try:
            yield self._files[name]
        except (DecodeError, EOFError, OSError, ValueError, zlib.error) as error:
            self.expect(False, str(error), name)

    def _message(self, message: str, name: str) -> Message:
        with self._reading(name) as data:
            return message_class(message).FromString(data)

    def nodes(self) -> Iterator[Message]:
        """Of all trees in turn, each in preorder with the false child first."""
        if self.trees.node_format != b"BLOB_SEQUENCE":
            raise UnimplementedError(
                f"{self._location}nodes*: only the format BLOB_SEQUENCE is supported; "
                "load and save the model with a current YDF"
            )
        shards = self.trees.num_node_shards
        for number in range(shards):
            with self._reading(f"nodes-{number:05}-of-{shards:05}") as data:
                yield from map(_Node.FromString, _records(data))


def _records(data: bytes) -> Iterator[bytes]:
    """A blob sequence is "BS", a version of 2 bytes, a compression of 1, and 3 spare bytes."""
    if len(data) < 8 or data[:2] != b"BS" or int.from_bytes(data[2:4], "little") > 1:
        raise ValueError("it is no blob sequence of version 0 or 1")
    data, is_gzip, at = data[8:], data[2] and data[4], 0
    if is_gzip:
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_SHARD_BYTES)
    while at < len(data):
        start = at + 4
        if (at := start + int.from_bytes(data[at:start], "little")) > len(data):
            raise ValueError("its last node is cut off")
        yield data[start:at]
