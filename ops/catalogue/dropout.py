"""Dropout."""

from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from samediff.core.errors import ArgumentError
from samediff.ops.context import Context
from samediff.ops.function import DifferentialFunction
from samediff.ops.operands import FloatOperand


class Dropout(DifferentialFunction):
    """In training mode, zero a share `rate` of the elements and scale up the rest. Otherwise give `x`."""

    x: FloatOperand
    _: KW_ONLY
    rate: float

    elementwise = True

    def forward(self, x: Array, *, ctx: Context) -> Array:
        if not 0 <= self.rate < 1:
            raise ArgumentError(
                f"rate, the share that is dropped, must be from 0 to below 1, not {self.rate}."
            )
        if not ctx.training or self.rate == 0:
            return x
        return jnp.where(self.kept(ctx.key, x), x * (1 / (1 - self.rate)), 0)

    def kept(self, key: Array, x: Array) -> Array:
        """Which elements of `x` stay."""
        # Drawn in float32 for every dtype, so that a float64 copy of a graph drops the same elements.
        return jax.random.bernoulli(key, np.float32(1 - self.rate), x.shape)
