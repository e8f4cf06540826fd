"""Generated kernels against NumPy, over awkward sizes, for every target.

The operands are small whole numbers, so every order of summing gives exactly the same answer.
"""

import numpy as np
import pytest

import tfnative as tn
from helpers import compiling
from helpers.plain_graphs import Nodes
from tfnative.compiler.codegen.objects import machine

F32, F64, I32, I64 = np.float32, np.float64, np.int32, np.int64


class Kernels(Nodes):
    """One graph of many cases. Each method adds a kernel and notes NumPy's answer."""

    def __init__(self):
        super().__init__()
        self.random, self.feeds, self.expected = np.random.default_rng(0), {}, {}

    def operand(self, shape, dtype, fed=True):
        value = self.random.integers(-3, 4, shape).astype(dtype)
        if not fed:
            return self.constant(value, dtype), value
        name = self.placeholder(f"x{len(self.feeds)}", dtype)
        self.feeds[name] = value
        return name, value

    def matmul(self, left, right, dtype=F32, fed=True, transposed=(False, False), epilogue=False):
        (a, x), (b, y) = self.operand(left, dtype), self.operand(right, dtype, fed)
        name = self.op("BatchMatMulV2", a, b, T=dtype, adj_x=transposed[0], adj_y=transposed[1])
        value = np.matmul(*(z.mT if t else z for z, t in zip((x, y), transposed, strict=True)))
        if epilogue:
            (c, bias), (d, rest) = (self.operand(value.shape[k:], dtype) for k in (-1, 0))
            name = self.op("Maximum", self.op("AddV2", name, c, T=dtype), d, T=dtype)
            value = np.maximum(value + bias, rest)
        self.expected[name] = value

    def matmul_by_interleaved(self, rows, depth, width):
        """The right operand is a reshaped transpose, whose runs are as wide as a panel."""
        (a, x), (b, y) = self.operand((rows, depth), F32), self.operand((depth, width, 2), F32)
        b = self.op("Transpose", b, self.constant([0, 2, 1], I32), T=F32)
        b = self.op("Reshape", b, self.constant([depth, -1], I32), T=F32)
        self.expected[self.op("MatMul", a, b, T=F32)] = x @ y.mT.reshape(depth, -1)

    def convolve(self, image, filters, stride=1, dilation=1, pad=0, dtype=F32, depthwise=False):
        (a, x), (b, w) = self.operand(image, dtype), self.operand(filters, dtype, fed=stride == 2)
        name = self.op(
            "DepthwiseConv2dNative" if depthwise else "Conv2D",
            *(a, b),
            T=dtype,
            strides=[1, stride, stride, 1],
            dilations=[1, dilation, dilation, 1],
            padding="EXPLICIT",
            explicit_paddings=[0, 0, pad, pad, pad, 0, 0, 0],
        )
        padded = np.pad(x, [(0, 0), (pad, pad), (pad, 0), (0, 0)])
        span = [(size - 1) * dilation + 1 for size in filters[:2]]
        windows = np.lib.stride_tricks.sliding_window_view(padded, span, (1, 2))
        windows = windows[:, ::stride, ::stride, :, ::dilation, ::dilation]
        value = np.einsum(f"nhwcij,ijco->nhw{'co' if depthwise else 'o'}", windows, w)
        self.expected[name] = value.reshape(*value.shape[:3], -1)

    def reduce(self, op_type, shape, axes, dtype=F32):
        a, x = self.operand(shape, dtype)
        function = getattr(np, op_type.lower())
        value = function(x, axes).astype(I64 if op_type == "ArgMax" else dtype)
        self.expected[self.op(op_type, a, self.constant(axes, I32), T=dtype)] = value

    def map(self, left, right, order, dtype=F32):
        """max(x + y, 1), with its axes in `order` and its last one reversed."""
        (a, x), (b, y) = self.operand(left, dtype), self.operand(right, dtype)
        name = self.op("Maximum", self.op("AddV2", a, b, T=dtype), self.constant(1, dtype), T=dtype)
        name = self.op("Transpose", name, self.constant(order, I32), T=dtype)
        name = self.op("ReverseV2", name, self.constant([-1], I32), T=dtype)
        self.expected[name] = np.maximum(x + y, 1).transpose(order)[..., ::-1]

    def check(self):
        with tn.Session(self.graph(), threads=3) as session:
            found = session.run([f"{name}:0" for name in self.expected], self.feeds)
        for ours, (name, expected) in zip(found, self.expected.items(), strict=True):
            np.testing.assert_array_equal(ours, expected, name, strict=True)


