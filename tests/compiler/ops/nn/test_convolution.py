import numpy as np
import pytest
import tensorflow as tf

import tfnative as tn
from helpers.oracle import Case, Const, check_all, floats
from helpers.single_op import run_op


def steps(*sizes):
    return [1, *sizes, 1]


def with_gradients(name, image, kernel, **attrs):
    """A convolution and its two gradients."""
    x, w = floats(*image), floats(*kernel)
    grad = floats(*getattr(tf.raw_ops, name)(input=x, filter=w, **attrs).shape)
    suffix, attrs = "V2" if name == "Conv3D" else "", attrs | {"tolerance": 1e-4}
    return [
        Case(name, x, Const(w), **attrs),
        Case(f"{name}BackpropInput{suffix}", list(image), w, grad, **attrs),
        Case(f"{name}BackpropFilter{suffix}", x, list(kernel), grad, **attrs),
    ]


SAME = {"strides": steps(1, 1), "padding": "SAME"}
VALID = {"strides": steps(1, 1), "padding": "VALID"}
GEOMETRIES = [
    ((2, 7, 6, 3), (3, 3, 3, 2), {"strides": steps(2, 2), "padding": "SAME"}),
    ((1, 9, 8, 2), (2, 4, 2, 1), {"strides": steps(3, 3), "padding": "VALID"}),
    (
        (2, 4, 5, 2),
        (3, 2, 2, 3),
        VALID | {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 2, 3, 0, 0, 0]},
    ),
]


@pytest.mark.parametrize("name", ["Conv2D", "DepthwiseConv2dNative"])
def test_strides_and_paddings(name):
    check_all([case for x, w, attrs in GEOMETRIES for case in with_gradients(name, x, w, **attrs)])


def test_three_dimensions():
    attrs = {"strides": steps(2, 1, 2), "padding": "SAME"}
    check_all(with_gradients("Conv3D", (2, 4, 3, 5, 2), (2, 2, 3, 2, 3), **attrs))


@pytest.mark.slow
def test_sizes_known_only_at_run_time():
    image, kernel, attrs = GEOMETRIES[0]
    check_all(with_gradients("Conv2D", image, kernel, **attrs), hide_sizes=True)


def test_edges_and_errors():
    x, w = floats(1, 4, 4, 4), floats(2, 2, 4, 3)
    check_all(
        [
            Case("Conv2D", x, floats(2, 2, 2, 6), **SAME),
            Case("Conv2D", x, w, **SAME, dilations=steps(2, 3)),
            Case("Conv2D", np.where(x > 1.9, np.nan, x), w, **SAME),
            Case("Conv2D", x, floats(6, 2, 4, 1), **VALID),
            Case("Conv2D", x, floats(2, 2, 3, 3), **SAME),
            Case("Conv2D", x, floats(2, 2, 2, 3), **SAME),
            Case("Conv2D", x[0], w, **SAME),
            Case("Conv2DBackpropInput", [4, 4], w, floats(1, 4, 4, 3), **SAME),
            Case("Conv2DBackpropFilter", x[:0], [2, 2, 4, 3], floats(0, 4, 4, 3), **SAME),
            Case("DepthwiseConv2dNative", x, floats(2, 2, 1, 3), **SAME),
        ]
    )


@pytest.mark.parametrize(
    ("name", "kernel", "stride"),
    [("Conv2D", (3, 2, 2, 6), 2), ("DepthwiseConv2dNative", (2, 3, 4, 2), 1)],
)
@pytest.mark.slow
def test_gradients_are_transposes_where_tensorflow_has_no_kernel(name, kernel, stride):
    """Groups, dilation and channels first: <conv(x, w), g> = <x, dx> = <w, dw>."""
    x, w = floats(2, 4, 7, 8, dtype=np.float64), floats(*kernel, dtype=np.float64)
    attrs = SAME | {"strides": [1, 1, stride, 1], "dilations": [1, 1, 3, 2], "data_format": "NCHW"}
    y = run_op(name, x, w, **attrs)
    grad = floats(*y.shape, dtype=np.float64)
    dx = run_op(f"{name}BackpropInput", np.int32(x.shape), w, grad, **attrs)
    dw = run_op(f"{name}BackpropFilter", x, np.int32(w.shape), grad, **attrs)
    np.testing.assert_allclose([np.vdot(x, dx), np.vdot(w, dw)], np.vdot(y, grad), rtol=1e-10)


def test_edges_on_which_the_kernels_of_tensorflow_disagree():
    w = floats(2, 2, 4, 3)
    assert run_op("Conv2D", floats(0, 4, 4, 4), w, **SAME).shape == (0, 4, 4, 3)
    assert run_op("Conv2D", floats(1, 1, 4, 4), w, **VALID).shape == (1, 0, 3, 3)
    with pytest.raises(tn.errors.InvalidArgumentError, match="the gradient must have the shape"):
        run_op("Conv2DBackpropInput", np.int32([1, 4, 4, 4]), w, floats(1, 3, 4, 3), **SAME)
