"""Attention with few passes over its scores, and none over the corner that a causal mask hides."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from samediff.core import xla
from samediff.ops.catalogue.attention import (
    Attention,
    AttentionFormula,
    DotProductAttention,
    MultiHeadDotProductAttention,
)
from samediff.ops.cpu.dense import dense
from samediff.ops.cpu.rows import exponential_parts
from samediff.ops.cpu.sums import SMALL, barrier, row_sums
from samediff.ops.invocation import unbroadcast
from samediff.ops.tuning import on_cpu

_MIN_BLOCK, _MAX_BLOCKS = 64, 4


@jax.custom_vjp
def _attend(q: Array, k: Array, v: Array, visible: Array | None, bias: Array | None) -> Array:
    """For arrays [batch, heads, time, features]."""
    return _attend_forward(q, k, v, visible, bias)[0]


def _attend_forward(
    q: Array, k: Array, v: Array, visible: Array | None, bias: Array | None
) -> tuple[Array, Any]:
    scores = q @ barrier(k.mT)
    if bias is not None:
        scores += bias
    if visible is not None:
        scores = jnp.where(visible, scores, -jnp.inf)
    _, powers, total = exponential_parts(scores)
    # Dividing the result, and not the weights, saves a pass over the larger array.
    share = barrier(1 / total)
    out = barrier((powers @ v) * share)
    return out, (q, k, v, bias, powers, share, out)


def _attend_backward(saved: Any, grad: Array) -> tuple[Array | None, ...]:
    q, k, v, bias, powers, share, out = saved
    grad = barrier(grad * share)
    of_scores = barrier(powers * (grad @ barrier(v.mT) - barrier(row_sums(grad * out))))
    # The small factor is the one to transpose.
    of_k, of_v = (barrier(barrier(small.mT) @ large).mT for small, large in ((q, of_scores), (grad, powers)))
    return of_scores @ k, of_k, of_v, None, None if bias is None else unbroadcast(of_scores, bias)


_attend.defvjp(_attend_forward, _attend_backward)


class _CpuAttention(Attention, register=False):
    def weighted(self, q: Array, k: Array, v: Array, visible: Array | None) -> Array:
        q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
        time = q.shape[2]
        count = min(max(time // _MIN_BLOCK, 1), _MAX_BLOCKS) if self.causal else 1
        blocks = []
        for block in range(count):
            rows = slice(block * time // count, (block + 1) * time // count)
            seen = slice(rows.stop if self.causal else None)
            part = visible[:, :, rows, seen] if visible is not None and self.causal else visible
            blocks.append(_attend(*map(barrier, (q[:, :, rows], k[:, :, seen], v[:, :, seen])), part, None))
        return jnp.concatenate(blocks, 2).swapaxes(1, 2)


def _suits(op: Any, q: Array, k: Array, *others: Any) -> bool:
    return q.ndim > 2 and k.ndim > 2 and min(q.size, k.size) >= SMALL // 4


@on_cpu(_suits)
class CpuDotProductAttention(_CpuAttention, DotProductAttention, register=False):
    pass


@on_cpu(_suits)
class CpuMultiHeadAttention(_CpuAttention, MultiHeadDotProductAttention, register=False):
    product = staticmethod(dense)


def _suits_formula(op: AttentionFormula, q: Array, k: Array, v: Array, *parts: Array | None) -> bool:
    if not xla.MISCOMPILES_MATMUL_SUMS:  # then XLA's library reductions are on, and the formula is as fast
        return False
    scores = (*q.shape[:-1], v.shape[-2])
    fits = all(part is None or jnp.broadcast_shapes(part.shape, scores) == scores for part in parts)
    return fits and q.shape[:-2] == k.shape[:-2] == v.shape[:-2] and _suits(op, q, k)


@on_cpu(_suits_formula)
class CpuAttentionFormula(AttentionFormula, register=False):
    def forward(self, q: Array, k: Array, v: Array, mask: Array | None, bias: Array | None) -> Array:
        q, k, v = map(barrier, (q * self.scale, k if self.transpose_k else k.mT, v))
        return _attend(q, k, v, mask, bias)
