"""Ops that cut images into windows, put windows back, or look at each pixel's neighbours."""

from dataclasses import KW_ONLY
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from samediff.core.errors import ShapeError, require_count
from samediff.core.types import TensorType
from samediff.ops.catalogue.convolution import Sliding
from samediff.ops.catalogue.windows import (
    Padding,
    Pair,
    add_overlaps,
    as_batch,
    as_pair,
    channel_axis,
    channels_last,
    check_format,
    in_format,
    patches,
    sweeps,
)
from samediff.ops.function import DifferentialFunction
from samediff.ops.operands import FloatOperand, NumberOperand, Operand, StaticOperand


class PatchCopy(DifferentialFunction, register=False):
    """Copies between images and their windows."""

    x: Operand
    _: KW_ONLY
    stride: Pair = 1
    padding: Padding = "valid"
    dilation: Pair = 1

    accumulates = True
    rearranges = True


class Unfolding(PatchCopy, register=False):
    """Copies out every `kernel` window."""

    kernel: Pair

    def unfold(self, image: Array) -> Array:
        """A channels-last image as [batch, row, column, window row, window column, channels]."""
        return patches(
            image, 0, sweeps(image.shape[1:3], self.kernel, self.stride, self.padding, self.dilation)
        )


class Im2Col(Unfolding):
    """Every `kernel` window of NCHW images, as [batch, channels, kernel height, kernel width, rows, columns].

    `stride`, `padding` and `dilation` are those of `conv2d`. Padding is filled with zeros.
    """

    def forward(self, x: Array) -> Array:
        return self.unfold(channels_last(x, "NCHW")).transpose(0, 5, 3, 4, 1, 2)


class ExtractImagePatches(Unfolding):
    """Every `kernel` window of HWC or NHWC images, flattened into the channels of one output pixel.

    They are in the order window row, window column, channel. `stride`, `padding` and `dilation` are those of
    `sd.cnn.conv2d`. Padding is filled with zeros.
    """

    def forward(self, x: Array) -> Array:
        windows = lax.collapse(self.unfold(as_batch(x)), 3)
        return windows if x.ndim == 4 else windows[0]


class Col2Im(PatchCopy):
    """Put the windows that `im2col` gives back into NCHW images of `size`, adding them where they overlap.

    `x` is [batch, channels, kernel height, kernel width, rows, columns], and `size` is (height, width).
    `stride`, `padding` and `dilation` are those that `im2col` was given.
    """

    x: NumberOperand
    size: StaticOperand

    def output_types(self, x: TensorType, size: Any) -> TensorType | None:
        # Only one number of windows fits a size, and trial sizes would miss it.
        sizes = size if isinstance(size, tuple) else (size, size)
        if len(x.shape) != 6 or len(sizes) != 2 or None not in (*x.shape[2:], *sizes):
            return None
        return TensorType((*x.shape[:2], *sizes), x.dtype)

    def forward(self, x: Array, size: Any) -> Array:
        if x.ndim != 6:
            raise ShapeError(
                "It takes the 6 axes [batch, channels, kernel height, kernel width, rows, columns]."
            )
        down, across = sweeps(as_pair("size", size), x.shape[2:4], self.stride, self.padding, self.dilation)
        if x.shape[4:] != (down.steps, across.steps):
            raise ShapeError(
                f"With these options, an image of size {size} has {down.steps} by {across.steps} windows, "
                f"but there are {x.shape[4]} by {x.shape[5]}."
            )
        by_tap = x.transpose(2, 0, 4, 5, 3, 1)  # the window's row first, and its column before the channels
        by_column = jnp.unstack(add_overlaps(jnp.unstack(by_tap), 0, down), axis=3)
        return in_format(add_overlaps(by_column, 1, across), "NCHW")


class Dilation2D(Sliding):
    """Grey-scale dilation: the largest of `x + weights` in each window, channel by channel.

    `weights` is [height, width, channels], and the options are those of `conv2d`. Padding is left out. Ties
    share the gradient equally.
    """

    weights: FloatOperand

    accumulates = True

    def forward(self, x: Array, weights: Array) -> Array:
        image = channels_last(x, self.data_format)
        if weights.shape[2:] != image.shape[3:]:
            raise ShapeError(
                f"For images read as {self.data_format}, the weights must have the shape "
                f"[height, width, {image.shape[3]}]."
            )
        raised = patches(image, -np.inf, self.sweeps(image, weights)) + weights
        return in_format(raised.max((3, 4)), self.data_format)


class LocalResponseNormalization(DifferentialFunction):
    """`x / (bias + alpha * s) ** beta`, where `s` adds up `x ** 2` over the channels up to `radius` away.

    `alpha` is not divided by the number of those channels. `data_format` is "NCHW" or "NHWC".
    """

    x: FloatOperand
    radius: int = 5
    _: KW_ONLY
    bias: float = 1.0
    alpha: float = 1.0
    beta: float = 0.5
    data_format: str = "NCHW"

    accumulates = True

    def forward(self, x: Array) -> Array:
        check_format(x.ndim, self.data_format)
        require_count("radius", self.radius, minimum=0)
        radii = [self.radius if axis == channel_axis(self.data_format) else 0 for axis in range(4)]
        window, padding = [2 * radius + 1 for radius in radii], [(radius, radius) for radius in radii]
        sums = lax.reduce_window(jnp.square(x), 0.0, lax.add, window, (1, 1, 1, 1), padding)
        result: Array = x * (self.bias + self.alpha * sums) ** -self.beta
        return result
