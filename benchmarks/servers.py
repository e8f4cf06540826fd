"""How each engine serves a SavedModel. An engine is imported only by its own functions."""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from engines import Run, read_rows


@dataclass
class Model:
    folder: Path
    threads: int
    requests: list[list[np.ndarray]]
    inputs: list[str]
    outputs: list[str]

    @staticmethod
    def at(folder: Path, threads: int) -> Model:
        keys = json.loads((folder / "keys.json").read_text())
        return Model(folder, threads, read_rows(folder / "requests.npz"), **keys)

    def keyed(self, values: tuple[np.ndarray, ...] | list[np.ndarray]) -> dict[str, np.ndarray]:
        return dict(zip(self.inputs, values, strict=True))


def tfnative_server(model: Model, precision: str) -> Run:
    import tfnative

    graph = tfnative.load(model.folder / "export")
    ends = graph.signatures["serving_default"]
    session = tfnative.Session(graph, threads=model.threads, precision=precision)
    fetches = [ends.outputs[key] for key in model.outputs]
    return session.make_callable(fetches, [ends.inputs[key] for key in model.inputs])


def tf_server(model: Model) -> Run:
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(model.threads)
    loaded = tf.saved_model.load(str(model.folder / "export"))

    def run(*values: np.ndarray) -> list[np.ndarray]:
        found = loaded.signatures["serving_default"](**model.keyed([*map(tf.constant, values)]))
        return [found[key].numpy() for key in model.outputs]

    return run


def ort_server(model: Model, file: str) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = model.threads
    session = onnxruntime.InferenceSession(model.folder / file, options)
    return lambda *values: session.run(model.outputs, model.keyed(values))


def openvino_server(model: Model, file: str, precision: str = "f32") -> Run:
    import openvino

    settings = {"INFERENCE_NUM_THREADS": model.threads, "INFERENCE_PRECISION_HINT": precision}
    compiled = openvino.Core().compile_model(model.folder / file, "CPU", settings)
    request = compiled.create_infer_request()

    def run(*values: np.ndarray) -> list[np.ndarray]:
        found = request.infer(model.keyed(values), share_inputs=True)
        return [found[key] for key in model.outputs]

    return run


def to_onnx(model: Model) -> None:
    """ONNX has no Erfc, which TensorFlow's GELU uses, so that is written as 1 - Erf."""
    import onnx

    if (path := model.folder / "float.onnx").exists():
        return
    draft, source = path.with_stem("draft"), model.folder / "export"
    flags = ["--opset", "18", "--saved-model", source, "--output", draft]
    subprocess.run([sys.executable, "-m", "tf2onnx.convert", *flags], check=True)
    converted = onnx.load(draft)
    nodes = converted.graph.node
    for at in reversed([k for k, node in enumerate(nodes) if node.op_type == "Erfc"]):
        [name] = nodes[at].output
        nodes[at].op_type, nodes[at].output[0] = "Erf", f"{name}.erf"
        nodes.insert(at + 1, onnx.helper.make_node("Sub", [f"{name}.one", f"{name}.erf"], [name]))
        nodes.insert(at, onnx.helper.make_node("Constant", [], [f"{name}.one"], value_float=1.0))
    onnx.save(converted, path)
    draft.unlink()


def to_onnx_int8(model: Model) -> None:
    import onnx
    from onnxruntime import quantization

    to_onnx(model)
    if not (path := model.folder / "int8.onnx").exists():
        source = onnx.load(model.folder / "float.onnx")
        rights = {node.input[1] for node in source.graph.node if node.op_type == "MatMul"}
        for weight in source.graph.initializer:  # scales by column need a plain matrix
            if weight.name in rights and weight.dims[:-2] == [1]:
                weight.dims.pop(0)
        quantization.quantize_dynamic(source, path, ["MatMul"], per_channel=True)


def to_openvino(model: Model, file: str) -> None:
    """NNCF calibrates int8 on the very requests that are then timed."""
    import openvino

    if (path := model.folder / file).exists():
        return
    net = openvino.Core().read_model(model.folder / "export")
    if path.stem == "int8":
        import nncf

        attends = "Softmax" in {op.get_type_name() for op in net.get_ops()}
        samples = nncf.Dataset(model.requests, model.keyed)
        net = nncf.quantize(
            net, samples, model_type=nncf.ModelType.TRANSFORMER if attends else None
        )
    openvino.save_model(net, path, compress_to_fp16=False)


@dataclass(frozen=True)
class Server:
    precision: str
    load: Callable[[Model], Run]
    convert: Callable[[Model], None] = lambda model: None


def _openvino(precision: str, file: str, hint: str = "f32") -> Server:
    load = partial(openvino_server, file=file, precision=hint)
    return Server(precision, load, partial(to_openvino, file=file))


SERVERS = {
    "tfnative": Server("float32", partial(tfnative_server, precision="float32")),
    "tf": Server("float32", tf_server),
    "ort": Server("float32", partial(ort_server, file="float.onnx"), to_onnx),
    "openvino": _openvino("float32", "float.xml"),
    "tfnative-bf16": Server("bfloat16", partial(tfnative_server, precision="bfloat16")),
    "openvino-bf16": _openvino("bfloat16", "float.xml", "bf16"),
    "tfnative-int8": Server("int8", partial(tfnative_server, precision="int8")),
    "ort-int8": Server("int8", partial(ort_server, file="int8.onnx"), to_onnx_int8),
    "openvino-int8": _openvino("int8", "int8.xml"),
}
