"""How each engine loads a graph and runs it. An engine is imported only by its own loader."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Run = Callable[..., Sequence[Any]]


@dataclass
class Job:
    """One graph, as a child process sees it."""

    graph: str
    model: str  # the file the engine loads: the graph, or its conversion
    threads: int
    feeds: list[str]
    fetches: list[str]
    targets: list[str]
    init: str | None
    steps: int
    flops: int | None
    sets: list[list[np.ndarray]] = field(default_factory=list)
    reset: Callable[[], object] = lambda: None  # set by the loader: runs the init target


def read_rows(path: Path) -> list[list[np.ndarray]]:
    rows: dict[str, list[np.ndarray]] = {}
    with np.load(path) as file:
        for key in file.files:
            rows.setdefault(key.split("_")[0], []).append(file[key])
    return list(rows.values())


# Loaders: each returns a function from the feeds to the fetches.


def load_tfnative(job: Job) -> Run:
    import tfnative

    session = tfnative.Session(tfnative.load(job.model), threads=job.threads)
    if job.init:
        job.reset = lambda: session.run(job.init)
        job.reset()
    return session.make_callable(job.fetches + job.targets, job.feeds)


def load_tf(job: Job, jit: bool = False, lean: bool = False) -> Run:
    """`lean` turns oneDNN off and runs ops on the calling thread, which suits small ops."""
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0" if lean else "1"
    import tensorflow as tf
    from tensorflow.core.protobuf.config_pb2 import CallableOptions

    v1 = tf.compat.v1
    config = v1.ConfigProto(intra_op_parallelism_threads=job.threads)
    config.inter_op_parallelism_threads = -1 if lean else job.threads
    if jit:
        config.graph_options.optimizer_options.global_jit_level = v1.OptimizerOptions.ON_2
        config.graph_options.optimizer_options.cpu_global_jit = True
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(v1.GraphDef.FromString(Path(job.graph).read_bytes()), name="")
    session = v1.Session(graph=graph, config=config)
    if job.init:
        job.reset = lambda: session.run(job.init)
        job.reset()
    # Given feeds, make_callable only wraps Session.run; this is the fast form that Keras used.
    options = CallableOptions(feed=job.feeds, fetch=job.fetches, target=job.targets)
    return session._make_callable_from_options(options)


def jit_function(job: Job) -> Any:
    import tensorflow as tf

    graph = tf.compat.v1.GraphDef.FromString(Path(job.graph).read_bytes())
    imported = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph, name=""), [])
    pruned = imported.prune(job.feeds, job.fetches)
    specs = [tf.TensorSpec(a.shape, a.dtype) for a in job.sets[0]]
    return tf.function(lambda *xs: pruned(*xs), specs, autograph=False, jit_compile=True)


def load_xla(job: Job) -> Run:
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(job.threads)
    if job.targets:
        return load_tf(job, jit=True)
    function = jit_function(job).get_concrete_function()
    return lambda *xs: [y.numpy() for y in function(*map(tf.convert_to_tensor, xs))]


def load_ort(job: Job) -> Run:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = job.threads
    session = ort.InferenceSession(job.model, options, providers=["CPUExecutionProvider"])
    return lambda *xs: session.run(job.fetches, dict(zip(job.feeds, xs, strict=False)))


def load_openvino(job: Job) -> Run:
    import openvino as ov

    core = ov.Core()
    config = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": job.threads,
    }
    model = core.compile_model(core.read_model(job.model), "CPU", config)
    request, outputs = model.create_infer_request(), [model.output(n) for n in job.fetches]

    def run(*xs: np.ndarray) -> list[Any]:
        results = request.infer(dict(zip(job.feeds, xs, strict=False)), share_inputs=True)
        return [results[port] for port in outputs]

    return run


def load_litert(job: Job) -> Run:
    from ai_edge_litert.interpreter import Interpreter

    lite = Interpreter(job.model, num_threads=job.threads)  # XNNPACK is on by default
    lite.allocate_tensors()
    inputs = [d["index"] for d in sorted(lite.get_input_details(), key=lambda d: d["name"])]
    outputs = [d["index"] for d in sorted(lite.get_output_details(), key=lambda d: d["name"])]

    def run(*xs: np.ndarray) -> list[Any]:
        for index, x in zip(inputs, xs, strict=False):
            lite.set_tensor(index, x)
        lite.invoke()
        return [lite.get_tensor(index) for index in outputs]

    return run


def load_tract(job: Job) -> Run:
    import tract

    model = tract.onnx().load(job.model).into_model().into_runnable()  # always one thread
    return lambda *xs: [y.to_numpy() for y in model.run(list(xs))]


def load_opencv(job: Job) -> Run:
    import cv2

    cv2.setNumThreads(job.threads)
    net = cv2.dnn.readNetFromONNX(job.model)

    def run(*xs: np.ndarray) -> Sequence[Any]:
        for name, x in zip(job.feeds, xs, strict=False):
            net.setInput(x, name)
        return net.forward(job.fetches)

    return run


def load_iree(job: Job) -> Run:
    import iree.runtime as rt

    rt.flags.parse_flags(f"--task_topology_group_count={job.threads}")
    main = rt.load_vm_flatbuffer_file(job.model, driver="local-task").main
    if len(job.fetches) == 1:
        return lambda *xs: [main(*xs).to_host()]
    return lambda *xs: [y.to_host() for y in main(*xs)]


# Converters: run once, off the clock, and cached beside the graph.


def to_onnx(job: Job) -> bytes:
    import tensorflow as tf
    import tf2onnx

    graph = tf.compat.v1.GraphDef.FromString(Path(job.graph).read_bytes())
    for node in graph.node:  # or tf2onnx lowers V2 loops, then trips over their TensorLists
        node.attr.pop("_lower_using_switch_merge", None)
    model, _ = tf2onnx.convert.from_graph_def(
        graph, input_names=job.feeds, output_names=job.fetches, opset=18
    )
    return bytes(model.SerializeToString())


def to_tflite(job: Job) -> bytes:
    import tensorflow as tf

    names = ([name.removesuffix(":0") for name in group] for group in (job.feeds, job.fetches))
    return bytes(tf.compat.v1.lite.TFLiteConverter.from_frozen_graph(job.graph, *names).convert())


def to_vmfb(job: Job) -> bytes:
    from iree.compiler import compile_str

    stablehlo = jit_function(job).experimental_get_compiler_ir(*job.sets[0])("stablehlo")
    # XLA leaves one MHLO op in its StableHLO, and IREE cannot parse it.
    stablehlo = re.sub(r"mhlo\.erf (\S+) : (\S+)", r"chlo.erf \1 : \2 -> \2", stablehlo)
    flags = ["--iree-llvmcpu-target-cpu=host", "--iree-opt-level=O3"]
    return bytes(compile_str(stablehlo, target_backends=["llvm-cpu"], extra_args=flags))


@dataclass(frozen=True)
class Engine:
    load: Callable[[Job], Run]
    needs: tuple[str, ...]
    format: str = "pb"
    trains: bool = False


TENSORFLOW = ("tf", "tf-lean")  # the faster of these is the baseline
CONVERTERS = {"onnx": to_onnx, "tflite": to_tflite, "vmfb": to_vmfb}
ENGINES = {
    "tfnative": Engine(load_tfnative, ("tfnative",), trains=True),
    "tf": Engine(load_tf, ("tensorflow",), trains=True),
    "tf-lean": Engine(partial(load_tf, lean=True), ("tensorflow",), trains=True),
    "xla": Engine(load_xla, ("tensorflow",), trains=True),
    "ort": Engine(load_ort, ("onnxruntime", "tf2onnx"), "onnx"),
    "openvino": Engine(load_openvino, ("openvino",)),
    "litert": Engine(load_litert, ("ai_edge_litert.interpreter", "tensorflow"), "tflite"),
    "tract": Engine(load_tract, ("tract", "tf2onnx"), "onnx"),
    "opencv": Engine(load_opencv, ("cv2", "tf2onnx"), "onnx"),
    "iree": Engine(load_iree, ("iree.runtime", "tensorflow"), "vmfb"),
}
