"""Max pooling over small windows."""

import functools
import itertools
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
    is_dense = all(axis.stride <= axis.kernel and axis.dilation == 1 for axis in axes)
    return is_dense and math.prod(axis.kernel for axis in axes) <= _MAX_TAPS


@on_cpu(_suits)
class CpuMaxPooling2D(MaxPooling2D, register=False):
    """Remembering each winner is far faster than XLA's search for it.

    The image is cut into tiles of one stride. Windows that overlap reach over several of them.
    """

    def pool(self, image: Array, axes: Sequence[Sweep]) -> Array:
        if any(_reach(axis) > 1 for axis in axes):  # XLA's own kernel needs no padded copy
            return super().pool(image, axes)
        return functools.reduce(jnp.maximum, _window_elements(image, axes))

    def vjp(self, x: Array) -> tuple[Array, Any]:
        image = channels_last(x, self.data_format)
        axes = self.sweeps(image)
        largest, *others = _window_elements(image, axes)
        winner = jnp.zeros(largest.shape, np.int8)
        for position, element in enumerate(others, start=1):
            winner = jnp.where(element > largest, np.int8(position), winner)
            largest = jnp.maximum(largest, element)
        largest, winner = lax.optimization_barrier((largest, winner))

        def pullback(grad: Array) -> Array:
            grad = lax.optimization_barrier(channels_last(grad, self.data_format))
            spread = lax.optimization_barrier(_by_tile(grad, winner, axes))
            spread = spread.reshape(len(grad), *(_tiles(axis) * axis.stride for axis in axes), grad.shape[3])
            edges = [(-axis.before, -_beyond(axis), 0) for axis in axes]
            return in_format(pad_image(spread, 0, *edges), self.data_format)

        return in_format(largest, self.data_format), pullback


def _reach(axis: Sweep) -> int:
    """The number of tiles that one window touches."""
    return math.ceil(axis.kernel / axis.stride)


def _tiles(axis: Sweep) -> int:
    return axis.steps + _reach(axis) - 1


def _beyond(axis: Sweep) -> int:
    """How far the tiles go past the end of the image."""
    return _tiles(axis) * axis.stride - axis.before - axis.size


def _window_elements(image: Array, axes: Sequence[Sweep]) -> list[Array]:
    """For each place in the window, row by row, that element of every window."""
    down, across = axes
    image = pad_image(image, -np.inf, *[(axis.before, _beyond(axis), 0) for axis in axes])
    tiles = image.reshape(
        len(image), _tiles(down), down.stride, _tiles(across), across.stride, image.shape[3]
    )
    places = ([divmod(tap, axis.stride) for tap in range(axis.kernel)] for axis in axes)
    return [
        tiles[:, row : row + down.steps, i, column : column + across.steps, j]
        for (row, i), (column, j) in itertools.product(*places)
    ]


def _by_tile(grad: Array, winner: Array, axes: Sequence[Sweep]) -> Array:
    """The image's gradient, as [batch, row of tiles, row in it, column of tiles, column in it, channel]."""
    down, across = axes
    places = np.arange(down.kernel * across.kernel, dtype=np.int8).reshape(down.kernel, across.kernel)
    places = np.pad(places, [(0, -axis.kernel % axis.stride) for axis in axes], constant_values=-1)
    by_tile = places.reshape(_reach(down), down.stride, _reach(across), across.stride)
    parts = []
    for row, column in np.ndindex(_reach(down), _reach(across)):
        edges = [(n, _reach(axis) - 1 - n, 0) for n, axis in zip((row, column), axes, strict=True)]
        moved, won = (pad_image(x, 0, *edges)[:, :, None, :, None] for x in (grad, winner))
        parts.append(jnp.where(won == by_tile[row, :, None, column, :, None], moved, 0))
    return functools.reduce(jnp.add, parts)
