"""Where a run's time goes, kernel by kernel."""

from __future__ import annotations

import ctypes
import statistics
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from ..compiler.codegen import targets
from ..compiler.codegen.interface import Timing
from ..compiler.codegen.llvm import Module, Variable
from ..protos.dtypes import DType
from ..protos.schema import Message, RunMetadata
from . import native
from .terminal import printable

MAX_NODES_LISTED = 3  # in a row of the table
_PEAK_SUMS, _PEAK_TURNS = 12, 2_000_000


def typical(run: Callable[[], list[Timing]], seconds: float) -> list[Timing]:
    """Run for about `seconds` after a warm-up, and give each step's median time."""
    run()
    stop, runs = time.monotonic() + seconds, [run()]
    while time.monotonic() < stop and len(runs) < 1000:
        runs.append(run())
    alike = [each for each in runs if len(each) == len(runs[-1])]
    return [
        replace(samples[-1], total=statistics.median_low(x.total for x in samples))
        for samples in zip(*alike, strict=True)
    ]


def peak_gflops(threads: int) -> float:
    """What this machine does in float32 on `threads` threads, with nothing but multiply-adds."""
    target, module = targets.host(), Module()
    lanes = target.lanes(DType.float32)
    with module.define("spin", ["float"], "float") as f:
        sums = [Variable((f.args[0] + n).splat(lanes)) for n in range(_PEAK_SUMS)]
        factor = f.args[0].splat(lanes)
        with f.count(0, _PEAK_TURNS):
            for each in sums:
                each.set(each.get().fma(factor, factor))
        total = sum((each.get() for each in sums), factor)
        f.ret(sum((total.lane(n) for n in range(lanes)), f.args[0]))
    code = native.link(native.object_code(module.text()), ["spin"], {})
    spin = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)(code.addresses["spin"])

    def nanoseconds() -> int:
        workers = [threading.Thread(target=spin, args=[0.5]) for _ in range(threads)]
        start = time.perf_counter_ns()
        for action in threading.Thread.start, threading.Thread.join:
            for worker in workers:
                action(worker)
        return time.perf_counter_ns() - start

    return 2 * lanes * _PEAK_SUMS * _PEAK_TURNS * threads / min(nanoseconds() for _ in range(7))


def rows(timings: Sequence[Timing], peak: float) -> list[dict[str, Any]]:
    """Plain data, fit for JSON, with the slowest step first."""
    whole = max(sum(each.total for each in timings), 1)
    return [
        {
            "ms": each.total / 1e6,
            "share": each.total / whole,
            "calls": each.calls,
            "gflops": each.gflops,
            "share_of_peak": each.gflops / peak,
            "gigabytes_per_second": each.gigabytes,
            "kernel": each.step.kind,
            "nodes": list(each.step.nodes),
        }
        for each in sorted(timings, key=lambda each: -each.total)
    ]


def shared_scope(found: Sequence[dict[str, Any]]) -> str:
    """The start, up to a slash, that the names of all nodes have. A SavedModel's is long."""
    scopes = (name.split("/")[:-1] for row in found for name in row["nodes"])
    shared = takewhile(lambda parts: len(set(parts)) == 1, zip(*scopes, strict=False))
    return "".join(f"{parts[0]}/" for parts in shared)


def table(found: Sequence[dict[str, Any]], peak: float, top: int) -> str:
    scope, shown = shared_scope(found), found[: max(top, 0)]
    width = max((len(row["kernel"]) for row in shown), default=0)
    title = f"nodes in {scope}" if scope else "nodes"
    lines = [f"{'ms':>9} share {'calls':>6} GFLOP/s  peak    GB/s  {'kernel':<{width}}  {title}"]
    for row in shown:
        names = [name.removeprefix(scope) for name in row["nodes"][:MAX_NODES_LISTED]]
        more = len(row["nodes"]) - len(names)
        lines.append(
            f"{row['ms']:9.4f} {row['share']:5.0%} {row['calls']:6} {row['gflops']:7.1f} "
            f"{row['share_of_peak']:5.0%} {row['gigabytes_per_second']:7.1f}  "
            f"{row['kernel']:<{width}}  {', '.join(names)}{f' and {more} more' if more else ''}"
        )
    hidden = f", {len(found) - len(shown)} of them not shown" if len(found) > len(shown) else ""
    total = sum(row["ms"] for row in found)
    lines.append(f"{total:9.4f} in {len(found)} steps{hidden}; the peak is {peak:.0f} GFLOP/s")
    return "\n".join(map(printable, lines))


def chrome_trace(timings: Sequence[Timing]) -> dict[str, Any]:
    """The steps end to end in the order of their first calls; a loop's turns are summed."""
    events, clock = [], 0
    for each in sorted(timings, key=lambda each: each.start):
        details = {"nodes": each.step.nodes, "calls": each.calls, "GFLOP/s": each.gflops}
        name = next(iter(each.step.nodes), each.step.kind)
        times = {"ts": clock / 1e3, "dur": each.total / 1e3, "pid": 0, "tid": 0}
        events.append({"name": name, "cat": each.step.kind, "ph": "X", "args": details, **times})
        clock += each.total
    return {"traceEvents": events}


def run_metadata(timings: Sequence[Timing], started: int) -> Message:
    """A RunMetadata with one entry for each step. `started` is in nanoseconds since the epoch."""
    metadata = RunMetadata()
    device = metadata.step_stats.dev_stats.add(device="/device:CPU:0")
    for each in timings:
        device.node_stats.add(
            node_name=next(iter(each.step.nodes), each.step.kind),
            timeline_label=f"{each.step.kind}: {', '.join(each.step.nodes)}",
            all_start_micros=(started + each.start) // 1000,
            all_start_nanos=started + each.start,
            op_end_rel_micros=each.total // 1000,
            op_end_rel_nanos=each.total,
            all_end_rel_micros=each.total // 1000,
            all_end_rel_nanos=each.total,
        )
    return metadata
