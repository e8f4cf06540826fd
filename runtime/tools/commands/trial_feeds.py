"""Made-up feeds that exercise a model. Zeros would make a mask, and so every result, zero."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ....compiler.frontend.graphdef.node_table import NodeTable, TensorName
from ....protos.dtypes import Array
from ....protos.errors import OpError
from ...graph.feed_shapes import sample_feeds

UNKNOWN_SIZE = 3
MAX_ID = 100
_WORDS = np.array([b"the cat", b"1", b"a good film"], object)

Feeds = Mapping[TensorName, Array]


def exercising(table: NodeTable, names: Sequence[TensorName], run: Callable[[Feeds], Any]) -> Feeds:
    """From the plainest values, each change is kept if the model still runs."""
    generator, feeds = np.random.default_rng(0), sample_feeds(table, dict.fromkeys(names))

    def keep(changes: Feeds) -> None:
        try:
            run({**feeds, **changes})
        except OpError:
            return
        feeds.update(changes)

    declared = {name: table.declared_shape(name).dims or () for name in names}
    if any(-1 in shape for shape in declared.values()):
        keep(
            sample_feeds(
                table,
                {
                    k: tuple(UNKNOWN_SIZE if n < 0 else n for n in x)
                    for k, x in declared.items()
                    if x
                },
            )
        )
    for name, x in list(feeds.items()):
        if x.dtype.kind == "O":
            keep({name: np.resize(_WORDS, x.shape)})
        elif x.dtype.kind in "biu":
            keep({name: (np.arange(x.size).reshape(x.shape) % 5 != 4).astype(x.dtype)})
            if x.dtype.kind != "b" and x.size > 1 and "mask" not in name.node.lower():
                keep({name: generator.integers(1, MAX_ID, x.shape).astype(x.dtype)})
    return feeds


def blankness(value: Array) -> str:
    """Why agreeing on this result shows nothing, if it does."""
    if not value.size:
        return "it is empty"
    if value.dtype.kind in "fc" and not np.isfinite(value).any():
        return "no element is finite"
    first = value.flat[0]
    return (
        f"every element is {first}"
        if (value == first).all() and (value.size > 1 or not first)
        else ""
    )


def caveats(outputs: Mapping[str, Mapping[str, Any]]) -> list[str]:
    return [
        f"The comparison of {key} shows little, as {each['blank']}; give real inputs with --feed."
        for key, each in outputs.items()
        if each["agrees"] and each["blank"]
    ]
