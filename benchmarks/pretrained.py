"""Exports pretrained models from huggingface.co with unknown sizes, and records requests for them.

pretrained.py FOLDER NAME...
"""

from __future__ import annotations

import json
import os
import pydoc
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

os.environ |= {"TF_USE_LEGACY_KERAS": "1", "TF_CPP_MIN_LOG_LEVEL": "3"}

import numpy as np
import tensorflow as tf
import transformers

RANDOM = np.random.default_rng(0)
# The net, the function to serve, the shapes of its inputs, and the requests.
Served = tuple[Any, Callable[..., dict[str, Any]], dict[str, list[int | None]], list[list[Any]]]


def tokens_for(name: str) -> np.ndarray:
    """Real text, the docstrings of Python's json and argparse, gives activations real ranges."""
    text = " ".join(pydoc.plain(pydoc.render_doc(x)) for x in ("json", "argparse")).split()
    encoded = transformers.AutoTokenizer.from_pretrained(name).encode(" ".join(text))
    return np.array(encoded, np.int32)


def minilm(sizes: list[tuple[int, int]]) -> Served:
    name = "sentence-transformers/all-MiniLM-L6-v2"
    net, tokens, requests = transformers.TFAutoModel.from_pretrained(name), tokens_for(name), []
    for batch, length in sizes:
        places = RANDOM.integers(len(tokens) - length, size=(batch, 1)) + np.arange(length)
        mask = np.int32(np.arange(length) < np.linspace(length, length / 2, batch)[:, None])
        requests.append([tokens[places] * mask, mask])

    def embed(ids: Any, mask: Any) -> dict[str, Any]:
        weights = tf.cast(mask, tf.float32)
        pooled = tf.einsum("bld,bl->bd", net(ids, attention_mask=mask).last_hidden_state, weights)
        return {"embedding": tf.math.l2_normalize(pooled, 1)}

    return net, embed, {"ids": [None, None], "mask": [None, None]}, requests


def distilgpt2() -> Served:
    name = "distilbert/distilgpt2"
    net, tokens = transformers.TFAutoModelForCausalLM.from_pretrained(name), tokens_for(name)[None]
    cache = np.array(net(tokens[:, :64]).past_key_values)

    def step(ids: Any, past: Any) -> dict[str, Any]:
        found = net(ids, past_key_values=tf.unstack(past))
        return {"logits": found.logits[:, -1], "present": tf.stack(found.past_key_values)}

    requests = [[tokens[:, [n]], np.ascontiguousarray(cache[..., :n, :])] for n in range(20, 44)]
    return net, step, {"ids": [None, None], "past": [6, 2, None, 12, None, 64]}, requests


def whisper() -> Served:
    net = transformers.TFWhisperModel.from_pretrained("openai/whisper-tiny").model.encoder
    seconds = np.linspace(0, 30, 480_000)
    chirps = [np.sin(rate * seconds**2) * np.cos(5 * seconds) for rate in (60, 170)]
    sounds = [chirp + RANDOM.normal(0, 0.03, chirp.shape) for chirp in chirps]
    features = transformers.WhisperFeatureExtractor()(sounds, sampling_rate=16_000).input_features
    requests = [[np.float32([each])] for each in features]
    return net, lambda mel: {"states": net(mel)[0]}, {"mel": [None, 80, 3000]}, requests


def resnet50() -> Served:
    net = transformers.TFAutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    requests = []
    for batch in 2, 1, 5, 1, 3:  # noise at several scales has the spectrum of a photograph
        noises = (RANDOM.normal(0, 0.6, (batch, n, n, 3)) for n in (3, 9, 27, 81))
        pictures = sum(tf.image.resize(each, [224, 224]).numpy() for each in noises)
        requests.append([np.ascontiguousarray(pictures.transpose(0, 3, 1, 2))])
    return net, lambda x: {"logits": net(x).logits}, {"x": [None, 3, 224, 224]}, requests


MODELS: dict[str, Callable[[], Served]] = {
    "minilm_queries": partial(minilm, [(1, 5 + 17 * n % 43) for n in range(43)]),
    "minilm_passages": partial(minilm, [(1 + 3 * n % 8, 70 + 83 * n % 186) for n in range(1, 8)]),
    "distilgpt2_decode": distilgpt2,
    "whisper_encoder": whisper,
    "resnet50_batches": resnet50,
}


def export(served: Served, folder: Path) -> None:
    net, call, shapes, requests = served
    ports = zip(shapes.items(), requests[0], strict=True)
    specs = [tf.TensorSpec(shape, value.dtype, key) for (key, shape), value in ports]
    function, holder = tf.function(call).get_concrete_function(*specs), tf.Module()
    holder.kept = list(net.variables)
    tf.saved_model.save(holder, str(folder / "export"), function)
    answers = [function(*map(tf.constant, request)) for request in requests]
    for name, rows in ("requests", requests), ("answers", [x.values() for x in answers]):
        arrays = {f"{i}_{j}": x for i, row in enumerate(rows) for j, x in enumerate(row)}
        np.savez(folder / name, **arrays)
    (folder / "keys.json").write_text(json.dumps({"inputs": [*shapes], "outputs": [*answers[0]]}))


if __name__ == "__main__":
    for chosen in sys.argv[2:]:
        export(MODELS[chosen](), Path(sys.argv[1], chosen))