def products(g):
    g.matmul((1, 37), (37, 131), fed=False, epilogue=True)
    g.matmul((29, 7), (7, 3), epilogue=True)
    g.matmul((13, 9001), (9001, 35))
    g.matmul((67, 19), (19, 1))
    g.matmul((1, 301), (64, 1), transposed=(True, True))
    g.matmul((1, 481), (481, 601), epilogue=True)
    g.matmul((2, 465, 613), (2, 465, 1), F64, transposed=(True, False))
    g.matmul((301, 21), (301, 131), transposed=(True, False))
    g.matmul((2051, 37), (2051, 59), transposed=(True, False), epilogue=True)
    g.matmul((50, 2048), (45, 2048), transposed=(False, True))
    for width in 8, 16, 32, 64:
        g.matmul_by_interleaved(6, 5, width)
    g.matmul((5, 0), (0, 9))
    g.matmul((23, 11), (11, 18), F64, epilogue=True)
    g.matmul((3, 1, 7, 6), (2, 6, 17), I32)
    g.matmul((4, 10), (10, 5), I64, fed=False)


def convolutions(g):
    g.convolve((2, 9, 7, 3), (3, 3, 3, 19), pad=1)
    g.convolve((1, 11, 8, 5), (5, 2, 5, 2), stride=2, pad=2, dtype=F64)
    g.convolve((1, 6, 7, 1003), (3, 2, 1003, 33), dilation=2)
    g.convolve((2, 31, 29, 37), (3, 3, 37, 1), pad=1, depthwise=True)
    g.convolve((1, 12, 13, 7), (3, 5, 7, 1), pad=2)
    g.convolve((1, 9, 10, 3), (2, 3, 3, 2), stride=2, depthwise=True)


def reductions_and_maps(g):
    g.reduce("Sum", (100_003,), (0,))
    g.reduce("Sum", (3, 131, 5), (0, 2), I64)
    g.reduce("Max", (7, 67), (1,), F64)
    g.reduce("Min", (259, 19), (0,), np.int8)
    g.reduce("ArgMax", (21, 35), 0)
    g.map((1031,), (), [0])
    g.map((5, 1, 17), (3, 1), [0, 1, 2], np.uint8)
    g.map((131, 67), (67,), [1, 0], F64)


FAMILIES = [products, convolutions, reductions_and_maps]


def _check(family, target):
    family(kernels := Kernels())
    with compiling.target(target):
        kernels.check()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", compiling.TARGETS)
def test_with_the_targets_own_instructions(name, family):
    if (target := compiling.natively(name)) is None:
        pytest.skip(f"this CPU cannot run {name} code")
    _check(family, target)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", compiling.TARGETS)
@pytest.mark.slow
def test_with_the_targets_widths_on_this_cpu(name, family):
    with compiling.exact_shapes():
        _check(family, compiling.on_host(name))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow
def test_with_every_size_a_symbol(family):
    _check(family, compiling.HOST)


@pytest.mark.parametrize("name", compiling.TARGETS)
def test_padding_that_masks_a_whole_part_of_a_wide_vector(name):
    """LLVM's optimiser, which inlined kernels bring in, turns the masks into constants."""
    g = tn.Graph()
    x = g.placeholder(F32, (None, 19, 7))
    y = g.ops.transpose(g.ops.pad_v2(x, [[0, 0], [0, 2], [1, 2]], F32(1)), [0, 2, 1])
    value = np.full((2, 19, 7), 5, F32)
    object_code = machine.object_code
    with (
        compiling.target(compiling.on_host(name)),
        compiling.patched(
            machine, "object_code", lambda x, *y: object_code(x + ";alwaysinline", *y)
        ),
        tn.Session(g) as session,
    ):
        found = session.run(y, {x: value})
    np.testing.assert_array_equal(
        found, np.pad(value, [(0, 0), (0, 2), (1, 2)], constant_values=1).mT
    )


@pytest.mark.parametrize("name", compiling.TARGETS)
def test_code_for_long_rows_takes_short_ones(name):
    """Woven windows, tiled transposes and a vectorised ArgMax, all for unknown sizes."""
    g, random = tn.Graph(), np.random.default_rng(0)
    x, matrix = g.placeholder(F32, (1, None, None, 24)), g.placeholder(F32, (None, None))
    pooled = g.ops.max_pool(x, ksize=[1, 3, 3, 1], strides=[1] * 4, padding="SAME")
    fetches = [pooled, g.ops.transpose(matrix, [1, 0]), g.ops.arg_max(matrix, 1)]
    with compiling.target(compiling.on_host(name)), tn.Session(g) as session:
        for shape in (100, 131), (3, 1), (2, 4), (17, 5), (0, 33):
            image, value = (random.standard_normal(s, F32) for s in ((1, *shape, 24), shape))
            found = session.run(fetches, {x: image, matrix: value})
            padded = np.pad(image, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=-np.inf)
            taps = [padded[:, i:, j:][:, : shape[0], : shape[1]] for i, j in np.ndindex(3, 3)]
            for ours, expected in zip(
                found, (np.max(taps, 0), value.T, value.argmax(1)), strict=True
            ):
                np.testing.assert_array_equal(ours, expected, strict=True)
