"""GELU through `erf`, which XLA computes in half the time of `erfc`."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from samediff.core.types import FLOAT32
from samediff.ops.catalogue.activations import Gelu
from samediff.ops.cpu.sums import SMALL, barrier
from samediff.ops.tuning import on_cpu

_FLAT_FROM = 6  # beyond this, the normal distribution's share is 0 or 1 in float32


def _share_below(x: Array) -> Array:
    return jnp.where(x < -_FLAT_FROM, 0, 0.5 + 0.5 * lax.erf(x * math.sqrt(0.5)))


@on_cpu(lambda op, x: op.approximate == "none" and x.dtype == FLOAT32 and x.size >= SMALL)
class CpuGelu(Gelu, register=False):
    """Its error is that of rounding `x`, so the tiny values far below 0 keep few digits."""

    def forward(self, x: Array) -> Array:
        return jnp.maximum(x, -_FLAT_FROM) * _share_below(x)

    def vjp(self, x: Array) -> tuple[Array, Any]:
        def pullback(grad: Array) -> Array:
            near = jnp.clip(barrier(x), -2 * _FLAT_FROM, 2 * _FLAT_FROM)  # computed again, not stored
            return grad * (_share_below(near) + near * jnp.exp(-0.5 * near * near) / math.sqrt(2 * math.pi))

        return self.forward(x), pullback
