"""`tfnative check` at a lower precision: how far each output moves from that in float32."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np

from ....compiler.frontend.graphdef.node_table import TensorName
from ....compiler.native.python.entry import Settings
from ....compiler.targets import Precision
from ....protos.dtypes import Array
from ...session.executor import Executor
from ...session.session import Session, executor_of
from ..terminal import printable
from .array_files import as_array
from .trial_feeds import blankness, caveats

LIMITS = {"bfloat16": 0.05, "int8": 0.15}


def measure(
    session: Session,
    feeds: Mapping[TensorName, Any],
    fetches: Mapping[str, TensorName],
    tolerance: float | None,
) -> dict[str, Any]:
    """Plain data, fit for JSON. Both runs start from the session's present variables."""
    rounded, wanted = executor_of(session), tuple(fetches.values())
    settings = Settings(threads=rounded.lifetime.settings.threads)
    with closing(Executor(rounded.graph, settings, Precision.FLOAT32)) as plain:
        stored = rounded.variables.read(rounded.variables.names())
        plain.variables.write(stored, rounded.variables.dtypes())
        pairs = zip(rounded.run(wanted, dict(feeds)), plain.run(wanted, dict(feeds)), strict=True)
    name = rounded.precision.value
    allowed = LIMITS[name] if tolerance is None else tolerance
    outputs = {
        key: _compare(as_array(x), as_array(y), allowed) | {"blank": blankness(as_array(y))}
        for key, (x, y) in zip(fetches, pairs, strict=True)
    }
    return {
        "agrees": all(x["agrees"] for x in outputs.values()),
        "precision": name,
        "outputs": outputs,
    }


def _compare(found: Array, expected: Array, allowed: float) -> dict[str, Any]:
    """The error of floats is the norm of the difference, as a share of the expected norm."""
    if found.shape != expected.shape:
        detail = f"has the shape {list(found.shape)}, but {list(expected.shape)} in float32"
        return {"agrees": False, "error": None, "detail": detail}
    if found.dtype.kind not in "fc":
        count = np.count_nonzero(found != expected)
        error, detail = (
            int(count) / max(found.size, 1),
            f"differs in {count} of {found.size} elements",
        )
    else:
        a, b = (x.astype(np.result_type(x, np.float64)) for x in (found, expected))
        with np.errstate(all="ignore"):
            apart = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, abs(a - b))
            size = np.maximum(np.linalg.norm(b[np.isfinite(b)]), np.finfo(float).tiny)
            error = float(np.nan_to_num(np.linalg.norm(apart) / size, nan=np.finfo(float).max))
        detail = f"is off by {error:.1e} of its norm, and by {apart.max(initial=0):.1e} at most"
    return {
        "agrees": bool(error <= allowed),
        "error": error,
        "detail": f"{detail} (limit {allowed:g})",
    }


def render(found: Mapping[str, Any]) -> str:
    lines = [f"{key} {each['detail']}" for key, each in found["outputs"].items()]
    verdict = "stays close to" if found["agrees"] else "strays from"
    return "\n".join(
        map(
            printable,
            [*lines, f"{found['precision']} {verdict} float32.", *caveats(found["outputs"])],
        )
    )
