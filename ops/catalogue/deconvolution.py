"""Transposed convolution, which spreads each pixel over a window of a larger image."""

from collections.abc import Sequence
from dataclasses import KW_ONLY

import jax.numpy as jnp
from jax import Array

from samediff.core.errors import ArgumentError, ShapeError, require_choice, require_count
from samediff.ops.catalogue.convolution import GroupedConvolution, convolve_backwards
from samediff.ops.catalogue.windows import Pair, Sweep, padded_sweeps, per_axis, unpadded_sweeps


class Deconvolution(GroupedConvolution, register=False):
    """The transpose of the convolution that has the same weights and options."""

    _: KW_ONLY
    output_padding: Pair = 0

    weight_channels = "out, in"

    def sweeps(self, image: Array, weights: Array) -> list[Sweep]:
        """How that convolution moves over our output."""
        axes = unpadded_sweeps(image.shape[1:-1], weights.shape[: self.rank], self.stride, self.dilation)
        extras = per_axis("output_padding", self.output_padding, self.rank, minimum=0)
        if isinstance(self.padding, str):
            require_choice("padding", self.padding.lower(), ("valid", "same"))
            if self.padding.lower() == "same":
                if any(extras):
                    raise ArgumentError(
                        "padding='same' fixes the output size, so it takes no output_padding."
                    )
                return padded_sweeps([axis._replace(size=axis.size * axis.stride) for axis in axes], "same")
        result = []
        for axis, extra in zip(padded_sweeps(axes, self.padding), extras, strict=True):
            full = (axis.size - 1) * axis.stride + axis.extent + extra
            if full <= axis.before + axis.after:
                raise ShapeError(
                    f"The padding is cut from the output, and leaves nothing of a size of {full}."
                )
            result.append(axis._replace(size=full - axis.before - axis.after))
        return result

    def grouped(self, weights: Array, channels: int) -> Array:
        require_count("groups", self.groups)
        *kernel, outputs, inputs = weights.shape
        self._check_channels(inputs, channels)
        self._check_groups(inputs, "input")
        by_group = weights.reshape(*kernel, outputs, self.groups, inputs // self.groups)
        return by_group.swapaxes(-1, -3).reshape(*kernel, inputs // self.groups, self.groups * outputs)

    def convolve(self, image: Array, weights: Array, axes: Sequence[Sweep]) -> Array:
        return convolve_backwards(image, jnp.flip(weights, range(self.rank)), axes)


class Deconv1D(Deconvolution):
    """The transpose of `conv1d`, with `weights` [width, out / groups, in] and `bias` [out].

    The options are those of `deconv2d`, for one axis. `data_format` is "NCW" or "NWC".
    """

    _: KW_ONLY
    data_format: str = "NCW"

    rank = 1


class Deconv2D(Deconvolution):
    """The transpose of `conv2d`, with `weights` [height, width, out / groups, in] and `bias` [out].

    The options are those of the `conv2d` that takes the output's size back to the input's. A size of n
    becomes `(n - 1) * stride + (kernel - 1) * dilation + 1`, less the padding, plus `output_padding` at the
    end. With `padding="same"` it becomes `n * stride`.
    """


class Deconv3D(Deconvolution):
    """The transpose of `conv3d`, with `weights` [depth, height, width, out / groups, in] and `bias` [out].

    The options are those of `deconv2d`, for three axes. `data_format` is "NCDHW" or "NDHWC".
    """

    _: KW_ONLY
    data_format: str = "NCDHW"

    rank = 3
