"""A short check for Windows's Python; see `.ci/windows`. Arguments are DLLs of the digits."""

import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import tfnative as tn

EXAMPLES = Path(__file__).parents[2] / "examples"

with tempfile.TemporaryDirectory() as folder:
    graph, start = tn.Graph(), np.random.default_rng(0).random((300, 300), np.float32)
    x, w = graph.placeholder(np.float32, (None, 300)), graph.variable(start)
    y, step = x @ w, tn.optimizers.sgd(graph.ops.sum(w, [0, 1]), [w], 1)
    text = graph.ops.as_string(graph.ops.tan(x[0, :1]), precision=3)
    with tn.Session(graph, threads=2) as session, ThreadPoolExecutor(3) as threads:
        session.run_init()
        session.save(f"{folder}/saved")
        session.run(step)
        session.restore(f"{folder}/saved")
        for found in threads.map(lambda _: session.run(y, {x: start}), range(6)):
            np.testing.assert_allclose(found, start @ start, 1e-5)
        assert session.run(text, {x: start})[0] == b"%.3f" % np.tan(start[0, 0])
        session.export(f"{folder}/model", {"serving_default": ({"x": x}, {"y": y})})

command = [
    sys.executable,
    "-P",
    "-m",
    "tfnative",
    "run",
    EXAMPLES / "text" / "model",
    "--feed",
    "text=Will it rain?",
]
for _ in "cold", "warm":
    assert (
        b"weather"
        in subprocess.run(
            command, stdout=subprocess.PIPE, stdin=subprocess.DEVNULL, check=True
        ).stdout
    )
for library in sys.argv[1:]:
    assert tn.load_compiled(library, threads=2)(np.zeros((500, 8, 8), np.float32))[0].shape == (
        500,
        10,
    )
print("tfnative works on", sys.platform)
