"""Sequences that are padded to one length."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from samediff.core.errors import ShapeError
from samediff.ops.context import Context


def within_lengths(
    lengths: Array, batch: int, steps: int, what: str, ctx: Context, unchecked: Array | bool = False
) -> Array:
    """Which places of [batch, steps] are not padding. The lengths are checked, but for `unchecked` ones."""
    if lengths.shape != (batch,):
        raise ShapeError(
            f"{what} must have the shape [{batch}], one for each example, not {list(lengths.shape)}."
        )
    message = f"The length {{length}} in {what} is out of range: it must be from 0 to {steps}."
    ctx.check((lengths >= 0) & (lengths <= np.int32(steps)) | unchecked, message, length=lengths)
    return jnp.arange(steps, dtype="int32") < lengths[:, None]
