"""Dropout, and its tuned form for the CPU."""

from dataclasses import KW_ONLY
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from samediff.core.errors import ArgumentError
from samediff.ops.context import Context, mixed_bits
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

    def tuned(self, platform: str, *inputs: Any) -> DifferentialFunction:
        return _CpuDropout(**self.field_values()) if platform == "cpu" and inputs[0].size < 2**32 else self


class _CpuDropout(Dropout, register=False):
    """Hashes each element's position, which fuses into its neighbours. Threefry runs as a slow loop."""

    def kept(self, key: Array, x: Array) -> Array:
        first, second = jax.random.key_data(key)
        # Keys of neighbouring ops and steps differ in few bits, so each salt depends on all of them.
        salt = mixed_bits(mixed_bits(first) + second)
        other_salt = mixed_bits(salt + first)
        bits = mixed_bits(mixed_bits(lax.iota(np.uint32, x.size) ^ salt) + other_salt)
        return (bits >= np.uint32(self.rate * 2**32)).reshape(x.shape)
