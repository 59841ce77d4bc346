"""Attention."""

import math
from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
from jax import Array

from samediff.core.errors import ShapeError
from samediff.ops.context import Context
from samediff.ops.function import DifferentialFunction
from samediff.ops.operands import FloatOperand, Operand


class DotProductAttention(DifferentialFunction):
    """`softmax(scale * q . k) v` for each head, with inputs [batch, time, heads, features].

    `mask` is true, or 1, where a query may see a key; it has four axes and broadcasts to [batch, heads,
    query time, key time]. `causal` hides later keys. A query that sees nothing gives zeros. `scale` defaults
    to `1 / sqrt(features)`.
    """

    q: FloatOperand
    k: FloatOperand
    v: FloatOperand
    mask: Operand | None = None
    _: KW_ONLY
    causal: bool = False
    scale: float | None = None

    accumulates = True

    def forward(self, q: Array, k: Array, v: Array, mask: Array | None, *, ctx: Context) -> Array:
        if not q.ndim == k.ndim == v.ndim == 4:
            raise ShapeError("q, k and v must have the four axes [batch, time, heads, features].")
        if k.shape[:3] != v.shape[:3] or (len(q), *q.shape[2:]) != (len(k), *k.shape[2:]):
            raise ShapeError("k must match q in all but time, and v in all but features.")
        scale = 1 / math.sqrt(q.shape[3]) if self.scale is None else self.scale
        scores = jnp.einsum("bqhf,bkhf->bhqk", q * scale, k)
        visible = jnp.tri(q.shape[1], k.shape[1], dtype=bool) if self.causal else None
        if mask is not None:
            mask = jnp.broadcast_to(_as_condition(mask, ctx), scores.shape)
            visible = mask if visible is None else mask & visible
        if visible is None:
            weights = jax.nn.softmax(scores)
        else:
            # A finite floor, unlike -inf, leaves no NaN in a row that is hidden entirely.
            floored = jnp.where(visible, scores, jnp.finfo(scores.dtype).min)
            weights = jnp.where(visible, jax.nn.softmax(floored), 0)
        return jnp.einsum("bhqk,bkhf->bqhf", weights, v)


def _as_condition(mask: Array, ctx: Context) -> Array:
    # With fewer axes, [batch, key time] could be taken for [query time, key time].
    if mask.ndim != 4:
        raise ShapeError(
            "The mask must have the four axes [batch, heads, query time, key time], of which any may have "
            "size 1. For a mask [batch, key time], pass mask[:, None, None, :]."
        )
    if mask.dtype != bool:
        ctx.check((mask == 0) | (mask == 1), "The mask has the value {value}; it must be 0 or 1.", value=mask)
    return mask.astype(bool)
