"""Convolution in one, two and three dimensions, and its tuned forms for the CPU."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array, lax

from samediff.core.errors import ShapeError, require_count
from samediff.core.types import FLOAT32, TensorType
from samediff.ops.catalogue.linalg import add_bias
from samediff.ops.catalogue.windows import (
    Padding,
    Pair,
    Sweep,
    add_overlaps,
    axis_names,
    channels_last,
    check_format,
    in_format,
    pad_image,
    shifted_views,
    sweeps,
    with_padding,
)
from samediff.ops.context import Context
from samediff.ops.function import DifferentialFunction
from samediff.ops.operands import FloatOperand, promoted_dtype

# Above this many kernel elements, forms that spell out each of them take too long to compile.
_MAX_UNROLLED_TAPS = 49
_barrier: Callable[[Array], Array] = lax.optimization_barrier


def _layout(rank: int) -> tuple[str, str, str]:
    """The order of axes that XLA's library kernels take: that of the images, the weights and the result."""
    letters = "DHW"[-rank:]
    return f"N{letters}C", f"{letters}IO", f"N{letters}C"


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

    weight_channels: ClassVar[str] = "in, out"

    def forward(self, x: Array, weights: Array, bias: Array | None) -> Array:
        image = channels_last(x, self.data_format, self.rank)
        if weights.ndim != image.ndim:
            raise ShapeError(f"The weights must have {image.ndim} axes: {self._weight_axes()}.")
        out = self.convolve(image, self.grouped(weights, image.shape[-1]), self.sweeps(image, weights))
        return in_format(add_bias(out, bias), self.data_format)

    def grouped(self, weights: Array, channels: int) -> Array:
        """Check the weights, and give them as [kernel axes..., channels in a group, out]."""
        raise NotImplementedError

    def convolve(self, image: Array, weights: Array, axes: Sequence[Sweep]) -> Array:
        """Convolve a channels-last image with grouped weights."""
        return lax.conv_general_dilated(
            image,
            weights,
            [axis.stride for axis in axes],
            [(axis.before, axis.after) for axis in axes],
            rhs_dilation=[axis.dilation for axis in axes],
            dimension_numbers=_layout(self.rank),
            feature_group_count=image.shape[-1] // weights.shape[-2],
        )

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

    def tuned(self, platform: str, *inputs: Any) -> DifferentialFunction:
        x, weights, _ = inputs
        if platform == "cpu" and self.groups == 1 and weights.dtype == FLOAT32 and x.size:
            return _CpuConv2D(**self.field_values())
        return self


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

    def tuned(self, platform: str, *inputs: Any) -> DifferentialFunction:
        _, weights, _ = inputs
        if (
            platform == "cpu"
            and weights.dtype.itemsize >= 4
            and math.prod(weights.shape[:2]) <= _MAX_UNROLLED_TAPS
        ):
            return _CpuDepthwiseConv2D(**self.field_values())
        return self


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


class _CpuConv2D(Conv2D, register=False):
    """Keeps the backward pass in XLA's library kernels.

    They take only NHWC images and HWIO weights. JAX's derived gradients use other orders, which inside a
    device loop get a generic kernel that is ten times slower. The barriers stop XLA from folding our
    transposes back into the convolutions.
    """

    def vjp(self, x: Array, weights: Array, bias: Array | None, *, ctx: Context) -> tuple[Array, Any]:
        def pullback(grad: Array) -> tuple[Array | None, ...]:
            image, grad = channels_last(x, self.data_format), channels_last(grad, self.data_format)
            axes = self.sweeps(image, weights)
            return (
                in_format(_image_gradient(grad, weights, axes), self.data_format) if ctx.needs[0] else None,
                _weights_gradient(grad, image, axes) if ctx.needs[1] else None,
                grad.sum((0, 1, 2)) if ctx.needs[2] else None,
            )

        return self.forward(x, weights, bias), pullback


def _weights_gradient(grad: Array, image: Array, axes: Sequence[Sweep]) -> Array:
    """Slide the gradient over the image, with the batch in the place of the channels."""
    image = pad_image(image, 0, *[(0, min(axis.overhang, 0), 0) for axis in axes])
    by_channel = lax.conv_general_dilated(
        _barrier(image.transpose(3, 1, 2, 0)),
        _barrier(grad.transpose(1, 2, 0, 3)),
        [axis.dilation for axis in axes],
        [(axis.before, max(axis.overhang, 0)) for axis in axes],
        rhs_dilation=[axis.stride for axis in axes],
        dimension_numbers=_layout(2),
    )
    return _barrier(by_channel).transpose(1, 2, 0, 3)


def _image_gradient(grad: Array, weights: Array, axes: Sequence[Sweep]) -> Array:
    """Slide the flipped weights over the padded gradient, unless that would mostly multiply padding."""
    if math.prod(axis.size / axis.steps for axis in axes) > 1.5:
        return _fold_patches(grad, weights, axes)
    return convolve_backwards(grad, _barrier(weights[::-1, ::-1].transpose(0, 1, 3, 2)), axes)


def _fold_patches(grad: Array, weights: Array, axes: Sequence[Sweep]) -> Array:
    """Get the gradient of every window from one matmul, then add up the overlaps: rows, then columns."""
    outputs = grad.shape[3]
    patches = grad.reshape(-1, outputs) @ _barrier(weights.reshape(-1, outputs).T)
    folded = _barrier(patches.reshape(*grad.shape[:3], -1))
    for position, axis in enumerate(axes):
        folded = _barrier(add_overlaps(jnp.split(folded, axis.kernel, axis=3), position, axis))
    return folded


class _CpuDepthwiseConv2D(DepthwiseConv2D, register=False):
    """One shifted multiply-add for each kernel element. XLA has no library kernel for grouped channels."""

    def convolve(self, image: Array, weights: Array, axes: Sequence[Sweep]) -> Array:
        image = jnp.repeat(image, weights.shape[3] // image.shape[3], axis=3)
        image = _barrier(with_padding(image, 0, axes))
        taps = weights.reshape(-1, weights.shape[3])
        terms = [view * taps[tap] for tap, view in enumerate(shifted_views(image, axes))]
        return sum(terms[1:], terms[0])
