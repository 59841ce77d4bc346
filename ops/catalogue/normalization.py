"""Batch and layer normalisation."""

from collections.abc import Sequence
from dataclasses import KW_ONLY

import jax.numpy as jnp
from jax import Array, lax
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from samediff.core.errors import ArgumentError, ShapeError
from samediff.ops.catalogue.linalg import add_bias, along
from samediff.ops.context import Context
from samediff.ops.function import DifferentialFunction
from samediff.ops.operands import FloatOperand, Operand


class LayerNorm(DifferentialFunction):
    """Give `x` mean 0 and variance 1 over `axis`, then scale by `gain` and add `bias`.

    `axis` is one axis or several. `gain` and `bias` have the sizes of those axes, in the order of `x`.
    """

    x: FloatOperand
    gain: FloatOperand
    bias: FloatOperand | None = None
    _: KW_ONLY
    axis: int | Sequence[int] = -1
    epsilon: float = 1e-5

    accumulates = True

    def forward(self, x: Array, gain: Array, bias: Array | None) -> Array:
        axes = sorted(normalize_axis_tuple(self.axis, x.ndim))
        sizes = [x.shape[axis] for axis in axes]
        if any(part is not None and list(part.shape) != sizes for part in (gain, bias)):
            raise ShapeError(f"The gain and the bias must have the shape {sizes} of the normalised axes.")
        others = [axis for axis in range(x.ndim) if axis not in axes]
        centred = x - x.mean(axes, keepdims=True)
        variance = jnp.square(centred).mean(axes, keepdims=True)
        out = centred * _inverse_deviation(variance, self.epsilon) * jnp.expand_dims(gain, others)
        return out if bias is None else out + jnp.expand_dims(bias, others)


class BatchNorm(DifferentialFunction):
    """`gain * (x - mean) / sqrt(variance + epsilon) + bias`, with one of each for every feature on `axis`.

    The statistics are given. `sd.layers.batch_norm` also learns them.
    """

    x: FloatOperand
    mean: FloatOperand
    variance: FloatOperand
    gain: FloatOperand | None = None
    bias: FloatOperand | None = None
    _: KW_ONLY
    axis: int = 1
    epsilon: float = 1e-5

    accumulates = True

    def forward(
        self, x: Array, mean: Array, variance: Array, gain: Array | None, bias: Array | None, *, ctx: Context
    ) -> Array:
        scale = _inverse_deviation(along(variance, x, self.axis, "variance"), self.epsilon)
        if gain is not None:
            scale *= along(gain, x, self.axis, "gain")
        return add_bias((x - along(mean, x, self.axis, "mean")) * scale, bias, self.axis)


class RunningBatchNorm(BatchNorm):
    """Batch normalisation that uses the batch's own statistics in training mode.

    It then moves the stored `mean` and `variance` a share `momentum` of the way towards them.
    """

    # Not converted with the others, so that a half-precision model can keep them in float32.
    mean: Operand
    variance: Operand
    _: KW_ONLY
    momentum: float = 0.1

    writes = ("mean", "variance")

    def forward(
        self, x: Array, mean: Array, variance: Array, gain: Array | None, bias: Array | None, *, ctx: Context
    ) -> Array:
        if not 0 <= self.momentum <= 1:
            raise ArgumentError(f"momentum must be from 0 to 1, not {self.momentum}.")
        if ctx.training and x.size:
            others = [axis for axis in range(x.ndim) if axis != normalize_axis_index(self.axis, x.ndim)]
            count = x.size // x.shape[self.axis]
            batch_mean, batch_variance = x.mean(others), x.var(others)
            ctx.store("mean", self._moved(mean, batch_mean))
            if count > 1:  # one value says nothing about the variance
                unbiased = batch_variance * (count / (count - 1))
                ctx.store("variance", self._moved(variance, unbiased))
            mean, variance = batch_mean, batch_variance
        return super().forward(x, mean, variance, gain, bias, ctx=ctx)

    def _moved(self, running: Array, batch: Array) -> Array:
        """One NaN would stay in a running average for ever, so such a batch is left out."""
        return jnp.where(jnp.isfinite(batch), running + self.momentum * (batch - running), running)


def _inverse_deviation(variance: Array, epsilon: float) -> Array:
    if epsilon < 0:
        raise ArgumentError(f"epsilon cannot be negative, but is {epsilon}.")
    return lax.rsqrt(variance + epsilon)
