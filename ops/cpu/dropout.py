"""Dropout from a hash."""

import jax
import numpy as np
from jax import Array, lax

from samediff.ops.catalogue.dropout import Dropout
from samediff.ops.context import mixed_bits
from samediff.ops.tuning import on_cpu


@on_cpu(lambda op, x: x.size < 2**32)
class CpuDropout(Dropout, register=False):
    """Hashes each element's position, which fuses into its neighbours. Threefry runs as a slow loop."""

    def kept(self, key: Array, x: Array) -> Array:
        first, second = jax.random.key_data(key)
        # Keys of neighbouring ops and steps differ in few bits, so each salt depends on all of them.
        salt = mixed_bits(mixed_bits(first) + second)
        other_salt = mixed_bits(salt + first)
        bits = mixed_bits(mixed_bits(lax.iota(np.uint32, x.size) ^ salt) + other_salt)
        return (bits >= np.uint32(self.rate * 2**32)).reshape(x.shape)
