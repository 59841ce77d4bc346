"""Ops that move blocks of pixels into the channels or the batch and back, or repeat pixels."""

from dataclasses import KW_ONLY
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from samediff.core.errors import ShapeError, require_choice
from samediff.core.types import Shape, TensorType
from samediff.ops.catalogue.windows import (
    Padding,
    Pair,
    as_pair,
    channels_last,
    check_format,
    edge_pairs,
    in_format,
    per_axis,
)
from samediff.ops.function import DifferentialFunction
from samediff.ops.operands import Operand


class BlockMove(DifferentialFunction, register=False):
    """Trades the height and the width of images against another axis."""

    x: Operand
    block_size: Pair
    _: KW_ONLY
    data_format: str = "NCHW"

    rearranges = True

    def output_types(self, x: TensorType) -> TensorType:
        # Trial sizes need not divide into the blocks, so this is worked out by hand.
        check_format(len(x.shape), self.data_format)
        sizes = self.sizes(tuple(x.shape[self.data_format.index(letter)] for letter in "NHWC"), *self.block())
        return TensorType(tuple(sizes["NHWC".index(letter)] for letter in self.data_format), x.dtype)

    def forward(self, x: Array) -> Array:
        image = channels_last(x, self.data_format)
        moved = self.move(image, self.sizes(image.shape, *self.block()), *self.block())
        return in_format(moved, self.data_format)

    def block(self) -> tuple[int, int]:
        """The height and the width of a block."""
        return as_pair("block_size", self.block_size)

    def sizes(self, shape: Shape, down: int, across: int) -> Shape:
        """Check the shape of channels-last images, and give that of the result."""
        raise NotImplementedError

    def move(self, image: Array, sizes: Shape, down: int, across: int) -> Array:
        """Rearrange channels-last images into `sizes`."""
        raise NotImplementedError

    def _divided(self, what: str, size: int | None, divisor: int, added: int = 0) -> int | None:
        if size is not None and (size + added) % divisor:
            raise ShapeError(
                f"The {what} of the images, read as {self.data_format}, must be a multiple of {divisor}, "
                f"but is {size + added}."
            )
        return None if size is None else (size + added) // divisor


def _times(size: int | None, factor: int, cropped: int = 0) -> int | None:
    if size is not None and size * factor < cropped:
        raise ShapeError(f"{cropped} pixels cannot be cropped from {size * factor}.")
    return None if size is None else size * factor - cropped


class DepthMove(BlockMove, register=False):
    """Moves blocks to or from the channels."""

    _: KW_ONLY
    channel_order: str = "tensorflow"

    def block(self) -> tuple[int, int]:
        require_choice("channel_order", self.channel_order, ("tensorflow", "pytorch"))
        return super().block()


class SpaceToDepth(DepthMove):
    """Turn each block of `block_size` pixels, an integer or a (height, width) pair, into one deeper pixel.

    The new channels are in the order block row, block column, old channel. With `channel_order="pytorch"` the
    old channel comes first, as in `pixel_unshuffle`. `data_format` is "NCHW" or "NHWC".
    """

    def sizes(self, shape: Shape, down: int, across: int) -> Shape:
        batch, height, width, channels = shape
        rows, columns = self._divided("height", height, down), self._divided("width", width, across)
        return batch, rows, columns, _times(channels, down * across)

    def move(self, image: Array, sizes: Shape, down: int, across: int) -> Array:
        blocks = image.reshape(image.shape[0], sizes[1], down, sizes[2], across, image.shape[3])
        return blocks.transpose(
            0, 1, 3, *((5, 2, 4) if self.channel_order == "pytorch" else (2, 4, 5))
        ).reshape(sizes)


class DepthToSpace(DepthMove):
    """Spread the channels of each pixel over a block of `block_size` pixels: the inverse of `space_to_depth`.

    It has the same options. With `channel_order="pytorch"` it is `pixel_shuffle`.
    """

    def sizes(self, shape: Shape, down: int, across: int) -> Shape:
        batch, height, width, channels = shape
        depth = self._divided("number of channels", channels, down * across)
        return batch, _times(height, down), _times(width, across), depth

    def move(self, image: Array, sizes: Shape, down: int, across: int) -> Array:
        if self.channel_order == "pytorch":
            blocks = jnp.moveaxis(image.reshape(*image.shape[:3], sizes[3], down, across), 3, 5)
        else:
            blocks = image.reshape(*image.shape[:3], down, across, sizes[3])
        return blocks.swapaxes(2, 3).reshape(sizes)


class SpaceToBatch(BlockMove):
    """Make one smaller image from each place in blocks of `block_size`, an integer or a (height, width) pair.

    The new batch is in the order block row, block column, old example. Zeros are added first: `padding` is an
    integer, a pair or ((top, bottom), (left, right)). `data_format` is "NCHW" or "NHWC".
    """

    padding: Padding = 0

    def sizes(self, shape: Shape, down: int, across: int) -> Shape:
        batch, height, width, channels = shape
        taller, wider = map(sum, edge_pairs("padding", self.padding, 2))
        rows = self._divided("padded height", height, down, taller)
        return (
            _times(batch, down * across),
            rows,
            self._divided("padded width", width, across, wider),
            channels,
        )

    def move(self, image: Array, sizes: Shape, down: int, across: int) -> Array:
        padded = jnp.pad(image, [(0, 0), *edge_pairs("padding", self.padding, 2), (0, 0)])
        blocks = padded.reshape(image.shape[0], sizes[1], down, sizes[2], across, sizes[3])
        return blocks.transpose(2, 4, 0, 1, 3, 5).reshape(sizes)


class BatchToSpace(BlockMove):
    """Interleave smaller images into blocks of `block_size`: the inverse of `space_to_batch`.

    It has the same options, with `cropping` to cut off what `padding` added.
    """

    cropping: Padding = 0

    def sizes(self, shape: Shape, down: int, across: int) -> Shape:
        batch, height, width, channels = shape
        shorter, narrower = map(sum, edge_pairs("cropping", self.cropping, 2))
        examples = self._divided("batch size", batch, down * across)
        return examples, _times(height, down, shorter), _times(width, across, narrower), channels

    def move(self, image: Array, sizes: Shape, down: int, across: int) -> Array:
        (top, bottom), (left, right) = edge_pairs("cropping", self.cropping, 2)
        height, width = image.shape[1] * down, image.shape[2] * across
        blocks = image.reshape(down, across, sizes[0], *image.shape[1:]).transpose(2, 3, 0, 4, 1, 5)
        return blocks.reshape(sizes[0], height, width, sizes[3])[
            :, top : height - bottom, left : width - right
        ]


class Upsampling(DifferentialFunction, register=False):
    """Repeats the pixels of images with `rank` spatial axes."""

    x: Operand
    scale: Pair = 2
    _: KW_ONLY
    data_format: str = "NCHW"

    rank: ClassVar[int] = 2
    accumulates = True
    rearranges = True

    def forward(self, x: Array) -> Array:
        image = channels_last(x, self.data_format, self.rank)
        for axis, times in enumerate(per_axis("scale", self.scale, self.rank), start=1):
            image = jnp.repeat(image, times, axis)
        return in_format(image, self.data_format)


class Upsampling2D(Upsampling):
    """Repeat each pixel `scale` times: an integer or a (height, width) pair.

    `data_format` is "NCHW" or "NHWC".
    """


class Upsampling3D(Upsampling):
    """Repeat each voxel `scale` times: an integer or (depth, height, width).

    `data_format` is "NCDHW" or "NDHWC".
    """

    _: KW_ONLY
    data_format: str = "NCDHW"

    rank = 3
