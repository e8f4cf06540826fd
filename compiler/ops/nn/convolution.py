"""Convolutions and their gradients, as contractions and sums over sliding windows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ....protos.errors import InvalidArgumentError, UnimplementedError
from ...builders.builder import Builder
from ...builders.tensor import Tensor
from ...ir import Dim, Shape, dims
from ..gradients import Backward, Gradients, Sym, gradient, refuse_gradient
from ..registry import Ints, Rule, op
from .windows import DataFormat, Padding, Phases, Windows

FORWARD = "input: T, filter: T -> output: T"
TO_INPUT = "input_sizes: int32, filter: T, out_backprop: T -> output: T"
TO_FILTER = "input: T, filter_sizes: int32, out_backprop: T -> output: T"


@dataclass(frozen=True)
class Convolution:
    """An op's attributes. A filter is [taps..., input channels of a group, output channels]."""

    b: Builder
    layout: DataFormat
    strides: Ints
    dilations: Ints
    padding: Sequence[Padding]

    @classmethod
    def of(
        cls,
        b: Builder,
        layout: DataFormat,
        strides: Ints,
        dilations: Ints,
        padding: str,
        amounts: Ints = (),
    ) -> Convolution:
        steps = layout.steps(strides, "strides", UnimplementedError)
        gaps = layout.steps(dilations, "dilations", UnimplementedError)
        return cls(b, layout, steps, gaps, layout.padding(padding, amounts))

    def forward(self, x: Tensor, kernel: Tensor) -> Tensor:
        x = self.layout.enter(x)
        windows = self._windows(x.shape, kernel.shape)
        return self.layout.leave(self._apply(windows, x, kernel))

    def input_gradient(self, shape: Shape, kernel: Tensor, grad: Tensor) -> Tensor:
        """`shape` is the input's, with channels last."""
        windows = self._windows(shape, kernel.shape)
        grad = self._gradient(grad, windows, shape, kernel.shape)
        found = windows.spread(self.b, lambda part: self._transposed(part, shape, kernel, grad))
        return self.layout.leave(found.reshape(shape))

    def filter_gradient(self, x: Tensor, shape: Shape, grad: Tensor) -> Tensor:
        """`shape` is the filter's."""
        x = self.layout.enter(x)
        windows = self._windows(x.shape, shape)
        grad = self._gradient(grad, windows, x.shape, shape)
        return self._correlate(windows, x, shape, grad).reshape(shape)

    def _windows(self, image: Shape, kernel: Shape) -> Windows:
        if len(kernel) != self.layout.rank:
            message = f"the filter must have rank {self.layout.rank}, not {len(kernel)}"
            raise InvalidArgumentError(message)
        self.b.require(dims.lt(0, dims.product(kernel[:-2])), "the filter must not be empty")
        return Windows.over(self.b, image, kernel[:-2], self.strides, self.padding, self.dilations)

    def _gradient(self, grad: Tensor, windows: Windows, image: Shape, kernel: Shape) -> Tensor:
        shape = (image[0], *windows.counts, self._outputs(image, kernel))
        return self.b.with_shape(self.layout.enter(grad, "the gradient"), shape, "the gradient")

    def _outputs(self, image: Shape, kernel: Shape) -> Dim:
        return kernel[-1]

    def _groups(self, image: Shape, kernel: Shape) -> Dim:
        """How many groups the channels fall into, with a check that they do."""
        channels, (inputs, outputs) = image[-1], kernel[-2:]
        if self.b.guess(dims.eq(channels, inputs)):
            return 1
        groups = dims.div(channels, inputs)
        message = "the input has {} channels, which is not a multiple of the filter's {}"
        fits = dims.eq(groups * inputs, channels) * dims.lt(0, groups)
        self.b.require(fits, message, channels, inputs)
        message = "the filter's {} output channels do not divide into {} groups"
        self.b.require(dims.iszero(outputs % groups), message, outputs, groups)
        return groups

    def _apply(self, windows: Windows, x: Tensor, kernel: Tensor) -> Tensor:
        groups = self._groups(x.shape, kernel.shape)
        left = _grouped(windows.read(x), groups, kernel.shape[-2])
        right = _grouped(kernel, groups, kernel.shape[-1] // groups)
        found = _contract(left, right, windows.rank + 1).move_axis(0, -2)
        return found.reshape((x.shape[0], *windows.counts, kernel.shape[-1]))

    def _transposed(self, phases: Phases, image: Shape, kernel: Tensor, grad: Tensor) -> Tensor:
        groups, rank = self._groups(image, kernel.shape), len(phases.shape)
        inputs, outputs = kernel.shape[-2], kernel.shape[-1] // groups
        left = _grouped(phases.readers.read(grad), groups, outputs)
        right = _grouped(phases.weights(kernel), groups, outputs).move_axis(-1, 1 + rank)
        right = right.reshape((*right.shape[: rank + 2], dims.product(phases.shape) * inputs))
        found = _contract(left, right, rank + 1)
        found = found.reshape((*found.shape[:-1], *phases.shape, inputs)).move_axis(0, -2)
        return found.reshape((*found.shape[:-2], image[-1]))

    def _correlate(self, windows: Windows, x: Tensor, kernel: Shape, grad: Tensor) -> Tensor:
        groups, depth = self._groups(x.shape, kernel), windows.rank + 1
        left = _grouped(windows.read(x), groups, kernel[-2])
        left = left.transpose([0, *range(depth + 1, left.rank), *range(1, depth + 1)])
        right = _grouped(grad, groups, kernel[-1] // groups)
        return _contract(left, right, depth).move_axis(0, -2)


class Depthwise(Convolution):
    """Each input channel has filters of its own: [taps..., input channels, multiplier]."""

    def _outputs(self, image: Shape, kernel: Shape) -> Dim:
        message = "the input has {} channels, but the filter is for {}"
        return self.b.unify(image[-1], kernel[-2], message, image[-1], kernel[-2]) * kernel[-1]

    def _apply(self, windows: Windows, x: Tensor, kernel: Tensor) -> Tensor:
        outputs = self._outputs(x.shape, kernel.shape)
        left = windows.read(_repeat_channels(x, kernel.shape[-1], outputs))
        return (left * kernel.reshape((*windows.taps, outputs))).sum(windows.tap_axes)

    def _transposed(self, phases: Phases, image: Shape, kernel: Tensor, grad: Tensor) -> Tensor:
        weights = phases.weights(kernel.reshape((*kernel.shape[:-2], grad.shape[-1])))
        found = (phases.read(grad) * weights).sum(phases.readers.tap_axes)
        if kernel.shape[-1] == 1:
            return found
        return found.reshape((*found.shape[:-1], *kernel.shape[-2:])).sum([-1])

    def _correlate(self, windows: Windows, x: Tensor, kernel: Shape, grad: Tensor) -> Tensor:
        left = windows.read(_repeat_channels(x, kernel[-1], grad.shape[-1]))
        return (left * grad.expand(*windows.tap_axes)).sum(range(windows.rank + 1))


def _repeat_channels(x: Tensor, times: Dim, channels: Dim) -> Tensor:
    repeated = x if times == 1 else x.expand(-1).broadcast_to((*x.shape, times))
    return repeated.reshape((*x.shape[:-1], channels))


def _grouped(x: Tensor, groups: Dim, width: Dim) -> Tensor:
    """Cut the last axis into `groups` pieces of `width`, along a new first axis."""
    group, *at, channel = dims.indices(x.rank + 1)
    return x.view((groups, *x.shape[:-1], width), (*at, group * width + channel))


def _contract(left: Tensor, right: Tensor, depth: int) -> Tensor:
    """Contract each group. A single one is a plain product, with no batch."""
    if left.shape[0] != 1:
        return left.contract(right, 1, depth)
    found = left.at(0).contract(right.at(0), 0, depth)
    return found.view((1, *found.shape), dims.indices(found.rank + 1)[1:])


def _to_input(conv: Convolution, sizes: Tensor, kernel: Tensor, grad: Tensor) -> Tensor:
    return conv.input_gradient(conv.layout.shape(sizes, "input_sizes"), kernel, grad)


def _to_input_2d(conv: Convolution, sizes: Tensor, kernel: Tensor, grad: Tensor) -> Tensor:
    """`sizes` may be just the height and the width."""
    if sizes.shape == (2,) and grad.rank == kernel.rank == 4:
        shape = (grad.shape[0], *conv.b.sizes(sizes), kernel.shape[2])
        return conv.input_gradient(shape, kernel, grad)
    return _to_input(conv, sizes, kernel, grad)


def _to_filter(conv: Convolution, x: Tensor, sizes: Tensor, grad: Tensor) -> Tensor:
    return conv.filter_gradient(x, DataFormat(conv.layout.rank).shape(sizes, "filter_sizes"), grad)


def _in_2d(compute: Rule, kind: type[Convolution] = Convolution) -> Rule:
    """The rule that gives `compute` the op's attributes as a `kind`, and then its operands."""

    def rule(
        b: Builder,
        *operands: Tensor,
        strides: Ints,
        padding: str,
        explicit_paddings: Ints = (),
        data_format: str = "NHWC",
        dilations: Ints = (1, 1, 1, 1),
    ) -> Tensor:
        layout = DataFormat.parse(data_format, 4)
        conv = kind.of(b, layout, strides, dilations, padding, explicit_paddings)
        return compute(conv, *operands)

    return rule


def _in_3d(compute: Rule) -> Rule:
    def rule(
        b: Builder,
        *operands: Tensor,
        strides: Ints,
        padding: str,
        data_format: str = "NDHWC",
        dilations: Ints = (1, 1, 1, 1, 1),
    ) -> Tensor:
        conv = Convolution.of(b, DataFormat.parse(data_format, 5), strides, dilations, padding)
        return compute(conv, *operands)

    return rule


conv2d = op("Conv2D", FORWARD, T="real")(_in_2d(Convolution.forward))
op("Conv2DBackpropInput", TO_INPUT, T="real")(_in_2d(_to_input_2d))
op("Conv2DBackpropFilter", TO_FILTER, T="float")(_in_2d(_to_filter))

op("DepthwiseConv2dNative", FORWARD, T="float")(_in_2d(Convolution.forward, Depthwise))
op("DepthwiseConv2dNativeBackpropInput", TO_INPUT, T="float")(_in_2d(_to_input, Depthwise))
op("DepthwiseConv2dNativeBackpropFilter", TO_FILTER, T="float")(_in_2d(_to_filter, Depthwise))

op("Conv3D", FORWARD, T="float")(_in_3d(Convolution.forward))
conv3d_backprop_input = op(
    "Conv3DBackpropInputV2",
    "input_sizes: Tshape, filter: T, out_backprop: T -> output: T; Tshape=int32",
    T="float",
)(_in_3d(_to_input))
conv3d_backprop_filter = op("Conv3DBackpropFilterV2", TO_FILTER, T="float")(_in_3d(_to_filter))


@op("Conv", FORWARD, T="real")
def conv(
    b: Builder,
    x: Tensor,
    kernel: Tensor,
    *,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints = (),
    data_format: str = "CHANNELS_LAST",
    dilations: Ints = (),
    batch_dims: int = 1,
) -> Tensor:
    b.require(int(0 <= batch_dims <= x.rank - 2), "batch_dims must leave axes for an image")
    lead, image = x.shape[:batch_dims], x.shape[batch_dims:]
    layout = DataFormat(len(image) + 1, data_format == "CHANNELS_FIRST")
    plan = Convolution.of(
        b, layout, strides, dilations or (1,) * layout.rank, padding, explicit_paddings
    )
    found = plan.forward(x.reshape((dims.product(lead), *image)), kernel)
    return found.reshape(lead + found.shape[1:])


refuse_gradient("Conv")


def _differentiate(forward: str, to_input: str, to_filter: str) -> None:
    """The three ops are the partial derivatives of one trilinear form, so they serve each other."""

    @gradient(forward)
    def of_forward(d: Backward, x: Sym, kernel: Sym) -> Gradients:
        return (
            d.first(to_input, x.shape, kernel, d.dy, **d.attrs),
            d.first(to_filter, x, kernel.shape, d.dy, **d.attrs),
        )

    @gradient(to_input)
    def of_input(d: Backward, sizes: Sym, kernel: Sym, grad: Sym) -> Gradients:
        d_kernel = d.first(to_filter, d.dy, kernel.shape, grad, **d.attrs)
        return None, d_kernel, d.first(forward, d.dy, kernel, **d.attrs)

    @gradient(to_filter)
    def of_filter(d: Backward, x: Sym, sizes: Sym, grad: Sym) -> Gradients:
        dx = d.first(to_input, x.shape, d.dy, grad, **d.attrs)
        return dx, None, d.first(forward, x, d.dy, **d.attrs)


_differentiate("Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter")
_differentiate("Conv3D", "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2")
_differentiate(
    "DepthwiseConv2dNative",
    "DepthwiseConv2dNativeBackpropInput",
    "DepthwiseConv2dNativeBackpropFilter",
)
