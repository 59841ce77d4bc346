"""Convolution in one, two and three dimensions."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import ClassVar

from jax import Array, lax

from samediff.core.errors import ShapeError, require_count
from samediff.core.types import FLOAT32, TensorType
from samediff.ops.catalogue.linalg import add_bias
from samediff.ops.catalogue.windows import (
    Padding,
    Pair,
    Sweep,
    axis_names,
    channels_last,
    check_format,
    in_format,
    sweeps,
)
from samediff.ops.context import Context
from samediff.ops.function import DifferentialFunction
from samediff.ops.operands import FloatOperand, promoted_dtype


def _layout(rank: int) -> tuple[str, str, str]:
    """The order of axes that XLA's library kernels take: that of the images, the weights and the result."""
    letters = "DHW"[-rank:]
    return f"N{letters}C", f"{letters}IO", f"N{letters}C"


def slide(image: Array, weights: Array, axes: Sequence[Sweep]) -> Array:
    """Convolve a channels-last image with weights [kernel axes..., channels in a group, out]."""
    return lax.conv_general_dilated(
        image,
        weights,
        [axis.stride for axis in axes],
        [(axis.before, axis.after) for axis in axes],
        rhs_dilation=[axis.dilation for axis in axes],
        dimension_numbers=_layout(len(axes)),
        feature_group_count=image.shape[-1] // weights.shape[-2],
    )


def convolve_backwards(image: Array, flipped: Array, axes: Sequence[Sweep]) -> Array:
    """From an image with a pixel for each place of the window to the image that `axes` sweep over."""
    travels = [(size - 1) * axis.stride + 1 for size, axis in zip(image.shape[1:-1], axes, strict=True)]
    ends = [axis.size + axis.before - travel for axis, travel in zip(axes, travels, strict=True)]
    return lax.conv_general_dilated(
        image,
        flipped,
        [1] * len(axes),
        [(axis.extent - 1 - axis.before, end) for axis, end in zip(axes, ends, strict=True)],
        lhs_dilation=[axis.stride for axis in axes],
        rhs_dilation=[axis.dilation for axis in axes],
        dimension_numbers=_layout(len(axes)),
        feature_group_count=image.shape[-1] // flipped.shape[-2],
    )


class Sliding(DifferentialFunction, register=False):
    """An op that slides weights over images with `rank` spatial axes."""

    x: FloatOperand
    _: KW_ONLY
    stride: Pair = 1
    padding: Padding = "valid"
    dilation: Pair = 1
    data_format: str = "NCHW"

    rank: ClassVar[int] = 2

    def sweeps(self, image: Array, weights: Array) -> list[Sweep]:
        """How the kernel moves over a channels-last image."""
        return sweeps(image.shape[1:-1], weights.shape[: self.rank], self.stride, self.padding, self.dilation)


class Convolution(Sliding, register=False):
    """What the convolutions share. Subclasses say how channels are grouped."""

    weights: FloatOperand
    bias: FloatOperand | None = None

    multiplies_matrices = True
    weight_channels: ClassVar[str] = "in, out"

    def forward(self, x: Array, weights: Array, bias: Array | None) -> Array:
        image = channels_last(x, self.data_format, self.rank)
        if weights.ndim != image.ndim:
            raise ShapeError(f"The weights must have {image.ndim} axes: {self._weight_axes()}.")
        out = self.convolve(image, self.grouped(weights, image.shape[-1]), self.sweeps(image, weights))
        return in_format(self.biased(out, bias), self.data_format)

    def biased(self, out: Array, bias: Array | None) -> Array:
        """Add the bias to a channels-last result."""
        return add_bias(out, bias)

    def grouped(self, weights: Array, channels: int) -> Array:
        """Check the weights, and give them as [kernel axes..., channels in a group, out]."""
        raise NotImplementedError

    def convolve(self, image: Array, weights: Array, axes: Sequence[Sweep]) -> Array:
        """Convolve a channels-last image with grouped weights."""
        return slide(image, weights, axes)

    def _check_channels(self, expected: int, channels: int) -> None:
        if channels != expected:
            raise ShapeError(
                f"The weights, read as {self._weight_axes()}, take {expected} channels, but the images, "
                f"read as {self.data_format}, have {channels}. Check both layouts, and data_format."
            )

    def _weight_axes(self) -> str:
        return f"[{', '.join(axis_names(self.rank))}, {self.weight_channels}]"


