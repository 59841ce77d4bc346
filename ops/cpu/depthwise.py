"""Depthwise convolution as shifted multiply-adds. XLA has no library kernel for grouped channels."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from samediff.ops.catalogue.convolution import DepthwiseConv2D
from samediff.ops.catalogue.windows import Sweep, pad_image, shifted_views, with_padding
from samediff.ops.cpu.sums import barrier, column_sums
from samediff.ops.tuning import on_cpu

# Above this many kernel elements, spelling out each of them takes too long to compile.
_MAX_TAPS = 49


@on_cpu(
    lambda op, x, weights, bias: weights.dtype.itemsize >= 4 and math.prod(weights.shape[:2]) <= _MAX_TAPS
)
class CpuDepthwiseConv2D(DepthwiseConv2D, register=False):
    def convolve(self, image: Array, weights: Array, axes: Sequence[Sweep]) -> Array:
        return depthwise(image, weights, axes)


def depthwise(image: Array, weights: Array, axes: Sequence[Sweep]) -> Array:
    """Convolve each channel of `image` by itself, with `weights` [height, width, 1, out]."""
    image = jnp.repeat(image, weights.shape[3] // image.shape[3], axis=3)
    return _by_taps(image, weights.reshape(-1, weights.shape[3]), tuple(axes))


def _weighted_views(padded: Array, taps: Array, axes: Sequence[Sweep]) -> Array:
    taps = barrier(taps)
    terms = [view * taps[tap] for tap, view in enumerate(shifted_views(padded, axes))]
    return barrier(sum(terms[1:], terms[0]))


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _by_taps(image: Array, taps: Array, axes: tuple[Sweep, ...]) -> Array:
    return _forward(image, taps, axes)[0]


def _forward(image: Array, taps: Array, axes: tuple[Sweep, ...]) -> tuple[Array, Any]:
    padded = barrier(with_padding(image, 0, axes))
    return _weighted_views(padded, taps, axes), (padded, taps)


def _backward(axes: tuple[Sweep, ...], saved: Any, grad: Array) -> tuple[Array, Array]:
    padded, taps = saved
    grad = barrier(grad)
    # The image's gradient is the flipped kernel, slid over the gradient with gaps in the place of strides.
    edges = [(a.extent - 1 - a.before, a.size + a.before - a.travel, a.stride - 1) for a in axes]
    back = [axis._replace(size=axis.size + axis.extent - 1, stride=1, before=0, after=0) for axis in axes]
    of_image = _weighted_views(barrier(pad_image(grad, 0, *edges)), taps[::-1], back)
    return of_image, jnp.stack([column_sums(view * grad) for view in shifted_views(padded, axes)])


_by_taps.defvjp(_forward, _backward)
