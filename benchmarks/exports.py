"""Race TensorFlow on a whole generate() loop, and on Keras models from the JAX backend.

exports.py FOLDER [NAME...]    The models are exported to FOLDER, unless they are there.
"""

from __future__ import annotations

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

os.environ |= {"KERAS_BACKEND": "jax", "TF_CPP_MIN_LOG_LEVEL": "3"}

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import tfnative as tn

ROUNDS = 5
RANDOM = np.random.default_rng(0)


def generate(folder: Path) -> None:
    script = Path(__file__).parents[1] / "examples" / "generate" / "make_model.py"
    subprocess.run([sys.executable, script, folder], check=True)


def cnn(folder: Path) -> None:
    x = images = keras.Input([96, 96, 3])
    for width in 32, 64, 128, 256:
        x = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(width, 3, padding="same")(x)))
        x = layers.MaxPooling2D()(x + layers.SeparableConv2D(width, 3, padding="same")(x))
    scores = layers.Dense(10, "softmax")(layers.GlobalAveragePooling2D()(x))
    keras.Model(images, scores).export(folder, verbose=False)


def transformer(folder: Path) -> None:
    ids = keras.Input([128], dtype="int32")
    x = layers.Embedding(8000, 256)(ids)
    for _ in range(4):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 64)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(256)(layers.Dense(1024, "gelu")(x)))
    keras.Model(ids, layers.Dense(4)(x[:, 0])).export(folder, verbose=False)


MODELS = {
    "generate": (generate, np.int32([[7454, 2402, 257, 640, 11, 612, 373, 257]])),
    "jax_cnn": (cnn, RANDOM.random((8, 96, 96, 3), np.float32)),
    "jax_transformer": (transformer, RANDOM.integers(0, 8000, (4, 128), np.int32)),
}


def race(folder: Path, x: np.ndarray) -> tuple[float, float]:
    """Our seconds a call and TensorFlow's, in interleaved rounds after the first answers."""
    loaded = tf.saved_model.load(str(folder))
    with tn.Session(graph := tn.load(folder)) as session:
        [key] = graph.signatures["serving_default"].inputs
        engines = session.signatures["serving_default"], loaded.signatures["serving_default"]
        feeds = [{key: x}, {key: tf.constant(x)}]
        ours, theirs = (engine(**each) for engine, each in zip(engines, feeds, strict=True))
        for name, value in ours.items():
            np.testing.assert_allclose(value, theirs[name], 1e-4 * (value.dtype.kind == "f"), 1e-4)
        times: list[list[float]] = [[], []]
        for _ in range(ROUNDS):
            for engine, each, found in zip(engines, feeds, times, strict=True):
                start = time.perf_counter()
                engine(**each)
                found.append(time.perf_counter() - start)
    return median(times[0]), median(times[1])


def main(root: str, *names: str) -> None:
    for name in names or MODELS:
        export, x = MODELS[name]
        if not (folder := Path(root, name)).exists():
            export(folder)
        ours, theirs = race(folder, x)
        print(
            f"{name}: {ours * 1e3:.1f} ms, TensorFlow {theirs * 1e3:.1f} ms, {theirs / ours:.2f}x"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