class GroupedConvolution(Convolution, register=False):
    """A convolution in which each of `groups` runs of output channels sees one run of input channels."""

    _: KW_ONLY
    groups: int = 1

    def grouped(self, weights: Array, channels: int) -> Array:
        require_count("groups", self.groups)
        self._check_channels(weights.shape[-2] * self.groups, channels)
        self._check_groups(weights.shape[-1], "output")
        return weights

    def _check_groups(self, channels: int, side: str) -> None:
        if channels % self.groups:
            raise ShapeError(f"{channels} {side} channels do not divide into {self.groups} groups.")


class Conv1D(GroupedConvolution):
    """Slide `weights` [width, in / groups, out] along sequences, and add `bias` [out].

    `padding` is "valid", "same", an integer, a (before, after) pair, or "causal", which pads only the start,
    so that no output sees a later input. `data_format` is "NCW" or "NWC".
    """

    _: KW_ONLY
    data_format: str = "NCW"

    rank = 1


class Conv2D(GroupedConvolution):
    """Slide `weights` [height, width, in / groups, out] over images, and add `bias` [out].

    `stride` and `dilation` are an integer or a (height, width) pair. `padding` is "valid", "same", an
    integer, such a pair, or ((top, bottom), (left, right)). `data_format` is "NCHW" or "NHWC".
    """


class Conv3D(GroupedConvolution):
    """Slide `weights` [depth, height, width, in / groups, out] through volumes, and add `bias` [out].

    The options are those of `conv2d`, for three axes. `data_format` is "NCDHW" or "NDHWC".
    """

    _: KW_ONLY
    data_format: str = "NCDHW"

    rank = 3


class DepthwiseConv2D(Convolution):
    """Convolve each channel by itself, with `weights` [height, width, in, multiplier].

    Output channel `c * multiplier + m` comes from input channel `c`. The options are those of `conv2d`.
    """

    def grouped(self, weights: Array, channels: int) -> Array:
        self._check_channels(weights.shape[2], channels)
        return weights.reshape(*weights.shape[:2], 1, -1)


class SeparableConv2D(Sliding):
    """`depthwise_conv2d` with `depth_weights` [height, width, in, multiplier], then a 1x1 convolution.

    That has `point_weights` [1, 1, in * multiplier, out] and `bias` [out]. The options are those of `conv2d`,
    and apply to the first step.
    """

    depth_weights: FloatOperand
    point_weights: FloatOperand
    bias: FloatOperand | None = None

    def output_types(
        self, x: TensorType, depth_weights: TensorType, point_weights: TensorType, bias: TensorType | None
    ) -> TensorType | None:
        if None not in point_weights.shape[:-1]:
            return None
        # Trial sizes would miss the one shape that fits, so it is checked only when run.
        check_format(len(x.shape), self.data_format)
        sizes = {"N": x.shape[0], "C": point_weights.shape[-1]}
        dtypes = [value.dtype for value in (x, depth_weights, point_weights, bias) if value is not None]
        dtype = promoted_dtype(self.input_kinds, dtypes) or FLOAT32
        return TensorType(tuple(map(sizes.get, self.data_format)), dtype)

    def forward(
        self, x: Array, depth_weights: Array, point_weights: Array, bias: Array | None, *, ctx: Context
    ) -> Array:
        options = {field.name: getattr(self, field.name) for field in self.fields() if field.kind is None}
        depthwise: DifferentialFunction = DepthwiseConv2D(x, depth_weights, **options)
        if ctx.platform:
            depthwise = depthwise.tuned(ctx.platform, x, depth_weights, None)
        image = channels_last(depthwise.forward(x, depth_weights, None), self.data_format)
        if point_weights.shape[:-1] != (1, 1, image.shape[3]):
            raise ShapeError(f"point_weights must have the shape [1, 1, {image.shape[3]}, out].")
        return in_format(add_bias(image @ point_weights[0, 0], bias), self.data_format)
