"""Looks for cliffs: times awkward shapes beside TensorFlow and, for products, NumPy's BLAS.

    python benchmarks/sweep.py [TEXT...]     only the cases whose name holds one of the texts

A ratio above 1 means that tfnative is faster. "open" is code compiled for any first size.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Any

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.core.protobuf.config_pb2 import CallableOptions

import tfnative as tn

RNG = np.random.default_rng(0)
SECONDS = 0.08
SETTLE_SECONDS = 0.12  # for another engine's threads to stop spinning


@dataclass
class Case:
    name: str
    build: Callable[..., Any]
    shapes: list[tuple[int, ...]]
    numpy: Callable[..., Any] | None = None
    dtype: Any = np.float32
    is_open: bool = False


def matmul(m: int, k: int, n: int, flags: str = "", batch: tuple[int, ...] = ()) -> Case:
    """Flags: a and b transpose an operand, d is float64, and o is open."""
    ta, tb = "a" in flags, "b" in flags
    shapes = [(*batch, *((k, m) if ta else (m, k))), (*batch, *((n, k) if tb else (k, n)))]
    return Case(
        f"matmul {'x'.join(map(str, (*batch, m, k, n)))} {flags}",
        partial(tf.matmul, transpose_a=ta, transpose_b=tb),
        shapes,
        lambda a, b: (a.mT if ta else a) @ (b.mT if tb else b),
        np.float64 if "d" in flags else np.float32,
        "o" in flags,
    )


def conv(shape: tuple[int, ...], size: int, outputs: int, stride: int = 1, flags: str = "") -> Case:
    """No outputs means depthwise."""
    weights = RNG.standard_normal((size, size, shape[-1], outputs or 1), np.float32)
    op = tf.nn.conv2d if outputs else tf.nn.depthwise_conv2d
    name = f"conv {'x'.join(map(str, shape))} k{size} s{stride} to {outputs or 'depthwise'} {flags}"
    strides = [1, stride, stride, 1]
    return Case(name, lambda x: op(x, weights, strides, "SAME"), [shape], is_open="o" in flags)


CASES = [
    *(matmul(511, 513, 509, flags) for flags in ("", "a", "b", "ab", "d", "o")),
    *(matmul(1, 2048, 2047, flags) for flags in ("", "b", "d")),
    *(matmul(2048, 2047, 1, flags) for flags in ("", "a")),
    *(matmul(7, 1024, 1000, flags) for flags in ("", "b")),
    *(matmul(64, 20000, 64, flags) for flags in ("", "a", "b")),
    matmul(20000, 7, 64),
    matmul(20000, 256, 3),
    matmul(1024, 1024, 1024, "a"),
    matmul(37, 41, 43, batch=(64,)),
    matmul(128, 64, 128, "b", batch=(4, 12)),
    matmul(4, 4, 4, batch=(10000,)),
    conv((1, 225, 223, 3), 7, 32, 2),
    conv((1, 57, 55, 37), 3, 45),
    conv((8, 32, 32, 16), 3, 16, flags="o"),
    conv((1, 128, 128, 64), 3, 3),
    conv((1, 256, 256, 1), 5, 1),
    conv((1, 172, 264, 8), 5, 1),
    conv((2, 28, 28, 192), 5, 32),
    conv((1, 7, 7, 1024), 1, 1001),
    conv((1, 64, 64, 24), 3, 0),
    conv((4, 33, 33, 100), 5, 0, 2),
    conv((1, 200, 200, 3), 3, 0),
    Case("transpose 1000x1000", tf.transpose, [(1000, 1000)]),
    Case("transpose to NCHW", lambda x: tf.transpose(x, [0, 3, 1, 2]), [(4, 56, 56, 64)]),
    Case("sum of columns", lambda x: tf.reduce_sum(x, 0), [(4000, 300)]),
    Case("sum of long columns", lambda x: tf.reduce_sum(x, 0), [(700, 5000)]),
    Case("sum of short rows", lambda x: tf.reduce_sum(x, 1), [(300000, 4)]),
    Case("argmax of rows", lambda x: tf.argmax(x, 1), [(256, 4000)]),
    Case("softmax of short rows", tf.nn.softmax, [(100000, 3)]),
    Case("bias on 3 channels", lambda x: x * [1.0, 2.0, 3.0] + [4.0, 5.0, 6.0], [(512, 512, 3)]),
    Case("resize bilinear", lambda x: tf.image.resize_bilinear(x, [256, 256]), [(1, 100, 100, 16)]),
    Case("top 5", lambda x: tf.nn.top_k(x, 5).values, [(64, 4000)]),
]


def seconds(run: Callable[..., Any], xs: list[np.ndarray]) -> float:
    run(*xs)
    time.sleep(SETTLE_SECONDS)
    times, stop = [], time.perf_counter() + SECONDS
    while len(times) < 3 or time.perf_counter() < stop:
        start = time.perf_counter()
        run(*xs)
        times.append(time.perf_counter() - start)
    return median(times)


def race(case: Case) -> str:
    xs = [RNG.standard_normal(shape).astype(case.dtype) for shape in case.shapes]
    with tf.Graph().as_default() as theirs:
        feeds = [tf.placeholder(case.dtype, (None, *shape[1:])) for shape in case.shapes]
        names, fetch = [x.name for x in feeds], case.build(*feeds).name
    graph = tn.Graph()
    graph.import_graph_def(theirs.as_graph_def())
    config = tf.ConfigProto(inter_op_parallelism_threads=-1)
    with tn.Session(graph) as session, tf.Session(graph=theirs, config=config) as reference:
        ours = session.make_callable([fetch], names)
        for cut in (1, 2, 3) if case.is_open else ():
            ours(xs[0][cut:], *xs[1:])
        peer = reference._make_callable_from_options(CallableOptions(feed=names, fetch=[fetch]))
        [got], [expected] = ours(*xs), peer(*xs)
        np.testing.assert_allclose(got, expected, atol=1e-4 * np.abs(expected).max())
        own = seconds(ours, xs)
        ratios = [f"{seconds(run, xs) / own:9.2f}" for run in (peer, case.numpy) if run]
        del peer
    return f"{case.name:<44}{own * 1e3:9.3f}{''.join(ratios)}"


if __name__ == "__main__":
    print(f"{'':<44}{'ms':>9}{'vs TF':>9}{'vs BLAS':>9}")
    for each in CASES:
        if any(text in each.name for text in sys.argv[1:] or [""]):
            print(race(each), flush=True)
