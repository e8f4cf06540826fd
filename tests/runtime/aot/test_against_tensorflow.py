"""C programs against TensorFlow: a CNN, a TF1 LSTM and training, on this machine and on AArch64."""

import numpy as np
import pytest
import tensorflow as tf

import tfnative as tn
from helpers.c_programs import arm_driver, drive, gcc, valgrind
from helpers.graphs import control_flow
from helpers.oracle import floats, ints
from helpers.twins import assert_same, imported
from tfnative.compiler import targets

v1 = tf.compat.v1


def cnn():
    x = v1.placeholder(tf.float32, [None, 12, 12, 3], "x")
    h = tf.nn.conv2d(x, v1.Variable(floats(3, 3, 3, 16) / 5), 1, "SAME")
    scale, offset, mean = (v1.Variable(floats(16, seed=seed)) for seed in range(3))
    h, _, _ = v1.nn.fused_batch_norm(h, scale, offset, mean, tf.ones(16), is_training=False)
    h = tf.nn.max_pool2d(tf.nn.relu(h), 2, 2, "VALID")
    h = tf.nn.relu(tf.nn.conv2d(h, floats(3, 3, 16, 20) / 20, 1, "VALID"))
    y = tf.nn.softmax(tf.reshape(h, [-1, 320]) @ v1.Variable(floats(320, 10) / 20))
    calls = [(0, floats(batch, 12, 12, 3)) for batch in (1, 3, 41)]
    return {"main": ([x], [y], [])}, calls


class Cell:
    output_size, state_size = 8, (8, 8)

    def __init__(self):
        self.w, self.b = v1.Variable(floats(13, 32) / 4), v1.Variable(floats(32))

    def zero_state(self, batch, dtype):
        return tuple(tf.zeros([batch, size], dtype) for size in self.state_size)

    def __call__(self, x, state):
        i, j, f, o = tf.split(tf.concat([x, state[1]], 1) @ self.w + self.b, 4, axis=1)
        c = state[0] * tf.sigmoid(f) + tf.sigmoid(i) * tf.tanh(j)
        h = tf.tanh(c) * tf.sigmoid(o)
        return h, (c, h)


def lstm():
    x, lengths = v1.placeholder(tf.float32, [None, None, 5]), v1.placeholder(tf.int32, [None])
    outputs, state = v1.nn.dynamic_rnn(Cell(), x, lengths, dtype=tf.float32)
    assert "TensorArrayV3" in {op.type for op in x.graph.get_operations()}
    sizes = (2, 1), (1, 6), (5, 23)
    calls = [(0, floats(n, steps, 5), ints(n, low=1, high=steps + 1)) for n, steps in sizes]
    return {"main": ([x, lengths], [outputs, *state], [])}, calls


def training():
    x, labels = v1.placeholder(tf.float32, [None, 6]), v1.placeholder(tf.int32, [None])
    w = v1.Variable(tf.random.normal([6, 16], stddev=0.3, seed=1))
    out = v1.Variable(floats(16, 3) / 4, use_resource=False)
    logits = tf.tanh(x @ w + v1.Variable(tf.zeros(16))) @ out
    loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
    step = v1.train.AdamOptimizer(0.05).minimize(loss)
    entries = {
        "init": ([], [], [v1.global_variables_initializer()]),
        "train": ([x, labels], [loss], [step]),
        "predict": ([x], [logits], []),
    }
    steps = [(1, floats(n, 6), ints(n, low=0, high=3)) for n in (8, 8, 1, 30, 8)]
    return entries, [(0,), (2, floats(4, 6)), *steps, (2, floats(4, 6))]


class Recording:
    """A model, and what TensorFlow gives for some calls of its entry points."""

    def __init__(self, build):
        with control_flow(1), tf.Graph().as_default() as graph, v1.Session() as theirs:
            entries, self.calls = build()
            self.session = tn.Session(imported(graph))
            if "init" not in entries:
                theirs.run(v1.global_variables_initializer())
                self.session.run_init()
            self.expected = []
            for number, *values in self.calls:
                feeds, fetches, run = list(entries.values())[number]
                fed = dict(zip(feeds, values, strict=True))
                self.expected.append(theirs.run([fetches, run], fed)[0])
        keys = ("feeds", "fetches", "run")
        self.entries = {
            name: {key: [x.name for x in part] for key, part in zip(keys, parts, strict=True)}
            for name, parts in entries.items()
        }

    def compile(self, folder, **options):
        return tn.compile(self.session, entries=self.entries, output=folder / "model", **options)[0]


@pytest.fixture(scope="module", params=[cnn, lstm, training])
def recording(request):
    return Recording(request.param)


def test_on_this_machine(recording, tmp_path):
    cpu = "x86-64-v3" if targets.host().name == "avx512" else None  # valgrind has no AVX-512
    program = gcc(tmp_path, "driver.c", recording.compile(tmp_path, cpu=cpu))
    assert_same(drive([program], recording.calls), recording.expected)
    assert_same(drive([*valgrind(), program], recording.calls), recording.expected)


@pytest.mark.slow
def test_on_aarch64(recording, tmp_path):
    qemu, program = arm_driver(tmp_path, recording.compile(tmp_path, target="aarch64-linux-gnu"))
    assert_same(drive([*qemu, program], recording.calls), recording.expected)


def test_training_before_init_is_refused(tmp_path):
    recording = Recording(training)
    entries = tn.load_compiled(recording.compile(tmp_path)).entries
    for name, (_, *values) in ("predict", recording.calls[1]), ("train", recording.calls[2]):
        with pytest.raises(tn.errors.FailedPreconditionError, match=r"'Variable.*has no value"):
            entries[name](*values)
    assert entries["init"]() == []
    np.testing.assert_allclose(entries["train"](*values), recording.expected[2], rtol=1e-5)
