"""Two-dimensional pooling, and its tuned form for the CPU."""

import functools
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from samediff.core.errors import ArgumentError
from samediff.ops.catalogue.windows import (
    Padding,
    Pair,
    Sweep,
    channels_last,
    in_format,
    pad_image,
    shifted_views,
    sweeps,
)
from samediff.ops.function import DifferentialFunction
from samediff.ops.operands import FloatOperand

_MAX_UNROLLED_TAPS = 16


class Pooling(DifferentialFunction, register=False):
    """Combines the elements of each window, channel by channel."""

    x: FloatOperand
    kernel: Pair
    stride: Pair | None = None
    _: KW_ONLY
    padding: Padding = "valid"
    dilation: Pair = 1
    data_format: str = "NCHW"

    def forward(self, x: Array) -> Array:
        image = channels_last(x, self.data_format)
        return in_format(self.pool(image, self.sweeps(image)), self.data_format)

    def sweeps(self, image: Array) -> list[Sweep]:
        """How the window moves over a channels-last image."""
        axes = sweeps(
            image.shape[1:-1],
            self.kernel,
            self.kernel if self.stride is None else self.stride,
            self.padding,
            self.dilation,
        )
        if any(max(axis.before, axis.after) >= axis.extent for axis in axes):
            raise ArgumentError("The padding must be smaller than the kernel, or a window would be empty.")
        return axes

    def pool(self, image: Array, axes: Sequence[Sweep]) -> Array:
        """Pool a channels-last image."""
        raise NotImplementedError


class MaxPooling2D(Pooling):
    """The largest element of each `kernel` window. At a tie, the first gets the gradient.

    `stride` defaults to `kernel`. The other options are those of `conv2d`.
    """

    def pool(self, image: Array, axes: Sequence[Sweep]) -> Array:
        if any(axis.dilation > 1 for axis in axes):  # JAX's reduce_window has no gradient for this
            padded = pad_image(image, -np.inf, *[(axis.before, axis.after, 0) for axis in axes])
            return _first_largest(shifted_views(padded, axes))
        return _reduce_windows(image, -np.inf, lax.max, axes)

    def tuned(self, platform: str, *inputs: Any) -> DifferentialFunction:
        axes = self.sweeps(channels_last(inputs[0], self.data_format))
        tiles = all(axis.stride == axis.kernel and axis.dilation == 1 for axis in axes)
        if platform == "cpu" and tiles and math.prod(axis.kernel for axis in axes) <= _MAX_UNROLLED_TAPS:
            return _CpuMaxPooling2D(**self.field_values())
        return self


class AvgPooling2D(Pooling):
    """The average of each `kernel` window, with the options of max pooling.

    Padding is left out of the average, unless `count_padding` has it count as zeros.
    """

    _: KW_ONLY
    count_padding: bool = False

    accumulates = True

    def pool(self, image: Array, axes: Sequence[Sweep]) -> Array:
        if self.count_padding:
            return _reduce_windows(image, 0.0, lax.add, axes) / math.prod(axis.kernel for axis in axes)
        counts = _reduce_windows(jnp.ones((1, *image.shape[1:3], 1), image.dtype), 0.0, lax.add, axes)
        return _reduce_windows(image, 0.0, lax.add, axes) / counts


def _reduce_windows(image: Array, start: float, combine: Any, axes: Sequence[Sweep]) -> Array:
    window = (1, *(axis.kernel for axis in axes), 1)
    strides = (1, *(axis.stride for axis in axes), 1)
    padding = ((0, 0), *((axis.before, axis.after) for axis in axes), (0, 0))
    dilation = (1, *(axis.dilation for axis in axes), 1)
    result: Array = lax.reduce_window(image, start, combine, window, strides, padding, None, dilation)
    return result


def _first_largest(elements: Sequence[Array]) -> Array:
    return functools.reduce(lambda best, x: jnp.where((x > best) | jnp.isnan(x), x, best), elements)


class _CpuMaxPooling2D(MaxPooling2D, register=False):
    """For windows that tile the image. Remembering each winner is far faster than XLA's search for it."""

    def pool(self, image: Array, axes: Sequence[Sweep]) -> Array:
        return functools.reduce(jnp.maximum, _window_elements(image, axes))

    def vjp(self, x: Array) -> tuple[Array, Any]:
        image = channels_last(x, self.data_format)
        down, across = axes = self.sweeps(image)
        largest, *others = _window_elements(image, axes)
        winner = jnp.zeros(largest.shape, np.int8)
        for position, element in enumerate(others, start=1):
            winner = jnp.where(element > largest, np.int8(position), winner)
            largest = jnp.maximum(largest, element)
        largest, winner = lax.optimization_barrier((largest, winner))

        def pullback(grad: Array) -> Array:
            grad = lax.optimization_barrier(channels_last(grad, self.data_format))
            positions = np.arange(down.kernel * across.kernel, dtype=np.int8).reshape(down.kernel, 1, -1, 1)
            spread = jnp.where(winner[:, :, None, :, None] == positions, grad[:, :, None, :, None], 0)
            covered = [axis.steps * axis.kernel for axis in axes]
            spread = lax.optimization_barrier(spread).reshape(len(grad), *covered, grad.shape[3])
            edges = [(-axis.before, -axis.overhang, 0) for axis in axes]
            return in_format(pad_image(spread, 0, *edges), self.data_format)

        return in_format(largest, self.data_format), pullback


def _window_elements(image: Array, axes: Sequence[Sweep]) -> list[Array]:
    """For each place in the window, row by row, that element of every window."""
    down, across = axes
    image = pad_image(image, -np.inf, *[(axis.before, axis.overhang, 0) for axis in axes])
    tiles = image.reshape(len(image), down.steps, down.kernel, across.steps, across.kernel, image.shape[3])
    return [tiles[:, :, i, :, j] for i in range(down.kernel) for j in range(across.kernel)]
