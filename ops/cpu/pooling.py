"""Max pooling over windows that tile the image."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from samediff.ops.catalogue.pooling import MaxPooling2D
from samediff.ops.catalogue.windows import Sweep, channels_last, in_format, pad_image
from samediff.ops.tuning import on_cpu

_MAX_TAPS = 16


def _suits(op: MaxPooling2D, x: Array) -> bool:
    axes = op.sweeps(channels_last(x, op.data_format))
    tiles = all(axis.stride == axis.kernel and axis.dilation == 1 for axis in axes)
    return tiles and math.prod(axis.kernel for axis in axes) <= _MAX_TAPS


@on_cpu(_suits)
class CpuMaxPooling2D(MaxPooling2D, register=False):
    """Remembering each winner is far faster than XLA's search for it."""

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
